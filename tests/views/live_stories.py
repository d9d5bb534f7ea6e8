"""What readers do with a dashboard while rows arrive, in each browser."""

from urllib.parse import urlsplit

import numpy as np
import polars as pl

from tests.views.stories import CHARTED, NAMES, ROW, downloaded, line_of, ranges_of
from tests.views.support import append, config_of, eventually, serving


def dashboard_of(folder, table, **options):
    return config_of(folder, table, [{"type": "dashboard", "port": 0}], follow=True, **options)


def until_used(browser, rows):
    """The bar's count may be ahead of the table, so this waits for the table's own."""
    sizes = f"{ROW} td:nth-child(6)"
    eventually(lambda: sum(int(n.replace(",", "")) for n in browser.texts(sizes)) == rows)


def test_a_zoom_stays_with_full_detail_through_new_rows_and_a_restart(browser, tmp_path):
    def table(start, end):
        times = np.datetime64("2026-03-02T00:00:00") + np.arange(start, end)
        return pl.DataFrame({"time": times.astype(str), "x": np.sin(np.arange(start, end))})

    more = {"model": {"time": "time"}, "checkpoint": str(tmp_path / "state")}
    config = dashboard_of(tmp_path, table(0, 20_000).to_dict(), **more)
    with serving(config) as address:
        browser.open(address)
        until_used(browser, 20_000)
        browser.drag("#history .chart", 0.8, 0.95)
        zoomed = ranges_of(browser)[0]
        append(tmp_path, table(20_000, 20_100).write_csv(include_header=False))
        until_used(browser, 20_100)
        assert ranges_of(browser)[0] == zoomed
        browser.click("#history button", "Last 5 minutes")
        assert all(request.startswith(address) for request in browser.requests)
        assert not browser.errors

    eventually(lambda: "Reconnecting" in browser.text("#status .feed"))
    append(tmp_path, table(20_100, 20_200).write_csv(include_header=False))
    config["sinks"][0]["port"] = urlsplit(address).port
    with serving(config):
        until_used(browser, 20_200)
        assert "Reconnecting" not in browser.text("#status .feed")
        seconds = (line_of(browser)[:, 0] - np.datetime64("2026-03-02", "ms").astype(int)) / 1000
        assert list(seconds[-300:]) == list(range(19_900, 20_200))
        browser.leave()
    browser.errors.clear()  # of the requests that found no server


def test_clicks_and_the_focus_survive_rows_that_change_places(browser, tmp_path):
    keys = [f"host-{number}" for number in range(1, 15)]
    with serving(dashboard_of(tmp_path, {"key": keys * 2, "x": np.arange(28)})) as address:
        browser.open(f"{address}#sort=-mean")
        until_used(browser, 28)
        for turn, key in enumerate(keys[:3], 1):
            browser.point(browser.centre(f"[aria-label='Compare {key}']"), "down")
            answers = "return performance.getEntriesByType('resource').length"
            before = browser.run(answers)
            append(tmp_path, f"{key},{1000 * turn}\n")  # which takes it from the bottom to the top
            eventually(lambda: browser.run(answers) > before + 1)  # noqa: B023
            browser.point("up")
            eventually(lambda: browser.texts(CHARTED) == keys[:turn])  # noqa: B023
            eventually(lambda: browser.texts(NAMES)[0] == key)  # noqa: B023
        append(tmp_path, "host-9,9000\nhost-3,-9000\n")
        eventually(lambda: browser.texts(NAMES)[::13] == ["host-9", "host-3"])
        assert browser.run("return document.activeElement.ariaLabel") == "Compare host-3"
        assert [row["key"] for row in downloaded(browser)] == browser.texts(NAMES)
        browser.leave()
