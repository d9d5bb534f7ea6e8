"""The `redis` source: a Redis stream, resumed by entry id."""

import functools
import re
import threading
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from stream_bayes.brokers.redis import RedisLink, RedisServer
from stream_bayes.errors import StateError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.logs.formats import line_reader
from stream_bayes.sources.base import Source
from stream_bayes.sources.live import (
    BATCH_BYTES,
    BATCH_MESSAGES,
    WAIT_SECONDS,
    LiveSettings,
    LiveSource,
    read_messages,
)
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

Entry = tuple[bytes, list[bytes]]  # the id, then each field's name and value in turn
_BEFORE_ALL = "0-0"
_TO_ESCAPE = re.compile(rb'["\\\x00-\x1f]')


class RedisSourceSettings(LiveSettings, RedisServer):
    """A Redis stream, with a row in each entry."""

    type: Literal["redis"] = "redis"
    field: str | None = Field(
        None,
        description="The field that holds the row as a JSON object or a line of a log. By default "
        "an entry's fields are the columns, unless its only field is such a row.",
    )
    start: Literal["beginning", "end"] = Field(
        "beginning", description="Where to start when no checkpoint says."
    )

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return RedisSource(self, needs)


class RedisSource(LiveSource):
    """Its position has the last id read, and the count of entries added up to that one. The count
    shows how many were trimmed or deleted unread."""

    def __init__(self, settings: RedisSourceSettings, needs: Needs) -> None:
        super().__init__(needs)
        self._settings, self._link = settings, RedisLink(settings)
        self._link.client.set_response_callback("XREAD", lambda reply, **_: reply)  # as it came
        self._origin = f"stream {settings.stream}"
        self._records = line_reader(settings, needs, self._origin)
        self._field = settings.field.encode() if settings.field else None
        self._warn = RareWarning()
        self._batch_size = 16  # until the size of an entry is known
        self._is_behind_us = False
        self._lost_count = False  # until the end of the stream is reached again

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        link, stream = self._link, self._settings.stream
        if position and position["stream"] != digest(stream):
            raise StateError("the checkpoint was made with another Redis stream")
        waiting = False
        while not stop.is_set():
            try:
                if waiting and not link.client.xread(
                    {stream: position["id"]}, 1, int(WAIT_SECONDS * 1000)
                ):
                    continue
                batch = self._next(position)
            except link.errors as error:
                delay, waiting = link.failed(error), False
                yield self.at(position)
                stop.wait(delay)
            else:
                link.backoff.succeeded()
                position, waiting = batch.position, batch.caught_up
                yield batch

    @property
    def disconnected(self) -> bool:
        return self._link.backoff.is_failing

    def close(self) -> None:
        self._link.client.close()

    def _read(self, last: str) -> tuple[dict[str, Any], list[Entry], bool]:
        """The stream's description, its next entries, and whether they are the last it tells of."""
        stream = self._settings.stream
        together = self._link.client.pipeline(transaction=False)
        together.xinfo_stream(stream)
        together.xread({stream: last}, self._batch_size)
        info, found = together.execute(raise_on_error=False)
        if isinstance(found, Exception):
            raise found
        if isinstance(info, Exception):
            if "no such key" not in str(info):
                raise info
            info = {"length": 0, "entries-added": 0, "last-generated-id": _BEFORE_ALL.encode()}
        entries: list[Entry] = found[0][1] if found else []
        newest = _parts(info["last-generated-id"].decode())
        at_end = len(entries) < self._batch_size or _parts(entries[-1][0].decode()) >= newest
        while entries and _parts(entries[-1][0].decode()) > newest:  # added between the commands
            entries.pop()
        return info, entries, at_end

    def _next(self, position: State) -> Batch:
        info, entries, caught_up = self._read(position.get("id", _BEFORE_ALL))
        newest, added = info["last-generated-id"].decode(), info.get("entries-added")
        if position:
            last, count = position["id"], position["count"]
            count += self._count_gap(info, last, count)
        elif self._settings.start == "end":
            last, count, entries, caught_up = newest, added or 0, [], True
        else:
            last, count = _BEFORE_ALL, added - info["length"] if added else 0
        batch = read_messages(self._records, self._payloads(entries), count + 1)
        if entries:
            last, count = entries[-1][0].decode(), count + len(entries)
            size = sum(len(text) + 8 for _, fields in entries[-16:] for text in fields)
            fitting = BATCH_BYTES * len(entries[-16:]) // max(size, 1)
            self._batch_size = max(min(fitting, 4 * self._batch_size, BATCH_MESSAGES), 1)
        if caught_up:
            if added is not None:
                self._report(added - count, last)  # only here do holes in the middle show
                count = added
            last, self._lost_count = max(last, newest, key=_parts), self._is_behind_us
        position = {"stream": digest(self._settings.stream), "id": last, "count": count}
        return self.at(position, batch, caught_up=caught_up)

    def _count_gap(self, info: dict[str, Any], last: str, count: int) -> int:
        """The entries that are gone, where all that remain are unread."""
        added = info.get("entries-added")
        self._is_behind_us = _parts(info["last-generated-id"].decode()) < _parts(last)
        oldest = (info.get("first-entry") or [info["last-generated-id"]])[0].decode()
        trimmed = _parts(oldest) > _parts(last)
        if self._is_behind_us or (added is not None and added < count):
            self._report(-1, last)
        elif trimmed and added is None and last != _BEFORE_ALL:  # Redis before 7 keeps no count
            self._warn(f"Possible gap: {self._origin} was trimmed from {last} to {oldest}.")
        elif trimmed and added:
            self._report(lost := int(added - info["length"] - count), last)
            return lost
        return 0

    def _report(self, missing: int, last: str) -> None:
        """Warn of entries that were lost unread. `missing` is negative if the stream was replaced
        or cut short, after which entries can no longer be counted."""
        if self._lost_count or not missing:
            return
        if missing > 0:
            self._warn(
                f"Gap: {missing:,} entries of {self._origin} were trimmed or deleted before being "
                "read."
            )
        else:
            self._lost_count = True
            self._warn(
                f"Possible gap: {self._origin} was deleted or has lost its newest entries. "
                f"Reading goes on with the ids after {last}."
            )

    def _payloads(self, entries: list[Entry]) -> list[bytes]:
        rows = [fields for _, fields in entries]
        if self._field is not None:
            return [self._chosen(fields) for fields in rows]
        if self._settings.is_log:
            return [f[1] if len(f) == 2 else _as_object(f) for f in rows]
        return [f[1] if len(f) == 2 and f[1].startswith(b"{") else _as_object(f) for f in rows]

    def _chosen(self, fields: list[bytes]) -> bytes:
        for place in range(0, len(fields), 2):
            if fields[place] == self._field:
                return fields[place + 1]
        return _as_object(fields)


def _as_object(fields: list[bytes]) -> bytes:
    """Bytes that are not UTF-8 pass through, for the reader to refuse."""
    if _TO_ESCAPE.search(b"".join(fields)):
        fields = [_TO_ESCAPE.sub(lambda match: b"\\u%04x" % match[0][0], text) for text in fields]
    return _template(len(fields)) % tuple(fields)


@functools.lru_cache
def _template(length: int) -> bytes:
    return b"{%b}" % b",".join([b'"%b":"%b"'] * (length // 2))


def _parts(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))
