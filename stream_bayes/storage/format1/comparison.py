"""A comparison of format 1 had a row for each slot's arm, with room for four parameters."""

import numpy as np

from stream_bayes.support.types import Floats, State

_PARAMS, _STATISTICS, _MOMENTS = slice(4), slice(4, 7), slice(7, 9)
_FIGURES, _MARKS_AND_LINKS, _LIFT_STALE = slice(9, 14), slice(14, 19), 16
_NEW_FIGURES, _NEW_FACTS = 6, 13  # the places that an arm has gained after each of those
_STEP = 5  # in the table's states


def stage(old: State, tree: State) -> State:
    table = tree["posteriors"]
    arms, sources = old["arms"], len(table["sources"])
    steps = _padded(table["table"]["states"][: len(arms), _STEP, None], len(arms))
    params = arms[:, _PARAMS][:, : 4 if table["model"]["family"] == "normal_gamma" else 2]
    widening, log_constant = np.ones_like(steps), np.zeros_like(steps)
    inputs = [arms[:, _MOMENTS], steps, widening, params, arms[:, _STATISTICS], log_constant]
    arms = arms.copy()
    arms[:, _LIFT_STALE] = 1.0
    facts = np.zeros((len(arms), _NEW_FACTS))
    own = [arms[:, _FIGURES], facts[:, :_NEW_FIGURES], arms[:, _MARKS_AND_LINKS], facts]
    # `start_from` takes up a comparison only if all of its settings are the same.
    tree.get("analyses", {}).get("compare", {}).update(split=None, margin=None)
    by_slot = {"arms": np.hstack([*own, *inputs]), "groups": old["groups"]}
    return old | {
        name: _padded(rows, len(arms)).reshape(-1, sources, rows.shape[1])
        for name, rows in by_slot.items()
    }


def _padded(rows: Floats, length: int) -> Floats:
    return np.pad(rows, ((0, length - len(rows)), (0, 0)))
