"""Which Parquet files a table holds now, by the log that Delta or Spark's streaming writer keeps.

Such a folder also has files whose rows were removed, or never committed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import polars as pl

from stream_bayes.errors import ChangedFileError, InputError
from stream_bayes.support.text import first_line, printable, without_digest

DELTA_LOG, STREAM_LOG = "_delta_log", "_spark_metadata"
_DELTA_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


def refuse_rewritten(gone: str, new: Path) -> None:
    """A Delta table moves rows from file to file, as when it is compacted."""
    if any((folder / DELTA_LOG).is_dir() for folder in new.resolve().parents):
        raise ChangedFileError(
            f"The Delta table has removed {printable(without_digest(gone))}, whose rows the "
            f"checkpoint took in, and {printable(str(new))} may hold them again. Start again from "
            "an empty checkpoint folder."
        )


def table_around(start: Path) -> Path | None:
    """The folder of the table that this one is part of, if a log says which files count."""
    for folder in (start, *start.parents):
        if (folder / DELTA_LOG).is_dir() or (folder / STREAM_LOG).is_dir():
            return folder
        if (folder / ".hoodie").is_dir():
            raise _unreadable(folder, "is a Hudi table, which keeps old versions of its files")
        if (folder / "data") in (start, *start.parents) and any(
            folder.glob("metadata/*.metadata.json")
        ):
            raise _unreadable(folder, "is an Iceberg table, which keeps files that it has removed")
    return None


def _unreadable(table: Path, why: str) -> InputError:
    return InputError(
        f"{printable(str(table))} {why}. Export its rows to a folder of plain Parquet files."
    )


def listed_files(table: Path) -> set[str]:
    try:
        return _delta_files(table) if (table / DELTA_LOG).is_dir() else _stream_files(table)
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        reason = first_line(error)
        raise _unreadable(table, f"has a log of its files that cannot be read ({reason})") from None


def _stream_files(table: Path) -> set[str]:
    """Spark's streaming writer lists full paths, and the folder may have moved since."""
    committed = {
        PurePosixPath(unquote(json.loads(line)["path"])).name
        for log in (table / STREAM_LOG).glob("[0-9]*")
        for line in log.read_bytes().splitlines()[1:]
    }
    files = (path for path in table.rglob("*.parquet") if path.name in committed)
    return {path.relative_to(table).as_posix() for path in files}


def _delta_files(table: Path) -> set[str]:
    deletions: dict[str, Any] = {}  # each current file's deletion vector, if it has one
    settings: dict[str, str] = {}
    for actions in _delta_versions(table):
        added = {}
        for action in actions:
            if remove := action.get("remove"):
                deletions.pop(unquote(remove["path"]), None)
            if add := action.get("add"):
                added[unquote(add["path"])] = add.get("deletionVector")
            if described := action.get("metaData"):
                settings = _as_dict(described.get("configuration"))
            if action.get("sidecar"):
                raise _unreadable(table, "is a Delta table whose log has sidecar files")
        deletions |= added
    if any(vector and vector.get("storageType") for vector in deletions.values()):
        raise _unreadable(table, "is a Delta table whose files hold rows that it has deleted")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable(table, "is a Delta table whose files have other names for its columns")
    for name in deletions:
        if Path(name).is_absolute() or not (table / name).exists():
            raise _unreadable(table, f"is a Delta table that lacks its file {printable(name)}")
    return set(deletions)


def _as_dict(pairs: dict[str, str] | list[dict[str, str]] | None) -> dict[str, str]:
    return (
        {pair["key"]: pair["value"] for pair in pairs} if isinstance(pairs, list) else pairs or {}
    )


def _delta_versions(table: Path) -> Iterator[Iterable[dict[str, Any]]]:
    """The actions of the last whole checkpoint, and then those of each later version."""
    log = table / DELTA_LOG
    checkpoints: dict[tuple[int, int], list[Path]] = {}
    for path in log.iterdir():
        if match := _DELTA_CHECKPOINT.fullmatch(path.name):
            checkpoints.setdefault((int(match[1]), int(match[2] or 1)), []).append(path)
    whole = [(version, paths) for (version, n), paths in checkpoints.items() if len(paths) == n]
    start, parts = max(whole, default=(-1, []))
    for part in parts:
        wanted = {"add", "metaData", "sidecar"} & set(pl.read_parquet_schema(part))
        yield pl.read_parquet(part, columns=sorted(wanted), glob=False).iter_rows(named=True)
    versions = sorted(int(path.stem) for path in log.glob("[0-9]" * 20 + ".json"))
    for expected, version in enumerate((v for v in versions if v > start), start + 1):
        if version != expected:
            raise _unreadable(table, f"is a Delta table whose log lacks version {expected}")
        lines = (log / f"{version:020d}.json").read_bytes().splitlines()
        yield (json.loads(line) for line in lines if line.strip())
