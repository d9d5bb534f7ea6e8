"""A comparison of format 1 had a row for each slot's arm, with room for four parameters."""

import numpy as np

from stream_bayes.support.types import Floats, State

_PARAMS, _STATISTICS, _MOMENTS, _OWN = slice(4), slice(4, 7), slice(7, 9), slice(9, 19)
_STEP = 5  # in the table's states


def stage(old: State, tree: State) -> State:
    table = tree["posteriors"]
    arms, sources = old["arms"], len(table["sources"])
    steps = _padded(table["table"]["states"][: len(arms), _STEP, None], len(arms))
    params = arms[:, _PARAMS][:, : 4 if table["model"]["family"] == "normal_gamma" else 2]
    widening, log_constant = np.ones_like(steps), np.zeros_like(steps)
    inputs = [arms[:, _MOMENTS], steps, widening, params, arms[:, _STATISTICS], log_constant]
    by_slot = {"arms": np.hstack([arms[:, _OWN], *inputs]), "groups": old["groups"]}
    return old | {
        name: _padded(rows, len(arms)).reshape(-1, sources, rows.shape[1])
        for name, rows in by_slot.items()
    }


def _padded(rows: Floats, length: int) -> Floats:
    return np.pad(rows, ((0, length - len(rows)), (0, 0)))
