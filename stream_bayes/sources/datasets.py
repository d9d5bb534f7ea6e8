"""Which of the files in a data set's folder hold its rows, each once."""

import glob
import logging
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from stream_bayes.sources.table_logs import DELTA_LOG, STREAM_LOG, listed_files, table_around
from stream_bayes.support.text import printable

logger = logging.getLogger(__name__)

_BOOKKEEPING = re.compile(
    rf"_temporary|{DELTA_LOG}|{STREAM_LOG}|_change_data|_SUCCESS|_(common_)?metadata"
    r"|_(committed|started)_\w+|__MACOSX|.*\._COPYING_"
)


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
    spelt, listed = set(spelt), cache(listed_files)
    names = [name for name in names if not _is_hidden(folder, name, spelt)]
    table_of = cache(table_around)

    def is_current(path: Path) -> bool:
        table = table_of(path.parent) if path.suffix == ".parquet" else None
        return table is None or path.relative_to(table).as_posix() in listed(table)

    home = folder.resolve()
    return _each_once(folder, [name for name in names if is_current(home / name)])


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
