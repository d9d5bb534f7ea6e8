from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib import dates
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from stream_bayes import BetaBinomial, DirichletCategorical, Grid, NormalGamma, run
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.views.board import Board
from stream_bayes.views.figure import draw
from tests.views.support import (
    ERROR_RATE,
    TRICKY_KEYS,
    append,
    config_of,
    eventually,
    running,
    scene_of,
    services,
)

pytestmark = pytest.mark.filterwarnings("error")


def panels(scene):
    return [ax for part in draw(Board((scene,))).subfigs for ax in part.axes]


def plot_to(path, **settings):
    return [{"type": "plot", "path": str(path), **settings}]


def test_daily_scores_have_a_grey_prior_and_ever_darker_days(tmp_path):
    table = {"day": range(1, 6), "x": [8, 9, 7, 9, 10], "of": [10] * 5}
    model = {"type": "beta_binomial", "trials": "of", "time": "day"}
    means, variances, densities = panels(scene_of(tmp_path, table, model=model))
    betas = [(1, 1), (9, 3), (18, 4), (25, 7), (34, 8), (44, 8)]
    for line, beta in zip(densities.lines, betas, strict=True):
        assert line.get_ydata() == pytest.approx(stats.beta(*beta).pdf(line.get_xdata()))
    prior, *days = (to_rgb(line.get_color()) for line in densities.lines)
    assert np.ptp(prior) < 0.1
    assert all(blue > green > red for red, green, blue in days)
    assert (np.diff(np.sum(days, axis=1)) < 0).all()
    assert means.get_xlabel() == "day"
    assert list(variances.lines[0].get_xdata()) == [10, 20, 30, 40, 50]


def test_the_band_is_the_t_interval_and_its_first_rows_do_not_flatten_the_plot(tmp_path):
    x = np.r_[0.0, 40.0, np.random.default_rng(0).normal(5, 1, 20_000)]
    means = panels(scene_of(tmp_path, {"x": x}))[0]
    band = means.collections[0].get_paths()[0].vertices
    interval = stats.t.interval(0.95, len(x) - 1, x.mean(), stats.sem(x))
    assert np.unique(band[band[:, 0] == len(x), 1]) == pytest.approx(interval)
    low, high = means.get_ylim()
    assert 4.5 < low < interval[0] < interval[1] < high < 5.5


def test_a_spike_in_a_long_run_is_on_the_plot(tmp_path):
    x = np.random.default_rng(0).normal(size=100_000)
    x[61_234] = 1000
    means = panels(scene_of(tmp_path, {"x": x}, model={"window": 10}))[0]
    assert 99 < means.lines[0].get_ydata().max() < means.get_ylim()[1]


@pytest.mark.parametrize(
    ("days", "label"), [([1, 2, 3, 4], "day"), ([4, 3, 2, 1], "number of observations")]
)
def test_time_is_the_axis_only_when_rows_follow_it(tmp_path, days, label):
    scene = scene_of(tmp_path, {"day": days, "x": [1, 3, 2, 5]}, model={"time": "day"})
    assert panels(scene)[0].get_xlabel() == label


def test_an_incident_has_its_line_its_start_and_the_latest_density(tmp_path):
    table = pl.DataFrame(services(310)).filter(service="checkout").to_dict()
    scene = scene_of(tmp_path, table, model=ERROR_RATE | {"window": 5})
    means, _, densities = panels(scene)
    legend = {text.get_text() for text in means.get_legend().texts}
    assert {"alert", "alert's line", "change began"} <= legend
    (change,) = (line for line in means.lines if line.get_marker() == "X")
    assert list(change.get_xdata()) == [np.datetime64("2026-03-02T10:00")]
    episode = means.collections[-1].get_paths()[0].vertices[:, 0]
    assert episode.max() == pytest.approx(
        dates.date2num(np.datetime64("2026-03-02T10:09")), abs=1e-6
    )
    x, y = densities.lines[-1].get_data()
    assert x[y.argmax()] == pytest.approx(scene.means[0], abs=0.01)


