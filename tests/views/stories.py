"""What readers do with a report. Each browser's test file runs all of these."""

import csv
import functools

import numpy as np
import polars as pl
import pytest
from scipy import stats

from stream_bayes import run
from tests.views.browsers import DESKTOP, ENTER, ESCAPE, PHONE, TAB, WALL
from tests.views.support import ERROR_RATE, TRICKY_KEYS, config_of, eventually, report_to, services

NAMES, CHARTED, ROW = "#latest tbody .name", "#history .series", "#latest tbody tr"
LONG_KEYS = [f"/{'very-long/' * 30}{end}" for end in ("one", "two")]
FORMULAS = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", 'a,"b"\nc', "-5"]
OPTION = (
    "const option = echarts.getInstanceByDom(document.querySelector(a[0] + ' .chart')).getOption();"
)


def option_of(browser, section):
    """What a chart draws, as ECharts holds it."""
    return browser.run(f"{OPTION} return option", section)


def line_of(browser, section="#history"):
    (line,) = (s for s in option_of(browser, section)["series"] if s.get("id") == "line 0")
    return np.array([p["value"] if isinstance(p, dict) else p for p in line["data"]], float)


def ranges_of(browser):
    option = option_of(browser, "#history")
    return [[option[axis][0][end] for end in ("min", "max")] for axis in ("xAxis", "yAxis")]


def milliseconds(time):
    return int(np.datetime64(f"2026-03-02T{time}", "ms").astype(int))


def downloaded(browser):
    for earlier in browser.downloads.glob("*.csv"):
        earlier.unlink()
    browser.click("#download")

    def finished():
        files = [path for path in browser.downloads.glob("[!.]*") if path.is_file()]
        return (
            len(files) == 1 and files[0].suffix == ".csv" and files[0].stat().st_size and files[0]
        )

    with eventually(finished).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def odd_keys():
    keys = [*TRICKY_KEYS, *LONG_KEYS, *FORMULAS] * 5 + ["once", "stuck", "stuck"]
    return {"key": keys, "x": [*np.random.default_rng(0).normal(size=len(keys) - 2), 1.0, 1.0]}


@pytest.fixture(scope="module")
def reports(tmp_path_factory, shared_data):
    """Makes a story's report when it is first asked for."""
    polls = pl.read_csv(shared_data / "raw-polls.csv", columns=["pollster", "error"])
    stories = {
        "open": (services(330), ERROR_RATE),
        "over": (services(500), ERROR_RATE),
        "odd": (odd_keys(), {}),
        "polls": (polls.rename({"pollster": "key", "error": "x"}).to_dict(), {}),
    }

    @functools.cache
    def report(name):
        folder, (table, model) = tmp_path_factory.mktemp(name), stories[name]
        run(config_of(folder, table, [report_to(folder / "report.html")], model=model))
        return folder / "report.html"

    return report


def test_an_open_alert_comes_first_and_stays_in_sight(browser, reports):
    browser.open(reports("open"))
    assert browser.requests in ([], [reports("open").as_uri()])
    assert browser.texts("h1, h2") == ["data.csv", "Rate of errors, by service"]
    assert (browser.texts(NAMES)[0], browser.texts(CHARTED)) == ("checkout", ["checkout"])
    alert = browser.text("#attention .alert")
    assert "checkout: error rate above 2%, since 2026-03-02 10:04:00 UTC" in alert
    assert "errors on checkout rose from" in alert
    assert browser.texts("#events .tag") == ["Open"]

    browser.search("billing")
    assert browser.texts(NAMES) == browser.texts(CHARTED) == ["billing"]
    assert browser.text("#attention .alert") == alert
    browser.use_screen((1440, 500))
    browser.run("scrollTo(0, 9999)")
    assert browser.run(
        "return [scrollY > 200, document.querySelector('#status').getBoundingClientRect().top]"
    ) == [True, 0]
    browser.click("#open-alerts", "1 open alert: checkout")
    assert browser.texts(CHARTED) == ["checkout"]

    latest = option_of(browser, "#density")["series"][-2]
    assert latest["name"] == "latest, after 330 rows"
    errors = pl.DataFrame(services(330)).filter(service="checkout")["errors"][-15:].sum()
    assert max(latest["data"], key=lambda point: point[1])[0] == pytest.approx(
        errors / 6000, abs=2e-3
    )


def test_an_episode_is_drawn_from_start_to_end_beside_its_line(browser, reports):
    browser.open(reports("over"))
    assert browser.text("#status .alerts") == "No open alerts"
    assert browser.texts(CHARTED) == ["checkout"]
    assert "Had an alert" in browser.texts(f"{ROW} .tag")
    (episode,) = (text for text in browser.texts("#events tbody tr") if "Alert" in text)
    assert "10:04:00 UTCEnded at 2026-03-02 12:1" in episode
    end = episode.partition("Ended at 2026-03-02 ")[2][:5]
    (guides,) = (s for s in option_of(browser, "#history")["series"] if s.get("id") == "guides")
    (area,) = guides["markArea"]["data"]
    assert [edge["xAxis"] for edge in area] == [milliseconds("10:04"), milliseconds(end)]
    places = [line.get("xAxis") or line["yAxis"] for line in guides["markLine"]["data"]]
    assert places == [0.02, milliseconds("12:00"), milliseconds("10:00")]  # where each began
    assert "alert above 2%" in browser.texts("#history svg text")


