"""An estimator in a notebook: its density on Matplotlib axes, and a small HTML table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_bayes.support.text import printable
from stream_bayes.views import curves, numbers
from stream_bayes.views.scene import COLOURS, quantity_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CATEGORIES = 12
_WIDTH, _HEIGHT = 160, 30


@dataclass(frozen=True)
class _Belief:
    """One parameter's posterior. `shape` has SciPy's `pdf` and `support`."""

    label: str
    mean: float
    interval: tuple[float, float]
    shape: Any

    def density(self, points: int) -> curves.Density | None:
        if not 0 < self.interval[1] - self.interval[0] < math.inf:
            return None
        return curves.Density(0, *curves.curve(self.shape, *self.interval, points))


@dataclass(frozen=True)
class _GridShape:
    grid: Any

    def pdf(self, x: Any) -> Any:
        return self.grid.pdf(x)

    def support(self) -> tuple[float, float]:
        return self.grid.grid[0], self.grid.grid[-1]


def _beliefs(estimator: Any, most: int) -> list[_Belief]:
    mean, interval = estimator.mean, estimator.interval()
    if isinstance(mean, Mapping):
        largest = sorted(mean, key=mean.__getitem__, reverse=True)[:most]
        return [_Belief(str(c), mean[c], interval[c], estimator.to_scipy(c)) for c in largest]
    if hasattr(estimator, "grid"):
        return [_Belief("", mean, interval, _GridShape(estimator))]
    proper = math.isfinite(interval[1] - interval[0])
    return [_Belief("", mean, interval, estimator.to_scipy() if proper else None)]


def plot(estimator: Any, ax: "Axes | None" = None) -> "Axes":
    """The density with its 95% interval shaded. Several estimators can share the axes."""
    from stream_bayes.views.figure import GREY, dress, plain

    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6.4, 3.4), layout="constrained")
    family = estimator.model.family if hasattr(estimator, "model") else None
    if not ax.has_data():
        dress(ax, "Posterior density and 95% interval", quantity_of(family), "density")
    before = len(ax.lines)
    for belief in _beliefs(estimator, len(COLOURS)):
        if density := belief.density(400):
            colour = COLOURS[len(ax.lines) % len(COLOURS)]
            mean = numbers.estimate(belief.mean, *belief.interval)[0]
            label = belief.label or f"mean {mean}, n = {numbers.count(estimator.n_samples)}"
            # A legend leaves out any label that starts with an underscore.
            ax.plot(density.x, density.y, color=colour, label=f" {plain(label, 50)}")
            inside = np.linspace(*belief.interval, 200)
            heights = np.interp(inside, density.x, density.y)
            ax.fill_between(inside, heights, color=colour, alpha=0.2, lw=0).sticky_edges.y.append(0)
    if len(ax.lines) > before:
        ax.legend(frameon=False)
    else:
        note = "Too little data for a posterior"
        ax.text(0.5, 0.5, note, ha="center", color=GREY, transform=ax.transAxes)
    return ax


def html(estimator: Any) -> str:
    """A table with a sketch of each density, which needs no plotting library."""
    beliefs = _beliefs(estimator, _MOST_CATEGORIES)
    densities = [belief.density(60) for belief in beliefs]
    known = [density for density in densities if density]
    by_category = isinstance(estimator.mean, Mapping)
    head = [*([estimator.model.facet] if by_category else []), "mean", "95% interval", "density"]
    rows = ["".join(f"<th>{name}</th>" for name in head)]
    for belief, density in zip(beliefs, densities, strict=True):
        mean, lower, upper = numbers.estimate(belief.mean, *belief.interval)
        cells = [escape(printable(belief.label, 60))] * by_category + [mean, f"{lower} to {upper}"]
        cells.append(_sketch(density, curves.span_of(known)) if density else "too little data")
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    facts = [f"n = {numbers.count(estimator.n_samples)}"]
    if estimator.n_missing:
        facts.append(f"{estimator.n_missing:,} missing")
    if not by_category:
        facts += [
            f"{name} = {value:.6g}" for name, value in getattr(estimator, "params", {}).items()
        ]
    elif more := len(estimator.mean) - len(beliefs):
        facts.append(f"{more:,} smaller categories left out")
    # Notebooks typeset text between two dollar signs, unless these classes say not to.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<b>{escape(type(estimator).__name__)}</b> {', '.join(facts)}"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></div>"
    )


def _sketch(density: curves.Density, span: curves.Range) -> str:
    xs = (density.x - span[0]) / (span[1] - span[0]) * _WIDTH
    ys = _HEIGHT - density.y / density.y.max() * (_HEIGHT - 2)
    outline = [(xs[0], _HEIGHT), *zip(xs, ys, strict=True), (xs[-1], _HEIGHT)]
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in outline)
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="posterior density">'
        f'<polygon points="{points}" fill="{COLOURS[0]}" fill-opacity="0.3" stroke="{COLOURS[0]}"/>'
        "</svg>"
    )
