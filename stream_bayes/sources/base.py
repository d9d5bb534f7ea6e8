"""The contract of a source."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.derive import checked_expressions
from stream_bayes.rules.order import USUAL_DELAY
from stream_bayes.support.settings import ConfigPath, Names, Seconds, Settings
from stream_bayes.support.types import State


class Source(ABC):
    """Delivers batches in a thread of its own. Bounded queues slow it to the run's pace."""

    def keep_in(self, folder: Path) -> None:  # noqa: B027
        """With a checkpoint, before `batches`: a folder in it that this source may make and use."""

    @abstractmethod
    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        """Deliver the rows after `position`, until they end or `stop` is set.

        A live source marks the batch that empties its backlog `caught_up`, and delivers an empty
        such batch if it has no other, also while it cannot connect.
        """

    def committed(self, position: State) -> None:  # noqa: B027
        """Hear, from another thread, that the rows up to `position` are safely stored."""

    def progress(self) -> float | None:
        """The share delivered so far, if the source knows its length."""
        return None

    @property
    def disconnected(self) -> bool:
        """Whether it is waiting for a server that is away or says no. Any thread may ask."""
        return False

    def close(self) -> None:  # noqa: B027
        """Release connections, after the last call of `committed`."""


class SourceSettings(Settings):
    type: str
    where: dict[str, Names] | str | list[str] | None = Field(
        None,
        description="Keep only matching rows: columns with the value or values to keep, a "
        "condition such as `status >= 500`, or a list of conditions that must all hold.",
    )
    derive: Annotated[dict[str, str], AfterValidator(checked_expressions)] = Field(
        {}, description="New columns by name, each an SQL expression such as `bytes / 1024`."
    )
    source_column: str | None = Field(
        None, description="Each value of this column is a source of its own, such as a pollster."
    )
    max_delay: Seconds = Field(
        f"{USUAL_DELAY / 60:g}m",
        validate_default=True,
        description="How late a replay's rows may be, where the result depends on their order.",
    )
    missing: Names = Field((), description="More words, or numbers, for a missing value.")
    future_times: Literal["refuse", "keep"] = Field(
        "refuse", description="Whether a stray time, far ahead of those around it, is a bad row."
    )
    partial_credit: bool = Field(
        False, description="True if the values count successes, though they look like shares."
    )
    on_error: Literal["stop", "skip"] | None = Field(
        None, description="What a bad row from this source does. Overrides the run's `on_error`."
    )
    weighted: bool = Field(
        True, description="False if this source lacks the model's `weight`: its rows weigh 1 each."
    )
    record: ConfigPath | None = Field(
        None, description="Keep what this source delivers in a file that `type: recording` replays."
    )

    @abstractmethod
    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        """Make the source. Connecting and reading wait for `batches`."""

    @property
    def live(self) -> bool:
        """Whether rows arrive over time, so that results must be written as they come."""
        return False

    @property
    def endless(self) -> bool:
        """Whether it runs until it is stopped."""
        return self.live

    @property
    def exact(self) -> bool:
        """Whether another run must be able to repeat this one to the last digit."""
        return self.endless or self.record is not None

    @property
    def default_on_error(self) -> Literal["stop", "skip"]:
        return "skip" if self.live else "stop"

    def stops_by_default(self, refusal: Refusal) -> bool:
        """If this source skips bad rows by default: whether this one stops the run all the same."""
        return False

    @property
    def true_value(self) -> float | None:
        """The parameter behind synthetic data, for a plot's truth line."""
        return None

    def inputs(self) -> list[Path]:
        """The files or glob patterns that it reads, which no output may overwrite."""
        return []
