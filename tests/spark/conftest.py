import importlib.util
import os
import shutil
import sys

import pytest

from tests.spark.runs import CLUSTER, CONF
from tests.support import unavailable


@pytest.fixture(scope="session")
def pyspark_installed():
    if not importlib.util.find_spec("pyspark"):
        unavailable("the spark extra is not installed")
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        unavailable("Spark needs Java")


@pytest.fixture(scope="session")
def spark(pyspark_installed, tmp_path_factory):
    """Two real executor processes, shared by all the tests here."""
    from pyspark import SparkContext

    from stream_bayes.config.engine import EngineSettings
    from stream_bayes.spark.session import session

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        conf = CONF | {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
        with session(EngineSettings(type="spark", master=CLUSTER, conf=conf)) as running:
            yield running
    jvm = SparkContext._gateway.proc
    jvm.stdin.close()  # which is how it learns that Python has gone
    jvm.wait(60)
