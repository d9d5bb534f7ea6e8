"""Runs one plain Python function either as it is or compiled by Numba.

Loading Numba takes longer than a small input does, so a kernel is interpreted until it has seen
enough rows to repay that. Both ways must give the same bits. So such code guards its own divisions
and logarithms, since Python raises where compiled code gives inf or NaN, and it avoids
what the two round differently: `math.lgamma`, `math.hypot`, and `x**3` in place of `x**3.0`.
"""

import contextlib
import functools
import inspect
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from stream_bayes.support.kernel_cache import KernelCache
from stream_bayes.support.text import digest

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


def allocating_nothing(function: F) -> F:
    """As `jitable`, for a hot loop inside a kernel that `allocates`. See `Kernel`."""
    function.__dict__["options"] = {"_nrt": False}
    return jitable(function)


def not_inlined(function: F) -> F:
    """As `jitable`, for a long function with several callers. Each copy is slow to compile."""
    function.__dict__["options"] = {"forceinline": False}
    return jitable(function)


@jitable
def hypot(x: float, y: float) -> float:
    """By the C library both ways, unlike `math.hypot`."""
    return abs(complex(x, y))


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
    """Treat every input as a large one. A resumed run has to repeat an unbroken one exactly, and
    intervals are solved for in a small input and interpolated in a large one."""
    _eager_blocks.append(None)
    try:
        yield
    finally:
        _eager_blocks.pop()


class Kernel(Generic[P, R]):
    """A loop over rows: `kernel.for_rows(n)(arguments)` runs it in the mode that suits n rows,
    and `kernel.for_one(arguments)` is the quickest way for one."""

    def __init__(
        self, function: Callable[P, R], interpreted_rows: int = 10_000, *, allocates: bool = True
    ) -> None:
        """One that `allocates` no array loads sooner, and is spared counting references to the
        arrays that it passes on, which can take most of its time."""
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


def _names_used(function: Any) -> dict[str, Any]:
    names = inspect.getclosurevars(function)
    return dict(sorted({**names.globals, **names.nonlocals}.items()))


def _reached_from(function: Any, found: list[FunctionType]) -> list[FunctionType]:
    """The function, and then all that it calls."""
    found.append(function)
    for value in _names_used(function).values():
        if isinstance(value, FunctionType) and hasattr(value, "jitable") and value not in found:
            _reached_from(value, found)
    return found


def _traits(function: FunctionType, reached: list[FunctionType]) -> list[Any]:
    """What its compiled code depends on. One that is typed into a notebook has no file."""
    code = function.__code__
    traits: list[Any] = [code.co_code, code.co_names, function.__defaults__]
    traits.append(_checksum(code.co_filename))
    for value in (*code.co_consts, *_names_used(function).values()):
        if isinstance(value, np.ndarray):
            traits.append((value.dtype, value.shape, zlib.crc32(value.tobytes())))
        elif isinstance(value, int | float | str | bytes | tuple | np.generic | np.dtype | None):
            traits.append(value)
        elif isinstance(value, FunctionType) and value in reached:
            traits.append(reached.index(value))
    return traits


@functools.cache
def _checksum(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes()) if Path(file).is_file() else 0


def _register(callees: list[FunctionType]) -> None:
    from numba.extending import register_jitable

    for callee in set(callees) - _registered:
        options = _OPTIONS | {"forceinline": True} | getattr(callee, "options", {})
        # A function of `simd` brings its own machine code.
        getattr(callee, "register", register_jitable(**options))(callee)
        _registered.add(callee)


def _compile(function: Any, arguments: tuple[Any, ...], allocates: bool) -> Any:
    import numba

    reached = _reached_from(function, [])
    traits = str([allocates, _OPTIONS, *(_traits(each, reached) for each in reached)])
    # Numba names machine code by this, and must not take one closure's for another's.
    function.__qualname__ = f"{function.__name__}_{digest(traits)[:16]}"
    kernel = numba.njit(nogil=True, _nrt=allocates, **_OPTIONS)(function)
    kernel._cache = KernelCache(function.__qualname__, allocates, lambda: _register(reached[1:]))
    kernel.compile(tuple(map(numba.typeof, arguments)))
    return kernel
