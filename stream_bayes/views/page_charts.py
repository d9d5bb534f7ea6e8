"""What the pages' charts draw of some series: their histories and their densities."""

import numpy as np
import polars as pl

from stream_bayes.support.types import Floats, Ids
from stream_bayes.views import curves
from stream_bayes.views.listing import rounded
from stream_bayes.views.scene import Scene

_DIGITS = 3  # of an interval's width, which is finer than a chart can show
_DENSITY_POINTS = 49
_DENSITY_LEVELS = 250
_MOST_STAGES = 5


def histories(scene: Scene, places: Ids, axis: curves.Axis) -> pl.DataFrame:
    """A row for each series, with a list in each column. `x` is left out where it is `step`."""
    points, ends = scene.joined_traces(places)
    points, whole = scene.bounded(points), np.ones(len(points))
    with np.errstate(invalid="ignore"):
        widths = points["upper"] - points["lower"]
    flat = pl.DataFrame(
        [
            pl.Series("owner", np.searchsorted(ends, np.arange(len(points)), side="right")),
            pl.Series("step", points["step"].astype(np.int64)),
            *(rounded(name, points[name], widths, _DIGITS) for name in ("mean", "lower", "upper")),
        ]
    )
    if axis.kind != "step":
        x = np.concatenate([np.empty(0), *map(axis.of, np.split(points, ends[:-1]))])
        flat = flat.with_columns(rounded("x", x, whole))
    return flat.group_by("owner", maintain_order=True).agg(pl.all()).drop("owner")


def densities(scene: Scene, places: Ids, *, staged: bool) -> list[list[dict[str, object]]]:
    """For each series, its latest density last. If `staged`, earlier ones come before it, and
    first the prior, at step 0."""
    if staged:
        stages = [curves.stages(scene.bounded(t), _MOST_STAGES) for t in scene.traces(places)]
        posteriors, counts = np.concatenate(stages), np.array(list(map(len, stages)))
    else:
        latest = scene.bounded(scene.latest(places))
        drawable = curves.has_density(latest)
        posteriors, counts = latest[drawable], drawable.astype(np.int64)
    x, y = curves.shapes(scene, posteriors, _DENSITY_POINTS)
    packed, ends = _packed(posteriors["step"], x, y), np.cumsum(counts)
    found = []
    for own in map(slice, (ends - counts).tolist(), ends.tolist()):
        found.append(packed[own])
        if staged and packed[own]:
            around = x[:, own].min(), x[:, own].max()
            if prior := curves.prior_for(scene, around, _DENSITY_POINTS):
                found[-1][:0] = _packed(np.zeros(1), prior.x[:, None], prior.y[:, None])
    return found


def _packed(steps: Floats, x: Floats, y: Floats) -> list[dict[str, object]]:
    """Heights as small whole numbers of a `unit`, which take little room."""
    y = np.nan_to_num(y, posinf=0)
    units, spans = np.maximum(y.max(axis=0), 1e-300) / _DENSITY_LEVELS, x[-1] - x[0]
    return pl.DataFrame(
        [
            pl.Series("step", steps.astype(np.int64)),
            rounded("from", x[0], spans, _DIGITS + 1),
            rounded("to", x[-1], spans, _DIGITS + 1),
            rounded("unit", units, units, _DIGITS),
            pl.Series("heights", (y / units).round().astype(np.int64).T),
        ]
    ).to_dicts()
