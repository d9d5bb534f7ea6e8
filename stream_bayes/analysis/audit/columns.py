"""From the loops' findings to the columns of the output."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from stream_bayes.analysis.audit.evidence import NORMAL, Anchor, Records
from stream_bayes.families.base import Family
from stream_bayes.special import t_quantile
from stream_bayes.special.shapes.base import TAIL, Z
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats
from stream_bayes.table.measures import open_ended
from stream_bayes.table.rows import Rows

AUDITED = ("bias", "bias_lower", "bias_upper", "biased", "effective_n")
Columns: TypeAlias = dict[str, Floats]


@np.errstate(all="ignore")
def _t_bounds(centre: Floats, scale: Floats, freedom: Floats) -> tuple[Floats, Floats]:
    """The 95% range, which is infinite where the scale is."""
    reach = scale * t_quantile(freedom, 1 - TAIL)
    return open_ended(centre - reach, 0), open_ended(centre + reach, 1)


def _with_error(centre: Floats, bounds: tuple[Floats, Floats], error: float) -> list[Floats]:
    """The range with an independent Gaussian error added. Each side keeps its own reach."""
    if not error:
        return list(bounds)
    lower, upper = (np.hypot(bound - centre, Z * error) for bound in bounds)
    return [open_ended(centre - lower, 0), open_ended(centre + upper, 1)]


@np.errstate(all="ignore")
def audited(rows: Rows, found: Records, anchor: Anchor) -> Columns:
    """Each row's audit. The anchor's rows have none."""
    trusted = np.flatnonzero(rows.source_ids == anchor.place)
    family, n, bias = rows.model.family, rows.measure("n"), found["bias"].copy()
    relative = _t_bounds(bias, found["bias_scale"], found["bias_freedom"])
    bounds, worth = _with_error(bias, relative, anchor.error), found["worth"]
    if np.isfinite(widest := np.ptp(family.shape.support)):
        for bound in bounds:
            np.clip(bound, -widest, widest, out=bound, where=np.isfinite(bound))
    if size_at := family.statistics.index(family.size_statistic):  # from an exposure to rows
        worth = worth * (n / rows.statistics()[size_at])
    # True or missing. False would read as "unbiased", which no amount of data can show.
    columns = (bias, *bounds, np.where(found["flag"] == 1, 1.0, np.nan), np.minimum(worth, n))
    for values in columns:
        values[trusted] = np.nan
    return dict(zip(AUDITED, columns, strict=True))


@np.errstate(all="ignore")
def fused(family: Family, found: Records, error: float, *, linked: bool) -> Columns:
    """The measures of each row's key. The loop's truth may be `linked`: on the link's scale."""
    shape, mean, freedom = family.shape, found["truth"].copy(), found["truth_freedom"].copy()
    variance = np.where(freedom > 2, found["truth_scale"] ** 2 * freedom / (freedom - 2), np.inf)
    has_ends = np.isfinite(shape.support).any()
    if has_ends and not linked:
        lower, upper = shape.bounds(shape.with_moments(mean, variance, freedom), TAIL)
        lower, upper = open_ended(lower, 0), open_ended(upper, 1)
    else:
        lower, upper = _t_bounds(mean, found["truth_scale"], freedom)
    if has_ends and linked:
        for levels in (mean, lower, upper):
            _unlink_all(shape.unlink).for_rows(len(levels))(levels)
        variance *= shape.slope(mean) ** 2
    if error:  # every source is measured against the anchor, so none can tell of its error
        lower, upper = (
            np.clip(bound, *shape.support, out=bound, where=np.isfinite(bound))
            for bound in _with_error(mean, (lower, upper), error)
        )
        freedom = np.minimum(freedom * (1 + error * error / variance) ** 2, NORMAL)
        variance += error * error
    return {"mean": mean, "variance": variance, "lower": lower, "upper": upper, "freedom": freedom}


@functools.cache
def _unlink_all(unlink: Callable[[float], float]) -> Kernel[[Floats], None]:
    def unlink_levels(levels: Floats) -> None:
        """An infinite bound stays infinite: it says that there is no estimate yet."""
        for at in range(len(levels)):
            if math.isfinite(levels[at]):
                levels[at] = unlink(levels[at])

    return Kernel(unlink_levels)
