"""What SIGHUP does to a run."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def outliving_hangups(stop: Callable[[], None]) -> Iterator[None]:
    """Ignore SIGHUP from logrotate, since outputs that have moved are reopened anyway. If it comes
    because the terminal has closed, call `stop`: nobody could stop the run after that."""
    if not hasattr(signal, "SIGHUP") or signal.getsignal(signal.SIGHUP) != signal.SIG_DFL:
        yield  # nohup, or the application, has decided
        return
    terminals = [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]

    def on_hangup(*_: object) -> None:
        if not all(map(os.isatty, terminals)):
            terminals.clear()  # the shell may send another
            stop()

    signal.signal(signal.SIGHUP, on_hangup)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
