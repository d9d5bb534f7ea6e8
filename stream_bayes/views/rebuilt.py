"""A saved trajectory names no family, so its posteriors are rebuilt from what it does hold."""

import numpy as np

from stream_bayes.families import FAMILIES
from stream_bayes.families.base import Family
from stream_bayes.special.shapes.base import TAIL, Z
from stream_bayes.support.types import Flags, Floats
from stream_bayes.views.summary import PARAMETERS, Points

_CANDIDATES = ("beta_binomial", "gamma_poisson", "normal_gamma")
_SAMPLE = 500
_TOLERANCE = 0.01  # of an interval's width


def rebuild(history: Points, latest: Points, fused: Flags) -> tuple[Family | None, str]:
    """Fill in the points by the family whose shape, given each mean and variance, gives the saved
    intervals. Returns it, and a sentence on what is approximate."""
    own = history[~fused[history["series"].astype(np.int64)]]
    sample = own[:: len(own) // _SAMPLE + 1]
    misfits = {name: _misfit(name, sample) for name in _CANDIDATES}
    best = min(misfits, key=misfits.__getitem__)
    known = misfits[best] < _TOLERANCE
    caveat = f"The densities are {'rebuilt' if known else 'normal curves'} from the saved figures."
    if np.isnan(history["lower"]).all() and np.isnan(history["upper"]).all():
        caveat = "The file has no bounds, so bands and densities are normal approximations."
        if np.isnan(history["variance"]).all():
            caveat = "The file has neither bounds nor variances, so only the means are drawn."
        for points in (history, latest):
            half = Z * np.sqrt(points["variance"])
            points["lower"], points["upper"] = points["mean"] - half, points["mean"] + half
    for points in (history, latest) if known else ():
        usable = ~fused[points["series"].astype(np.int64)]
        for name, values in zip(PARAMETERS, _parameters(best, points), strict=False):
            points[name] = np.where(usable, values, np.nan)
    return FAMILIES[best].from_terms({}) if known else None, caveat


def _parameters(family: str, points: Points) -> Floats:
    """By the method of moments; NaN where no posterior of the family has them."""
    mean, variance, n = points["mean"], points["variance"], points["n"]
    with np.errstate(all="ignore"):
        if family == "normal_gamma":  # with the reference prior's degrees of freedom
            found = np.array([mean, n, (n - 1) / 2, variance * n * (n - 3) / 2])
            return np.where((found[1:] > 0).all(0) & np.isfinite(found).all(0), found, np.nan)
        if family == "beta_binomial":
            found = np.array([mean, 1 - mean]) * (mean * (1 - mean) / variance - 1)
        else:
            found = np.array([mean, np.ones_like(mean)]) * mean / variance
        return np.where(((found > 0) & np.isfinite(found)).all(0), found, np.nan)


def _misfit(name: str, points: Points) -> float:
    family, parameters = FAMILIES[name].from_terms({}), _parameters(name, points)
    with np.errstate(all="ignore"):
        widths = points["upper"] - points["lower"]
        ends = (("lower", TAIL), ("upper", 1 - TAIL))
        errors = (
            sum(abs(family.shape.quantile(parameters, q) - points[end]) for end, q in ends) / widths
        )
    errors = errors[np.isfinite(widths) & np.isfinite(points["variance"])]
    return float(np.median(np.nan_to_num(errors, nan=np.inf))) if len(errors) else np.inf
