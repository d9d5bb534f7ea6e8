"""SQLite and PostgreSQL behind one small interface. Every name is quoted, and values are bound."""

import contextlib
import itertools
import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from stream_bayes.errors import ConfigError, require
from stream_bayes.support.files import writing

log = logging.getLogger(__name__)
_WAIT_SECONDS = 5  # for a lock or a connection, before the run gets to see whether it should stop
_ROWS_AT_ONCE = 50_000
_LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one short


def quoted(*names: str) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


class Database(ABC):
    """Making one does not connect."""

    name: str  # fit to show
    errors: type[Exception]
    mark: ClassVar[str]  # with a number after it, the place of a bound value
    types: ClassVar[dict[Any, str]] = {
        pl.String: "TEXT",
        pl.Boolean: "BOOLEAN",
        pl.Int64: "BIGINT",
        pl.Float64: "DOUBLE PRECISION",
    }
    _connection: Any = None

    @abstractmethod
    def _begin(self) -> None:
        """Connect if need be, and open a transaction."""

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """Empty if there is no such table."""

    @abstractmethod
    def _insert(self, table: str, frame: pl.DataFrame) -> None: ...

    @abstractmethod
    def may_pass(self, error: Exception) -> bool:
        """Whether waiting can help."""

    def fitting(self, names: Sequence[str]) -> list[str]:
        """The names under which it can hold these columns."""
        return list(names)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._begin()
            yield
            self.run("COMMIT")
        except BaseException:
            self.close()  # which rolls back
            raise

    def run(self, statement: str, *values: object) -> Any:
        return self._connection.execute(statement, values)

    def marks(self, count: int) -> str:
        return ", ".join(f"{self.mark}{place + 1}" for place in range(count))

    def provide(self, table: str, schema: dict[str, Any], key: str = "") -> None:
        """Make the table, or add the columns that it lacks."""
        declared = {name: f"{quoted(name)} {self.types[kind]}" for name, kind in schema.items()}
        if not (present := self.columns(table)):
            parts = [*declared.values(), *[f"PRIMARY KEY ({quoted(key)})"] * bool(key)]
            self.run(f"CREATE TABLE {quoted(table)} ({', '.join(parts)})")
        elif lacking := self._lacking(list(declared), present):
            for name in lacking:
                self.run(f"ALTER TABLE {quoted(table)} ADD COLUMN {declared[name]}")
            log.info("The table %s gains the columns %s.", table, ", ".join(lacking))

    def _lacking(self, names: list[str], present: list[str]) -> list[str]:
        return [name for name in names if name not in present]

    def insert(self, table: str, frame: pl.DataFrame) -> None:
        for part in frame.iter_slices(_ROWS_AT_ONCE):
            self._insert(table, part)

    def delete(self, table: str, frame: pl.DataFrame) -> None:
        """The rows that equal one of these in all its columns."""
        names, unwanted = quoted(*frame.columns), "stream_bayes_unwanted"
        self.run(f"CREATE TEMP TABLE {unwanted} AS SELECT {names} FROM {quoted(table)} LIMIT 0")
        self.insert(unwanted, frame)
        self.run(f"DELETE FROM {quoted(table)} WHERE ({names}) IN (SELECT * FROM {unwanted})")
        self.run(f"DROP TABLE {unwanted}")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


