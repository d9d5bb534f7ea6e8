from tests.views.live_stories import *  # noqa: F403
from tests.views.stories import *  # noqa: F403

BROWSER = "firefox"
