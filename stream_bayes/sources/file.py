"""The `file` source: replays one file, or those that a pattern matches, in order."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from gzip import BadGzipFile
from io import BufferedIOBase, BufferedReader, BytesIO
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl
from isal.isal_zlib import IsalError, crc32
from pydantic import Field

from stream_bayes.errors import ChangedFileError, InputError, StateError, suggestion
from stream_bayes.inputs import totals
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.decode import Decoder, check_fields
from stream_bayes.inputs.logs.envelope import UNENDED
from stream_bayes.inputs.logs.formats import is_cut_short
from stream_bayes.inputs.parquet import read_parquet
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.sources.base import Source, SourceSettings
from stream_bayes.sources.blocks import BLOCK_BYTES, Blocks
from stream_bayes.sources.datasets import matching_files
from stream_bayes.sources.table_logs import refuse_rewritten
from stream_bayes.support.settings import ConfigPath
from stream_bayes.support.text import masked_keys, printable, unmasked_keys, without_digest
from stream_bayes.support.types import State

logger = logging.getLogger(__name__)

HEAD_BYTES = 4096  # a checksum of this much of its start tells a file that was renamed
# The bytes with which each kind of file begins.
_PARQUET, _GZIP, _WORKBOOKS = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
NOT_PLAIN_TEXT = (_PARQUET, _GZIP, *_WORKBOOKS)


class FileSourceSettings(SourceSettings, TextFormat):
    """CSV, JSON Lines, a JSON array, a log, Parquet or a workbook. Text may be gzipped."""

    type: Literal["file"] = "file"
    path: ConfigPath = Field(
        description="A file, or a pattern such as `logs/day-*.csv`, whose files are read in the "
        "order of their names, with day-2 before day-10."
    )
    sheet: str | None = Field(
        None, description="A workbook's sheet. By default, the one that has the needed columns."
    )
    follow: bool = Field(False, description="Keep reading as text files grow.")
    start: Literal["beginning", "end"] = Field(
        "beginning", description="Where `follow` starts when no checkpoint says."
    )

    @property
    def live(self) -> bool:
        return self.follow

    @property
    def rotates(self) -> bool:
        return self.follow

    @property
    def default_on_error(self) -> Literal["stop", "skip"]:
        return "skip" if self.follow or self.may_be_cut_short else "stop"

    def stops_by_default(self, refusal: Refusal) -> bool:
        return not (self.follow or is_cut_short(refusal))

    def inputs(self) -> list[Path]:
        return [self.path]

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        if self.follow:
            from stream_bayes.sources.follow import Follower

            return Follower(self.path, self, needs, from_end=self.start == "end")
        return Replay(self, needs, checkpointed=checkpointed)


def no_such_file(path: Path) -> InputError:
    shown = printable(str(path))
    if path.is_dir():
        return InputError(f"{shown} is a folder. Name its files with a pattern: {shown}/*.csv")
    if re.search(r"[*?\[]", path.name):
        return InputError(f"No file matches {shown}.")
    others = sorted(printable(other.name) for other in path.parent.glob("*") if other.is_file())
    hint = suggestion(path.name, others)
    return InputError(f"There is no file {shown}. {hint * hint.endswith('?')}".rstrip())


class Reading(NamedTuple):
    batch: Batch | None
    mark: State
    share: float = 0.0  # of the file


class Replay(Source):
    """A file's mark holds how much was read, and a checksum of that, so a change is noticed."""

    def __init__(self, settings: FileSourceSettings, needs: Needs, *, checkpointed: bool) -> None:
        self._settings, self._needs, self._checkpointed = settings, needs, checkpointed
        self._total_bytes = 0
        self._done_bytes = 0.0

    def progress(self) -> float | None:
        return min(self._done_bytes / self._total_bytes, 1.0) if self._total_bytes else None

    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        if position and "files" not in position:
            raise StateError(
                "The checkpoint was made with `follow: true`. Turn that on again, or start from "
                "an empty checkpoint folder."
            )
        files = matching_files(self._settings.path)
        if not files:
            raise no_such_file(self._settings.path)
        marks = masked_keys(unmasked_keys((position or {}).get("files", {}), files))
        files = masked_keys(files)
        gone = [name for name in marks if name not in files]
        sizes = {name: path.stat().st_size if path.is_file() else 0 for name, path in files.items()}
        self._total_bytes, before = sum(sizes.values()), 0
        for name, path in files.items():
            with explained(path):
                if name not in marks and (old := self.former_name(path, gone, marks)) is not None:
                    logger.warning(
                        "%s starts with the rows read from %s, which are not read again.",
                        printable(without_digest(name)),
                        printable(without_digest(old) or "an earlier file"),
                    )
                    gone.remove(old)
                    marks[name] = marks.pop(old)
                for batch, mark, share in self.read(path, marks.get(name)):
                    marks[name], self._done_bytes = mark, before + share * sizes[name]
                    if batch:
                        batch.position = {"files": dict(marks)}
                        yield batch
                    if stop.is_set():
                        return
            self._done_bytes = before = before + sizes[name]
        decoders = [mark["decoder"] for mark in marks.values() if "decoder" in mark]
        check_fields(decoders, str(self._settings.path))

    def former_name(self, path: Path, gone: list[str], marks: dict[str, State]) -> str | None:
        """The name under which this file was read before it was renamed or compressed."""
        if not gone or not path.is_file():
            return None
        with path.open("rb") as file:
            head = _unpacked(file).read(HEAD_BYTES)
        for name in gone:
            mark = marks[name]
            length, checksum = mark["head"]
            if mark["rows"] and crc32(head[:length]) == checksum:
                with suppress(_Changed):
                    next(self.read(path, mark), None)
                    return name
        refuse_rewritten(gone[0], path)
        return None

    def read(self, path: Path, mark: State | None) -> Iterator[Reading]:
        """The batches of one file that come after its mark."""
        with explained(path), path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic == _PARQUET:
                if not file.seekable():
                    raise InputError(f"{printable(str(path))}: Parquet cannot come through a pipe.")
                yield from self._read_parquet(path, file.read(HEAD_BYTES), mark)
            elif magic in _WORKBOOKS:
                yield from self._read_workbook(file.read(), str(path), mark)
            else:
                size = path.stat().st_size if file.seekable() else 0
                with closing(Blocks(_unpacked(file), may_wait=not size)) as blocks:
                    for reading in self._read_text(blocks, self._settings, str(path), mark):
                        # The buffered file's `tell` is not safe beside the thread that reads it.
                        is_packed = size and blocks.stream is not file
                        done = file.raw.tell() if is_packed else reading.mark["offset"]
                        yield reading._replace(share=done / size if size else 0.0)

    def _read_text(
        self, blocks: Blocks, text_format: TextFormat, origin: str, mark: State | None
    ) -> Iterator[Reading]:
        mark = mark or {"offset": 0, "checksum": 0, "rows": 0, "head": [0, 0], "decoder": None}
        offset, checksum, rows, head = 0, 0, mark["rows"], mark["head"]
        earlier = b""  # what was read before, if that is one block
        while block := blocks.stream.read(min(BLOCK_BYTES, mark.get("offset", 0) - offset)):
            earlier = b"" if offset else block
            offset, checksum = offset + len(block), crc32(block, checksum)
        if (offset, checksum) != (mark.get("offset"), mark["checksum"]):
            raise _Changed(origin)

        decoder = Decoder(text_format, self._needs, origin, mark["decoder"])
        pending, final = b"", False
        while not final:
            block, scanned = blocks.take(decoder.scan)
            final = not block
            if block and earlier:
                decoder.recall(earlier)
            scanned = None if pending else scanned
            pending, earlier = pending + block, b""
            batch, used = decoder.decode(pending, final, scanned)
            if final and self._checkpointed and batch and ends_unfinished(batch, pending):
                logger.warning(
                    "%s. It has no line end, so it is left for the next run.", batch.malformed[0]
                )
                return
            if self._checkpointed:
                checksum = crc32(memoryview(pending)[:used], checksum)
            if head[0] == offset < HEAD_BYTES:
                more = pending[: min(used, HEAD_BYTES - offset)]
                head = [offset + len(more), crc32(more, head[1])]
            offset, pending = offset + used, pending[used:]
            if batch and len(batch.frame):
                rows += len(batch.frame)
                blocks.fit(len(batch.frame), used, offset)
            read = {"offset": offset, "checksum": checksum, "rows": rows, "head": head}
            yield Reading(batch, read | {"decoder": decoder.state()})

    def _read_workbook(self, content: bytes, origin: str, mark: State | None) -> Iterator[Reading]:
        from stream_bayes.inputs.workbook import sheet_as_csv

        settings = self._settings
        sheet = sheet_as_csv(content, settings.sheet, self._needs, origin, settings.decimal)
        as_csv = settings.model_copy(
            update={
                "format": "csv",
                "encoding": "utf-8",
                "separator": ",",
                "decimal": sheet.decimal,
            }
        )
        for reading in self._read_text(Blocks(BytesIO(sheet.text)), as_csv, origin, mark):
            if reading.batch:
                sheet.require_results(reading.batch)
            # Saving again changes a workbook's first bytes, so only its rows can identify it.
            share = reading.mark["offset"] / max(len(sheet.text), 1)
            yield Reading(reading.batch, reading.mark | {"head": [0, 0]}, share)

    def _read_parquet(self, path: Path, head: bytes, mark: State | None) -> Iterator[Reading]:
        """A Parquet file grows by being written anew, so its checksum is that of its values."""
        known, rows, checksum = mark["rows"] if mark else 0, 0, 0
        for batch, share in read_parquet(path, self._needs):
            if mark and rows < known:
                old, batch.frame = batch.frame[: known - rows], batch.frame[known - rows :]
                rows, checksum = rows + len(old), _row_checksum(old, checksum)
                batch.lines = rows + 1
                if rows == known and checksum != mark["checksum"]:
                    raise _Changed(str(path))
            if len(batch.frame):
                rows += len(batch.frame)
                checksum = _row_checksum(batch.frame, checksum) if self._checkpointed else 0
                read = {"rows": rows, "checksum": checksum, "head": [len(head), crc32(head)]}
                yield Reading(batch, read, share)
        if rows < known:
            raise _Changed(str(path))


