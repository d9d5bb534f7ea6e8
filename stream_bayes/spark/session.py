"""Starting Spark, and turning its failures into short messages."""

import contextlib
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator

from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from stream_bayes import errors
from stream_bayes.config.engine import EngineSettings
from stream_bayes.support.text import printable

log = logging.getLogger(__name__)
_DEFAULTS = {
    "spark.app.name": "stream-bayes",
    "spark.ui.showConsoleProgress": "false",
    "spark.executorEnv.POLARS_MAX_THREADS": "1",  # Spark already runs a task on each core
}
# On one machine, nothing listens beyond loopback, and a failure is told once, by us.
_ON_ONE_MACHINE = {"spark.ui.enabled": "false", "spark.log.level": "OFF"}
_OUR_ERROR = re.compile(r"^stream_bayes\.errors\.(\w+): (.*)", re.MULTILINE)
_ANY_ERROR = re.compile(r"[\w.]+(?:Error|Exception): .+")


@contextlib.contextmanager
def session(settings: EngineSettings) -> Iterator[SparkSession]:
    """The session that is running, which is left so, or else one for this run alone."""
    with explained():
        if running := _running():
            if settings.conf or settings.master not in (None, running.sparkContext.master):
                log.warning("Spark is already running, so `master` and `conf` have no effect.")
            yield running
            return
        spark = _start(settings)
        try:
            yield spark
        finally:
            with contextlib.suppress(Py4JError, ConnectionError):  # it may be what failed
                spark.stop()


def _running() -> SparkSession | None:
    try:
        return SparkSession.active()  # unlike getActiveSession, from any thread
    except PySparkException:
        return None


def _start(settings: EngineSettings) -> SparkSession:
    conf = dict(_DEFAULTS)
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if (settings.master or ("" if submitted else "local")).startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf |= _ON_ONE_MACHINE
    if settings.master:
        conf["spark.master"] = settings.master
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        return SparkSession.builder.config(map={**conf, **settings.conf}).getOrCreate()
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)  # Spark puts in a handler of its own


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """An error from another process arrives as text, inside Java's and Python's tracebacks."""
    try:
        yield
    except (Py4JError, PySparkException) as error:
        text = str(error)
        if ours := _OUR_ERROR.search(text):
            raise getattr(errors, ours[1])(ours[2]) from None
        cause = printable((_ANY_ERROR.findall(text) or [text.strip()])[-1], 400)
        if "No module named" in cause:
            cause += ". Install stream-bayes[spark] in the executors' Python (PYSPARK_PYTHON)."
        raise errors.StreamBayesError(f"Spark failed: {cause}") from error
