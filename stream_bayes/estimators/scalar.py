"""The estimator of a family whose parameter is one number."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Self, Unpack

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.estimators import values
from stream_bayes.estimators.base import BUFFERED_ROWS, Details, Estimator, HalfLife, Row
from stream_bayes.estimators.ledger import MOST_ROWS, Ledger
from stream_bayes.estimators.posterior import tail
from stream_bayes.estimators.stores import FEW_ROWS, Recent, Totals, packed
from stream_bayes.estimators.values import PLAIN
from stream_bayes.families.base import LARGEST, Params, Stats
from stream_bayes.families.derived import derived
from stream_bayes.support.types import State
from stream_bayes.table.measures import open_ended
from stream_bayes.table.slots import Table


class ScalarEstimator(Estimator):
    def __init__(
        self,
        prior: dict[str, Any],
        half_life: HalfLife,
        window: int | None,
        weights: str,
        seed: int | None,
    ) -> None:
        super().__init__(prior, half_life, window, weights, seed)
        self._store = Totals(self.model) if self.model.memory == "all" else Recent(self.model)
        # No value passes the quick check where each needs a time.
        self._low = math.inf if self.model.timed else -LARGEST if self.family.support[0] < 0 else 0
        # A pending row is a `Row` or a bare value. These are the bare values' sizes, if any.
        self._sizes: list[float] = []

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

    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        self._flush()
        numbers, store = values.to_numbers(xs), self._store
        if isinstance(store, Totals) and not details and len(numbers) > MOST_ROWS:
            missing = store.fold(numbers)
            if missing is not None:
                self.n_missing += missing
                return
        numbers, columns = self._check_many(numbers, details)
        store.take_columns(numbers, columns)
        self.n_missing += int(np.count_nonzero(np.isnan(numbers)))

    @property
    def stats(self) -> Stats:
        """The family's sufficient statistics, with weights as they were given."""
        if self._pending:
            self._flush()
        return self._store.stats

    @property
    def posterior_params(self) -> Params:
        if self._pending:
            self._flush()
        family = self.model.family
        stats = self._effective_stats() if self.model.survey else self._store.stats
        return family.posterior(family.prior, stats)

    @property
    def params(self) -> dict[str, float]:
        """The posterior's parameters."""
        return dict(zip(self.family.defaults, self.posterior_params, strict=False))

    @property
    def n_samples(self) -> float:
        """Observations (for a rate of successes, trials), after weighting and forgetting."""
        return self._effective_stats()[0]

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
        return self.model.family.mode(self.posterior_params)

    @property
    def log_evidence(self) -> float:
        """The log probability of the data under the prior."""
        return derived(self.family).log_evidence(self.model.family.prior, self._effective_stats())

    def get(self) -> float:
        """The mean. Until there is one it is 0, as in River's `stats.Mean`, to stay a feature."""
        mean = self.family.moments(self.posterior_params)[0]
        return mean if mean == mean else 0.0

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The credible interval with equal tails; infinite until there is a posterior."""
        params, q = np.array(self.posterior_params)[:, None], tail(level)
        lower, upper = self.model.family.bounds(params, q)
        return open_ended(lower, q).item(), open_ended(upper, 1 - q).item()

    def to_scipy(self) -> Any:
        """The parameter's posterior as a frozen SciPy distribution."""
        return self.model.family.distribution(self.posterior_params)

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
        return self.model.family.draw(self.posterior_params, self._rng)

    def predictive(self, **size: float) -> Any:
        """The next value, given its `trials` or `exposure`, as a frozen SciPy distribution."""
        return self.model.family.predictive(self.posterior_params, self._size(size))

    def log_predictive(self, x: Any, **size: float) -> Any:
        """The log density of `x`, or of each in a column, as the next value. NaN while the
        posterior is improper."""
        if type(x) not in PLAIN and values.is_column(x):
            return np.array([self.log_predictive(v, **size) for v in values.to_numbers(x).tolist()])
        value, given, family = values.to_number(x), self._size(size), self.model.family
        if not math.isnan(value) and not family.accepts(value, given):
            return -math.inf
        return derived(self.family).log_predictive(self.posterior_params, value, given)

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
        if math.isnan(self.family.log_normaliser(params)):
            return math.nan
        generator = np.random.default_rng(self._rng.getrandbits(128))
        return self.model.family.draw_next(params, self._size(size), generator)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        # Enough digits to tell the bounds apart, however far from 0 they lie.
        relative = abs(self.get()) / (upper - lower) if upper > lower else 0.0
        digits = min(4 + int(math.log10(max(relative, 1.0))), 17)
        bounds = f"[{lower:.{digits}g}, {upper:.{digits}g}]"
        return self._describe(f"mean={self.mean:.{digits if relative else 10}g}, 95%={bounds}")

    def table(self) -> Table:
        """A copy of the state as the engine holds it, in slot 0."""
        self._flush()
        return copy.deepcopy(self._store.table())

    def _effective_stats(self) -> Stats:
        return derived(self.family).kish(self.stats) if self.model.survey else self.stats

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
        return open_ended(self.model.family.predictive_quantile(params, sizes, q), q).item()

    def _read(self, x: Any, size: float) -> float | None:
        value = x if type(x) is float else values.to_number(x)
        if self.family.accepts(value, size):
            return value
        if math.isnan(value) or math.isnan(size):
            return None
        raise InputError(f"{values.shown(value)} {self.model.family.objection(value, size)}")

    def _flush(self) -> None:
        rows, sizes = self._pending, self._sizes
        if not rows:
            return
        self._pending = []
        if sizes:
            self._sizes = []
            if len(sizes) == len(rows) > FEW_ROWS:
                self._store.take_columns(packed(rows), (packed(sizes), None, None))
                return
            sizes.reverse()
            rows = [
                x if type(x) is tuple else (float(x), float(sizes.pop()), 1.0, 0.0) for x in rows
            ]
        self._store.take(rows)

    def _remove(self, row: Row) -> None:
        assert isinstance(self._store, Totals)
        try:
            self._store.remove(row)
        except InputError as error:
            raise InputError(f"cannot revert {values.shown(row[0])}: {error}") from None

    def _absorb(self, other: Self) -> None:
        theirs: Any = other._store
        self._store.absorb(theirs)

    def _state(self) -> tuple[State, State]:
        from stream_bayes.estimators.saved import unkeyed

        ledger = self._store.ledger() if isinstance(self._store, Totals) else None
        posteriors = unkeyed(self.model) | {"table": self._store.table().state()}
        return posteriors, {"ledger": ledger and ledger.state()}

    def _restore(self, posteriors: State, slot: int, own: State) -> None:
        table = Table(self.model)
        table.restore(posteriors["table"])
        if table.states.size > 1 or slot:
            table.retain(np.array([slot]))
        if isinstance(self._store, Totals) and own.get("ledger"):
            self._store.adopt(table, Ledger.from_state(own["ledger"]))
        else:
            self._store.adopt(table)


def _plain(result: Any) -> Any:
    return result if np.ndim(result) else float(result)
