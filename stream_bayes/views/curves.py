"""What to draw of a series: its axis, the range worth showing, and its densities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from stream_bayes.rules.times import DAY
from stream_bayes.special.shapes.base import Z
from stream_bayes.support.types import Flags, Floats
from stream_bayes.views.scene import Scene, parameters_of
from stream_bayes.views.summary import Points

Range: TypeAlias = tuple[float, float]

_MARGIN = 0.06  # of a range, added at each end
_DENSITY_POINTS = 200
_DENSITY_SPAN = 36  # in rows from the first density to the last, which is then six times as tall
_VAGUEST = 6  # times as wide as the narrow densities; a wider one would squeeze them
_DENSITY_TAIL = 2e-4
# In seconds. Drawing libraries end at the years 1 and 9999, and an axis reaches past its points.
_DRAWABLE = {"moment": (-1000 * 365 * DAY, 3000 * 365 * DAY), "number": (-1e12 * DAY, 1e12 * DAY)}


@dataclass(frozen=True)
class Axis:
    kind: Literal["step", "number", "moment"]
    label: str

    @property
    def unit(self) -> float:
        """How many seconds one unit of time on this axis stands for."""
        return DAY if self.kind == "number" else 1.0

    def of(self, trace: Points) -> Floats:
        """Steps, day numbers, or seconds since 1970."""
        if self.kind == "step":
            return np.array(trace["step"])
        return np.fmax.accumulate(trace["time"]) / self.unit


def needs_log(axis: Axis, traces: Sequence[Points]) -> bool:
    """Whether a short series would be squeezed into the corner beside a long one."""
    lengths = [trace["step"][-1] for trace in traces]
    return axis.kind == "step" and max(lengths) > 10 * min(lengths)


def axis_for(scene: Scene, traces: Sequence[Points]) -> Axis:
    """Time if the rows came in about its order and it can be drawn, and otherwise their number."""
    time, kind = scene.setting.time, scene.setting.time_kind
    if time and kind and traces:
        times = [trace["time"] for trace in traces]
        lateness = max(np.max(np.fmax.accumulate(t) - t) for t in times)
        every, (first, last) = np.concatenate(times), _DRAWABLE[kind]
        if lateness < 0.05 * np.ptp(every) and first < every.min() and every.max() < last:
            return Axis(kind, f"{time} (UTC)" if kind == "moment" else time)
    counted = all(np.array_equal(trace["n"], trace["step"]) for trace in traces)
    return Axis("step", "number of observations" if counted else "rows taken in")


def size_axis(traces: Sequence[Points]) -> tuple[str, str]:
    """The field to draw the variance against, and its label. Forgetting stops n from growing."""
    for trace in traces:
        sizes = np.concatenate([[0.0], trace["n"]])
        gains = np.diff(sizes) / np.maximum(np.diff(trace["step"], prepend=0), 1)
        if not (gains >= 0).all() or (len(gains) > 20 and gains[-5:].max() < 0.05 * gains.max()):
            return "step", "rows taken in"
    return "n", "n (observations)"


def value_range(trace: Points, truth: float | None = None) -> Range | None:
    """Every real move of the mean, and the usual band. The first, vague rows run off the edge."""
    trace = trace[np.isfinite(trace["mean"])]
    if not len(trace):
        return None
    with np.errstate(invalid="ignore"):
        widths = np.nan_to_num(trace["upper"] - trace["lower"], nan=np.inf, posinf=np.inf)
    early = trace["step"] < 0.03 * trace["step"][-1]
    settled = widths[~early & np.isfinite(widths)]
    tight = widths <= (3 * np.median(settled) if len(settled) else -1.0)
    values = [trace["mean"][tight | ~early], trace["lower"][tight], trace["upper"][tight]]
    shown = np.concatenate([*values, [] if truth is None else [truth]])
    near = abs(trace["mean"] - (shown.min() + shown.max()) / 2) <= np.ptp(shown)
    shown = np.concatenate([shown, trace["mean"][near]])
    return float(shown.min()), float(shown.max())


def covering(ranges: Sequence[Range | None]) -> Range:
    ends = [end for pair in ranges if pair for end in pair] or [0.0, 1.0]
    low, high = min(ends), max(ends)
    gap = _MARGIN * ((high - low) or abs(high) or 1.0)
    return low - gap, high + gap


@dataclass(frozen=True)
class Density:
    step: int  # 0 for the prior
    x: Floats
    y: Floats


def densities(scene: Scene, trace: Points, most: int) -> list[Density]:
    """A few posteriors along a trace that has its intervals, the latest last."""
    trace = stages(trace, most)
    x, y = shapes(scene, trace, _DENSITY_POINTS)
    return [Density(int(step), x[:, i], y[:, i]) for i, step in enumerate(trace["step"])]


def has_density(points: Points) -> Flags:
    with np.errstate(invalid="ignore"):
        widths = points["upper"] - points["lower"]
    return np.asarray(np.isfinite(widths) & (widths > 0))


def stages(trace: Points, most: int) -> Points:
    """The latest point and a few before it; or none, since no earlier one may pass for it."""
    if not has_density(trace[-1:]).all():
        return trace[:0]
    trace = trace[has_density(trace)]
    if len(trace) <= most:
        return trace
    last = trace["step"][-1]
    if size_axis([trace])[0] == "n":
        wanted: Floats = np.geomspace(last, max(last / _DENSITY_SPAN, trace["step"][0], 3), most)
    else:
        wanted = np.linspace(last, 0, most, endpoint=False)
    earlier = np.searchsorted(trace["step"], wanted[1:]).clip(max=len(trace) - 1)
    trace = trace[np.union1d(earlier, [len(trace) - 1])]
    widths = trace["upper"] - trace["lower"]
    return np.compress(widths <= max(_VAGUEST * np.quantile(widths, 0.25), widths[-1]), trace)


def shapes(scene: Scene, posteriors: Points, points: int) -> tuple[Floats, Floats]:
    """The densities' x and y, with a column for each. A normal curve stands in where only the
    interval is known."""
    from scipy import stats

    lower, upper = posteriors["lower"], posteriors["upper"]
    x, y = curve(stats.norm(posteriors["mean"], (upper - lower) / (2 * Z)), lower, upper, points)
    if scene.family and (known := ~np.isnan(posteriors["p0"])).any():
        shape = scene.family.shape.frozen(parameters_of(scene.family, posteriors[known]))
        x[:, known], y[:, known] = curve(shape, lower[known], upper[known], points)
    return x, y


def curve(shape: Any, lower: Any, upper: Any, points: int) -> tuple[Floats, Floats]:
    """A density around its interval, and short of any pole at the end of its support."""
    low, high = shape.support()
    margin = (upper - lower) / 2
    edge = (upper - lower) * _DENSITY_TAIL
    start, end = np.maximum(lower - margin, low + edge), np.minimum(upper + margin, high - edge)
    x = np.linspace(start, end, points)
    with np.errstate(all="ignore"):
        y = shape.pdf(x)
    # Beside a pole, the rest of the curve would be a flat line.
    return x, np.minimum(y, 1.5 * y[1:-1].max(axis=0))


def prior_for(scene: Scene, around: Range, points: int = _DENSITY_POINTS) -> Density | None:
    """The prior, if it is proper, over this range; or over all of [0, 1] if that is little more."""
    if not (family := scene.family) or scene.setting.caveat:
        return None
    with np.errstate(all="ignore"):
        shape = family.shape.frozen(np.array(family.prior[: len(family.defaults)]))
    if np.isnan(shape.support()[0]):
        return None
    if np.ptp(family.shape.support) < 2.5 * np.ptp(around):
        around = family.shape.support
    quarter = (around[1] - around[0]) / 4
    return Density(0, *curve(shape, around[0] + quarter, around[1] - quarter, points))


def span_of(curves: Sequence[Density]) -> Range:
    return min(float(c.x[0]) for c in curves), max(float(c.x[-1]) for c in curves)
