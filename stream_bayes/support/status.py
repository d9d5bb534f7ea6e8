"""How a run is going, for its closing summary and for the sinks that show it."""

import time
from dataclasses import dataclass, field
from typing import Literal

SourceState = Literal["ok", "silent", "unusable", "disconnected"]


@dataclass
class Counts:
    """Rows since the checkpoint began. Each one read is in one of the other four."""

    read: int = 0
    used: int = 0
    missing: int = 0
    refused: int = 0
    filtered: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: n + getattr(other, name) for name, n in vars(self).items()})


@dataclass(frozen=True)
class SourceHealth:
    """Times are seconds since 1970, or None before the first such row."""

    state: SourceState = "ok"
    last_row_at: float | None = None
    last_good_row_at: float | None = None
    # How old its latest row was when the run took it in: by its time, or else since it was read.
    lag_seconds: float | None = None
    alerts: tuple[str, ...] = ()  # the rules on it whose episodes are open


@dataclass
class Status:
    """Times are seconds since 1970. Any thread may read it."""

    counts: dict[str, Counts]
    # Of the live sources, by name. A value is replaced, and never changed.
    health: dict[str, SourceHealth] = field(default_factory=dict)
    started: float = field(default_factory=time.time)
    checkpointed_at: float | None = None
    # How long the latest batch took from its source to the last sink.
    lag_seconds: float = 0.0
    # When the run last went round its loop; a live run does so several times a second.
    active_at: float = field(default_factory=time.time)

    @property
    def total(self) -> Counts:
        return sum(self.counts.values(), Counts())
