"""The files that a path or pattern means, with the older generations beside them."""

import fnmatch
import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stream_bayes.errors import InputError
from stream_bayes.sources.datasets import natural_order
from stream_bayes.sources.follow.names import PACKED, generation_number, origins, packed_from
from stream_bayes.support.files import status_of
from stream_bayes.support.text import printable

_ARCHIVES = {"old", "archive", "archived", "rotated"}  # as with the `olddir` of logrotate
_NEARBY = ("*/", "*/*/", "../", "../*/")  # where an `olddir` of another name is looked for
_Items = dict[str, os.DirEntry[str]]


class Moved(Exception):
    """The files changed while they were being looked at, so they must be listed again."""


def identity(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def version(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


@dataclass(slots=True)
class Entry:
    name: str  # below the folder that the pattern starts from
    base: str  # the name that it had before any rotation
    matches: bool
    path: str
    inode: str
    status: os.stat_result

    @property
    def live(self) -> bool:
        return self.name == self.base

    @property
    def packed(self) -> bool:
        return bool(PACKED.search(self.name))

    def is_rotated(self, base: str) -> bool:
        """Under *.csv, data-2.csv beside data.csv may as well have a writer of its own."""
        same_ending = Path(self.name).suffix == Path(base).suffix
        return self.name != base and not (self.matches and same_ending)

    def order(self) -> tuple[object, ...]:
        """Oldest generation first. Where times tie, app.log.2 is older than app.log.1."""
        age = self.status.st_mtime_ns, -generation_number(self.name), self.name
        return _natural_order(self.base), self.base, self.live, age


@lru_cache(1 << 14)
def _natural_order(name: str) -> list[tuple[str, int]]:
    return natural_order(Path(name))


def _folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _entry(name: str, base: str, matches: bool, item: os.DirEntry[str]) -> Entry | None:
    try:
        status = item.stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not item.is_symlink():
            raise Moved from None  # perhaps into a packed file that was passed over
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return Entry(name, base, matches, item.path, identity(status), status) if is_file else None


class Listing:
    def __init__(self, path: Path) -> None:
        path = path / "*" if path.name == "**" else path
        self._path, self.root = path, path.parent
        for folder in reversed(path.parents):
            if glob.has_magic(folder.name) and not folder.is_dir():
                self.root = folder.parent
                break
        self._folders = path.parent.relative_to(self.root)
        self._pattern = re.compile(fnmatch.translate(path.name))
        self._meaning = lru_cache(1 << 16)(self._read_name)
        self._archives: dict[str, set[str]] = defaultdict(set)  # by base: where it has gone before
        self._targets: dict[str, str] = {}  # by the name of a link

    def _matches(self, name: str) -> bool:
        hidden = name.startswith((".", "~$")) and not self._path.name.startswith(".")
        return name == self._path.name or (not hidden and bool(self._pattern.match(name)))

    def _read_name(self, name: str) -> tuple[bool, str, list[str]]:
        """Whether it matches, its name unpacked, and the matching names it may be rotated from."""
        return self._matches(name), packed_from(name), list(filter(self._matches, origins(name)))

    def entries(self, bases: Container[str], inodes: Container[int]) -> dict[str, Entry]:
        """By identity. A file with one of these inode numbers is listed whatever its name."""
        own = status_of(self._path)  # one look, since it may be rotated away between two
        if own and not stat.S_ISREG(own.st_mode):
            raise InputError(
                f"{printable(str(self._path))} is not an ordinary file. Follow the files of a "
                "folder with a pattern such as logs/*.csv, and read a pipe as standard input."
            )
        folders = [""]
        if self._folders.parts:
            folders = glob.glob(f"{self._folders}/", root_dir=self.root, recursive=True)  # noqa: PTH207
            folders += [""] * (set(self._folders.parts) == {"**"})
        listed = {folder: self._list(folder) for folder in folders}
        self._targets = {}
        found: dict[str, Entry] = {}
        for folder in listed:
            for entry in self._entries_in(folder, listed, bases, inodes):
                other = found.get(entry.inode)
                if not other or self._rank(entry) > self._rank(other):
                    found[entry.inode] = entry
        for folder, originals in self._other_folders(listed, found).items():
            for entry in self._generations_in(folder, originals, inodes):
                found.setdefault(entry.inode, entry)
        return found

    def _rank(self, entry: Entry) -> tuple[object, ...]:
        """Of several names for one file, the same one must stand for it in every listing."""
        return entry.matches, entry.live, entry.name not in self._targets, entry.name

    def _entries_in(
        self, folder: str, listed: dict[str, _Items], bases: Container[str], inodes: Container[int]
    ) -> Iterator[Entry]:
        items = listed[folder]
        # A subfolder that the pattern reaches may be where the folder above rotates its files.
        homes = [home for home in (folder, _folder_of(folder[:-1])) if home in listed]
        for name, item in items.items():
            matches, plain, matching = self._meaning(name)
            if not (matches or matching or item.inode() in inodes):
                continue
            if plain != name and plain in items:
                continue  # it is still being packed
            known = (
                home + other
                for other in matching
                for home in homes
                if other in listed[home] or home + other in bases
            )
            unknown = origins(name)[-1] if matches or not matching else matching[0]
            if matches and item.is_symlink():
                target = os.path.realpath(item.path)
                self._targets[folder + name] = os.path.relpath(target, self.root.resolve())
            if entry := _entry(folder + name, next(known, folder + unknown), matches, item):
                yield entry

    def _other_folders(
        self, listed: dict[str, _Items], found: dict[str, Entry]
    ) -> dict[str, dict[str, str]]:
        """Where else generations may lie: by folder, the base for each original name."""
        folders: dict[str, dict[str, str]] = defaultdict(dict)
        for folder, items in listed.items():
            for archive in _ARCHIVES & items.keys():
                names = filter(self._matches, items)
                folders[f"{folder}{archive}/"] |= {name: folder + name for name in names}
        followed = {e.name for e in found.values() if e.matches} if self._targets else ()
        for link, target in self._targets.items():
            if target not in followed:
                folders[_folder_of(target)][Path(target).name] = link
        for base, archives in self._archives.items():
            for archive in archives:
                folders[archive][self._original(base).name] = base
        return folders

    def _generations_in(
        self, folder: str, originals: dict[str, str], inodes: Container[int]
    ) -> Iterator[Entry]:
        items = self._list(folder)
        for name, item in items.items():
            base = next((originals[other] for other in origins(name) if other in originals), None)
            if name in originals or (base is None and item.inode() not in inodes):
                continue
            if (plain := packed_from(name)) != name and plain in items:
                continue
            if entry := _entry(folder + name, base or folder + name, False, item):
                yield entry

    def _original(self, base: str) -> Path:
        """The file that is rotated: for a link, its target."""
        return Path(self._targets.get(base, base))

    def nearby(self, bases: Iterable[str]) -> Iterator[Entry]:
        """Files named like generations of these, in folders around them that are not listed."""
        by_home: dict[str, dict[str, str]] = defaultdict(dict)
        for base in bases:
            by_home[_folder_of(self._targets.get(base, base))][self._original(base).name] = base
        for home, originals in by_home.items():
            for pattern in _NEARBY:
                for near in glob.glob(pattern, root_dir=self.root / home):  # noqa: PTH207
                    folder = f"{os.path.normpath(home + near)}/"
                    # A folder with a live file of that name rotates its own.
                    others = {
                        name: base
                        for name, base in originals.items()
                        if not os.path.lexists(self.root / folder / name)
                    }
                    if others:
                        yield from self._generations_in(folder, others, ())

    def look_beside(self, name: str, base: str) -> bool:
        """List this generation's folder from now on. Returns whether that is new."""
        folder = _folder_of(name)
        if folder == _folder_of(base) or folder in self._archives.get(base, ()):
            return False
        self._archives[base].add(folder)
        return True

    def forget_all_but(self, bases: set[str]) -> None:
        for base in self._archives.keys() - bases:
            del self._archives[base]

    def _list(self, folder: str) -> _Items:
        try:
            with os.scandir(self.root / folder) as items:
                return {item.name: item for item in items}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            if folder:
                return {}  # as a shell passes over the folders that it may not list
            raise InputError(f"Cannot list {self.root}: {error.strerror}.") from None
