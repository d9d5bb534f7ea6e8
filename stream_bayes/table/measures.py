"""The numbers that a posterior row can show, worked out from states only when asked for."""

import contextlib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from stream_bayes.errors import ConfigError, InputError, suggestion
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Predicts
from stream_bayes.rules.values import to_number
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table import loops
from stream_bayes.table.arrays import frozen
from stream_bayes.table.dependence.tracker import widening
from stream_bayes.table.memory import LAST_SIZE, STEP
from stream_bayes.table.model import Model

EXACT_MEASURES = ("step", "n", "mean", "variance", "lower", "upper")
ROBUST_MEASURES = ("design_effect", "robust_lower", "robust_upper")
DEFAULT_MEASURES = (*EXACT_MEASURES, *ROBUST_MEASURES)
ROBUST = "robust_"  # before the name of a bound or a probability
_MOMENTS = ("n", "mean", "variance", "noise_variance")
CHEAP = frozenset({*_MOMENTS, "step"})
_BOUNDS = {"lower": TAIL, "upper": 1 - TAIL}
_PREDICTIVE_BOUNDS = {f"predictive_{name}": q for name, q in _BOUNDS.items()}
_PREDICTIONS = ("log_evidence", "log_predictive", *_PREDICTIVE_BOUNDS)
_PAST_A_LINE = re.compile(rf"(?:{ROBUST})?prob_(above|below)\((.*)\)")
CACHED_ROWS = 1 << 15  # whose states stay in the processor's cache
_NOTHING = np.empty((0, 0))


def measure_names(family: Family) -> tuple[str, ...]:
    """Beside `prob_above(x)` and `prob_below(x)`, which every family has."""
    predicts = isinstance(family, Predicts) or family.keeps == "categories"
    noise = ["noise_variance"] * (family.keeps != "histograms")
    own = (name for name in family.defaults if name not in DEFAULT_MEASURES)
    return (*DEFAULT_MEASURES, *own, *noise, *_PREDICTIONS * predicts)


def line_of(name: str) -> tuple[float, bool] | None:
    """The line in a name such as `prob_above(0.5)`, and whether it asks about above."""
    if found := _PAST_A_LINE.fullmatch(name):
        with contextlib.suppress(InputError):
            if math.isfinite(line := to_number(found[2])):
                return line, found[1] == "above"
    return None


def needs_design_effect(names: Iterable[str]) -> bool:
    return any(name == "design_effect" or name.startswith(ROBUST) for name in names)


