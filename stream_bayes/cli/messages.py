"""What the command line says on standard error."""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from stream_bayes.support.status import Counts, Status
from stream_bayes.support.text import printable, redact

_QUIET_SECONDS = 1.0


def say(message: str) -> None:
    lines = redact(message).split("\n")
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        with contextlib.suppress(OSError):  # a closed terminal must not end a live run
            say(level + self.format(record))


def summarise(
    counts: Mapping[str, Counts],
    rejects: Path | None,
    by_model: Mapping[str, Mapping[str, Counts]] | None = None,
) -> None:
    for name, total in counts.items():
        say(f"{name}: " * (len(counts) > 1) + _in_words(total))
        for model, own in (by_model or {}).items():
            if own[name] != total:
                say(f"  {model}: {_in_words(own[name])}")
    if rejects:
        say(f"The refused rows are in {rejects}.")


def _in_words(c: Counts) -> str:
    filtered = f", {c.filtered:,} left out by `where`" if c.filtered else ""
    fates = f"{c.used:,} used, {c.missing:,} missing, {c.refused:,} refused{filtered}"
    return f"{c.read:,} rows read, {fates}."


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Status, float | None], None]]:
    """Appears in a terminal once a replay has run for a second."""
    start = time.monotonic()
    update: Callable[..., None] | None = None

    def show(status: Status, share: float | None) -> None:
        nonlocal update
        if share == 1.0:  # the results are about to be printed
            closing.close()
        elif update:
            update(completed=share or 0, description=f"{status.total.read:,} rows")
        elif time.monotonic() > start + _QUIET_SECONDS and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            task = closing.enter_context(bar).add_task("", total=None if share is None else 1)
            update = functools.partial(bar.update, task)
            show(status, share)

    with contextlib.ExitStack() as closing:
        yield show
