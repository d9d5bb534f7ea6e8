"""The files that a path or pattern means, with the older generations beside them."""

import fnmatch
import glob
import os
import re
import stat
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stream_bayes.errors import InputError
from stream_bayes.sources.file import natural_order
from stream_bayes.support.text import printable

_PACKED = re.compile(r"\.(gz|bz2|xz|zst|lz4|zip)$")
_STAMP = r"[._-](\d[\d._:T-]*|old|bak)"
# app.log.1 and app.log-20270102, then app.1.log and app-2027-01-02.log
_ROTATED = re.compile(rf"(.+?){_STAMP}()$"), re.compile(rf"(.+?){_STAMP}(\.\w+)$")
_ARCHIVES = {"old", "archive", "archived", "rotated"}  # as with the `olddir` of logrotate


class Moved(Exception):
    """The files changed under our hands, so they must be listed again."""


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
        return bool(_PACKED.search(self.name))

    def is_rotated(self, base: str) -> bool:
        """Under *.csv, data-2.csv beside data.csv may as well have a writer of its own."""
        same_ending = Path(self.name).suffix == Path(base).suffix
        return self.name != base and not (self.matches and same_ending)

    def order(self) -> tuple[object, ...]:
        """Oldest generation first. Where times tie, app.log.2 is older than app.log.1."""
        number = re.search(r"\.(\d{1,3})$", _PACKED.sub("", self.name))
        age = self.status.st_mtime_ns, -int(number[1]) if number else 0, self.name
        return _natural_order(self.base), self.base, self.live, age


@lru_cache(1 << 14)
def _natural_order(name: str) -> list[tuple[str, int]]:
    return natural_order(Path(name))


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

    def _matches(self, name: str) -> bool:
        hidden = name.startswith((".", "~$")) and not self._path.name.startswith(".")
        return name == self._path.name or (not hidden and bool(self._pattern.match(name)))

    def _read_name(self, name: str) -> tuple[bool, str, list[str]]:
        """Whether it matches, its name unpacked, and the matching names it may be rotated from."""
        plain = _PACKED.sub("", name)
        bases = [m[1] + m[3] for pattern in _ROTATED if (m := pattern.match(plain))] + [plain]
        return self._matches(name), plain, list(filter(self._matches, bases))

    def entries(self, bases: Container[str], inodes: Container[int]) -> dict[str, Entry]:
        """By identity. A file with one of these inode numbers is listed whatever its name."""
        if self._path.exists() and not self._path.is_file():
            raise InputError(
                f"{printable(str(self._path))} is not an ordinary file. Follow the files of a "
                "folder with a pattern such as logs/*.csv, and read a pipe as standard input."
            )
        folders = [""]
        if self._folders.parts:
            folders = glob.glob(f"{self._folders}/", root_dir=self.root, recursive=True)  # noqa: PTH207
            folders += [""] * (set(self._folders.parts) == {"**"})
        listed = {folder: self._list(folder) for folder in folders}
        archives = {
            f"{folder}{name}/": folder
            for folder, items in listed.items()
            for name in _ARCHIVES & items.keys()
        }
        found: dict[str, Entry] = {}
        for folder in listed | archives:
            is_asked_for = folder in listed
            by_name = listed[folder] if is_asked_for else self._list(folder)
            homes = {folder: by_name}
            if folder in archives:
                homes[archives[folder]] = listed[archives[folder]]
            for name, item in by_name.items():
                matches, plain, origins = self._meaning(name)
                if not (matches or origins or item.inode() in inodes):
                    continue
                if plain != name and plain in by_name:
                    continue  # it is still being packed
                known = (
                    home + other
                    for other in origins
                    for home, items in homes.items()
                    if other in items or home + other in bases
                )
                base = next(known, folder + (plain if matches or not origins else origins[0]))
                if not is_asked_for and base.startswith(folder):
                    continue  # it was not rotated out of the folder above
                try:
                    status = item.stat()
                except OSError as error:
                    if isinstance(error, FileNotFoundError) and not item.is_symlink():
                        raise Moved from None  # perhaps into a packed file that was passed over
                    continue
                inode, matches = identity(status), matches and is_asked_for
                entry = Entry(folder + name, base, matches, item.path, inode, status)
                # Of a link and its target, the one that was asked for stands for both.
                if stat.S_ISREG(status.st_mode) and (inode not in found or matches):
                    found[inode] = entry
        return found

    def _list(self, folder: str) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as items:
                return {item.name: item for item in items}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            if folder:
                return {}  # as a shell passes over the folders that it may not list
            raise InputError(f"Cannot list {self.root}: {error.strerror}.") from None