def test_every_model_has_its_panels(tmp_path):
    config = config_of(tmp_path, services(20), plot_to(tmp_path / "a.svg"))
    del config["model"]
    run(
        config
        | {
            "models": {
                "failing": ERROR_RATE,
                "size": {"type": "quantile", "q": 0.5, "value": "errors"},
            }
        }
    )
    shown = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {"failing: posterior rate, for 6 of 12 series", "size: posterior 0.5 quantile"} <= shown


def test_keys_and_titles_stay_text_among_a_thousand_keys(tmp_path):
    keys = [*TRICKY_KEYS, *map(str, range(994))] * 5
    table = {"key": keys, "x": np.random.default_rng(0).normal(size=len(keys))}
    run(config_of(tmp_path, table, plot_to(tmp_path / "a.svg", title="$1 or $2", truth=0)))
    shown = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {*TRICKY_KEYS[2:3], *TRICKY_KEYS[4:], "$1 or $2", "truth"} <= shown
    assert "Posterior mean, for 6 of 1,000 series" in shown


@pytest.mark.parametrize(
    ("family", "x"),
    [
        ("normal_gamma", [3.0]),
        ("normal_gamma", [3.0] * 40),
        ("normal_gamma", [1e-140, 3e-140, 2e-140, 5e-140]),
        ("gamma_poisson", [0] * 20),
        ("gamma_exponential", [0.0, 2.0]),
        ("beta_binomial", [1] * 20),
        ("dirichlet_categorical", list("abca")),
    ],
)
def test_degenerate_posteriors_are_drawn_without_a_warning(tmp_path, family, x):
    table = {"key": ["k"] * len(x), "x": x}
    scene_of(tmp_path, table, model={"type": family}, sinks=plot_to(tmp_path / "a.png"))
    with Image.open(tmp_path / "a.png") as image:
        assert image.width > 1000


def test_a_failed_run_leaves_the_earlier_figure(tmp_path):
    (tmp_path / "a.png").write_text("earlier")
    with pytest.raises(InputError):
        run(config_of(tmp_path, {"x": ["1", "oops"]}, plot_to(tmp_path / "a.png")))
    assert (tmp_path / "a.png").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"a.png", "data.csv"}
    with pytest.raises(ConfigError, match=r"\.png or \.svg"):
        run(config_of(tmp_path, {"x": [1]}, plot_to(tmp_path / "a.html")))


def test_a_live_run_keeps_its_figure_fresh(tmp_path):
    path = tmp_path / "a.svg"
    table = {"key": ["first"], "x": [1]}
    with running(tmp_path, config_of(tmp_path, table, plot_to(path, refresh="100ms"), follow=True)):
        eventually(lambda: path.exists() and "first" in path.read_text())
        append(tmp_path, "second,2\n")
        eventually(lambda: "second" in path.read_text())


def test_estimators_draw_their_densities_on_shared_axes():
    ax = Figure().subplots()
    for estimator in (BetaBinomial(), Grid()):
        estimator.update_many([8, 9, 7, 9, 10], trials=10)
        assert estimator.plot(ax) is ax
    exact, grid = ax.lines
    assert exact.get_color() != grid.get_color()
    for line in ax.lines:
        assert line.get_ydata() == pytest.approx(stats.beta(44, 8).pdf(line.get_xdata()), abs=1e-3)
    assert not NormalGamma().plot(Figure().subplots()).lines


def test_an_estimator_s_html_has_its_figures_and_keeps_categories_as_text():
    def shown(estimator):
        return " | ".join(ElementTree.fromstring(estimator._repr_html_()).itertext())

    scores, votes = BetaBinomial(), DirichletCategorical()
    scores.update_many([8, 9, 7, 9, 10], trials=10)
    assert "alpha = 44, beta = 8" in shown(scores)
    assert "0.8462 | 0.7374 to 0.9298" in shown(scores)
    assert "too little data" in shown(NormalGamma())
    assert "n = 0" in shown(votes)
    votes.update_many(TRICKY_KEYS)
    assert TRICKY_KEYS[0] in shown(votes)
    assert len(votes.plot(Figure().subplots()).get_legend().texts) == len(TRICKY_KEYS)
