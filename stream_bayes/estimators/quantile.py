"""The estimator of a quantile."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Unpack, cast

import numpy as np

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.base import ONE_SLOT, Details, Estimator, Span
from stream_bayes.estimators.posterior import tail
from stream_bayes.families.quantile import QuantileFamily
from stream_bayes.rules import values
from stream_bayes.rules.rows import Row
from stream_bayes.special.buckets import division, ends
from stream_bayes.special.shapes.base import TAIL, WIDEST_DRAW
from stream_bayes.support.types import Floats, Params
from stream_bayes.table.dependence.tracker import widening
from stream_bayes.table.histograms.loops import LOWER, MEAN, ROBUST_LOWER, UPPER
from stream_bayes.table.histograms.store import Histograms
from stream_bayes.table.memory import STEP
from stream_bayes.table.store import Trace

_CHUNK = 1 << 18


class Quantile(Estimator):
    """The value that a share `q` of the rows don't exceed, to within 1%, whatever their shape.

    With a list as `q`, each measure is a dictionary by quantile.

    >>> p90 = Quantile(q=0.9)
    >>> p90.update_many(range(1, 21))
    >>> p90
    Quantile(n=20, q=0.9, mean=18, 95%=[15, inf])
    >>> p90.update_many(range(21, 101))
    >>> p90.mean, p90.interval()
    (90.0, (84.0, 96.0))
    """

    family = QuantileFamily
    q: float | Sequence[float]
    _store: Histograms

    def __init__(
        self,
        q: float | Sequence[float] = 0.5,
        *,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        super().__init__(q=q, half_life=half_life, window=window, weights=weights, seed=seed)

    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        self._flush()
        self._rolls, rows = False, self.reader.rows(values.to_numbers(xs), details)
        for start in range(0, len(rows.values), _CHUNK):
            part = rows.part(slice(start, start + _CHUNK))
            self._store.update(np.zeros(len(part.values), np.int64), part)
        self.n_missing += int(np.count_nonzero(np.isnan(rows.values)))

    @property
    def n_samples(self) -> float:
        """Observations, after weighting and forgetting."""
        stats = tuple(self.store.progress(1)[0, :STEP].tolist())
        return self.model.algebra.effective(stats)[0]

    @property
    def mean(self) -> Any:
        """The estimate of the quantile: that of the rows themselves. NaN while there are none."""
        return self._by_level([mean for mean, _, _ in self._brackets()])

    mode = mean

    @property
    def variance(self) -> Any:
        """The variance of a normal distribution whose 95% interval is as wide as this one."""
        return self._by_level([self.family.moments(p)[1] for p in self._brackets()])

    @property
    def params(self) -> Any:
        """The estimate and its 95% bounds. The posterior itself rests on all the counts."""
        names, brackets = self.family.defaults, self._brackets()
        return self._by_level([dict(zip(names, bracket, strict=True)) for bracket in brackets])

    @property
    def design_effect(self) -> Any:
        return self._by_level(self._read().effects[:, 0].tolist())

    def widening(self, level: float = 0.95) -> Any:
        """How many times more ranks than `interval` the robust one spans."""
        return self._by_level(self._widening(level).tolist())

    def get(self) -> Any:
        """The estimate, or 0 until there is one, since River needs a number for a feature."""
        return self._by_level([mean if mean == mean else 0.0 for mean, _, _ in self._brackets()])

    def interval(self, level: float = 0.95) -> Any:
        """It covers at least this share of the time. An end is infinite while rows are too few."""
        return self._interval(level, LOWER)

    def robust_interval(self, level: float = 0.95) -> Any:
        return self._interval(level, ROBUST_LOWER)

    def prob_above(self, x: float) -> Any:
        """The probability that the quantile is above `x`."""
        return self._by_level(self._past(x, above=True).T.tolist())

    def prob_below(self, x: float) -> Any:
        return self._by_level(self._past(x, above=False).T.tolist())

    def cdf(self, x: Any) -> Any:
        """The probability that the quantile is at most `x`, for a number or an array."""
        chances = 1 - self._past(x, above=True)
        return self._by_level(list(chances.T) if np.ndim(x) else chances.tolist())

    def to_scipy(self, q: float | None = None) -> Any:
        """A smooth curve through the estimate and the bounds. With a list, name one `q`."""
        if q not in self._levels and (q is not None or self.model.facet):
            raise ConfigError(f"name one of the quantiles {list(self._levels)} as `q`")
        return self.family.shape.frozen(self._brackets()[self._levels.index(q) if q else 0])

    def pdf(self, x: Any, q: float | None = None) -> Any:
        """The density of `to_scipy`."""
        density = self.to_scipy(q).pdf(x)
        return density if np.ndim(density) else float(density)

    def __call__(self, x: Any) -> Any:
        return self.pdf(x)

    def sample(self) -> Any:
        """Draw the quantile. A draw from beyond the furthest row ranges as far as values may."""
        generator = np.random.default_rng(self._rng.getrandbits(128))
        n, draws = min(round(self.n_samples), 10**18), []
        for q in self._levels:
            rank = generator.binomial(n, q) + generator.integers(2)  # either end of its gap
            if 1 <= rank <= n:
                bucket = self._store.bucket_at(0, (rank - 0.5) / n)
                draws.append(generator.uniform(*ends(division()[0], bucket)))
            else:
                draws.append(math.copysign(generator.random() * WIDEST_DRAW, rank - 0.5))
        return self._by_level(draws)

    @property
    def name(self) -> str:
        """Goes into the names of `Agg`'s features, which must differ where `q` does."""
        return "_".join([super().name, *map(str, self._levels)])

    def __repr__(self) -> str:
        brackets = zip(self._levels, self._brackets(), strict=True)
        parts = (f"q={q}, mean={m:.5g}, 95%=[{low:.5g}, {up:.5g}]" for q, (m, low, up) in brackets)
        return self._describe("; ".join(parts))

    @property
    def _levels(self) -> tuple[float, ...]:
        return cast(QuantileFamily, self.model.family).levels

    def _by_level(self, results: list[Any]) -> Any:
        return dict(zip(self._levels, results, strict=True)) if self.model.facet else results[0]

    def _read(self, leaving_out: float = TAIL) -> Trace:
        self._flush()
        return self._store.read(ONE_SLOT, leaving_out)

    def _brackets(self) -> list[Params]:
        """Without rows the estimate is `math.nan` itself, so that equal `params` compare equal."""
        rows = self._read().after[:, MEAN : UPPER + 1].tolist()
        return [(mean if mean == mean else math.nan, *bounds) for mean, *bounds in rows]

    def _interval(self, level: float, lower: int) -> Any:
        bounds = self._read(tail(level)).after[:, lower : lower + 2]
        return self._by_level(list(map(tuple, bounds.tolist())))

    def _widening(self, level: float) -> Floats:
        effects = self._read().effects
        return widening(effects[:, 0], effects[:, 1], 1 - 2 * tail(level))

    def _past(self, x: Any, *, above: bool) -> Floats:
        """With the shape of `x`, and then one entry for each level."""
        self._flush()
        _, states, _, odds = self._store.snapshot(ONE_SLOT)
        assert odds
        lines = values.to_numbers(x).tolist() if np.ndim(x) else [values.to_number(x)]
        unknown = np.full(len(states), np.nan)
        chances = [odds.past(states, v, 1.0, above=above) if v == v else unknown for v in lines]
        return np.reshape(chances, (*np.shape(x), len(states)))

    def _remove(self, row: Row, x: Any) -> None:
        value, _, weight, _ = row
        if not self._store.remove(0, value, weight):
            raise InputError(f"cannot revert {values.shown(x)}: it was not seen that often")
