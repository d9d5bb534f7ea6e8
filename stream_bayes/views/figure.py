"""The PNG or SVG figure: mean and band, variance, densities, and the series side by side."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps, dates, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from stream_bayes.support.events import counted
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.views import curves
from stream_bayes.views.board import Board
from stream_bayes.views.scene import COLOURS, Scene
from stream_bayes.views.summary import Points

GREY, INK, RED = "#8a8f98", "#22262b", "#b3261e"
_MARKERS = "osD^vP"  # so that no series is told by its colour alone
_MARKS: dict[str, dict[str, Any]] = {
    "alert": {"marker": "^", "c": RED, "ms": 8},
    "anomaly": {"marker": "D", "c": INK, "ms": 6},
    "change": {"marker": "X", "c": INK, "ms": 9},
}
_MODEL_INCHES = 7.6
# An SVG's text stays text, in the reader's fonts, and the same data give the same file.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "stream-bayes"}
_MOST_COMPARED = 15
_MOST_DOTS = 15


def plain(text: str, width: int = 36) -> str:
    """Text that Matplotlib will not read as a formula."""
    return printable(text, width).replace("$", r"\$")


def dress(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK)
    ax.set_xlabel(plain(x), color=INK)
    ax.set_ylabel(plain(y), color=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
    ax.grid(color="#e8eaed", linewidth=0.7)
    ax.set_axisbelow(True)


def save_figure(board: Board, path: Path, kind: str, title: str | None = None) -> None:
    figure = draw(board, title)
    with warnings.catch_warnings(), rc_context(_SVG):
        # A key in a script that the font lacks shows as boxes, and each letter would warn.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path, format=kind, dpi=110, facecolor="white", metadata={"Date": None})


def draw(board: Board, title: str | None = None) -> Figure:
    """One model below the other."""
    scenes = board.scenes
    size = 14 if max(map(len, scenes)) > 3 else 11, _MODEL_INCHES * len(scenes)
    figure = Figure(size, layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1))
    if title:
        figure.suptitle(plain(title, 90), x=0.01, ha="left", fontsize=14, fontweight="bold")
    parts = figure.subfigures(2 * len(scenes), height_ratios=[1.25, 1] * len(scenes), squeeze=False)
    for scene, (top, bottom) in zip(scenes, parts.reshape(-1, 2), strict=True):
        _draw_model(top, bottom, scene)
    return figure


def _draw_model(top: SubFigure, bottom: SubFigure, scene: Scene) -> None:
    places = scene.foremost(len(COLOURS))
    traces = [scene.bounded(trace) for trace in scene.traces(places)]
    lower = ["variance", "density", *["compare"] * (len(scene) > 3)]
    axes = dict(zip(lower, bottom.subplots(1, len(lower)), strict=True))
    _draw_means(top.subplots(), scene, places, traces)
    _draw_variances(axes["variance"], traces)
    _draw_densities(axes["density"], scene, places, traces)
    if "compare" in axes:
        _draw_comparison(axes["compare"], scene, places)
    if scene.setting.caveat:
        bottom.supxlabel(scene.setting.caveat, x=0.01, ha="left", fontsize=8, color=GREY)


def _style(order: int, trace: Points) -> dict[str, Any]:
    every = 1 if len(trace) <= _MOST_DOTS else [len(trace) - 1]
    return {"color": COLOURS[order], "marker": _MARKERS[order], "markevery": every, "ms": 4.5}


def _draw_means(ax: Axes, scene: Scene, places: Ids, traces: Sequence[Points]) -> None:
    axis = curves.axis_for(scene, traces)
    chosen = f", for {len(places)} of {len(scene):,} series" if len(places) < len(scene) else ""
    heading = f"{plain(scene.setting.name)}: posterior" if scene.setting.name else "Posterior"
    dress(ax, f"{heading} {scene.quantity}{chosen}", axis.label, scene.quantity)
    ax.margins(x=0.015)
    if not traces:
        ax.text(0.5, 0.5, "No rows yet", ha="center", color=GREY, transform=ax.transAxes)
        return
    truths = [scene.truth(place) for place in places.tolist()]
    low, high = curves.covering(list(map(curves.value_range, traces, truths)))
    far = 50 * (high - low)  # off the axes, and short of what would trouble the renderer
    legend: list[tuple[Any, str]] = []
    marks: dict[str, Any] = {}
    for order, (trace, label) in enumerate(zip(traces, scene.labels(places), strict=True)):
        x, colour = _on_axis(axis, axis.of(trace)), COLOURS[order]
        lower, upper = (trace[end].clip(low - far, high + far) for end in ("lower", "upper"))
        ax.fill_between(x, lower, upper, color=colour, alpha=0.2 if len(traces) < 4 else 0.1, lw=0)
        ax.vlines(x[-1], lower[-1], upper[-1], color=colour, alpha=0.7, lw=1.2)
        legend.append((ax.plot(x, trace["mean"], lw=1.7, **_style(order, trace))[0], plain(label)))
        marks |= _draw_events(ax, axis, trace, scene.events.filter(place=places[order]))
    legend.append((Patch(color=GREY, alpha=0.3, lw=0), "95% interval"))
    for truth in dict.fromkeys(value for value in truths if value is not None):
        marks["truth"] = ax.axhline(truth, color=INK, ls="--", lw=1.1)
    for line in scene.setting.lines:
        if low < line.value < high:
            marks["alert's line"] = ax.axhline(line.value, color=RED, ls="--", lw=1.1)
    legend += [(handle, name) for name, handle in marks.items()]
    ax.legend(*zip(*legend, strict=True), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_ylim(low, high)
    if axis.kind == "moment":
        concise = dates.ConciseDateFormatter(ax.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(concise)
    elif curves.needs_log(axis, traces):
        _logarithmic(ax, "x")
        ax.set_xlabel(f"{axis.label} (log scale)")
    elif np.ptp(ax.get_xlim()) >= 2:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter("{x:,.0f}" if axis.kind == "step" else "{x:.0f}")


def _on_axis(axis: curves.Axis, x: Floats) -> Any:
    return (x * 1e6).astype("datetime64[us]") if axis.kind == "moment" else x


def _draw_events(
    ax: Axes, axis: curves.Axis, trace: Points, events: pl.DataFrame
) -> dict[str, Any]:
    """Each where it began, and an alert up to its end. Returns what the legend needs."""

    def along(steps: pl.Series, values: Floats) -> Floats:
        return np.asarray(np.interp(steps.to_numpy(), trace["step"], values))

    marks, x = {}, axis.of(trace)
    for (kind,), own in events.group_by("kind", maintain_order=True):
        steps = own["began"].fill_null(own["step"])
        point = _on_axis(axis, along(steps, x)), along(steps, trace["mean"])
        (mark,) = ax.plot(*point, ls="", mec="white", mew=0.6, zorder=4, **_MARKS[kind])
        marks["change began" if kind == "change" else kind] = mark
    until = pl.when("open").then(trace["step"][-1]).otherwise("end_step")
    episodes = events.select("step", end=until).drop_nulls()
    if len(episodes):
        starts, ends = (_on_axis(axis, along(steps, x)) for steps in episodes)
        spans = list(zip(starts, ends - starts, strict=True))
        ax.broken_barh(
            spans, (0, 1), color=RED, alpha=0.1, lw=0, transform=ax.get_xaxis_transform()
        )
    return marks


def _draw_variances(ax: Axes, traces: Sequence[Points]) -> None:
    field, label = curves.size_axis(traces)
    dress(ax, "Uncertainty", label, "posterior variance")
    for order, trace in enumerate(traces):
        trace = trace[np.isfinite(trace["variance"]) & (trace["variance"] > 0) & (trace[field] > 0)]
        if len(trace):
            ax.plot(trace[field], trace["variance"], lw=1.5, **_style(order, trace))
    if ax.lines:
        if field == "n" and ax.dataLim.x1 > 20 * ax.dataLim.x0:
            _logarithmic(ax, "x")
        if ax.dataLim.y1 > 30 * ax.dataLim.y0:
            _logarithmic(ax, "y")


def _logarithmic(ax: Axes, name: str) -> None:
    ax.set(**{f"{name}scale": "log"})
    axis = ax.xaxis if name == "x" else ax.yaxis
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _draw_densities(ax: Axes, scene: Scene, places: Ids, traces: Sequence[Points]) -> None:
    evolving = len(traces) <= 3
    title = "Density as the rows came in" if evolving else "Latest densities"
    dress(ax, title, scene.quantity, "density")
    most = {1: 7, 2: 4, 3: 3}.get(len(traces), 1)
    families = [curves.densities(scene, trace, most) for trace in traces]
    drawn = [density for family in families for density in family]
    if not drawn:
        return
    if prior := curves.prior_for(scene, curves.span_of(drawn)):
        ax.plot(prior.x, prior.y, color=GREY, lw=1.5, label="prior")
    for colour, family in zip(COLOURS, families, strict=False):
        for place, density in enumerate(family, 1):
            age = place / len(family)
            style: dict[str, Any] = {"color": colour, "alpha": 0.15 + 0.85 * age**2}
            if len(traces) == 1:
                label = f"after {counted(density.step, 'row')}"
                style = {"color": colormaps["Blues"](0.25 + 0.75 * age), "label": label}
            ax.plot(density.x, density.y, lw=1.8 if age == 1 else 1.3, **style)
        for density in family[-1:]:
            ax.fill_between(density.x, density.y, color=colour, alpha=0.1, lw=0)
    for truth in {scene.truth(place) for place in places.tolist()}:
        if truth is not None:
            ax.axvline(truth, color=INK, ls="--", lw=1.1)
    ax.set_ylim(0, 1.06 * max(np.nanmax(density.y, initial=1e-300) for density in drawn))
    ax.margins(x=0.01)
    ax.locator_params("x", nbins=5)
    if len(traces) == 1:
        ax.legend(frameon=False, fontsize=8.5, loc="upper left", bbox_to_anchor=(1, 1))
    elif prior:
        ax.legend(frameon=False, fontsize=8.5)


def _draw_comparison(ax: Axes, scene: Scene, drawn: Ids) -> None:
    places = scene.foremost(_MOST_COMPARED)
    colour_of = dict(zip(drawn, COLOURS, strict=False))
    colours = [colour_of.get(place, GREY) for place in places]
    latest = scene.bounded(scene.latest(places))
    heights = np.argsort(np.argsort(latest["mean"], kind="stable"))
    dress(ax, "Side by side", f"{scene.quantity} and 95% interval", "")
    ends = np.concatenate([latest[name] for name in ("lower", "mean", "upper")])
    ax.set_xlim(shown := curves.covering([(end, end) for end in ends[np.isfinite(ends)]]))
    for point, height, colour in zip(latest, heights, colours, strict=False):
        ax.plot(np.clip([point["lower"], point["upper"]], *shown), [height] * 2, color=colour, lw=2)
        ax.plot(point["mean"], height, "o", color=colour, ms=4.5)
    ax.set_yticks(heights, [plain(label, 22) for label in scene.labels(places)])
    ax.locator_params("x", nbins=5)
    ax.grid(False, axis="y")
