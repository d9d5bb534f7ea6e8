"""`prob_above` and `prob_below`, from the counts on each side of the line."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.families.quantile import chance_above
from stream_bayes.special.buckets import bucket_of, division, ends
from stream_bayes.support.types import Floats
from stream_bayes.table.histograms.loops import TALLIES, N, Q
from stream_bayes.table.histograms.pool import Counts
from stream_bayes.table.measures import Odds


class _FromCounts(Odds):
    @abstractmethod
    def _tallies(self, states: Floats, bucket: int) -> Floats:
        """For each state, how much of its n is under the bucket, and how much is not above it."""

    def past(self, states: Floats, line: float, widening: Floats | float, *, above: bool) -> Floats:
        edges, index = division()
        low, high = ends(edges, bucket := bucket_of(edges, index, line))
        n, q = states[:, N] / widening**2, states[:, Q]
        tallies = self._tallies(states, bucket).T / widening**2

        def beyond(under: Floats) -> Floats:
            over = n - under
            return chance_above(q, under, over) if above else chance_above(1 - q, over, under)

        # A quantile in the line's own bucket is on the line, or is anywhere between two edges.
        share = float(above) if low == high else (line - low) / (high - low)
        if 0 < share < 1:
            chances = (1 - share) * beyond(tallies[0]) + share * beyond(tallies[1])
        else:
            chances = beyond(tallies[int(share == 1)])
        return np.where(n > 0, chances, np.nan)


@dataclass(frozen=True)
class TracedOdds(_FromCounts):
    """Odds from traced states, which hold tallies only at the buckets in `lines`."""

    lines: list[int]

    def _tallies(self, states: Floats, bucket: int) -> Floats:
        if bucket not in self.lines:
            raise ConfigError("this sink can give a quantile's `prob_` columns only in final rows")
        place = TALLIES + 2 * self.lines.index(bucket)
        return states[:, place : place + 2]


@dataclass(frozen=True)
class LatestOdds(_FromCounts):
    """For states that hold, in place of tallies, the number of their run in a copy."""

    copy: Counts

    def _tallies(self, states: Floats, bucket: int) -> Floats:
        runs, copy = states[:, TALLIES].astype(np.int64), self.copy
        totals = np.bincount(copy.owners, copy.counts, len(copy.lengths))[runs]
        return copy.tallies(bucket)[runs] * (states[:, N] / np.where(totals, totals, 1))[:, None]
