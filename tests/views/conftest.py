import pytest

from tests.views import browsers

pytest.register_assert_rewrite("tests.views.stories", "tests.views.live_stories")


@pytest.fixture(scope="module")
def _launched(request, tmp_path_factory):
    """The browser that the test's file names in `BROWSER`."""
    launch = getattr(browsers, request.module.BROWSER)
    with launch(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def browser(_launched):
    """A test that leaves an error in the browser's console fails."""
    _launched.use_screen(browsers.DESKTOP)
    _launched.errors.clear()
    _launched.requests.clear()
    yield _launched
    _launched.leave()
    assert not _launched.errors
