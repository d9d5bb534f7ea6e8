"""Runs one plain Python function either as it is or compiled by Numba.

Loading Numba takes longer than a small input does, so a kernel is interpreted until it has seen
enough rows to repay that. Code that runs both ways guards its own divisions and logarithms:
Python raises where compiled code gives inf or NaN.

Two things here are private to Numba, and so its version is capped. Neither has a public
counterpart. Without `_nrt`, the loops for categories and the design effect take three to seven
times as long, and without `_load_quickly` every run takes 0.2 s longer.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_lock = threading.Lock()
_registered: set[FunctionType] = set()
_eager_blocks: list[None] = []  # one entry for each `always_compiling` that is open

if hasattr(os, "register_at_fork"):  # a child would wait for ever for a compile in another thread
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def jitable(function: F) -> F:
    """Mark a plain function as one that kernels may call, by a global or a closure name."""
    function.__dict__["jitable"] = True
    return function


def unrolled(arguments: str, item: str, length: int) -> Callable[..., tuple[float, ...]]:
    """A jitable function that gives a tuple of `item` at each place. Numba has no comprehension
    for tuples, so it is written out.

    >>> unrolled("s, t", "s[{0}] + t[{0}]", 2)((1, 2), (3, 4))
    (4, 6)
    """
    source = (
        f"lambda {arguments}: ({''.join(item.format(place) + ', ' for place in range(length))})"
    )
    function: Callable[..., tuple[float, ...]] = eval(source, {"__name__": __name__})
    function.__qualname__ = f"unrolled_{zlib.crc32(source.encode())}"
    return jitable(function)


@contextlib.contextmanager
def always_compiling() -> Iterator[None]:
    """Compile from the first row on. `lgamma` differs in its last digit between the two modes,
    and a resumed run has to repeat an unbroken one exactly."""
    _eager_blocks.append(None)
    try:
        yield
    finally:
        _eager_blocks.pop()


class Kernel(Generic[P, R]):
    """A loop over rows: `kernel.for_rows(n)(arguments)` runs it in the mode that suits n rows,
    and `kernel.for_one(arguments)` is the quickest way for one."""

    def __init__(
        self, function: Callable[P, R], interpreted_rows: int = 20_000, *, allocates: bool = True
    ) -> None:
        """One that `allocates` no array is spared counting references to those it passes on."""
        self._function, self._allocates = function, allocates
        self._rows_left = interpreted_rows
        self._compiled: Callable[P, R] | None = None
        self.for_one: Callable[P, R] = self._one_row

    def _one_row(self, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self.for_rows(1)(*arguments, **keywords)

    def for_rows(self, rows: int) -> Callable[P, R]:
        if self._compiled:
            return self._compiled
        self._rows_left -= rows
        return self._function if self._rows_left >= 0 and not _eager_blocks else self._first_call

    def _first_call(self, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        with _lock:
            if not self._compiled:
                self._compiled = self.for_one = _compile(self._function, arguments, self._allocates)
        return self._compiled(*arguments, **keywords)


def _reached_from(function: Any, found: list[FunctionType]) -> list[FunctionType]:
    names = inspect.getclosurevars(function)
    for value in (*names.nonlocals.values(), *names.globals.values()):
        if isinstance(value, FunctionType) and hasattr(value, "jitable") and value not in found:
            found.append(value)
            _reached_from(value, found)
    return found


def _fingerprint(callees: list[FunctionType]) -> str:
    digest = hashlib.sha256()
    for source in sorted({Path(callee.__code__.co_filename) for callee in callees}):
        digest.update(source.read_bytes() if source.is_file() else b"")
    # The code itself counts too, for a function that has no file, as in a notebook.
    codes = ((callee.__qualname__, callee.__code__) for callee in callees)
    digest.update(str([(name, code.co_code, code.co_names) for name, code in codes]).encode())
    return digest.hexdigest()[:12]


def _compile(function: Any, arguments: tuple[Any, ...], allocates: bool) -> Any:
    import numba
    from numba.extending import register_jitable

    callees = _reached_from(function, [])
    for callee in set(callees) - _registered:
        register_jitable(forceinline=True, **_OPTIONS)(callee)
        _registered.add(callee)
    # Numba's cache misses edits to a callee in another file, so they go into the cached name.
    name = function.__qualname__ = f"{function.__name__}_{_fingerprint(callees)}"
    signature = tuple(map(numba.typeof, arguments))

    jit = functools.partial(numba.njit, nogil=True, _nrt=allocates, **_OPTIONS)
    try:
        kernel = jit(cache=True)(function)
        kernel._cache.load_overload = functools.partial(_load_quickly, kernel._cache)
        _load_or_replace(kernel, signature, Path(kernel.stats.cache_path), f"*.{name}-*")
    except (RuntimeError, OSError):  # no folder can be written, or the disk is full
        kernel = jit()(function)
    return kernel


def _load_quickly(cache: Any, signature: Any, context: Any) -> Any:
    """As Numba loads cached code, but without first importing the rest of its compiler."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    return cache._load_overload(signature, context)


def _load_or_replace(kernel: Any, signature: Any, cache: Path, files: str) -> None:
    """Numba would fail on a damaged index at every start, and would run damaged machine code. So
    the code has a checksum beside it, and either kind of damage has the kernel compiled anew."""

    def checksums() -> dict[Path, bytes]:
        codes = cache.glob(f"{files}.nbc")
        return {Path(f"{code}.crc"): b"%d" % zlib.crc32(code.read_bytes()) for code in codes}

    noted = {note: note.read_bytes() for note in cache.glob(f"{files}.crc")}
    if sound := noted.items() <= checksums().items():
        try:
            kernel.compile(signature)
        except Exception:  # unpickling can raise anything; a fault of ours is raised again below
            sound = False
    if not sound:
        noted = {}
        for file in cache.glob(files):
            file.unlink(missing_ok=True)
        kernel.compile(signature)
    for note, checksum in checksums().items() - noted.items():
        note.write_bytes(checksum)
