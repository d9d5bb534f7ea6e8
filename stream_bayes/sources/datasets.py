"""Which of the files in a data set's folder hold its rows, each once."""

import glob
import json
import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import polars as pl

from stream_bayes.errors import ChangedFileError, InputError
from stream_bayes.support.text import first_line, printable, without_digest

logger = logging.getLogger(__name__)

_DELTA_LOG, _STREAM_LOG = "_delta_log", "_spark_metadata"
_BOOKKEEPING = re.compile(
    rf"_temporary|{_DELTA_LOG}|{_STREAM_LOG}|_change_data|_SUCCESS|_(common_)?metadata"
    r"|_(committed|started)_\w+|__MACOSX|.*\._COPYING_"
)
_DELTA_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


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
    files = [name for name in sorted(files, key=natural_order) if not (folder / name).is_dir()]
    return {
        name.as_posix(): folder / name for name in data_files(folder, files, Path(pattern).parts)
    }


def data_files(folder: Path, names: list[Path], spelt: Iterable[str]) -> list[Path]:
    """Of these names below a folder, those of data. `spelt` are the parts of the user's pattern."""
    spelt, listed = set(spelt), cache(_listed_files)
    names = [name for name in names if not _is_hidden(folder, name, spelt)]
    table_around = cache(_table_around)

    def is_current(path: Path) -> bool:
        table = table_around(path.parent) if path.suffix == ".parquet" else None
        return table is None or path.relative_to(table).as_posix() in listed(table)

    home = folder.resolve()
    return _each_once(folder, [name for name in names if is_current(home / name)])


def refuse_rewritten(gone: str, new: Path) -> None:
    """A Delta table moves rows from file to file, as when it is compacted."""
    if any((folder / _DELTA_LOG).is_dir() for folder in new.resolve().parents):
        raise ChangedFileError(
            f"The Delta table has removed {printable(without_digest(gone))}, whose rows the "
            f"checkpoint took in, and {printable(str(new))} may hold them again. Start again from "
            "an empty checkpoint folder."
        )


def _is_hidden(folder: Path, name: Path, spelt: set[str]) -> bool:
    """Writers of Parquet keep unfinished work under names that start with an underscore."""
    matched = [part for part in name.parts if part not in spelt]
    if any(map(_BOOKKEEPING.fullmatch, matched)):
        return True
    hidden = [part for part in matched if part.startswith("_") and "=" not in part]
    if not hidden or name.suffix != ".parquet":
        return False
    shown = folder.joinpath(*name.parts[: name.parts.index(hidden[0]) + 1])
    _tell_once(f"{shown} is passed over, since a name that starts with _ marks unfinished work.")
    return True


def _each_once(folder: Path, names: list[Path]) -> list[Path]:
    """Of several names for one file, the one that is no link stays, since links get moved."""
    kept: dict[object, Path] = {}
    for name in names:
        try:
            status = (folder / name).stat()
        except OSError:  # reading it will say why
            kept[name] = name
            continue
        identity = (status.st_dev, status.st_ino) if status.st_ino else name
        if (first := kept.setdefault(identity, name)) != name:
            direct = (folder / name).resolve() == folder.resolve() / name
            is_link = (folder / first).resolve() != folder.resolve() / first
            kept[identity] = name if direct and is_link else first
            _tell_once(f"{folder / first} and {folder / name} are one file, which is read once.")
    unique = set(kept.values())
    return [name for name in names if name in unique]


@lru_cache(1 << 12)
def _tell_once(message: str) -> None:
    logger.info("%s", printable(message))


def _table_around(start: Path) -> Path | None:
    """The folder of the table that this one is part of, if a log says which files count."""
    for folder in (start, *start.parents):
        if (folder / _DELTA_LOG).is_dir() or (folder / _STREAM_LOG).is_dir():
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


def _listed_files(table: Path) -> set[str]:
    try:
        return _delta_files(table) if (table / _DELTA_LOG).is_dir() else _stream_files(table)
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        reason = first_line(error)
        raise _unreadable(table, f"has a log of its files that cannot be read ({reason})") from None


def _stream_files(table: Path) -> set[str]:
    """Spark's streaming writer lists full paths, and the folder may have moved since."""
    committed = {
        PurePosixPath(unquote(json.loads(line)["path"])).name
        for log in (table / _STREAM_LOG).glob("[0-9]*")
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
    log = table / _DELTA_LOG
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
