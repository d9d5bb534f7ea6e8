"""The contract of a sink."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from stream_bayes.analysis.base import Stage
from stream_bayes.support.events import Event
from stream_bayes.support.settings import Names, Settings
from stream_bayes.support.status import Status
from stream_bayes.support.types import Ids, State
from stream_bayes.table.measures import ROBUST_MEASURES
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Layout, Rows


@dataclass
class ModelInfo:
    """What a sink may know of one model."""

    layout: Layout
    columns: tuple[str, ...]  # every measure, and the analyses' columns
    default_columns: tuple[str, ...]
    # The latest row of each key. Call it only within `start` or `tick`.
    final: Callable[[], Rows]
    final_extras: tuple[str, ...] = ()  # default columns that only final rows have
    stages: Mapping[str, Stage] = field(default_factory=dict)  # by section
    # What a sink has stored about its keys is still valid if it is under this name; None if the
    # model starts afresh. Known by `start`.
    stored_as: str | None = None
    earlier_sources: EarlierSources | None = None  # those that it was stored with

    @property
    def final_columns(self) -> tuple[str, ...]:
        others = (name for name in self.default_columns if name not in ROBUST_MEASURES)
        robust = (name for name in self.default_columns if name in ROBUST_MEASURES)
        return (*others, *self.final_extras, *robust)


@dataclass(frozen=True)
class RunInfo:
    """What a sink may know of its run."""

    models: tuple[ModelInfo, ...]  # those that it takes
    status: Status
    title: str = ""  # for a page that was given none
    live: bool = False
    endless: bool = False  # live, and not merely a pipe or a paced replay
    checkpoint_folder: Path | None = None
    truths: Mapping[str, float] = field(default_factory=dict)  # by source, where known
    source_rules: tuple[str, ...] = ()  # the titles of the alerts that are about the sources
    # Set it to have a checkpoint taken at the next chance, and `committed` called.
    checkpoint_soon: threading.Event = field(default_factory=threading.Event)
    # Set once the run has been told to end, so that a sink stops waiting for its server.
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def checkpointed(self) -> bool:
        return self.checkpoint_folder is not None

    @property
    def checkpoint_request(self) -> threading.Event | None:
        """`checkpoint_soon` for a growing file, or None if no checkpoint would answer it."""
        return self.checkpoint_soon if self.checkpointed else None


class Sink(ABC):
    """Calls never overlap, though they may come from different threads. Their order is `start`;
    any number of `write`, `notify`, `tick`, `retain` and, with a checkpoint, `commit` then
    `committed`; `flush`, `finish` and `publish` unless the run failed; and always `close`.

    Making a sink touches nothing outside the process, since `check` does that too.
    """

    # False if it reads every row's `measures` and nothing else, so that no states need be kept.
    reads_states = True
    # False if `finish` needs only the columns of the final rows, and may get none of the rows.
    reads_finals = True
    # Whether an endless run with no checkpoint adds to its files. Others' are set aside first.
    appends = False
    # Whether people watch it as the run goes, so that it needs `tick` on a replay too.
    watched = False

    def measures(self, layout: Layout) -> tuple[str, ...] | None:
        """The columns that it reads of this model's rows, or None if it reads only final rows."""
        return ()

    def share_with(self, sinks: Sequence["Sink"]) -> None:  # noqa: B027
        """Before `start`: all the sinks of the run, some of which may be doing the same work."""

    def start(self, state: State | None) -> None:  # noqa: B027
        """Open the output, and resume from what `commit` last returned."""

    @abstractmethod
    def write(self, rows: Rows) -> None:
        """Rows of one model. A slow call slows the reading. On a live feed, rows should be out
        when it returns."""

    def notify(self, event: Event) -> None:  # noqa: B027
        """A rule on a source has opened or ended an episode."""

    def flush(self) -> None:  # noqa: B027
        """No more rows will come in this run, though a last `commit` may."""

    def tick(self) -> None:  # noqa: B027
        """On a live feed, or if `watched`: after each batch, and four times a second when idle."""

    def retain(self, layout: Layout, kept: Ids) -> None:  # noqa: B027
        """Idle keys have expired. These key ids remain, and are renumbered from 0."""

    def commit(self) -> State:
        """Make all that was written durable, and return what `start` needs to go on from here."""
        return {}

    def committed(self) -> None:  # noqa: B027
        """The checkpoint with that state is safely stored."""

    def finish(self, finals: Sequence[Rows]) -> None:  # noqa: B027
        """Takes each model's final rows. Do all that can fail, leaving earlier output as it is."""

    def sends_away(self, layout: Layout) -> bool:
        """Whether this model's rows go where the next run cannot take them out again."""
        return False

    def ending(self) -> State:
        """After `finish`: what to add to the state of the last `commit`."""
        return {}

    def publish(self) -> None:  # noqa: B027
        """Every sink has finished: put the output in place."""

    def close(self) -> None:  # noqa: B027
        """Release everything, and discard what was not published. `start` may have failed."""


class SinkSettings(Settings):
    type: str
    model: Names | None = Field(
        None, description="Under `models`: the one, or the list, that it takes. By default all."
    )

    def takes(self, model: str) -> bool:
        return not self.model or model in self.model

    @abstractmethod
    def open(self, run: RunInfo) -> Sink: ...

    def outputs(self) -> list[Path]:
        return []

    @property
    def shown(self) -> tuple[str, ...] | None:
        """The measures that it asks for by name, or None for the default ones."""
        return None
