"""The `redis` sink: each posterior row becomes an entry of a Redis stream, exactly once.

With a checkpoint, rows are stored in it before they are sent. Each has a number, and a script adds
only those beyond the last that Redis has seen, so sending again after a crash does no harm.
"""

import uuid
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from stream_bayes.brokers.redis import RedisLink, RedisServer
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.delivery import Patience
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.settings import Count
from stream_bayes.support.types import State
from stream_bayes.table.rows import Rows

_MOST_HELD_BYTES = 4 << 20
_PIECE_BYTES = 256 << 10  # Redis serves nobody else while a script runs
_DAY = 86_400
# Redis does not undo a script that fails. So the count is written before any row, which shows that
# it can be, and again whether or not every row was added. Returns the count that it found, or -1.
_ADD = r"""
local stream, counter = KEYS[1], KEYS[2]
local number, field, limit, lifetime, lines = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local needs = {{'XLEN', stream}, {'GET', counter}, {'SET', counter, '0'},
  {'XADD', stream, '*', field, ''}, limit ~= '' and {'XTRIM', stream, 'MAXLEN', limit} or nil}
for _, need in ipairs(redis.acl_check_cmd and needs or {}) do
  if not redis.acl_check_cmd(unpack(need)) then
    return {err = 'NOPERM this user may not run ' .. need[1] .. ' on ' .. need[2]}
  end
end
redis.call('XLEN', stream)
local found = tonumber(redis.call('GET', counter) or -1)
local sent = math.max(found, number)
local function store_count()
  local expiry = lifetime ~= '' and {'EX', lifetime} or {}
  redis.call('SET', counter, string.format('%.0f', sent), unpack(expiry))
end
store_count()
local from = 1
while from <= #lines do
  local to = string.find(lines, '\n', from, true)
  number = number + 1
  if number > sent then
    local reply = redis.pcall('XADD', stream, '*', field, string.sub(lines, from, to - 1))
    if type(reply) == 'table' and reply.err then
      store_count()
      return reply
    end
    sent = number
  end
  from = to + 1
end
store_count()
if limit ~= '' then redis.call('XTRIM', stream, 'MAXLEN', '~', limit) end
return found
"""


class RedisSinkSettings(RowSinkSettings, RedisServer):
    """Adds each row to a Redis stream, as a JSON object in one field."""

    type: Literal["redis"] = "redis"
    field: str = Field("data", min_length=1, description="The field that holds the row.")
    max_length: Count | None = Field(
        None, description="Trim the stream to about this many entries. By default it only grows."
    )

    def open(self, run: RunInfo) -> Sink:
        return RedisSink(self, run)


class RedisSink(RowSink):
    def __init__(self, settings: RedisSinkSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._settings, self._link = settings, RedisLink(settings)
        self._add = self._link.client.register_script(_ADD)
        self._writer, self._sent = uuid.uuid4().hex, 0
        self._held = bytearray()  # until a checkpoint covers it
        self._covered = 0
        self._warn = RareWarning()

    def start(self, state: State | None) -> None:
        self._selection.start(state)
        if state:
            self._writer, self._sent = state["writer"], state["sent"]
            self._send(state["held"])
        else:
            self._send(b"")  # so that a wrong password is found now

    def write(self, rows: Rows) -> None:
        if not len(rows := self._selection.select(rows)):
            return
        lines = self._selection.json_lines(rows)
        if self._run.checkpointed:
            self._held += lines
            if len(self._held) > _MOST_HELD_BYTES or self._settings.rows == "alerts":
                self._run.checkpoint_soon.set()
        else:
            self._send(lines)

    def commit(self) -> State:
        self._covered = len(self._held)
        position = {"writer": self._writer, "sent": self._sent, "held": bytes(self._held)}
        return position | self._selection.state()

    def committed(self) -> None:
        if self._covered:
            self._send(bytes(self._held[: self._covered]))
            del self._held[: self._covered]
            self._covered = 0

    def finish(self, finals: Sequence[Rows]) -> None:
        if self._only_final and any(map(len, finals)):
            self._writer, self._sent = uuid.uuid4().hex, 0  # each run sends its own
            self._send(b"".join(map(self._selection.json_lines, finals)))

    def close(self) -> None:
        self._link.client.close()

    def _send(self, lines: bytes) -> None:
        start = 0
        while True:
            end = lines.find(b"\n", start + _PIECE_BYTES) + 1 or len(lines)
            self._send_piece(lines[start:end])
            if (start := end) == len(lines):
                return

    def _send_piece(self, lines: bytes) -> None:
        settings, link = self._settings, self._link
        keys = settings.stream, f"{settings.stream}:sent:{self._writer}"
        lasting = self._run.checkpointed and settings.rows != "final"
        limits = settings.max_length or "", "" if lasting else _DAY
        patience = Patience(self._run, link.name)
        while True:
            try:
                found = self._add(keys, (self._sent, settings.field, *limits, lines))
                break
            except link.errors as error:
                patience.pause(link.failed(error))
        link.backoff.succeeded()
        if 0 <= found < self._sent:
            self._warn(f"Gap: {link.name} has lost {self._sent - found:,} rows that it had taken.")
        elif found < 0 < self._sent and lasting:
            self._warn(f"Possible gap: {link.name} has lost its count of the rows that it took.")
        self._sent += lines.count(b"\n")
