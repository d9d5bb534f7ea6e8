"""What the anomaly detector remembers of many keys, for the pipeline and for River alike."""

import numpy as np

from stream_bayes.analysis.anomalies import loop, precedents, tails, views
from stream_bayes.families.base import Family
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.arrays import KeyedArray, frozen

THRESHOLD = 9.0


class Histories:
    """One history for each key id and source. Times are in seconds."""

    def __init__(self, family: Family, threshold: float, *, timed: bool, sources: int = 1) -> None:
        # Values that come with trials or an exposure are numbers of events.
        self._threshold, self._counted = float(threshold), family.size_name is not None
        self._notes = KeyedArray(sources, loop.WIDTH)
        self._tails = KeyedArray(sources, views.COUNT, tails.WIDTH)
        self._pairs = KeyedArray(sources, *precedents.PAIR_SHAPE)
        self._profiles = KeyedArray(sources, precedents.PROFILE_WIDTH * timed, fill=np.nan)
        self._scratch = np.zeros(loop.SCRATCH_SHAPE)

    @property
    def arrays(self) -> dict[str, KeyedArray]:
        names = ("notes", "tails", "pairs", "profiles")
        return dict(
            zip(names, (self._notes, self._tails, self._pairs, self._profiles), strict=True)
        )

    def watch_one(self, key: int, row: loop.Row, *, learns: bool) -> tuple[bool, float]:
        """Whether the row opens an episode, and its surprise."""
        if key >= self._notes.size:
            self._room(key + 1)
        return loop.watch_one.for_one(
            self._notes.rows,
            self._tails.rows,
            self._pairs.rows,
            self._profiles.rows,
            self._scratch,
            (self._threshold, self._counted, learns),
            key,
            row,
        )

    def watch_many(
        self,
        keys: Ids,
        sources: Ids | None,
        values: Floats,
        sizes: Floats | None,
        times: Floats | None,
        *,
        learns: bool = True,
    ) -> tuple[Flags, Floats]:
        anomalies, surprises = np.empty(len(keys), np.bool_), np.empty(len(keys))
        loop.watch_many.for_rows(len(keys))(
            self._room(int(keys.max(initial=-1)) + 1),
            self._scratch,
            (self._threshold, self._counted, learns),
            frozen(keys, np.int64),
            frozen(sources, np.int64),
            (frozen(values), frozen(sizes), frozen(times)),
            anomalies,
            surprises,
        )
        return anomalies, surprises

    def latest(self, keys: Ids, sources: Ids) -> tuple[Flags, Floats]:
        """What the latest row of each of these got."""
        notes = self._room(int(keys.max(initial=-1)) + 1)[0]
        return notes[keys, sources, loop.ANOMALY] > 0, notes[keys, sources, loop.SURPRISE]

    def _room(self, keys: int) -> loop.History:
        notes, peaks, pairs, profiles = (array.grow(keys) for array in self.arrays.values())
        return notes, peaks, pairs, profiles
