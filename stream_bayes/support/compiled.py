"""Runs one plain Python function either as it is or compiled by Numba.

Loading Numba takes longer than a small input does, so a kernel is interpreted until it has seen
enough rows to repay that. Code that runs both ways guards its own divisions and logarithms:
Python raises where compiled code gives inf or NaN.
"""

import contextlib
import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_lock = threading.Lock()
_registered: set[FunctionType] = set()
_always = False


def jitable(function: F) -> F:
    """Mark a plain function as one that kernels may call, by a global or a closure name."""
    function.__dict__["jitable"] = True
    return function


def always_compile() -> None:
    """Compile from the first row on. `lgamma` differs in its last digit between the two modes,
    and a resumed run has to repeat an unbroken one exactly."""
    global _always
    _always = True


class Kernel(Generic[P, R]):
    """A loop over rows: `kernel.for_rows(n)(arguments)` runs it in the mode that suits n rows."""

    def __init__(
        self, function: Callable[P, R], interpreted_rows: int = 20_000, *, allocates: bool = True
    ) -> None:
        """One that `allocates` no array is spared counting references to those it passes on."""
        self._function, self._allocates = function, allocates
        self._rows_left = interpreted_rows
        self._compiled: Callable[P, R] | None = None

    def for_rows(self, rows: int) -> Callable[P, R]:
        if self._compiled is None:
            self._rows_left -= rows
            if self._rows_left >= 0 and not _always:
                return self._function
            with _lock:
                self._compiled = self._compiled or _compile(self._function, self._allocates)
        return self._compiled


def _reached_from(function: Any, found: list[FunctionType]) -> list[FunctionType]:
    names = inspect.getclosurevars(function)
    for value in (*names.nonlocals.values(), *names.globals.values()):
        if isinstance(value, FunctionType) and hasattr(value, "jitable") and value not in found:
            found.append(value)
            _reached_from(value, found)
    return found


def _compile(function: Any, allocates: bool) -> Any:
    import numba
    from numba.extending import register_jitable

    callees = _reached_from(function, [])
    for callee in set(callees) - _registered:
        register_jitable(forceinline=True, **_OPTIONS)(callee)
        _registered.add(callee)

    # Numba's cache misses edits to a callee in another file, so they go into the cached name.
    sources = sorted({callee.__code__.co_filename for callee in callees})
    digest = hashlib.sha256(b"".join(Path(source).read_bytes() for source in sources))
    digest.update(str(sorted((c.__module__, c.__qualname__) for c in callees)).encode())
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:12]}"
    kernel = numba.njit(nogil=True, _nrt=allocates, **_OPTIONS)(function)
    # It fails where neither the install nor the user's cache folder is writable.
    with contextlib.suppress(RuntimeError):
        kernel._cache = _quick_cache()(function)
    return kernel


@functools.cache
def _quick_cache() -> Any:
    """Numba's own cache first loads its whole compiler, which cached code has no use for. That is
    a fifth of a mid-sized run's time. This relies on its internals, so its version is capped."""
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    def load_overload(cache: Any, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)
        return None

    return type("QuickCache", (FunctionCache,), {"load_overload": load_overload})