class _Changed(ChangedFileError):
    def __init__(self, origin: str) -> None:
        super().__init__(
            f"{printable(origin)} no longer starts with the rows that the checkpoint took in. "
            "Put that file back, or start again from an empty checkpoint folder. For a log "
            "that is rotated, use `follow`."
        )


def _unpacked(file: BufferedReader) -> BufferedIOBase:
    if file.peek(2)[:2] != _GZIP:
        return file
    from isal.igzip import IGzipFile  # over three times as fast as the gzip module

    return IGzipFile(fileobj=file)  # type: ignore[no-untyped-call]


def ends_unfinished(batch: Batch, tail: bytes) -> bool:
    """Whether the end of a file is one broken record that may still be being written."""
    reasons = [bad.reason for bad in batch.malformed if bad.reason != UNENDED]
    broken = bool(batch.malformed) and len(reasons) <= 1 and totals.OBJECTION not in reasons
    return broken and batch.frame.is_empty() and not tail.endswith(b"\n")


def _row_checksum(frame: pl.DataFrame, checksum: int) -> int:
    if any(dtype.is_nested() for dtype in frame.dtypes):
        return checksum  # the extractor refuses these, and says why
    plain = frame.cast({pl.Duration: pl.Int64})
    return crc32(plain.write_csv(include_header=False).encode(), checksum)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, IsalError, BadGzipFile) as error:  # type: ignore[misc]
        raise InputError(f"{printable(str(path))} is damaged or cut short: {error}") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {printable(str(path))}: {error.strerror or error}."
        ) from None
