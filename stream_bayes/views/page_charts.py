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


def histories(scene: Scene, places: Ids, axis: curves.Axis) -> pl.Series:
    """For each series, a list of each of its figures. `x` is left out where it is `step`."""
    points, ends = scene.joined_traces(places)
    points = scene.bounded(points)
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
        # As `axis.of` would give for each series: a late row stands at the latest time so far.
        x = rounded("x", points["time"] / axis.unit, np.ones(len(points)))
        flat = flat.with_columns(x).with_columns(pl.col("x").cum_max().over("owner"))
    return (
        flat.group_by("owner", maintain_order=True).agg(pl.all()).drop("owner").to_struct("history")
    )


def densities(scene: Scene, places: Ids, *, staged: bool) -> pl.Series:
    """For each series a list, or null, with its latest density last. If `staged`, earlier ones
    come before it, and first the prior, at step 0."""
    if staged:
        stages = [curves.stages(scene.bounded(t), _MOST_STAGES) for t in scene.traces(places)]
        posteriors = np.concatenate(stages)
        owners = np.repeat(np.arange(len(places)), list(map(len, stages)))
    else:
        latest = scene.bounded(scene.latest(places))
        owners = np.flatnonzero(curves.has_density(latest))
        posteriors = latest[owners]
    x, y = curves.shapes(scene, posteriors, _DENSITY_POINTS)
    parts = [_packed(owners, posteriors["step"], x, y)]
    for owner in np.unique(owners) if staged else ():
        own = x[:, owners == owner]
        if prior := curves.prior_for(scene, (own.min(), own.max()), _DENSITY_POINTS):
            parts.insert(
                0, _packed(np.array([owner]), np.zeros(1), prior.x[:, None], prior.y[:, None])
            )
    found = pl.concat(parts).group_by("owner").agg(densities=pl.struct(pl.exclude("owner")))
    every = pl.DataFrame({"owner": np.arange(len(places))})
    return every.join(found, on="owner", how="left", maintain_order="left")["densities"]


def _packed(owners: Ids, steps: Floats, x: Floats, y: Floats) -> pl.DataFrame:
    """Heights as small whole numbers of a `unit`, which take little room."""
    y = np.nan_to_num(y, posinf=0)
    units, spans = np.maximum(y.max(axis=0), 1e-300) / _DENSITY_LEVELS, x[-1] - x[0]
    return pl.DataFrame(
        [
            pl.Series("owner", owners),
            pl.Series("step", steps.astype(np.int64)),
            rounded("from", x[0], spans, _DIGITS + 1),
            rounded("to", x[-1], spans, _DIGITS + 1),
            rounded("unit", units, units, _DIGITS),
            pl.Series("heights", (y / units).round().astype(np.int64).T),
        ]
    )
