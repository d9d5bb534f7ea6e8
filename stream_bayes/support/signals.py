"""What Ctrl-C, SIGTERM and SIGHUP do to a run."""

import contextlib
import os
import signal
import threading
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


@contextlib.contextmanager
def stopping_on_signals(stopping: threading.Event, asked: threading.Event | None) -> Iterator[None]:
    """The first signal sets `stopping`, as does the caller's own event `asked`. A second signal
    interrupts the run."""

    def on_signal(number: int, _: object) -> None:
        if stopping.is_set():
            if number == signal.SIGTERM:  # unwinding could wait for a sink that is blocked
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            raise KeyboardInterrupt
        stopping.set()

    def relay(asked: threading.Event) -> None:
        while not stopping.wait(0.1):
            if asked.is_set():
                stopping.set()

    with contextlib.ExitStack() as restoring:
        restoring.callback(stopping.set)
        if asked:
            threading.Thread(target=relay, args=(asked,), daemon=True).start()
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restoring.callback(signal.signal, number, signal.signal(number, on_signal))
            restoring.enter_context(outliving_hangups(stopping.set))
        yield