class Sqlite(Database):
    errors, mark = sqlite3.Error, "?"
    types: ClassVar = Database.types | {pl.Datetime: "TIMESTAMP", pl.Binary: "BLOB"}

    def __init__(self, path: Path) -> None:
        self.name, self._path = f"SQLite at {path}", path

    def _begin(self) -> None:
        if is_new := not self._path.exists():  # an open file that was removed would swallow rows
            self.close()
            with writing(self._path):
                self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._connection is None:
            self._connection = sqlite3.connect(
                self._path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        if is_new:
            self.run("PRAGMA journal_mode = WAL")  # readers and the run don't wait for each other
        self.run("BEGIN IMMEDIATE")

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.run("SELECT name FROM pragma_table_info(?1)", table)]

    def fitting(self, names: Sequence[str]) -> list[str]:
        """SQLite ignores case, so the user's `Source` or `N` must give way to our own."""
        taken, chosen = set[bytes](), {}
        for name in sorted(names, key=lambda name: name != name.lower()):
            chosen[name] = name
            while chosen[name].encode().lower() in taken:
                chosen[name] += "_key"
            taken.add(chosen[name].encode().lower())
        return [chosen[name] for name in names]

    def _lacking(self, names: list[str], present: list[str]) -> list[str]:
        folded = {name.encode().lower() for name in present}
        return [name for name in names if name.encode().lower() not in folded]

    def _insert(self, table: str, frame: pl.DataFrame) -> None:
        # As SQLite's own date functions write a time in UTC.
        frame = frame.with_columns(pl.selectors.datetime().dt.to_string("%Y-%m-%d %H:%M:%S%.f"))
        head, row = f"INSERT INTO {quoted(table)} ({quoted(*frame.columns)})", "?," * frame.width
        # A statement for many rows is twice as quick as one for each.
        rows = zip(*(column.to_list() for column in frame), strict=True)
        while values := [*itertools.chain.from_iterable(itertools.islice(rows, 50))]:
            places = ",".join([f"({row[:-1]})"] * (len(values) // frame.width))
            self._connection.execute(f"{head} VALUES {places}", values)

    def may_pass(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


class Postgres(Database):
    mark = "$"
    types: ClassVar = Database.types | {pl.Datetime: "TIMESTAMPTZ", pl.Binary: "BYTEA"}

    def __init__(self, url: str, password: str | None) -> None:
        self._library = psycopg = require("psycopg", "sql")
        self.errors, self._has_connected = psycopg.Error, False
        try:
            given = psycopg.conninfo.conninfo_to_dict(url, password=password)
        except (psycopg.Error, ValueError):  # its text could show the password
            raise ConfigError(
                "the sql sink's `url` has an unknown option, or a % that should be written %25. "
                "A password can go in `password`"
            ) from None
        # Without these, a server that has vanished is waited for over a quarter of an hour.
        waits = {
            "connect_timeout": _WAIT_SECONDS,
            "keepalives_idle": 10,
            "tcp_user_timeout": 30_000,
        }
        options = waits | {"application_name": "stream-bayes"} | given | {"client_encoding": "utf8"}
        self._address = psycopg.conninfo.make_conninfo(**options)
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"PostgreSQL at {given.get('host', 'localhost')}{port}"

    def _begin(self) -> None:
        if self._connection is None:
            self._connection = self._connect()
        self.run(f"BEGIN; SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'")

    def _connect(self) -> Any:
        """A first login that a running server refuses is a mistake. Later ones may work again."""
        psycopg, pq = self._library, self._library.pq
        is_test = not self._has_connected and pq.PGconn.ping(self._address.encode()) == pq.Ping.OK
        try:
            # A raw cursor leaves a % in a name alone, and poolers may not keep what is prepared.
            connection = psycopg.connect(
                self._address,
                autocommit=True,
                cursor_factory=psycopg.RawCursor,
                prepare_threshold=None,
            )
        except psycopg.OperationalError as error:
            if is_test:
                reason = str(error).splitlines()[0].rpartition("failed: ")[2]
                raise ConfigError(f"{self.name} refused the login: {reason}") from None
            raise
        self._has_connected = True
        return connection

    def columns(self, table: str) -> list[str]:
        own = "attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped"
        found = self.run(f"SELECT attname FROM pg_attribute WHERE {own}", quoted(table))
        return [name for (name,) in found]

    def fitting(self, names: Sequence[str]) -> list[str]:
        for name in names:
            if len(name.encode()) > _LONGEST_NAME:
                raise ConfigError(
                    f"PostgreSQL takes names of up to {_LONGEST_NAME} bytes, and not {name!r}. "
                    "A source's `derive` can give a column a shorter one."
                )
        return list(names)

    def _insert(self, table: str, frame: pl.DataFrame) -> None:
        # Its text cannot hold a NUL, and one such key would stop every later row.
        frame = frame.with_columns(pl.col(pl.String).str.replace_all("\0", "\ufffd", literal=True))
        statement = f"COPY {quoted(table)} ({quoted(*frame.columns)}) FROM STDIN (FORMAT csv)"
        with self._connection.cursor().copy(statement) as copy:
            copy.write(frame.write_csv(include_header=False))

    def may_pass(self, error: Exception) -> bool:
        kinds = self._library.errors
        if isinstance(error, kinds.UniqueViolation):  # two made one table, or one line, at once
            return (error.diag.table_name or "").startswith(("pg_", "stream_bayes_"))
        passing = (kinds.OperationalError, kinds.ReadOnlySqlTransaction, kinds.DuplicateTable)
        return isinstance(error, passing) and not isinstance(error, kinds.ProgramLimitExceeded)
