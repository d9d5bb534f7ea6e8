import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        unavailable("the reference data in ../shared/data is absent")
    return folder


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
