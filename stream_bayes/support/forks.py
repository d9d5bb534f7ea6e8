"""Lets a forked process go on using Polars, whose threads it does not inherit.

If the parent had started them, Polars would wait for them for ever. So the functions that hand work
to those threads are marked `fork_safe`, and in such a process they run in a fresh one.
"""

import functools
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from stream_bayes.errors import StreamBayesError

P = ParamSpec("P")
R = TypeVar("R")

_parent_has_threads = False
_lock = threading.Lock()


def _has_polars_threads(process: int) -> bool:
    if "polars" not in sys.modules:
        return False
    try:
        names = [(task / "comm").read_text() for task in Path(f"/proc/{process}/task").iterdir()]
    except OSError:  # only Linux tells
        return True
    return any(name.startswith(("polars-0", "async-executor", "tokio-")) for name in names)


def _was_forked_before_import() -> bool:
    library = sys.modules.get("multiprocessing")
    parent = library and library.parent_process()
    forked = library and parent and library.get_start_method() == "fork"
    return bool(forked and parent and _has_polars_threads(parent.pid))


_threads_are_lost = _was_forked_before_import()


def _before_fork() -> None:
    global _parent_has_threads
    _parent_has_threads = _has_polars_threads(os.getpid())


def _in_child() -> None:
    global _threads_are_lost, _lock
    _threads_are_lost, _lock = _threads_are_lost or _parent_has_threads, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def _refusal(what: str) -> StreamBayesError:
    return StreamBayesError(
        f"{what} cannot work in a process that was forked after Polars had started its threads. "
        'Use the `spawn` start method, as in multiprocessing.get_context("spawn").Pool().'
    )


def refuse_if_forked(what: str) -> None:
    if _threads_are_lost:
        raise _refusal(what)


def fork_safe(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that changes none of its arguments."""
    return _wrapped(function, changes_self=False)


def fork_safe_method(method: Callable[P, R]) -> Callable[P, R]:
    """For a method that may change its object."""
    return _wrapped(method, changes_self=True)


def _wrapped(function: Callable[P, R], changes_self: bool) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if not _threads_are_lost:
            return function(*arguments, **keywords)
        result: R
        result, attributes = _ask(call, arguments, keywords, changes_self)
        if changes_self:
            vars(arguments[0]).update(attributes)
        return result

    return call


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Polars would join a frame's chunks on its threads, but not one column's."""
        import polars as pl

        if isinstance(value, pl.LazyFrame):
            raise _refusal("A LazyFrame")
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, (value.get_columns(),)
        return value.rechunk().__reduce_ex__(2) if isinstance(value, pl.Series) else NotImplemented


def _dumps(value: Any) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


@functools.cache
def _helper(owner: int) -> Any:
    """One for each process, which ends when that does. `multiprocessing` cannot start it, since it
    allows a pool's worker no children."""
    import subprocess

    return subprocess.Popen(
        [sys.executable, "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C is for the owner to handle
    )


def _ask(*request: Any) -> Any:
    try:
        message = _dumps(request)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _refusal("This call") from error
    with _lock:
        helper = _helper(os.getpid())
        try:
            pickle.dump(message, helper.stdin)
            helper.stdin.flush()
            reply = pickle.load(helper.stdout)
        except BaseException as error:
            helper.kill()  # its answer must not reach the next call
            _helper.cache_clear()
            if isinstance(error, EOFError | OSError):
                raise _refusal("This call") from error
            raise
    failure, answer = pickle.loads(reply)
    if failure:
        raise failure
    return answer


def _answer(message: bytes) -> tuple[Exception | None, Any]:
    try:
        function, arguments, keywords, changes_self = pickle.loads(message)
    except Exception:  # as for a class that only the caller's main script defines
        return _refusal("This call"), None
    try:
        result = function(*arguments, **keywords)
    except Exception as error:
        return error, None
    return None, (result, vars(arguments[0]) if changes_self else None)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        while True:
            pickle.dump(_dumps(_answer(pickle.load(sys.stdin.buffer))), replies)
            replies.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)  # the owner has ended
