import pytest

from tests.views.support import chromium


@pytest.fixture(scope="package")
def _chromium():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    """A test that leaves anything in the browser's console fails."""
    yield _chromium
    messages = _chromium.get_log("browser")
    _chromium.get("about:blank")
    assert not messages
