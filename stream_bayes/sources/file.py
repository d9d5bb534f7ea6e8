"""The `file` source: replays one file, or those that a pattern matches, in order."""

import glob
import gzip
import logging
import re
import threading
import zlib
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Literal

from pydantic import Field

from stream_bayes.errors import InputError, suggestion
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.decode import Decoder, TextFormat, check_fields
from stream_bayes.settings import ConfigPath
from stream_bayes.sources.base import Source, SourceSettings
from stream_bayes.text import printable
from stream_bayes.types import State

logger = logging.getLogger(__name__)

BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 4096
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class FileSourceSettings(SourceSettings, TextFormat):
    """CSV, JSON Lines, Parquet or a workbook. Text may be gzipped."""

    type: Literal["file"] = "file"
    path: ConfigPath = Field(
        description="A file, or a pattern such as `logs/day-*.csv`, whose files are read in the "
        "order of their names, with day-2 before day-10."
    )
    sheet: str | None = Field(
        None, description="A workbook's sheet. By default, the one that has the needed columns."
    )
    follow: bool = Field(False, description="Keep reading as CSV or JSON Lines files grow.")
    start: Literal["beginning", "end"] = Field(
        "beginning", description="Where `follow` starts when no checkpoint says."
    )

    @property
    def live(self) -> bool:
        return self.follow

    def inputs(self) -> list[Path]:
        return [self.path]

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        if self.follow:
            from stream_bayes.sources.follow import Follower

            return Follower(self, needs, checkpointed=checkpointed)
        return Replay(self, needs, checkpointed=checkpointed)


def natural_order(path: Path) -> list[tuple[str, int]]:
    return [
        (text.casefold(), int(digits or -1))
        for text, digits in re.findall(r"([^0-9]*)([0-9]*)", str(path))
    ]


def matching_files(path: Path) -> dict[str, Path]:
    """The files that a path or pattern means, in order, by names that hold no full path."""
    if path.exists() and not path.is_dir():
        return {"": path}
    # The folders that exist are taken as they are spelt, even with brackets in their names.
    folder = next(parent for parent in (path, *path.parents) if parent.is_dir())
    pattern = "**/*.parquet" if folder == path else str(path.relative_to(folder))
    names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    files = [Path(name) for name in sorted(names) if not Path(name).name.startswith("~$")]
    return {
        name.as_posix(): folder / name
        for name in sorted(files, key=natural_order)
        if not (folder / name).is_dir()
    }


def _no_such_file(path: Path) -> InputError:
    shown = printable(str(path))
    if path.is_dir():
        return InputError(f"{shown} is a folder. Name its files with a pattern: {shown}/*.csv")
    if re.search(r"[*?\[]", path.name):
        return InputError(f"No file matches {shown}.")
    others = sorted(printable(other.name) for other in path.parent.glob("*") if other.is_file())
    hint = suggestion(path.name, others)
    return InputError(f"There is no file {shown}. {hint * hint.endswith('?')}".rstrip())


class Replay(Source):
    """A file's mark holds how much was read and a checksum of that, so a change is noticed."""

    def __init__(self, settings: FileSourceSettings, needs: Needs, *, checkpointed: bool) -> None:
        self._settings, self._needs, self._checkpointed = settings, needs, checkpointed
        self._total_bytes = 0
        self._done_bytes = 0.0

    def progress(self) -> float | None:
        return min(self._done_bytes / self._total_bytes, 1.0) if self._total_bytes else None

    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        files = matching_files(self._settings.path)
        if not files:
            raise _no_such_file(self._settings.path)
        marks: dict[str, State] = dict((position or {}).get("files", {}))
        sizes = {name: path.stat().st_size if path.is_file() else 0 for name, path in files.items()}
        self._total_bytes, before = sum(sizes.values()), 0
        for name, path in files.items():
            try:
                with path.open("rb") as file:
                    for batch, mark, share in self._read(file, path, marks.get(name)):
                        marks[name] = mark
                        self._done_bytes = before + share * sizes[name]
                        if batch:
                            batch.position = {"files": dict(marks)}
                            yield batch
                        if stop.is_set():
                            return
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(
                    f"{printable(str(path))} is damaged or cut short: {error}"
                ) from None
            except OSError as error:
                reason = error.strerror or error
                raise InputError(f"Cannot read {printable(str(path))}: {reason}.") from None
            self._done_bytes = before = before + sizes[name]
        decoders = [mark["decoder"] for mark in marks.values() if "decoder" in mark]
        check_fields(decoders, str(self._settings.path))

    def _read(
        self, file: BufferedReader, path: Path, mark: State | None
    ) -> Iterator[tuple[Batch | None, State, float]]:
        magic, origin = file.peek(4)[:4], str(path)
        if magic == b"PAR1":
            import polars as pl

            frame = pl.read_parquet(file, columns=list(self._needs.columns))
            yield Batch(frame, origin), {}, 1.0
            return
        stream = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
        size = path.stat().st_size if file.seekable() else 0
        for batch, later in self._read_text(stream, origin, mark):
            yield batch, later, file.tell() / size if size else 0.0

    def _read_text(
        self, stream: BufferedIOBase, origin: str, mark: State | None
    ) -> Iterator[tuple[Batch | None, State]]:
        offset = checksum = 0
        if mark:
            while block := stream.read(min(BLOCK_BYTES, mark["offset"] - offset)):
                offset, checksum = offset + len(block), zlib.crc32(block, checksum)
            if (offset, checksum) != (mark["offset"], mark["checksum"]):
                raise InputError(f"{origin} has changed since the checkpoint.")
        decoder = Decoder(self._settings, self._needs, origin, mark and mark["decoder"])
        pending, final = b"", False
        while not final:
            block = stream.read(BLOCK_BYTES)
            final = not block
            pending += block
            batch, used = decoder.decode(pending, final)
            offset += used
            if self._checkpointed:
                checksum = zlib.crc32(memoryview(pending)[:used], checksum)
            pending = pending[used:]
            yield batch, {"offset": offset, "checksum": checksum, "decoder": decoder.state()}
