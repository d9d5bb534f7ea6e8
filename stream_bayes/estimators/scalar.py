"""The estimator of a family whose parameter is one number."""

import contextlib
import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack, cast

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.estimators.base import Details, Estimator
from stream_bayes.estimators.ledger import MOST_ROWS, Ledger
from stream_bayes.estimators.posterior import tail
from stream_bayes.families.algebra import scores
from stream_bayes.families.base import LARGEST
from stream_bayes.families.capabilities import Predicts, Reverts, needing
from stream_bayes.rules import values
from stream_bayes.rules.clocks import Clock
from stream_bayes.rules.rows import Observed, Row
from stream_bayes.rules.values import PLAIN
from stream_bayes.support.types import Floats, Params, State, Stats
from stream_bayes.table.arrays import frozen
from stream_bayes.table.entry import BUFFERED_ROWS
from stream_bayes.table.measures import Measurer, open_ended
from stream_bayes.table.memory import STEP
from stream_bayes.table.slots import FEW_ROWS, Slots
from stream_bayes.table.store import Store

_CHUNK = 1 << 16
_MOST_PREVIEWED = 512
_SLOT_ZERO = frozen(np.zeros(_CHUNK), np.int64)


class ScalarEstimator(Estimator):
    """A subclass only has to name its `family`. It then takes the prior's terms as keywords."""

    _store: Slots
    _ledger: Ledger | None
    _stats: Stats
    _previewed: int  # how many of the pending rows `_stats` includes

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.settings = settings
        # A pending row is a `Row` or a bare value. These are the bare values' sizes, if any.
        self._sizes: list[float] = []
        # A plain number from `_low` up needs no further check. If the model needs times, `_low`
        # is infinite, so that every value takes the checked path.
        self._untimed = not self.model.timed
        self._low = self.family.takes_all_from if self._untimed else math.inf
        self._previews = self.model.memory == "all" and not self.model.survey
        self._ledger = Ledger() if self._can_revert else None

    @classmethod
    def from_range(cls, lower: float, upper: float, **options: Any) -> Self:
        """Start from the belief that the parameter lies in this range, with 95% probability."""
        more = {"noise_sd": options.pop("noise_sd")} if "noise_sd" in options else {}
        return cls(**cls.family.from_terms({"range": (lower, upper), **more}).terms, **options)

    def update(self, x: Any, **details: Unpack[Details]) -> None:
        """Observe one value, with any `trials` or `exposure`, `weight`, and time `t`."""
        # Chained comparisons would make this a tenth slower.
        if (
            (type(x) is float or type(x) in PLAIN)
            and self._low <= x
            and x <= LARGEST
            and not details
        ):
            self._pending.append(x)
            if len(self._pending) >= BUFFERED_ROWS:
                self._flush()
        else:
            self._observe(x, details)

    def revert(self, x: Any, **details: Unpack[Details]) -> None:
        needing(Reverts, self.model.family, "`revert`")
        super().revert(x, **details)

    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        self._flush()
        self._rolls, numbers = False, values.to_numbers(xs)
        plain = self.model.memory == "all" and not details and len(numbers) > MOST_ROWS
        if plain and (missing := self._store.fold(numbers)) is not None:
            self._adopt(self._store)
            self.n_missing += missing
        else:
            self.take_checked(self.reader.rows(numbers, details))

    def take_checked(self, rows: Observed, restarts: Floats | None = None) -> None:
        """Take in what `reader.rows` gave. `restarts` is as in `Store.update`."""
        self._flush()
        self._take_columns(rows, restarts)
        self.n_missing += int(np.count_nonzero(np.isnan(rows.values)))

    @property
    def stats(self) -> Stats:
        """The family's statistics, as the posterior counts them."""
        if len(self._pending) != self._previewed or self._just_reverted:
            self._catch_up()
        return self._stats

    @property
    def posterior_params(self) -> Params:
        if len(self._pending) != self._previewed or self._just_reverted:
            self._catch_up()
        if population := self.model.population:
            return population.mixture.posterior(type(population.family), self._stats)
        return self.family.posterior(self.model.family.prior, self._stats)

    @property
    def params(self) -> dict[str, float]:
        """The posterior's parameters."""
        return dict(zip(self.family.defaults, self.posterior_params, strict=True))

    @property
    def n_samples(self) -> float:
        """Observations (for a rate of successes, trials), after weighting and forgetting."""
        return self.stats[0]

    @property
    def mean(self) -> float:
        """NaN while there is neither data nor a proper prior."""
        return self.family.moments(self.posterior_params)[0]

    @property
    def variance(self) -> float:
        """The uncertainty about the parameter, which shrinks to 0."""
        return self.family.moments(self.posterior_params)[1]

    @property
    def noise_variance(self) -> float:
        """The spread of single observations."""
        return self.family.moments(self.posterior_params)[2]

    @property
    def mode(self) -> float:
        return self.family.shape.mode(self.posterior_params)

    @property
    def log_evidence(self) -> float:
        """The log probability of the data under the prior."""
        return scores(type(self._predicting)).log_evidence(self.model.family.prior, self.stats)

    def get(self) -> float:
        """The mean, or 0 until there is one, as in River's `stats.Mean`."""
        mean = self.family.moments(self.posterior_params)[0]
        return mean if mean == mean else 0.0

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The credible interval with equal tails; infinite until there is a posterior."""
        params, q = np.array(self.posterior_params)[:, None], tail(level)
        lower, upper = self.family.shape.bounds(params, q)
        return open_ended(lower, q).item(), open_ended(upper, 1 - q).item()

    def robust_interval(self, level: float = 0.95) -> tuple[float, float]:
        measurer = Measurer(self.model, self.store.progress(1), effects=self._effects())
        lower, upper = measurer.interval(1 - 2 * tail(level), robust=True)
        return lower.item(), upper.item()

    def to_scipy(self) -> Any:
        """The parameter's posterior as a frozen SciPy distribution."""
        return self.family.shape.frozen(self.posterior_params)

    def pdf(self, x: Any) -> Any:
        """The parameter's posterior density, at a number or an array."""
        return _plain(self.to_scipy().pdf(x))

    def __call__(self, x: Any) -> Any:
        return self.pdf(x)

    def cdf(self, x: Any) -> Any:
        return _plain(self.to_scipy().cdf(x))

    def sample(self) -> float:
        """Draw the parameter. While the posterior is improper, draws range wide enough that a
        bandit tries this arm, whatever the scale of the rewards."""
        return self.family.shape.draw(self.posterior_params, self._rng)

    def predictive(self, **size: float) -> Any:
        """The next value, given its `trials` or `exposure`, as a frozen SciPy distribution."""
        return self._predicting.predictive(self.posterior_params, self._size(size))

    def log_predictive(self, x: Any, **size: float) -> Any:
        """The log density of `x`, or of each in a column, as the next value. NaN while the
        posterior is improper."""
        if type(x) not in PLAIN and values.is_column(x):
            return np.array([self.log_predictive(v, **size) for v in values.to_numbers(x).tolist()])
        value, given, family = values.to_number(x), self._size(size), self._predicting
        if not math.isnan(value) and not family.accepts(value, given):
            return -math.inf
        return scores(type(family)).log_predictive(self.posterior_params, value, given)

    def predictive_pdf(self, x: Any, **size: float) -> Any:
        """The density of `x` as the next value. For a count, that is its probability."""
        logs = self.log_predictive(x, **size)
        return math.exp(logs) if isinstance(logs, float) else np.exp(logs)

    def predictive_interval(self, level: float = 0.95, **size: float) -> tuple[float, float]:
        q = tail(level)
        return self._predictive_quantile(q, size), self._predictive_quantile(1 - q, size)

    def sample_predictive(self, **size: float) -> float:
        """Draw the next value; NaN while the posterior is improper."""
        params = self.posterior_params
        if math.isnan(self._predicting.log_normaliser(params)):
            return math.nan
        generator = np.random.default_rng(self._rng.getrandbits(128))
        return self._predicting.draw_next(params, self._size(size), generator)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        # Enough digits to tell the bounds apart, however far from 0 they lie.
        relative = abs(self.get()) / (upper - lower) if upper > lower else 0.0
        digits = min(4 + int(math.log10(max(relative, 1.0))), 17)
        bounds = f"[{lower:.{digits}g}, {upper:.{digits}g}]"
        return self._describe(f"mean={self.mean:.{digits if relative else 10}g}, 95%={bounds}")

    @property
    def _predicting(self) -> Predicts:
        return cast(Predicts, needing(Predicts, self.model.family, "a prediction"))

    @property
    def _can_revert(self) -> bool:
        return self.model.memory == "all" and issubclass(self.family, Reverts)

    def _size(self, size: dict[str, float]) -> float:
        name = self.family.size_name
        for other in size.keys() - {name}:
            raise TypeError(f"{type(self).__name__} takes no `{other}`")
        given = values.to_number(size.get(name or "", 1.0))
        if not 0 <= given <= LARGEST:
            raise InputError(f"{name} cannot be {given:g}")
        return given

    def _predictive_quantile(self, q: float, size: dict[str, float]) -> float:
        params, sizes = np.array(self.posterior_params)[:, None], np.array([self._size(size)])
        return open_ended(self._predicting.predictive_quantile(params, sizes, q), q).item()

    def _adopt(self, store: Store) -> None:
        super()._adopt(store)
        self._refresh()
        self._ledger = None  # only rounded statistics are known of these rows

    def _catch_up(self) -> None:
        """For a caller who reads after every row. Where nothing is forgotten the statistics follow
        from the pending rows at once, and the store takes those in later, in bulk."""
        rows, model = self._pending, self.model
        if self._just_reverted or len(rows) > _MOST_PREVIEWED or not self._previews:
            self._flush()
            return
        algebra, stats, sizes = model.algebra, self._stats, self._sizes
        for at in range(self._previewed, len(rows)):
            if type(row := rows[at]) is tuple:
                self._flush()
                return
            stats = algebra.merge(
                stats, algebra.lift(float(row), float(sizes[at] if sizes else 1), 1.0)
            )
        self._stats, self._previewed = stats, len(rows)

    def _refresh(self) -> None:
        stats, self._previewed = self._store.statistics(0), 0
        self._stats = self.model.algebra.effective(stats) if self.model.survey else stats

    def _take(self, rows: list[Any]) -> None:
        sizes, self._sizes = self._sizes, []
        if len(rows) > FEW_ROWS and len(sizes) in (0, len(rows)):
            with contextlib.suppress(struct.error):  # some row is not a bare value
                bare = Observed(_packed(rows), _packed(sizes) if sizes else None)
                return self._take_columns(bare)
        each = iter(sizes)
        rows = [x if type(x) is tuple else (float(x), float(next(each, 1)), 1.0, 0.0) for x in rows]
        if len(rows) > FEW_ROWS:
            return self._take_columns(Observed(*np.array(rows).T))
        self._store.take([0] * len(rows), rows)
        self._refresh()
        for value, size, weight, _ in rows if self._ledger else ():
            cast(Ledger, self._ledger).add(value, size, weight)
        return None

    def _take_columns(self, rows: Observed, restarts: Floats | None = None) -> None:
        count = len(rows.values)
        for start in range(0, count, _CHUNK):
            part = slice(start, start + _CHUNK)
            fresh = None if restarts is None else restarts[part]
            self._store.update(_SLOT_ZERO[: count - start], rows.part(part), None, fresh)
        self._refresh()
        if count > MOST_ROWS or restarts is not None:
            self._ledger = None
        elif self._ledger:
            self._ledger.add_block(rows)

    def _remove(self, row: Row, x: Any) -> None:
        family = cast(Reverts, self.model.family)
        state, held = self._store.progress(1)[0], self._store.statistics(0)
        survey = self.model.survey
        own, rows_left = held[: len(family.statistics)], state.item(STEP) - 1
        try:
            if rows_left < 0:
                raise InputError("no rows are left")
            self._ledger = self._ledger or Ledger.of_rounded(family, own, held[-1] if survey else 1)
            leading, mean_weight = self._ledger.remove(family, row, rows_left)
        except InputError as error:
            raise InputError(f"cannot revert {values.shown(row[0])}: {error}") from None
        rest = [a - b for a, b in zip(own, family.lift(*row[:3]), strict=True)][len(leading) :]
        state[:STEP] = [*leading, *rest, *[mean_weight] * survey] if rows_left else 0.0
        state[STEP] = rows_left
        if not rows_left:
            self._ledger = Ledger()
            if dependence := self._store.dependence:
                dependence.restart(0)
        self._refresh()

    def _absorb(self, other: Self) -> None:
        super()._absorb(other)
        self._refresh()
        if self._ledger and other._ledger:
            self._ledger.merge(other._ledger)
        else:
            self._ledger = None

    def _own_state(self) -> State:
        return super()._own_state() | {"ledger": self._ledger and self._ledger.state()}

    def restore(self, store: Store, times: Clock | None, own: State) -> None:
        super().restore(store, times, own)
        self._ledger = Ledger.from_state(own["ledger"]) if own["ledger"] else None


def _packed(numbers: Sequence[float]) -> Floats:
    """Several times quicker than `np.array`."""
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))


def _plain(result: Any) -> Any:
    return result if np.ndim(result) else float(result)
