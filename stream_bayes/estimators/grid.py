"""The grid method: multiply by the likelihood at each point, and normalise."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import xlog1py, xlogy

from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.estimators.posterior import Posterior, tail
from stream_bayes.families.base import LARGEST
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.rules import values
from stream_bayes.rules.rows import weight_objection
from stream_bayes.support.types import Floats

_BINOMIAL = BetaBinomialFamily.from_terms({})
_MOST_POINTS = 10_000_000


def binomial(rate: Floats, x: float, trials: float = 1.0) -> Any:
    """The log likelihood of x successes."""
    if not _BINOMIAL.accepts(x, trials):
        raise InputError(f"{values.shown(x)} {_BINOMIAL.objection(x, trials)}")
    return _BINOMIAL.lift(x, trials, 1.0)[3] + xlogy(x, rate) + xlog1py(trials - x, -rate)


class Grid(Posterior):
    """The posterior of one parameter, for any prior and likelihood.

    `prior` is a density function or a frozen SciPy distribution, and is flat if left out.
    `log_likelihood(points, x, **details)` gets an update's keywords, apart from `weight` and `t`.
    `points` is a number of points to spread over `bounds`, or the points themselves.

    >>> scores = Grid()
    >>> scores.update_many([8, 9, 7, 9, 10], trials=10)
    >>> round(scores.mean, 4)
    0.8462
    """

    def __init__(
        self,
        prior: Any = None,
        log_likelihood: Callable[..., Any] = binomial,
        bounds: tuple[float, float] = (0.0, 1.0),
        points: int | Iterable[float] = 1000,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.prior, self.log_likelihood = prior, log_likelihood
        self.bounds, self.points = bounds, points
        self.grid = _grid(bounds, points)
        if log_likelihood is binomial and not 0 <= self.grid[0] < self.grid[-1] <= 1:
            raise ConfigError("a rate lies in [0, 1]. For another parameter, give log_likelihood")
        self._log_prior = _log_prior(prior, self.grid)
        # For each point: the sum of its finite log likelihoods, that sum's rounding error, and
        # how many rows rule it out. Adding -inf to the sum instead could not be reverted.
        self._sums = np.zeros((3, len(self.grid)))
        self._rows, self._n = 0, 0.0

    def update(self, x: Any, **details: Any) -> None:
        try:
            self._take([(x, details)], 1)
        except Exception as error:  # the user's likelihood may raise anything
            self._mend_rolling_window(error)
            raise
        self._just_reverted = None

    def update_many(self, xs: Iterable[Any], **details: Any) -> None:
        """Observe a column of values. If one is impossible, none is taken in."""
        self._rolls, numbers = False, values.to_numbers(xs)
        details = {name: v for name, v in details.items() if name != "t" and v is not None}
        columns = {name: values.to_numbers(v) for name, v in details.items() if values.is_column(v)}
        for name, column in columns.items():
            if len(column) != len(numbers):
                raise InputError(f"there are {len(numbers)} values, but {len(column)} of `{name}`")
        rows = (details | {name: c[i] for name, c in columns.items()} for i in range(len(numbers)))
        self._take(zip(numbers, rows, strict=True), 1)

    def revert(self, x: Any, **details: Any) -> None:
        self._take([(x, details)], -1)
        self._note_revert(x, details)

    def __add__(self, other: Self) -> Self:
        if not isinstance(other, Grid):
            return NotImplemented
        alike = np.array_equal((self.grid, self._log_prior), (other.grid, other._log_prior))
        if not alike or self.log_likelihood != other.log_likelihood:
            raise StateError("to be merged, grids need the same points, prior and likelihood")
        both = copy.deepcopy(self)
        both._sums += other._sums
        both._check_possible(both._sums)
        both._rows, both._n = self._rows + other._rows, self._n + other._n
        both.n_missing += other.n_missing
        return both

    @property
    def n_samples(self) -> float:
        """Rows or, where they have them, trials."""
        return self._n

    @property
    def density(self) -> Floats:
        """The posterior's density at each point of `grid`."""
        return self._normalised(self._log_posterior())[0]

    @property
    def log_evidence(self) -> float:
        return self._normalised(self._log_posterior())[1] - self._normalised(self._log_prior)[1]

    @property
    def mean(self) -> float:
        return float(np.trapezoid(self.density * self.grid, self.grid))

    @property
    def variance(self) -> float:
        return float(np.trapezoid(self.density * (self.grid - self.mean) ** 2, self.grid))

    @property
    def mode(self) -> float:
        return float(self.grid[self._log_posterior().argmax()])

    def get(self) -> float:
        return self.mean

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        return self._quantile(tail(level)), self._quantile(1 - tail(level))

    def pdf(self, x: Any) -> Any:
        return np.interp(x, self.grid, self.density, 0.0, 0.0)

    def __call__(self, x: Any) -> Any:
        return self.pdf(x)

    def cdf(self, x: Any) -> Any:
        return np.interp(x, self.grid, self._cumulative())

    def sample(self) -> float:
        return self._quantile(self._rng.random())

    def log_predictive(self, x: Any, **details: Any) -> float:
        """The log density of `x` as the next value."""
        now = self._log_posterior()
        after = now + self._log_likelihood(values.to_number(x), details)
        if after.max() == -math.inf:
            return -math.inf
        return self._normalised(after)[1] - self._normalised(now)[1]

    def predictive_pdf(self, x: Any, **details: Any) -> float:
        return math.exp(self.log_predictive(x, **details))

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return f"Grid(n={self._n:.10g}, mean={self.mean:.4g}, 95%=[{lower:.4g}, {upper:.4g}])"

    def _take(self, rows: Iterable[tuple[Any, dict[str, Any]]], sign: int) -> None:
        sums, count, n, missing = self._sums.copy(), self._rows, self._n, self.n_missing
        for x, given in rows:
            details = {name: values.to_number(v) for name, v in given.items() if name != "t"}
            value, weight = values.to_number(x), details.pop("weight", 1.0)
            if any(map(math.isnan, (value, weight, *details.values()))):
                missing += sign
                continue
            if not 0 <= weight <= LARGEST:
                raise InputError(f"{values.shown(weight)} {weight_objection(weight)}")
            logs = self._log_likelihood(value, details)
            ruled_out = logs == -math.inf
            term = np.where(ruled_out, 0.0, logs) * (sign * weight)
            total = sums[0] + term
            absorbed = total - sums[0]
            sums[1] += (sums[0] - (total - absorbed)) + (term - absorbed)
            sums[0] = total
            sums[2] += ruled_out * (sign if weight else 0)
            count, n = count + sign, n + sign * weight * details.get("trials", 1.0)
        if min(count, missing, sums[2].min()) < 0 or n < -1e-9 * self._n:
            raise InputError("cannot revert a row that was not seen")
        self._check_possible(sums)
        self._sums, self._n = (sums, max(n, 0.0)) if count else (np.zeros_like(sums), 0.0)
        self._rows, self.n_missing = count, missing

    def _log_likelihood(self, value: float, details: dict[str, Any]) -> Floats:
        if abs(value) > LARGEST:
            raise InputError(f"{values.shown(value)} is not a finite number within ±{LARGEST:g}")
        with np.errstate(all="ignore"):
            logs: Floats = np.asarray(self.log_likelihood(self.grid, value, **details), np.float64)
        if logs.shape != self.grid.shape:
            raise ConfigError("log_likelihood must return one number for each point")
        if (undefined := ~(logs < math.inf)).any():
            point = self.grid[undefined.argmax()]
            raise InputError(f"the likelihood of {values.shown(value)} is undefined at {point:g}")
        return logs

    def _check_possible(self, sums: Floats) -> None:
        if not ((sums[2] == 0) & (self._log_prior > -math.inf)).any():
            raise InputError("no point of the grid could have given these data")

    def _log_posterior(self) -> Floats:
        summed, error, ruled_out = self._sums
        return np.where(ruled_out > 0, -math.inf, self._log_prior + (summed + error))

    def _normalised(self, logs: Floats) -> tuple[Floats, float]:
        """The density, and the log of what it was divided by."""
        heights = np.exp(logs - logs.max())
        area = float(np.trapezoid(heights, self.grid))
        return heights / area, math.log(area) + float(logs.max())

    def _cumulative(self) -> Floats:
        cumulative: Floats = cumulative_trapezoid(self.density, self.grid, initial=0)
        return cumulative

    def _quantile(self, q: float) -> float:
        return float(np.interp(q, self._cumulative(), self.grid))


