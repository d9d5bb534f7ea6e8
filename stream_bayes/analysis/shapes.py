"""What analyses need to know of a family: its posterior's shape, and its data's statistics."""

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import Family
from stream_bayes.support.types import Floats
from stream_bayes.table.model import Model

BETA, GAMMA, STUDENT = range(3)
_SHAPES = {
    "beta_binomial": BETA,
    "gamma_poisson": GAMMA,
    "gamma_exponential": GAMMA,
    "normal_gamma": STUDENT,
}


def shape_of(family: Family | type[Family]) -> int:
    if family.name not in _SHAPES:
        raise ConfigError(
            "shares of many categories have no single value to compare. Use beta_binomial with a "
            "condition as its value, such as `plan == 'paid'`."
        )
    return _SHAPES[family.name]


def data_stats(model: Model, states: Floats) -> Floats:
    """n and the family's own two statistics, one column per state, as the posterior counts them."""
    stats = states.T
    if not model.survey:
        return stats[:3]
    sizes, squares = stats[model.family.size_slot], stats[4]
    kish = np.divide(sizes, squares, out=np.zeros(len(states)), where=squares > 0)
    return np.array(model.family.scale(stats, kish)[:3])  # type: ignore[arg-type]
