"""The `sql` sink: posterior rows in a table of SQLite or PostgreSQL, exactly once.

With a checkpoint, rows are stored in it before they are sent. A replay without one is sent whole,
at its end.
"""

import io
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Literal, Self

import polars as pl
from pydantic import Field, ValidationInfo, field_validator, model_validator

from stream_bayes.errors import OutputError
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.delivery import Patience
from stream_bayes.sinks.finals import Refreshes, in_parts
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.backoff import Backoff
from stream_bayes.support.files import writing
from stream_bayes.support.text import first_line
from stream_bayes.support.types import State
from stream_bayes.table.rows import Rows

_URL = re.compile(r"(sqlite|postgres)(?:ql)?(?:\+\w+)?://(.*)")
_SQLITE = "sqlite:///"
_CHECKPOINT_BYTES = 16 << 20  # this much waiting calls for a checkpoint
_MOST_WAITING_BYTES = 64 << 20  # a live run outlasts an outage up to here, and then waits too


class SqlSettings(RowSinkSettings):
    """Adds each row to a table of SQLite or PostgreSQL."""

    type: Literal["sql"] = "sql"
    url: str = Field(
        description="`sqlite:///metrics.db`, with a fourth slash for an absolute path, or "
        "`postgresql://user@host:5432/database`. Options of libpq may follow, as in `?sslmode=`.",
        repr=False,
    )
    password: str | None = Field(
        None, description="The password, which here needs no escaping.", repr=False
    )
    table: str = Field(
        "posteriors",
        pattern=r"^[^\x00]+$",
        description="It is made if need be, and gains the columns that it lacks.",
    )
    earlier_rows: Literal["set_aside", "keep", "delete"] | None = Field(
        None,
        description="What a run that resumes no checkpoint does with an earlier run's rows. By "
        "default they move to another table, but a live feed with no checkpoint keeps them.",
    )

    @field_validator("url")
    @classmethod
    def _is_database_url(cls, url: str, info: ValidationInfo) -> str:
        kind, rest = match.groups() if (match := _URL.fullmatch(url)) else ("", "")
        if kind == "sqlite" and re.fullmatch(r"/[^?\0]*[^?\0/]", rest) and rest != "/:memory:":
            folder = (info.context or {}).get("folder", "")
            return f"{_SQLITE}{Path(folder) / os.path.expanduser(rest[1:])}"  # noqa: PTH111
        # With any other @, a part of the password would be shown as the host or the database.
        if kind == "postgres" and re.fullmatch(r"([^@/]*@)?[^@]*", rest):
            return f"postgresql://{rest}"
        raise ValueError(
            "must look like sqlite:///metrics.db or postgresql://user@host:5432/database. "
            "A password can go in `password`"
        )

    @model_validator(mode="after")
    def _final_rows_replace(self) -> Self:
        if self.rows == "final" and self.earlier_rows == "keep":
            raise ValueError("final rows replace earlier ones, so `earlier_rows` cannot be keep")
        return self

    def open(self, run: RunInfo) -> Sink:
        if self.rows == "final":
            return FinalSqlRows(self, run)
        return (StreamedSqlRows if run.live or run.checkpointed else SqlReplay)(self, run)


class SqlSink(RowSink):
    def __init__(self, settings: SqlSettings, run: RunInfo) -> None:
        from stream_bayes.brokers.sql import Postgres, Sqlite
        from stream_bayes.sinks.sql_table import SqlTable

        super().__init__(settings, run)
        self._settings, url = settings, settings.url
        self._database = (
            Sqlite(Path(url.removeprefix(_SQLITE)))
            if url.startswith(_SQLITE)
            else Postgres(url, settings.password)
        )
        layouts = [model.layout for model in run.models]
        self._database.fitting([settings.table, *(n for each in layouts for n in each.leading)])
        adds = run.endless and not run.checkpointed and settings.rows != "final"
        earlier = settings.earlier_rows or ("keep" if adds else "set_aside")
        self._table = SqlTable(self._database, settings.table, layouts, earlier)
        self._backoff, self._retry_at = Backoff(self._database.name), 0.0

    def start(self, state: State | None) -> None:
        self._selection.start(state)
        self._table.writer = state["writer"] if state else uuid.uuid4().hex
        self._transact(self._table.check, wait=not self._run.endless)  # finds a wrong login now

    def commit(self) -> State:
        return super().commit() | {"writer": self._table.writer}

    def close(self) -> None:
        self._database.close()

    def _blank(self, finals: Sequence[Rows]) -> pl.DataFrame:
        """Writing it makes the table, if no row has."""
        return self._selection.table(finals[0].take(slice(0)))

    def _transact(self, work: Callable[[], None], *, wait: bool = True) -> bool:
        """Returns whether it was done. Unless it is to `wait`, an outage leaves it undone."""
        database, patience = self._database, Patience(self._run, self._database.name)
        while wait or time.monotonic() >= self._retry_at:
            try:
                with database.transaction():
                    work()
            except database.errors as error:
                reason = first_line(error, 300)
                if not database.may_pass(error):
                    table = self._settings.table
                    raise OutputError(
                        f"cannot write {table} in {database.name}: {reason}"
                    ) from None
                delay = self._backoff.failed(reason)
                self._retry_at = time.monotonic() + delay
                if wait:
                    patience.pause(delay)
            else:
                self._backoff.succeeded()
                return True
        return False


