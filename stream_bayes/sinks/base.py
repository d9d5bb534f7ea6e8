"""The contract of a sink."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from stream_bayes.errors import ConfigError
from stream_bayes.support.settings import Count, Names, Settings
from stream_bayes.support.status import Status
from stream_bayes.support.types import Ids, State
from stream_bayes.table.measures import ROBUST_MEASURES, check_columns
from stream_bayes.table.memory import STEP
from stream_bayes.table.rows import Layout, Rows


@dataclass(frozen=True)
class RunInfo:
    """What a sink may know of its run."""

    layout: Layout
    columns: tuple[str, ...]  # every measure, and the analyses' columns
    default_columns: tuple[str, ...]
    status: Status
    # The latest row of each key. Call it only within `tick`.
    final: Callable[[], Rows]
    live: bool = False
    endless: bool = False  # live, and not merely a pipe or a paced replay
    checkpoint_folder: Path | None = None
    final_extras: tuple[str, ...] = ()  # default columns that only final rows have
    truths: Mapping[str, float] = field(default_factory=dict)  # by source, where known
    # Set it to have a checkpoint taken at the next chance, and `committed` called.
    checkpoint_soon: threading.Event = field(default_factory=threading.Event)
    # Set once the run has been told to end, so that a sink stops waiting for its server.
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def final_columns(self) -> tuple[str, ...]:
        others = (name for name in self.default_columns if name not in ROBUST_MEASURES)
        robust = (name for name in self.default_columns if name in ROBUST_MEASURES)
        return (*others, *self.final_extras, *robust)

    @property
    def checkpointed(self) -> bool:
        return self.checkpoint_folder is not None


class Sink(ABC):
    """Calls never overlap, though they may come from different threads. Their order is `start`;
    any number of `write`, `tick`, `retain` and, with a checkpoint, `commit` then `committed`;
    `finish` and `publish` unless the run failed; and always `close`.

    Making a sink touches nothing outside the process, since `check` does that too.
    """

    # The columns that it reads, or None if it reads only final rows.
    measures: tuple[str, ...] | None = ()
    # False if it reads every row's `measures` and nothing else, so that no states need be kept.
    reads_states = True
    # Whether an endless run with no checkpoint adds to its files. Others' are set aside first.
    appends = False
    # Whether people watch it as the run goes, so that it needs `tick` on a replay too.
    watched = False

    def start(self, state: State | None) -> None:  # noqa: B027
        """Open the output, and resume from what `commit` last returned."""

    @abstractmethod
    def write(self, rows: Rows) -> None:
        """A slow call slows the reading. On a live feed, rows should be out when it returns."""

    def tick(self) -> None:  # noqa: B027
        """On a live feed, or if `watched`: after each batch, and four times a second when idle."""

    def retain(self, kept: Ids) -> None:  # noqa: B027
        """Idle keys have expired. These key ids remain, and are renumbered from 0."""

    def commit(self) -> State:
        """Make all that was written durable, and return what `start` needs to go on from here."""
        return {}

    def committed(self) -> None:  # noqa: B027
        """The checkpoint with that state is safely stored."""

    def finish(self, final: Rows) -> None:  # noqa: B027
        """Do all that can still fail, leaving earlier output as it is."""

    def publish(self) -> None:  # noqa: B027
        """Every sink has finished: put the output in place."""

    def close(self) -> None:  # noqa: B027
        """Release everything, and discard what was not published. `start` may have failed."""


class SinkSettings(Settings):
    type: str

    @abstractmethod
    def open(self, run: RunInfo) -> Sink: ...

    def outputs(self) -> list[Path]:
        return []

    @property
    def shown(self) -> tuple[str, ...] | None:
        """The measures that it asks for by name, or None for the default ones."""
        return None


class RowSinkSettings(SinkSettings):
    """For sinks that pass on the rows themselves."""

    columns: Names | None = Field(
        None, description="The measures to write. Only what is asked for is computed."
    )
    rows: Literal["all", "final", "alerts"] = Field(
        "all", description="Every row, the last of each key, or those where an alert fires."
    )
    every: Count = Field(1, description="With `rows: all`, keep every n-th step of each key.")

    def chosen_columns(self, run: RunInfo) -> tuple[str, ...]:
        if self.rows == "alerts" and "alert" not in run.columns:
            raise ConfigError(
                f"the {self.type} sink writes alerts, but there are no `alerts` rules"
            )
        default = (
            run.final_columns
            if self.rows == "final" and self.type != "console"
            else run.default_columns
        )
        chosen = run.layout.measures_among(self.columns or default)
        check_columns(chosen, run.columns)
        return chosen

    @property
    def shown(self) -> tuple[str, ...] | None:
        return self.columns

    def resumed_columns(self, chosen: tuple[str, ...], state: State | None) -> tuple[str, ...]:
        """An output that was begun without the robust columns goes on without them."""
        if self.columns or state is None:
            return chosen
        return tuple(n for n in chosen if n not in ROBUST_MEASURES or n in state.get("columns", ()))

    def select(self, rows: Rows) -> Rows:
        """The rows to write as they pass."""
        if self.rows == "final":
            return rows.take(slice(0))
        if self.rows == "alerts":
            return rows.take(np.flatnonzero(rows.extras["alert"].is_not_null().to_numpy()))
        if self.every == 1:
            return rows
        steps = rows.measure("step") if rows.fused else rows.states[:, STEP]
        return rows.take(np.flatnonzero(steps.astype(np.int64) % self.every == 0))
