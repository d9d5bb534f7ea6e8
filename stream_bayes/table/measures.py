"""The numbers that a posterior row can show, worked out from states only when asked for."""

from collections.abc import Iterable, Mapping

import numpy as np

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.base import TAIL, Family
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


def measure_names(family: Family) -> tuple[str, ...]:
    scores = ("log_evidence", "log_predictive")
    return (*DEFAULT_MEASURES, *family.defaults, "noise_variance", *scores, *_PREDICTIVE_BOUNDS)


def unknown_column(name: str, known: Iterable[str]) -> ConfigError:
    return ConfigError(f"no column is called {name!r}. {suggestion(name, known)}")


def parameters(model: Model, states: Floats) -> Floats:
    """The posteriors' parameters, with one column per state."""
    return _describe(model, states, {}, with_parameters=True)


def open_ended(bounds: Floats, q: float) -> Floats:
    """Where a posterior doesn't exist yet, its bounds are infinite."""
    np.copyto(bounds, -np.inf if q < 0.5 else np.inf, where=np.isnan(bounds))
    return bounds


def fill(model: Model, states: Floats, out: Mapping[str, Floats]) -> None:
    """Fill each array with the measure of its name. `log_predictive` has its own function."""
    family = model.family
    with_parameters = not out.keys() <= CHEAP | {"log_evidence"}
    params = _describe(model, states, out, with_parameters=with_parameters)
    both = {}
    if out.keys() >= _BOUNDS.keys():
        both = dict(zip(_BOUNDS, family.bounds(params, TAIL), strict=True))
    for name, values in out.items():
        if name == "step":
            values[:] = states[:, STEP]
        elif name == "log_evidence":
            _score(model, states, None, None, values)
        elif name in family.defaults:
            values[:] = params[list(family.defaults).index(name)]
        elif q := _BOUNDS.get(name):
            values[:] = open_ended(both[name] if both else family.quantile(params, q), q)
        elif q := _PREDICTIVE_BOUNDS.get(name):
            sizes = np.where(states[:, STEP] > 0, states[:, LAST_SIZE], 1.0)
            values[:] = open_ended(family.predictive_quantile(params, sizes, q), q)
        elif name not in _MOMENTS:
            raise unknown_column(name, measure_names(family))


def log_predictive(model: Model, states: Floats, values: Floats, sizes: Floats | None) -> Floats:
    """The log density that each state gives its value; for a category's state, that category."""
    out = np.empty(len(states))
    if model.categorical:
        fill(model, states, {"mean": out})
        return np.where(np.isnan(values), np.nan, np.log(out))
    _score(model, states, values, sizes, out)
    return out


def _describe(
    model: Model, states: Floats, out: Mapping[str, Floats], *, with_parameters: bool
) -> Floats:
    family = model.family
    params = np.empty((len(family.defaults) * with_parameters, len(states)))
    moments = (out.get(name, np.empty(0)) for name in _MOMENTS)
    describe = loops.describe(type(family)).for_rows(len(states))
    describe(family.prior, model.survey, frozen(states), *moments, params)
    return params


def _score(
    model: Model, states: Floats, values: Floats | None, sizes: Floats | None, out: Floats
) -> None:
    score = loops.score(type(model.family)).for_rows(len(states))
    score(model.family.prior, model.survey, frozen(states), frozen(values), frozen(sizes), out)
