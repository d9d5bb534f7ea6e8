"""The `stdin` source: CSV, JSON Lines or a log from a pipe, a terminal or a redirected file."""

import contextlib
import logging
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Iterator
from typing import Literal

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.logs.formats import is_cut_short
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.sources.base import Source, SourceSettings
from stream_bayes.sources.live import BATCH_BYTES, WAIT_SECONDS, LiveSource
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_STDIN = 0
_GATHER_SECONDS = 0.005


class StdinSettings(SourceSettings, TextFormat):
    """CSV, JSON Lines or a log on standard input, taken in as lines arrive."""

    type: Literal["stdin"] = "stdin"

    @property
    def live(self) -> bool:
        if sys.__stdin__ is None:  # its number may by now belong to another file
            raise InputError("Cannot read standard input: it is closed.")
        return not stat.S_ISREG(os.fstat(_STDIN).st_mode)

    @property
    def endless(self) -> bool:
        return False

    @property
    def default_on_error(self) -> Literal["stop", "skip"]:
        # What comes down a pipe is most often a whole file.
        return "skip" if self.may_be_cut_short else "stop"

    def stops_by_default(self, refusal: Refusal) -> bool:
        return not is_cut_short(refusal)

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return Stdin(self, needs)


class Stdin(LiveSource):
    def __init__(self, settings: StdinSettings, needs: Needs) -> None:
        super().__init__(needs)
        self._decoder = Decoder(settings, needs, "standard input")

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        _widen_pipe()
        if position:
            log.info("Standard input has no place to resume from, so all its rows count as new.")
        pending, ended = b"", False
        while not ended and not stop.is_set():
            batch = None
            if arrived := _readable(WAIT_SECONDS):
                pending, ended = _gather(pending)
            if arrived or b"\n" in pending:  # the decoder holds whole lines back only for a while
                batch, used = self._decoder.decode(pending, ended)
                pending = pending[used:]
            yield self.at({"begun": True}, batch, caught_up=ended or not _readable(0))
        if ended:
            self._decoder.require_fields()


def _widen_pipe() -> None:
    with contextlib.suppress(ImportError, AttributeError, OSError):  # only Linux can, for a pipe
        import fcntl

        fcntl.fcntl(_STDIN, fcntl.F_SETPIPE_SZ, 1 << 20)


def _readable(within: float) -> bool:
    return bool(select.select([_STDIN], [], [], within)[0])


def _gather(pending: bytes) -> tuple[bytes, bool]:
    """Add what has arrived, and say if the input has ended. A fast writer gets a moment to refill
    the pipe, since large batches are cheaper."""
    pieces, size, until = [pending], 0, time.monotonic() + _GATHER_SECONDS
    try:
        while piece := os.read(_STDIN, BATCH_BYTES - size):
            pieces.append(piece)
            size += len(piece)
            if size == BATCH_BYTES or not _readable(max(until - time.monotonic(), 0)):
                break
    except OSError as error:
        raise InputError(f"Cannot read standard input: {error.strerror}.") from None
    return b"".join(pieces), not piece
