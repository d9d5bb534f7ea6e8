"""What SIGHUP does to a run."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def outliving_hangups(stop: Callable[[], None]) -> Iterator[None]:
    """logrotate sends SIGHUP to have outputs reopened, which they are whenever they have moved.
    A terminal sends it as it closes, and nobody could then stop the run, so that calls `stop`."""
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
