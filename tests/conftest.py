import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "Agg"
gc.set_threshold(500_000)  # compiling makes many objects, and little garbage
STARTED_FIRST = ["analysis", "views", "live", "pipeline", "spark"]  # so that none ends up alone


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share compiled loops and servers, so one worker takes them all."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
    places = {folder: place for place, folder in enumerate(STARTED_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk over every test


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        unavailable("the reference data in ../shared/data is absent")
    return folder


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
