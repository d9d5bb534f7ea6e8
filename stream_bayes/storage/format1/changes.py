"""Format 1 kept a track of 19 rows for each pair of key and source, for another method.

Its first three numbers carry over: the steps, where the latest change began, and whether the latest
row showed one. The level and the noise are learned afresh.
"""

from typing import Any

import numpy as np

from stream_bayes.storage.format1.pickles import used
from stream_bayes.support.types import Floats, State

_KEPT, _NOTES = 3, 22


def _notes(tracks: Floats, sources: int) -> State:
    notes = np.zeros((len(tracks) + -len(tracks) % sources, _NOTES))
    notes[: len(tracks), :_KEPT] = tracks[:, 0, :_KEPT]
    return {"notes": notes.reshape(-1, sources, _NOTES)}


def stage(old: State, tree: State) -> State:
    return _notes(old["tracks"], len(tree["posteriors"]["sources"]))


def pickled(tracks: Any) -> State | None:
    """From a pickled detector's tracks. None if they are today's."""
    return _notes(used(tracks.array), 1) if hasattr(tracks, "array") else None