def check_columns(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known and not line_of(str(name)):
            hint = suggestion(str(name), known)
            if str(name).startswith(("prob_above", "prob_below")):
                hint = f"Put a number in its brackets, as in {name[:10]}(0.5)."
            raise ConfigError(f"no column is called {name!r}. {hint}")


def open_ended(bounds: Floats, q: float) -> Floats:
    """Where a posterior doesn't exist yet, its bounds are infinite."""
    np.copyto(bounds, -np.inf if q < 0.5 else np.inf, where=np.isnan(bounds))
    return bounds


class Odds(ABC):
    """A store's own answer to `prob_above` and `prob_below`, where parameters cannot give it."""

    @abstractmethod
    def past(self, states: Floats, line: float, widening: Floats | float, *, above: bool) -> Floats:
        """The probability of lying above or below `line`, for each of the store's states."""


@dataclass(frozen=True)
class Measurer:
    """Some states under a model."""

    model: Model
    states: Floats
    effects: Floats | None = None  # as in a trace
    odds: Odds | None = None

    def widening(self, level: float = 0.95) -> Floats:
        """How many times wider than the exact interval the robust one is."""
        effects = self._effects()
        return widening(effects[:, 0], effects[:, 1], level)

    def _effects(self) -> Floats:
        if self.effects is None or len(self.effects) < len(self.states):
            raise ConfigError(
                "the design effect was not measured, because no sink of the run asked for it. Add "
                "`design_effect` to a sink's `columns`."
            )
        return self.effects

    def parameters(self, level: float | None = None) -> Floats:
        """With one column per state. With a `level`, they are those of its robust interval."""
        out = np.empty((len(self.model.family.defaults), len(self.states)))
        self.describe({}, out, _NOTHING)
        return self._widened(out, self.widening(level), slice(None)) if level else out

    def _widened(self, params: Floats, factors: Floats, at: Ids | slice) -> Floats:
        family = self.model.family
        view, wider = family.view or (), params[:, at].copy()
        given = [name for name in family.defaults if ROBUST + name in view]
        for name in given:
            wider[list(family.defaults).index(name)] = self.states[at, view.index(ROBUST + name)]
        return wider if given else family.shape.widened(wider, factors[at])

    def statistics(self) -> Floats:
        """The family's, as the posterior counts them, with one column per state."""
        family = self.model.family
        out = np.empty((len(family.view or family.statistics), len(self.states)))
        self.describe({}, _NOTHING, out)
        return out

    def fill(self, out: Mapping[str, Floats]) -> None:
        """Fill each array with the measure of its name. `log_predictive` has its own method."""
        for start in range(0, max(len(self.states), 1), CACHED_ROWS):
            part = slice(start, start + CACHED_ROWS)
            effects = None if self.effects is None else self.effects[part]
            measurer = Measurer(self.model, self.states[part], effects, self.odds)
            measurer._fill({name: values[part] for name, values in out.items()})

    def _fill(self, out: Mapping[str, Floats]) -> None:
        family, states = self.model.family, self.states
        params = np.empty((len(family.defaults) * (not out.keys() <= CHEAP), len(states)))
        self.describe(out, params, _NOTHING)
        bounds = self._bounds(params, out.keys())
        for name, values in out.items():
            if name == "step":
                values[:] = states[:, STEP]
            elif name == "design_effect":
                values[:] = self._effects()[:, 0]
            elif name in bounds:
                values[:] = bounds[name]
            elif name in family.defaults and name not in _MOMENTS:
                values[:] = params[list(family.defaults).index(name)]
            elif (line := line_of(name)) and self.odds:
                factors = self.widening() if name.startswith(ROBUST) else 1.0
                values[:] = self.odds.past(states, line[0], factors, above=line[1])
            elif line:
                asked = self.parameters(0.95) if name.startswith(ROBUST) else params
                values[:] = family.shape.past(asked, line[0], above=line[1])
            elif name not in _MOMENTS:
                check_columns([name], measure_names(family))
                values[:] = self._prediction(name, params)

    def interval(self, level: float, *, robust: bool = False) -> tuple[Floats, Floats]:
        names = [ROBUST * robust + name for name in _BOUNDS]
        bounds = self._bounds(self.parameters(), names, (1 - level) / 2)
        return bounds[names[0]], bounds[names[1]]

    def _bounds(
        self, params: Floats, names: Collection[str], tail: float = TAIL
    ) -> dict[str, Floats]:
        """All the bounds of each kind that is among the names."""
        shape, robust = self.model.family.shape, any(ROBUST + name in names for name in _BOUNDS)
        if not robust and _BOUNDS.keys().isdisjoint(names):
            return {}
        lower, upper = shape.bounds(params, tail)
        bounds = {"lower": open_ended(lower, 0), "upper": open_ended(upper, 1)}
        if robust:
            factors, lower, upper = self.widening(1 - 2 * tail), lower.copy(), upper.copy()
            if len(at := np.flatnonzero(factors > 1)):
                low, high = shape.bounds(self._widened(params, factors, at), tail)
                lower[at] = np.minimum(lower[at], open_ended(low, 0))
                upper[at] = np.maximum(upper[at], open_ended(high, 1))
            bounds |= {"robust_lower": lower, "robust_upper": upper}
        return bounds

    def log_predictive(self, values: Floats, sizes: Floats | None) -> Floats:
        """The log density that each state gives its value; a category's, to that category."""
        if isinstance(family := self.model.family, Predicts):
            return self._score(family, values, sizes)
        self.fill({"mean": (shares := np.empty(len(self.states)))})
        return np.where(np.isnan(values), np.nan, np.log(shares))

    def _prediction(self, name: str, params: Floats) -> Floats:
        family, states, q = self.model.family, self.states, _PREDICTIVE_BOUNDS.get(name)
        if not isinstance(family, Predicts):  # a category comes next, or doesn't
            if q is None:
                return states[:, (family.view or ()).index(name)]
            return np.asarray(params[1] / (params[0] + params[1]) < q - 1e-11, np.float64)
        if q is None:
            return self._score(family, None, None)
        sizes = np.where(states[:, STEP] > 0, states[:, LAST_SIZE], 1.0)
        return open_ended(family.predictive_quantile(params, sizes, q), q)

    def _inputs(self, *, borrowing: bool = True) -> tuple[Floats, Floats]:
        """The priors and the states. Under a learned prior, each state's posterior is worked out
        here, and stands as the prior of a state with no rows."""
        if not (borrowing and (population := self.model.population)):
            return frozen(np.array([self.model.family.prior])), frozen(self.states)
        posteriors = population.mixture.posteriors(type(population.family), self.statistics())
        return frozen(posteriors.T), frozen(np.zeros(self.states.shape))

    def describe(self, out: Mapping[str, Floats], params: Floats, statistics: Floats) -> None:
        """Fill any moments by name, and any parameters and statistics, in one pass."""
        describe = loops.describe(type(self.model.family), self.model.algebra)
        moments = (out.get(name, np.empty(0)) for name in _MOMENTS)
        borrowing = bool(self.model.population and (len(params) or out.keys() - {"n", "step"}))
        inputs = self._inputs(borrowing=borrowing)
        describe.for_rows(len(self.states))(*inputs, *moments, params, statistics)
        if borrowing and ("n" in out or len(statistics)):  # those are the states' own
            self.describe({"n": out["n"]} if "n" in out else {}, _NOTHING, statistics)

    def _score(self, family: Predicts, values: Floats | None, sizes: Floats | None) -> Floats:
        """The evidence is that of the one prior that fits all keys best."""
        out = np.empty(len(self.states))
        score = loops.score(type(family), self.model.algebra).for_rows(len(out))
        score(*self._inputs(borrowing=values is not None), frozen(values), frozen(sizes), out)
        return out
