"""The stories of every browser, and those that need a touch screen or a theme."""

import numpy as np

from tests.views.browsers import PHONE
from tests.views.live_stories import *  # noqa: F403
from tests.views.stories import *  # noqa: F403
from tests.views.stories import CHARTED, ROW, option_of, ranges_of
from tests.views.support import eventually

BROWSER = "chromium"


def test_a_finger_charts_a_row_and_zooms(browser, reports):
    """A touch clicks some time after it ends, and not at all if a busy machine has made a long
    press or a flick of it. So each gesture is repeated until it has had its effect."""

    def tap(selector, text, effect):
        eventually(lambda: effect() or browser.click(selector, text) or effect())

    browser.use_screen(PHONE, touch=True)
    browser.open(reports("open"))
    tap(f"{ROW} .name", "web", lambda: browser.texts(CHARTED) == ["web"])
    assert browser.run("return document.querySelector('#history').getBoundingClientRect().top") > 0
    first = ranges_of(browser)
    eventually(
        lambda: (
            np.ptp(ranges_of(browser)[0]) < np.ptp(first[0]) / 1.5
            or browser.drag("#history .chart", 0.5, 0.9)
        )
    )
    tap("#reset", "", lambda: ranges_of(browser) == first)
    tap("[aria-label='Compare auth']", "", lambda: browser.texts("#side .label") == ["web", "auth"])


def test_the_page_and_its_charts_follow_the_system_s_theme(browser, reports):
    def colours():
        page = browser.run("return getComputedStyle(document.body).backgroundColor")
        return page, option_of(browser, "#history")["xAxis"][0]["axisLabel"]["color"]

    browser.open(reports("open"))
    assert colours() == ("rgb(244, 245, 247)", "#565e69")
    browser.use_screen(PHONE, dark=True)
    eventually(lambda: colours() == ("rgb(17, 20, 24)", "#a3abb6"))
