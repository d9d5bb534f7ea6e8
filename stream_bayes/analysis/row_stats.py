"""What analyses read from rows beside their measures."""

import numpy as np

from stream_bayes.engine.model import Model
from stream_bayes.types import Floats


def data_stats(model: Model, states: Floats) -> Floats:
    """n and the family's own two statistics, one column per state, as the posterior counts them."""
    stats = states.T
    if not model.survey:
        return stats[:3]
    sizes, squares = stats[model.family.size_slot], stats[4]
    kish = np.divide(sizes, squares, out=np.zeros(len(states)), where=squares > 0)
    return np.array(model.family.scale(stats, kish)[:3])  # type: ignore[arg-type]
