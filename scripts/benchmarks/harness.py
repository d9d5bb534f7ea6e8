"""What a benchmark case is made of."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    """One row of the table. With a peer, `ratio` says how many times better we are."""

    work: str
    ours: float
    unit: str = "s"
    peer_name: str = ""
    peer: float | None = None
    target: str = ""

    @property
    def ratio(self):
        return None if self.peer is None else self.peer / self.ours


@dataclass(frozen=True)
class Bench:
    """A module's `cases(bench)` takes one of these and yields its results."""

    folder: Path  # scratch space, removed afterwards
    scale: float = 1.0
    repeats: int = 3

    def rows(self, full_size):
        return max(int(full_size * self.scale), 100)

    def race(self, work, ours, peer_name, peer, agree: Callable, target="", before_round=None):
        """Run both in turn, keep the best time of each, and have `agree` assert on the answers."""
        best, answers = [float("inf")] * 2, [None, None]
        for _ in range(self.repeats):
            if before_round:
                before_round()
            for side, contestant in enumerate((ours, peer)):
                answers[side] = None
                start = time.perf_counter()
                answers[side] = contestant()
                best[side] = min(best[side], time.perf_counter() - start)
        agree(*answers)
        return Result(work, best[0], "s", peer_name, best[1], target)