class StreamedSqlRows(SqlSink):
    takes_back = True

    def __init__(self, settings: SqlSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._sent, self._has_table = 0, False
        self._uncovered: list[pl.DataFrame] = []  # rows that no checkpoint covers yet
        self._due = pl.DataFrame()
        # The last run's provisional rows that this config will not write again. They stay
        # provisional until a new row comes, since the earlier config may yet be put back.
        self._orphans: list[pl.DataFrame] = []

    def start(self, state: State | None) -> None:
        super().start(state)
        if state:
            self._sent, self._due = state["sent"], state["due"]
            self._orphans = [*state.get("orphans", ()), *self._left_over(state)]

    def write(self, rows: Rows) -> None:
        if not len(rows := self._selection.select(rows)):
            return
        if not self._is_ending:
            self._uncovered, self._orphans = self._orphans + self._uncovered, []
        self._uncovered.append(self._noted(rows, self._selection.table(rows)))
        if not self._run.checkpointed:
            self._cover()
            self._send_due()
        elif self._settings.rows == "alerts" or _size(self._uncovered) > _CHECKPOINT_BYTES:
            self._run.checkpoint_soon.set()

    def tick(self) -> None:
        """Makes the table once the type of its time is known, though an alert may be days away."""
        models = self._run.models
        if not self._has_table and all(m.layout.time_kind or not m.layout.time for m in models):
            self._has_table = True
            if not len(self._due):
                self._due = self._blank([models[0].final()])
        self._send_due()

    def commit(self) -> State:
        self._cover()
        return super().commit() | {"sent": self._sent, "due": self._due, "orphans": self._orphans}

    def committed(self) -> None:
        self._send_due()

    def finish(self, finals: Sequence[Rows]) -> None:
        if not len(self._due):
            self._due = self._blank(finals)
        self._send(self._uncovered)

    def _cover(self) -> None:
        if self._uncovered:
            frames = [self._due] * bool(len(self._due)) + self._uncovered
            self._due, self._uncovered = pl.concat(frames, how="diagonal_relaxed"), []

    def _send_due(self) -> None:
        if self._due.width:
            self._send(wait=not self._run.endless or _size([self._due]) > _MOST_WAITING_BYTES)

    def _send(self, provisional: Sequence[pl.DataFrame] = (), *, wait: bool = True) -> None:
        provisional = [*self._orphans, *provisional]
        if self._transact(
            lambda: self._table.append([self._due], self._sent, provisional), wait=wait
        ):
            self._sent, self._due = self._sent + len(self._due), pl.DataFrame()


class SqlReplay(SqlSink):
    """Keeps its rows in a temporary file, so that a replay that fails changes nothing."""

    def __init__(self, settings: SqlSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._spool: IO[bytes] = io.BytesIO()
        self._sizes: list[int] = []

    def start(self, state: State | None) -> None:
        super().start(state)
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def write(self, rows: Rows) -> None:
        if len(rows := self._selection.select(rows)):
            packed = self._selection.table(rows).write_ipc_stream(None, compression="lz4")
            with writing(Path(tempfile.gettempdir())):
                self._sizes.append(self._spool.write(packed.getbuffer()))

    def finish(self, finals: Sequence[Rows]) -> None:
        def frames() -> Iterator[pl.DataFrame]:
            self._spool.seek(0)
            yield self._blank(finals)
            yield from (pl.read_ipc_stream(self._spool.read(size)) for size in self._sizes)

        self._transact(lambda: self._table.append(frames(), 0))

    def close(self) -> None:
        self._spool.close()
        super().close()


class FinalSqlRows(SqlSink):
    """Written whole at the end, and every few seconds on a live feed."""

    def __init__(self, settings: SqlSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._refreshes = Refreshes(run)

    def start(self, state: State | None) -> None:
        super().start(state)
        self._table.adopt(state["owns"] if state else {})

    def commit(self) -> State:
        return super().commit() | {"owns": self._table.owns}

    def write(self, rows: Rows) -> None:
        """Only final rows are wanted."""

    def tick(self) -> None:
        self._refreshes.run(lambda finals: self._replace(finals, wait=False))

    def finish(self, finals: Sequence[Rows]) -> None:
        self._replace(finals, wait=True)

    def _replace(self, finals: Sequence[Rows], *, wait: bool) -> bool:
        if done := self._transact(
            lambda: self._table.replace(map(self._selection.table, in_parts(finals))), wait=wait
        ):
            self._table.adopt({})  # another run may take over a name that this one has given up
        return done


def _size(frames: Sequence[pl.DataFrame]) -> float:
    return sum(frame.estimated_size() for frame in frames)
