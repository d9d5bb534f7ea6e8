"""The contract of an analysis that runs inside the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from stream_bayes.support.settings import Settings
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.posteriors import Posteriors
from stream_bayes.table.rows import Rows


class Stage(ABC):
    """Its results must not depend on where batches end, or a resumed run would differ."""

    # The columns that it adds to `Rows.extras`, and those of them that sinks show by default.
    columns: tuple[str, ...] = ()
    default_columns: tuple[str, ...] = ()
    # Any that it reads of the measures that must be asked for ahead (see `Posteriors.update`).
    measures: tuple[str, ...] = ()
    reads_states = True

    def room(self) -> int | None:
        """The most rows that the next batch may have, if it must act at an exact row."""
        return None

    def restarts(self, placed: Rows) -> Floats | None:
        """Before the engine takes these rows in: for each, the statistics (that row's included)
        with which its posterior starts afresh, or zeros to go on."""
        return None

    @abstractmethod
    def annotate(self, rows: Rows) -> Rows:
        """Take in the rows, just after the engine has, and add this stage's columns."""

    @abstractmethod
    def annotate_final(self, rows: Rows) -> Rows:
        """Add the same columns to the latest row of each key, changing no state."""

    def committed(self) -> None:  # noqa: B027
        """The rows so far are in a checkpoint, or the run has none: they will not come again."""

    @abstractmethod
    def retain(self, kept: Ids) -> None:
        """Idle keys have expired. These key ids remain, and are renumbered from 0."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...


class StageSettings(Settings):
    """In a config, `section: true` stands for the defaults."""

    @abstractmethod
    def open(self, posteriors: Posteriors, columns: Sequence[str]) -> Stage:
        """Make the stage, given the columns that rows have by then, or raise a ConfigError.

        `check` calls this too, so it touches nothing outside the process.
        """