def _grid(bounds: tuple[float, float], points: Any) -> Floats:
    if values.is_column(points):
        grid = values.to_numbers(points).copy()
    elif 2 <= points <= _MOST_POINTS and np.isfinite(bounds).all():
        grid = np.linspace(*bounds, int(points))
    else:
        raise ConfigError(f"a grid has finite bounds, and from 2 to {_MOST_POINTS:,} points")
    if len(grid) < 2 or not np.isfinite(grid).all() or (np.diff(grid) <= 0).any():
        raise ConfigError("a grid's points must be finite and rising")
    return grid


def _heights(prior: Any, grid: Floats) -> Any:
    if not callable(prior):
        return 1.0 if prior is None else prior
    try:
        return prior(grid)
    except (TypeError, ValueError):  # written for one number, as River's distributions are
        return [prior(point) for point in grid]


def _log_prior(prior: Any, grid: Floats) -> Floats:
    with np.errstate(all="ignore"):
        logs = prior.logpdf(grid) if hasattr(prior, "logpdf") else np.log(_heights(prior, grid))
    logs = np.broadcast_to(logs, grid.shape).astype(np.float64)
    if (undefined := ~(logs < math.inf)).any():
        raise ConfigError(
            f"the prior's density is infinite or undefined at {grid[undefined.argmax()]:g}. "
            "Leave that point out of the grid."
        )
    if logs.max() == -math.inf:
        raise ConfigError("the prior's density is 0 at every point of the grid")
    return logs