def test_a_zoom_is_in_the_link_and_resets_to_the_first_view(browser, reports):
    browser.open(reports("over"))
    first = ranges_of(browser)
    assert first[1][0] <= line_of(browser)[:, 1].min() < line_of(browser)[:, 1].max() < first[1][1]
    browser.click("#history button", "Last 5 minutes")
    assert ranges_of(browser)[0] == pytest.approx(
        [milliseconds("13:14"), milliseconds("13:19")], abs=5000
    )
    browser.click("#reset")
    assert ranges_of(browser) == first

    browser.click(ROW, "cart")
    browser.click("th button", "Rate")
    browser.drag("#history .chart", 0.4, 0.6)
    zoomed, names = ranges_of(browser), browser.texts(NAMES)
    assert np.ptp(zoomed[0]) == pytest.approx(0.22 * np.ptp(first[0]), rel=0.1)
    browser.open(browser.run("return location.href"))
    assert (ranges_of(browser), browser.texts(NAMES)) == (zoomed, names)
    assert browser.texts(CHARTED) == ["cart"]


def test_the_best_and_the_worst_of_517_pollsters_are_two_clicks_away(browser, reports, shared_data):
    polls = pl.read_csv(shared_data / "raw-polls.csv", columns=["pollster", "error"])
    means = polls.group_by("pollster").agg(pl.col("error").mean()).sort("error")
    browser.open(reports("polls"))
    for order, end in (("descending", -1), ("ascending", 0)):
        browser.click("th button", "Mean")
        assert browser.texts(f"th[aria-sort={order}]") == ["Mean"]
        assert browser.texts(NAMES)[0] == means["pollster"][end]
    browser.click("[aria-label='Last page']")
    assert browser.text("#latest .pager .note") == "501 to 517 of 517"
    assert browser.texts(NAMES)[-1] == means["pollster"][-1]
    rows = downloaded(browser)
    assert [float(row["mean"]) for row in rows] == pytest.approx(means["error"].to_list(), abs=1e-3)


def test_keys_stay_whole_and_stay_text_in_the_page_and_in_a_spreadsheet(browser, reports):
    browser.open(reports("odd"))
    shown = [key.replace("\x1b", r"\x1b") for key in (*TRICKY_KEYS, *LONG_KEYS)]
    assert browser.texts(NAMES)[:8] == shown
    x, y, _ = browser.centre("#history .chart")
    eventually(lambda: browser.point((x, y), (x + 5, y)) or shown[1] in browser.text(".tooltip"))
    assert browser.texts(CHARTED) == shown[:6]
    assert not browser.texts("main img, main script, #latest b, .tooltip p b")
    assert browser.run("return document.title") == "data.csv"
    keys = [row["key"] for row in downloaded(browser)]
    assert keys[:14] == [
        *TRICKY_KEYS,
        *LONG_KEYS,
        *(f"'{key}" for key in FORMULAS[:4]),
        *FORMULAS[4:],
    ]


def test_ticked_rows_stand_side_by_side_with_an_interval_or_the_reason_for_none(browser, reports):
    browser.open(reports("odd"))
    for key in ("+cmd", "once", "stuck"):
        browser.click(f"[aria-label='Compare {key}']")
    assert browser.texts("#side .label") == browser.texts(CHARTED) == ["+cmd", "once", "stuck"]
    x = pl.DataFrame(odd_keys()).filter(key="+cmd")["x"].to_numpy()
    lower, upper = stats.t.interval(0.95, 4, x.mean(), stats.sem(x))
    first, once, stuck = browser.texts("#side .figures")
    assert list(map(float, first.partition("(")[2][:-1].split(" to "))) == pytest.approx(
        [lower, upper], abs=0.01
    )
    assert "only one observation" in once
    assert "too few different values" in stuck
    assert len(browser.texts("#side .interval")) == 1
    assert line_of(browser, "#uncertainty")[-1] == pytest.approx([5, upper - lower], abs=0.02)


def test_the_keyboard_alone_sorts_ticks_and_zooms(browser, reports):
    def focus():
        return browser.run("const e = document.activeElement; return e.ariaLabel ?? e.textContent")

    def tab_to(name):
        for _ in range(30):
            browser.press(TAB)
            if focus().strip().startswith(name):
                return
        pytest.fail(f"{name} cannot be reached")

    browser.open(reports("over"))
    first = ranges_of(browser)
    tab_to("Zoom with")
    browser.press("+")
    assert np.ptp(ranges_of(browser)[0]) == pytest.approx(np.ptp(first[0]) / 2)
    browser.press(ESCAPE)
    assert ranges_of(browser) == first
    tab_to("Service")
    browser.press(ENTER)
    assert (focus(), browser.texts(NAMES)[:2]) == ("Service", ["auth", "billing"])
    tab_to("Compare auth")
    browser.press(" ")
    assert (focus(), browser.texts(CHARTED)) == ("Compare auth", ["auth"])
    tab_to("billing")
    browser.press(ENTER)
    assert browser.texts(CHARTED) == ["billing"]


@pytest.mark.parametrize("screen", [PHONE, DESKTOP, WALL])
def test_the_layout_fills_each_screen_and_no_more(browser, reports, screen):
    browser.use_screen(screen)
    browser.open(reports("odd"))
    page, scrolled, content = browser.run(
        "const { clientWidth, scrollWidth } = document.documentElement;"
        "return [clientWidth, scrollWidth, document.querySelector('main').clientWidth]"
    )
    assert 0.93 * page < content < page == scrolled
    plot = browser.run(
        "const chart = echarts.getInstanceByDom(document.querySelector('#history .chart'));"
        "return [1, 5].map((x) => chart.convertToPixel({ xAxisIndex: 0 }, x))"
    )
    assert plot[1] - plot[0] > (0.7 if screen == PHONE else 0.38) * page
