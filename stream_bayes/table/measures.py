"""The numbers that a posterior row can show, worked out from states only when asked for."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from stream_bayes.errors import ConfigError, InputError, suggestion
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Predicts
from stream_bayes.rules.values import to_number
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.types import Floats
from stream_bayes.table import loops
from stream_bayes.table.arrays import frozen
from stream_bayes.table.memory import LAST_SIZE, STEP
from stream_bayes.table.model import Model

DEFAULT_MEASURES = ("step", "n", "mean", "variance", "lower", "upper")
_MOMENTS = ("n", "mean", "variance", "noise_variance")
CHEAP = frozenset({*_MOMENTS, "step"})
_BOUNDS = {"lower": TAIL, "upper": 1 - TAIL}
_PREDICTIVE_BOUNDS = {f"predictive_{name}": q for name, q in _BOUNDS.items()}
_PREDICTIONS = ("log_evidence", "log_predictive", *_PREDICTIVE_BOUNDS)
_PAST_A_LINE = re.compile(r"prob_(above|below)\((.*)\)")
_NOTHING = np.empty((0, 0))


def measure_names(family: Family) -> tuple[str, ...]:
    """Beside `prob_above(x)` and `prob_below(x)`, which every family has."""
    predicts = isinstance(family, Predicts) or family.keeps == "categories"
    return (*DEFAULT_MEASURES, *family.defaults, "noise_variance", *_PREDICTIONS * predicts)


def line_of(name: str) -> tuple[float, bool] | None:
    """The line in a name such as `prob_above(0.5)`, and whether it asks about above."""
    if found := _PAST_A_LINE.fullmatch(name):
        with contextlib.suppress(InputError):
            if math.isfinite(line := to_number(found[2])):
                return line, found[1] == "above"
    return None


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


@dataclass(frozen=True)
class Measurer:
    """Some states under a model. `priors` may give each its own, in place of the model's."""

    model: Model
    states: Floats
    priors: Floats | None = None

    def parameters(self) -> Floats:
        """With one column per state."""
        out = np.empty((len(self.model.family.defaults), len(self.states)))
        self._describe({}, out, _NOTHING)
        return out

    def statistics(self) -> Floats:
        """The family's, as the posterior counts them, with one column per state."""
        family = self.model.family
        out = np.empty((len(family.view or family.statistics), len(self.states)))
        self._describe({}, _NOTHING, out)
        return out

    def fill(self, out: Mapping[str, Floats]) -> None:
        """Fill each array with the measure of its name. `log_predictive` has its own method."""
        family, states = self.model.family, self.states
        params = np.empty((len(family.defaults) * (not out.keys() <= CHEAP), len(states)))
        self._describe(out, params, _NOTHING)
        both = {}
        if out.keys() >= _BOUNDS.keys():
            both = dict(zip(_BOUNDS, family.shape.bounds(params, TAIL), strict=True))
        for name, values in out.items():
            if name == "step":
                values[:] = states[:, STEP]
            elif name in family.defaults:
                values[:] = params[list(family.defaults).index(name)]
            elif q := _BOUNDS.get(name):
                values[:] = open_ended(both[name] if both else family.shape.quantile(params, q), q)
            elif line := line_of(name):
                values[:] = family.shape.past(params, line[0], above=line[1])
            elif name not in _MOMENTS:
                check_columns([name], measure_names(family))
                values[:] = self._prediction(name, params)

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

    def _inputs(self) -> tuple[Floats, Floats]:
        shared = np.array([self.model.family.prior])
        return frozen(shared if self.priors is None else self.priors), frozen(self.states)

    def _describe(self, out: Mapping[str, Floats], params: Floats, statistics: Floats) -> None:
        describe = loops.describe(type(self.model.family), self.model.algebra)
        moments = (out.get(name, np.empty(0)) for name in _MOMENTS)
        describe.for_rows(len(self.states))(*self._inputs(), *moments, params, statistics)

    def _score(self, family: Predicts, values: Floats | None, sizes: Floats | None) -> Floats:
        out = np.empty(len(self.states))
        score = loops.score(type(family), self.model.algebra).for_rows(len(out))
        score(*self._inputs(), frozen(values), frozen(sizes), out)
        return out
