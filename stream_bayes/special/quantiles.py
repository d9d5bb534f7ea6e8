"""The t, Beta and Gamma quantiles, each a case of the F distribution's."""

from collections.abc import Callable
from functools import lru_cache, partial
from statistics import NormalDist

import numpy as np

from stream_bayes.special.solver import HUGE, solve_rows
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats

_SOLVER = Kernel(solve_rows, interpreted_rows=8_000, allocates=False)
_normal_quantile = NormalDist().inv_cdf


def t_quantile(df: Floats, q: float) -> Floats:
    """The q-quantile of Student's t for each of `df`; NaN unless df > 0.

    >>> t_quantile(np.array([1.0, 10.0, 0.0]), 0.975).round(4)
    array([12.7062,  2.2281,     nan])
    """
    _check(q)
    if q == 0.5:
        return np.where(df > 0, 0.0, np.nan)
    out = _log_f(2 * min(q, 1 - q), 0.5 * df, fixed_b=0.5)  # 1 / t² is F(df, 1)
    out *= -0.5
    with np.errstate(all="ignore"):
        np.exp(out, out=out)
    return out if q > 0.5 else np.negative(out, out=out)


def beta_quantile(a: Floats, b: Floats, q: float) -> Floats:
    """The q-quantile of Beta(a, b) for each row; NaN unless a > 0 and b > 0.

    >>> beta_quantile(np.array([1.0, 44.0]), np.array([1.0, 8.0]), 0.025).round(4)
    array([0.025 , 0.7374])
    """
    _check(q)
    if len(a) != len(b):
        raise ValueError(f"a and b differ in length: {len(a)} and {len(b)}")
    out = _log_f(q, a, b)
    with np.errstate(all="ignore"):  # 1 / (1 + b / (a F)), in place
        np.exp(out, out=out)
        out *= a
        np.divide(b, out, out=out)
        out += 1
        return np.reciprocal(out, out=out)


def gamma_quantile(shape: Floats, q: float) -> Floats:
    """The q-quantile of the Gamma distribution of rate 1 for each shape; NaN unless shape > 0.

    >>> gamma_quantile(np.array([1.0, 100.0]), 0.975).round(4)
    array([  3.6889, 120.5289])
    """
    _check(q)
    out = _log_f(q, shape, fixed_b=HUGE)  # the variate over its shape is F(2 shape, ∞)
    with np.errstate(all="ignore"):
        np.exp(out, out=out)
        out *= shape
    return out


def _check(q: float) -> None:
    if not 0 < q < 1:
        raise ValueError(f"q must lie strictly between 0 and 1, not {q}")


def _log_f(q: float, *parameters: Floats, fixed_b: float | None = None) -> Floats:
    """The log of F(2a, 2b)'s q-quantile: solved row by row for few rows, looked up for many."""
    rows = len(parameters[0])
    if rows == 0:
        return np.empty(0)
    solve = _SOLVER.for_rows(rows)
    if solve is solve_rows:
        return _solve(solve, float(q), fixed_b, *parameters)
    return _table(float(q), fixed_b)(*map(_as_kernel_input, parameters))


@lru_cache(maxsize=32)
def _table(q: float, fixed_b: float | None) -> Callable[..., Floats]:
    from stream_bayes.special.tables import Interpolant

    return Interpolant(
        partial(_solve, _SOLVER.for_rows(0), q, fixed_b), 2 if fixed_b is None else 1
    )


def _solve(
    solve: Callable[..., None], q: float, fixed_b: float | None, a: Floats, b: Floats | None = None
) -> Floats:
    out = np.empty(len(a))
    z, half_z = _normal_quantile(q), _normal_quantile(q / 2 or q)  # the least float halves to 0
    solve(a, np.full(len(a), fixed_b) if b is None else b, q, z, half_z, out)
    return out


def _as_kernel_input(values: Floats) -> Floats:
    """Numba compiles anew for each layout, and tells writable arrays from read-only ones."""
    view = np.ascontiguousarray(values, np.float64).view()
    view.setflags(write=False)
    return view
