"""The contract of an analysis that runs inside the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import needing
from stream_bayes.support.settings import Settings
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Rows

# Given a file and its column of counts: the model's key columns in it, and the counts.
CountReader = Callable[[Path, str], tuple[pl.DataFrame, Floats, pl.Series]]


class Stage(ABC):
    """Its results must not depend on where batches end, or a resumed run would differ.

    It reads rows through their observations, `measure`, `statistics` and `parameters`, and the
    table through `layout`, `key_count` and `final`.
    """

    # The columns that it adds to `Rows.extras`, and those of them that sinks show by default.
    columns: tuple[str, ...] = ()
    default_columns: tuple[str, ...] = ()
    final_columns: tuple[str, ...] = ()  # shown by default too, but only in final rows
    # Any that it reads of the measures that must be asked for ahead (see `PosteriorTable.take`).
    measures: tuple[str, ...] = ()
    reads_states = True
    # Whether it needs each key's rows in time order, and whether it adds rows with a fractional n.
    follows_order = False
    splits_rows = False
    # What it keeps for each key, with one row per key id. These are stored and expired for it.
    keyed: Mapping[str, KeyedArray] = MappingProxyType({})
    by_source = False  # whether that is all its state, with the sources apart along the second axis

    def read_files(self, read: CountReader) -> None:  # noqa: B027
        """Read what its settings name, before the first row."""

    def conclude(self) -> None:  # noqa: B027
        """A replay that no run will go on from has ended. Raise if it lacked what this needs."""

    def room(self) -> int | None:
        """The most rows that the next batch may have, if it must act at an exact row."""
        return None

    def prepare(self, placed: Rows) -> Floats | None:
        """Sees the rows before the table takes them in. It may return, for each, the statistics
        (that row's included) with which its posterior starts afresh, or zeros to go on."""
        return None

    @abstractmethod
    def annotate(self, rows: Rows) -> Rows:
        """Take in the rows, just after the table has, and add this stage's columns."""

    def take_unread(self, rows: Rows) -> None:
        """In place of `annotate`, where nothing would read its columns."""
        self.annotate(rows)

    @abstractmethod
    def annotate_final(self, rows: Rows) -> Rows:
        """Add the same columns to the latest row of each key, changing no state."""

    @property
    def urgent(self) -> bool:
        """Whether it has found something that waits for `committed`, so a checkpoint is due."""
        return False

    def committed(self) -> None:  # noqa: B027
        """The rows so far are in a checkpoint, or the run has none: they will not come again."""

    @property
    def key_bytes(self) -> int:
        return sum(array.row_bytes for array in self.keyed.values())

    def retain(self, kept: Ids) -> None:
        """Idle keys have expired. These key ids remain, and are renumbered from 0."""
        for array in self.keyed.values():
            array.retain(kept)

    def state(self) -> State:
        return {name: array.used for name, array in self.keyed.items()}

    def restore(self, state: State) -> None:
        for name, array in self.keyed.items():
            array.restore(state[name])

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        """Restore a state that was stored with other sources, if it can."""
        if self.by_source:
            self.restore({n: earlier.regrouped(a, self.keyed[n].fill) for n, a in state.items()})
        return self.by_source


class StageSettings(Settings):
    """In a config, `section: true` stands for the defaults."""

    # What messages call it, and the capabilities that it needs of the family.
    title_in_messages: ClassVar[str] = "this analysis"
    needs: ClassVar[tuple[type[Family], ...]] = ()
    # The settings that may change between runs without making its stored state invalid.
    tunable: ClassVar[tuple[str, ...]] = ()
    row_by_row: ClassVar[bool] = False  # it weighs each row's own value, and knows of no units

    def inputs(self) -> list[Path]:
        """The files that it reads, which no output may overwrite."""
        return []

    def stage_for(self, table: PosteriorTable, columns: Sequence[str]) -> Stage:
        for capability in self.needs:
            needing(capability, table.layout.model.family, self.title_in_messages)
        if self.row_by_row and table.layout.model.design:
            raise ConfigError(f"{self.title_in_messages} cannot go with `unit` or `covariate`")
        return self.open(table, columns)

    @abstractmethod
    def open(self, table: PosteriorTable, columns: Sequence[str]) -> Stage:
        """Make the stage, given the columns that rows have by then, or raise a ConfigError.

        `check` calls this too, so it touches nothing outside the process.
        """
