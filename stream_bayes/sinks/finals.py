"""For sinks that write the final rows whole: in bounded parts, and again as a live feed goes on."""

import time
from collections.abc import Callable, Iterator, Sequence

from stream_bayes.sinks.base import RunInfo
from stream_bayes.table.rows import Rows

_ROWS_AT_ONCE = 1 << 18
_REFRESH_SECONDS = 5.0


def in_parts(finals: Sequence[Rows]) -> Iterator[Rows]:
    """At least one part for each model, so that its columns show."""
    for final in finals:
        for start in range(0, max(len(final), 1), _ROWS_AT_ONCE):
            yield final.take(slice(start, start + _ROWS_AT_ONCE))


class Refreshes:
    """Has final rows written again on a live feed: every few seconds, or less often if many."""

    def __init__(self, run: RunInfo) -> None:
        self._run, self._due, self.rows_shown = run, 0.0, 0

    def run(self, write: Callable[[Sequence[Rows]], bool]) -> None:
        """`write` says whether it succeeded."""
        used, start = self._run.status.total.used, time.monotonic()
        # A pipe may still fail, and its output would look whole.
        if start < self._due or used == self.rows_shown or not self._run.endless:
            return
        if write([model.final() for model in self._run.models]):
            self.rows_shown = used
        end = time.monotonic()
        self._due = end + max(_REFRESH_SECONDS, 20 * (end - start))
