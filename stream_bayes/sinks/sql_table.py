"""One run's part of a database table, and its line in the ledger beside it.

The ledger counts the rows that each writer has added, in the transaction that adds them. So rows
can be sent again after a crash or a lost reply, and only those beyond the count go in.
"""

import io
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import polars as pl

from stream_bayes.brokers.sql import Database, quoted
from stream_bayes.storage import archive
from stream_bayes.table.rows import MODEL, Layout

log = logging.getLogger(__name__)
Earlier = Literal["set_aside", "keep", "delete"]
LEDGER = "stream_bayes_ledger"
_LEDGER_COLUMNS = {
    "writer": pl.String,
    "table_name": pl.String,
    "rows_written": pl.Int64,
    "provisional": pl.Binary,
}


class SqlTable:
    """Each method is part of a transaction that the caller opens, and may be tried again."""

    def __init__(
        self, database: Database, name: str, layouts: Sequence[Layout], earlier: Earlier
    ) -> None:
        self._database, self._name, self._layouts, self._earlier = database, name, layouts, earlier
        self.writer = ""
        self.adopt({})

    def adopt(self, earlier: Mapping[str, list[str]]) -> None:
        """Rows under the names that this writer had before are its own too."""
        sources = [name for layout in self._layouts for name in layout.source_names]
        names = {"sources": sources, "models": [layout.name for layout in self._layouts]}
        self.owns = {kind: sorted({*names[kind], *earlier.get(kind, ())}) for kind in names}

    def check(self) -> None:
        self._database.provide(LEDGER, _LEDGER_COLUMNS, key="writer")

    def append(
        self, frames: Iterable[pl.DataFrame], sent: int, provisional: Sequence[pl.DataFrame] = ()
    ) -> None:
        """`sent` rows came before these. The next call takes the `provisional` rows out again."""
        written, stale = self._enter(is_first=not sent, replacing=False)
        if written < sent:
            log.warning(
                "Gap: %s has lost %s rows that it had taken, or its count of them.",
                *(self._database.name, f"{sent - written:,}"),
            )
        if stale and self._database.columns(self._name):
            for frame in archive.load(io.BytesIO(stale), "rows")["frames"]:
                self._database.delete(self._name, frame)
        for frame in frames:
            self._insert(frame[max(written - sent, 0) :])
            sent += len(frame)
        for frame in provisional:
            self._insert(frame)
        self._leave(max(sent, written), self._identities(provisional))

    def replace(self, frames: Iterable[pl.DataFrame]) -> None:
        self._enter(is_first=True, replacing=True)
        self._delete_ours()
        self._leave(sum(map(self._insert, frames)), None)

    def _enter(self, *, is_first: bool, replacing: bool) -> tuple[int, bytes | None]:
        """The writer's line, locked: a killed run's last transaction may still be ending."""
        database, mark = self._database, self._database.mark
        self.check()
        line = database.run(
            f"UPDATE {LEDGER} SET writer = writer WHERE writer = {mark}1 "
            "RETURNING rows_written, provisional",
            self.writer,
        ).fetchall()
        if line:
            return line[0][0], line[0][1]
        known = database.run(f"SELECT 1 FROM {LEDGER} WHERE table_name = {mark}1", self._name)
        if is_first and (known.fetchall() or replacing):
            self._deal_with_earlier_rows()
        database.run(
            f"INSERT INTO {LEDGER} VALUES ({database.marks(2)}, 0, NULL)", self.writer, self._name
        )
        return 0, None

    def _leave(self, written: int, provisional: bytes | None) -> None:
        mark = self._database.mark
        statement = f"SET rows_written = {mark}1, provisional = {mark}2 WHERE writer = {mark}3"
        self._database.run(f"UPDATE {LEDGER} {statement}", written, provisional, self.writer)

    def _insert(self, frame: pl.DataFrame) -> int:
        frame = self._fitted(frame)
        # A model that is added later may count in fractions.
        schema = {n: pl.Float64 if n == "n" else t.base_type() for n, t in frame.schema.items()}
        self._database.provide(self._name, schema)
        self._database.insert(self._name, frame)
        return len(frame)

    def _fitted(self, frame: pl.DataFrame) -> pl.DataFrame:
        kinds = pl.selectors
        texts = ~(kinds.numeric() | kinds.boolean() | kinds.datetime())
        frame = frame.with_columns(
            kinds.integer().cast(pl.Int64), kinds.float().cast(pl.Float64), texts.cast(pl.String)
        )
        frame.columns = self._database.fitting(frame.columns)
        return frame

    def _identities(self, frames: Sequence[pl.DataFrame]) -> bytes | None:
        """Enough to find these rows again. Each frame is of one model, which has a time."""
        leading, found = {name for layout in self._layouts for name in layout.leading}, []
        for frame in frames:
            # A model that has gone may have had other key columns, which are text.
            naming = [c.name in leading or not c.dtype.is_float() for c in frame]
            own = [i for i, c in enumerate(frame) if naming[i] and not c.has_nulls()]
            found.append(self._fitted(frame)[:, own])
        return archive.to_bytes({"frames": found}, "rows") if found else None

    def _ours(self) -> tuple[str, list[str]] | None:
        """`FROM` and `WHERE` for the rows of our sources and models, if there can be any."""
        present, mark = self._database.columns(self._name), self._database.mark
        sources, models = self.owns["sources"], self.owns["models"]
        if "source" not in present or ("" not in models and MODEL not in present):
            return None
        clause = f"FROM {quoted(self._name)} WHERE source IN ({self._database.marks(len(sources))})"
        if any("source" in layout.by for layout in self._layouts):  # a column names the sources
            clause, sources = f"FROM {quoted(self._name)} WHERE source IS NOT NULL", []
        if MODEL in present and MODEL not in self._layouts[0].by:
            marks = ", ".join(f"{mark}{len(sources) + n + 1}" for n in range(len(models)))
            return f"{clause} AND coalesce({MODEL}, '') IN ({marks})", [*sources, *models]
        return clause, sources

    def _delete_ours(self) -> None:
        if ours := self._ours():
            self._database.run(f"DELETE {ours[0]}", *ours[1])

    def _deal_with_earlier_rows(self) -> None:
        database, ours = self._database, self._ours()
        if not ours or not (
            count := database.run(f"SELECT count(*) {ours[0]}", *ours[1]).fetchone()[0]
        ):
            return
        rows = f"The {count:,} earlier rows of the table {self._name}"
        if self._earlier == "keep":
            log.info("%s stay, and this run adds to them.", rows)
            return
        if self._earlier == "set_aside":
            names = (
                f"{self._name.encode()[:55].decode(errors='ignore')}_{n}"
                for n in itertools.count(1)
            )
            aside = next(name for name in names if not database.columns(name))
            database.run(f"CREATE TABLE {quoted(aside)} AS SELECT * {ours[0]}", *ours[1])
            log.warning("%s are moved to %s. `earlier_rows` can keep or delete them.", rows, aside)
        else:
            log.info("%s are deleted.", rows)
        self._delete_ours()
