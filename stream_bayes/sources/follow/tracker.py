"""Works out which file is which, after whatever has been renamed, copied, cut or packed."""

import contextlib
import heapq
import logging
import time
from dataclasses import replace
from pathlib import Path

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.sources.follow.content import Content, Mark, Unreadable
from stream_bayes.sources.follow.handover import marks_of_replay
from stream_bayes.sources.follow.listing import Entry, Listing, Moved, version
from stream_bayes.sources.follow.reader import Reader
from stream_bayes.sources.follow.survey import (
    Survey,
    is_grown_copy,
    is_intact,
    is_same,
    is_unchanged,
)
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.text import printable, redact, reveal
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
LINGER_SECONDS = 30.0  # how long a deleted or moved file stays open for late writes
COPY_SECONDS = 5.0  # from the end of a copy to the truncation, and a second more for each 10 MB
_WATCHED_FILES = 16
_LOST_REMEMBERED = 64


class Tracker:
    def __init__(self, path: Path, text_format: TextFormat, needs: Needs) -> None:
        self.listing_cost = 0.0  # seconds of processor time
        self.skips_to_end = False  # while the rows that are there already are passed over
        self._path, self._format, self._needs = path, text_format, needs
        self._listing = Listing(path)
        pattern = str(path.relative_to(self._listing.root))
        self._names_are_secret = redact(pattern) != pattern
        self._warn = RareWarning()
        self._readers: list[Reader] = []  # oldest generation first
        self._watched: list[Reader] = []
        self._restored: list[Mark] = []
        self._lost: list[Mark] = []  # in case they turn up again
        self._is_first_run = True
        # The last listing, kept only while an identical one would lead to the same decisions.
        self._outline: dict[str, tuple[str, list[int]]] | None = None
        self._unsettled = False
        self._known: tuple[set[str], set[int]] = set(), set()

    def restore(self, position: State) -> None:
        self._is_first_run = "followed" not in position
        self._restored = [_loaded(mark) for mark in position.get("followed", ())]
        if "files" in position:
            self._restored = list(marks_of_replay(self._path, position["files"]))
        self._lost = [_loaded(mark) for mark in position.get("lost", ())]
        self._note_known(self._restored)

    def position(self) -> State:
        stored = _masked if self._names_are_secret else vars
        return {
            "followed": [stored(reader.mark) for reader in self._readers],
            "lost": [stored(mark) for mark in self._lost],
        }

    def changed(self, just_listed: bool) -> tuple[list[Reader], bool]:
        """The files to read, in order, and whether to list the folders again afterwards."""
        # Newest first: what a writer put in an old file before it moved on is then always seen.
        stale = [reader.refresh() for reader in reversed(self._watched) if reader.content]
        readers = self._readers if just_listed else self._watched
        return [reader for reader in readers if reader.has_news], any(stale)

    def earlier(self, reader: Reader) -> tuple[Reader | None, State | None]:
        for other in reversed(self._readers[: self._readers.index(reader)]):
            if other.mark.base == reader.mark.base and other.mark.has_layout:
                return other, other.mark.decoder
        states = [m.decoder for m in self._lost if m.base == reader.mark.base and m.has_layout]
        return None, states[-1] if states else None

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def scan(self, *, stale: bool) -> None:
        """Raises `Moved`, and changes nothing, if a rotation gets in the way."""
        began = time.thread_time()
        entries = self._listing.entries(*self._known)
        # Reading a watched file shows whether it has merely grown.
        growing = {r.mark.inode for r in self._watched if r.content and r.mark.has_rows}
        outline = {
            inode: (entry.name, [] if inode in growing else version(entry.status))
            for inode, entry in entries.items()
        }
        self.listing_cost = time.thread_time() - began
        if outline == self._outline and not stale:
            return
        self._outline, self._unsettled = None, False
        survey = Survey(entries)
        rowless = self._place_known(survey)
        self._look_nearby(survey)
        self._place_new(survey, rowless)
        again = self._listing.entries(*self._known)
        if {i: e.name for i, e in again.items()} != {i: e.name for i, e in entries.items()}:
            raise Moved
        self._adopt(survey)
        self._outline = None if self._unsettled or survey.lingering else outline

    def _place_known(self, survey: Survey) -> dict[str, tuple[Mark, Reader | None]]:
        """Find the files that have been read. Returns those with no rows yet, by inode."""
        known = [(mark, None) for mark in self._restored] + [(r.mark, r) for r in self._readers]
        rowless, strays, copies = {}, [], []
        for mark, reader in known:
            entry = survey.entries.get(mark.inode)
            if not entry and reader and is_intact(reader) and reader.status.st_nlink:
                self._linger(survey, reader)
            elif (not mark.has_rows and not mark.ignored) or is_grown_copy(entry, mark):
                rowless[mark.inode] = mark, reader
            elif not entry or not is_same(entry, mark):
                strays.append((mark, reader))
            elif mark.ignored and mark.copied:
                copies.append((mark, reader))  # unless its original has now been truncated
            else:
                survey.placed[mark.inode] = mark, reader

        for mark, reader in sorted(strays, key=lambda stray: stray[0].ignored):
            if self._find(survey, mark, reader) or mark.ignored:
                continue
            if reader and is_intact(reader):
                self._linger(survey, reader)
            else:
                survey.missing.append(mark)
                survey.lost.append(mark)
                self._note_gap(survey, mark, was_running=reader is not None)
        for mark, reader in copies:
            survey.placed.setdefault(mark.inode, (mark, reader))
        survey.lost[:0] = [
            mark
            for mark in self._lost
            if not mark.has_rows or not self._find(survey, mark, None, was_lost=True)
        ]
        return rowless

    def _linger(self, survey: Survey, reader: Reader) -> None:
        if reader.listed:
            survey.missing.append(reader.mark)
        if reader.listed or reader.has_news or reader.idle_seconds < LINGER_SECONDS:
            survey.lingering.append(reader)
        else:
            survey.lost.append(reader.mark)

    def _find(
        self, survey: Survey, mark: Mark, reader: Reader | None, *, was_lost: bool = False
    ) -> bool:
        """Look for a file's content among the generations of its name."""
        live = survey.live.get(mark.base)
        truncated = live is not None and live.inode == mark.inode and not was_lost
        candidates = [
            entry
            for entry in survey.unplaced(mark.base)
            if not entry.live or not (mark.ignored or (was_lost and entry.inode != mark.inode))
        ]
        for whole in (True,) if mark.ignored or was_lost else (True, False):
            for entry in candidates:
                with contextlib.suppress(Unreadable), Content(entry) as content:
                    if whole:
                        found = mark if content.holds(mark) else None
                    else:
                        found = None if entry.live else content.shortened(mark)
                    if found:
                        copied = (mark.copied or truncated) and not mark.ignored
                        survey.placed[entry.inode] = replace(found, copied=copied), reader
                        return True
        return False

    def _look_nearby(self, survey: Survey) -> None:
        """A live file that has gone may have been rotated into a folder that is not listed yet."""
        missing = {m.base: m for m in survey.missing if m.has_rows and m.name == m.base}
        news = False
        for entry in self._listing.nearby(missing):
            mark = missing[entry.base]
            if entry.status.st_ctime_ns >= (mark.version or [0, 0])[1]:
                with contextlib.suppress(Unreadable), Content(entry) as content:
                    if content.holds(mark) or content.shortened(mark):
                        news |= self._listing.look_beside(entry.name, entry.base)
        if news:
            raise Moved

    def _note_gap(self, survey: Survey, mark: Mark, *, was_running: bool) -> None:
        """A file that was read to its end may be tidied away without remark."""
        was_live = mark.name == mark.base
        replaced = was_live and mark.name in survey.live
        if mark.version is None or replaced or (was_live and not was_running):
            line = (mark.decoder or {}).get("line", 1) - 1
            fate = "truncated or replaced" if replaced else "removed"
            survey.gaps.append(
                f"Possible gap: {self._listing.root / mark.name} was {fate}, and no copy of it was "
                f"found. Any rows after its line {line:,} are lost."
            )

    def _place_new(self, survey: Survey, rowless: dict[str, tuple[Mark, Reader | None]]) -> None:
        known_live = {mark.inode for mark in self._marks() if mark.name == mark.base}
        # Rotations can have been missed only if the live file is itself new.
        unrotated = {
            name
            for name, live in survey.live.items()
            if live.inode in survey.placed or self._is_first_run
        }
        read_until = self._read_until()
        for inode, entry in survey.entries.items():
            before, reader = rowless.get(inode, (None, None))
            if inode in survey.placed:
                continue
            if reader and not (reader.held or reader.mark.ignored) and is_unchanged(reader, entry):
                survey.placed[inode] = reader.mark, reader
                continue
            awaited = before is not None and before.base == entry.base
            if not (awaited or entry.matches or entry.base != entry.name):
                continue  # listed only for an inode number that another file once had
            past = self._is_first_run or entry.base in unrotated
            past |= entry.status.st_mtime_ns < read_until.get(entry.base, 0)
            wanted = awaited or entry.matches or not past
            if self.skips_to_end and entry.packed:
                wanted = False
            live = None if entry.live else survey.live.get(entry.base)
            # Only a live file that was there before can have been copied since.
            may_be_copy = before.copied if before else bool(live and live.inode in known_live)
            may_be_copy |= self._is_first_run and entry.is_rotated(entry.base)
            try:
                reader = self._examine(survey, entry, live, wanted=wanted, may_be_copy=may_be_copy)
            except Unreadable as reason:
                self._cannot_read(entry, reason, wanted=wanted)
                continue
            if reader.held:
                reader.mark = replace(reader.mark, copied=may_be_copy)
            elif not reader.mark.ignored and live and live.inode in known_live:
                reader.mark = replace(reader.mark, copied=True)
            if not reader.mark.ignored or reader.expected:
                survey.placed[inode] = reader.mark, reader
        for mark, reader in rowless.values():
            is_kept = survey.placed.get(mark.inode, (None,))[0] is mark
            if not is_kept and mark.has_layout:
                survey.lost.append(mark)  # its header may be needed
            may_be_packed = any(entry.packed for entry in survey.by_base[mark.base])
            if not (reader or mark.ignored or mark.inode in survey.entries or may_be_packed):
                self._note_gap(survey, mark, was_running=False)

    def _read_until(self) -> dict[str, int]:
        """When each live file had last changed as we read it, if none of its generations has been
        seen. Those that turn up later, and are older, were there before the first run."""
        marks = self._marks()
        seen = {mark.base for mark in marks if mark.name != mark.base}
        return {m.base: m.version[1] for m in marks if m.version and m.base not in seen}

    def _examine(
        self, survey: Survey, entry: Entry, live: Entry | None, *, wanted: bool, may_be_copy: bool
    ) -> Reader:
        is_copy = False
        with Content(entry) as content:
            start, head = content.beginning()
            if live:
                with contextlib.suppress(Unreadable), Content(live) as original:
                    is_copy = content.is_start_of(original)
                    if (placed := survey.placed.get(live.inode)) and not original.holds(placed[0]):
                        raise Moved
        mark = Mark(entry.name, entry.base, entry.inode, start, start)
        patience = 0 if entry.packed else COPY_SECONDS + entry.status.st_size / 1e7
        undecided = time.time() - entry.status.st_ctime < patience and not self.skips_to_end
        if is_copy and may_be_copy and not undecided:
            wanted = False  # its original was not truncated, and has the same rows
        if not wanted:
            seen = version(entry.status)
            mark = mark.advanced(head, len(head), ignored=True, copied=is_copy, version=seen)
        reader = Reader(mark, entry, self._format, self._needs, self._warn)
        reader.expected = head
        reader.held = wanted and is_copy and undecided
        self._unsettled |= reader.held
        return reader

    def _cannot_read(self, entry: Entry, reason: Unreadable, *, wanted: bool) -> None:
        if wanted and entry.live and self._is_first_run:
            raise InputError(f"Cannot read {printable(entry.path)}: {reason}.")
        if wanted:
            self._unsettled = True
            self._warn(f"Cannot read {entry.path} for now: {reason}.")

    def _adopt(self, survey: Survey) -> None:
        readers = survey.lingering[:]
        for reader in readers:
            reader.listed = False
        for inode, entry in survey.entries.items():
            if inode in survey.placed:
                mark, known = survey.placed[inode]
                reader = known or Reader(mark, entry, self._format, self._needs, self._warn)
                reader.place(mark, entry)
                readers.append(reader)
        # A file that was renamed to something unrelated comes before its successor.
        readers.sort(key=lambda reader: reader.listed and reader.mark.base == reader.entry.base)

        listed = [r for r in readers if r.listed and not (r.mark.ignored or r.entry.packed)]
        newest = heapq.nlargest(_WATCHED_FILES, listed, key=lambda r: r.status.st_mtime_ns)
        watched = {*survey.lingering, *newest}
        for reader in {*self._readers, *readers}:
            reader.watched = reader in watched
            if not reader.watched:
                reader.close()
        for reader in newest:
            try:
                reader.open()
            except (Moved, Unreadable):
                self._unsettled = True
        self._readers, self._watched = readers, [r for r in readers if r.watched]
        self._restored, self._lost = [], survey.lost[-_LOST_REMEMBERED:]
        if self._is_first_run and not readers:
            log.info("There is no %s yet. Waiting for it.", printable(str(self._path)))
        self._is_first_run = False
        self._note_known(self._marks())
        for gap in survey.gaps:
            self._warn(gap)

    def _marks(self) -> list[Mark]:
        return [*self._restored, *(reader.mark for reader in self._readers)]

    def _note_known(self, marks: list[Mark]) -> None:
        inodes = {int(mark.inode.partition(":")[2]) for mark in marks}
        self._known = {mark.base for mark in marks}, inodes
        self._listing.forget_all_but(self._known[0])
        for mark in marks:
            self._listing.look_beside(mark.name, mark.base)


def _masked(mark: Mark) -> State:
    return vars(mark) | {"name": redact(mark.name), "base": redact(mark.base)}


def _loaded(stored: State) -> Mark:
    return replace(Mark(**stored), name=reveal(stored["name"]), base=reveal(stored["base"]))
