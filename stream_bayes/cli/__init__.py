"""The `stream-bayes` command. Each command imports what it needs only when it runs."""

import atexit
import ctypes
import gc
import logging
import os
import signal
import sys

import typer

from stream_bayes.cli.compare import compare
from stream_bayes.cli.compiling import compile
from stream_bayes.cli.examples import init
from stream_bayes.cli.messages import MessageHandler, say
from stream_bayes.cli.options import StrictCommand
from stream_bayes.cli.plot import plot
from stream_bayes.cli.running import check, fit, run, schema
from stream_bayes.cli.states import merge, show
from stream_bayes.errors import StreamBayesError
from stream_bayes.support.signals import outliving_hangups

app = typer.Typer(
    help="Keep Bayesian posteriors over streams. To begin: `stream-bayes init`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so secrets
    rich_markup_mode="markdown",
)
for command in (init, run, fit, check, show, merge, compare, plot, compile, schema):
    app.command(cls=StrictCommand)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stream-bayes {version('stream-bayes')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def _tune_process() -> None:
    # Nothing here gains from BLAS threads, which spin for a while once NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would read the metadata of every installed package, to look for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports make many objects and no garbage.
    gc.set_threshold(500_000)
    if sys.platform == "linux":
        # Otherwise each batch's arrays go back to the system, and are faulted in again.
        libc, mmap_threshold, trim_threshold = ctypes.CDLL(None), -3, -1
        if hasattr(libc, "mallopt"):
            libc.mallopt(mmap_threshold, 32 << 20)
            libc.mallopt(trim_threshold, 128 << 20)


def main() -> None:
    _tune_process()
    # Always buffered, since unbuffered text ignores a short write. And no key is unprintable.
    encoding = sys.stdout.encoding
    sys.stdout = open(1, "w", 1, encoding, "backslashreplace", closefd=False)  # noqa: SIM115
    logger = logging.getLogger("stream_bayes")
    logger.addHandler(MessageHandler())
    logger.setLevel(logging.INFO)
    try:
        with outliving_hangups(lambda: signal.raise_signal(signal.SIGTERM)):
            app(prog_name="stream-bayes")
    except StreamBayesError as error:
        say(f"error: {error}")
        sys.exit(1)
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # already reported, or the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        gc.freeze()  # spares the exit a walk over every object


def program() -> None:
    """`main` as a whole process. After a success it ends without freeing each module, which
    would take a twentieth of a short run."""
    atexit.register(os._exit, 0)  # the libraries register theirs later, and so those run first
    try:
        main()
    except BaseException as ending:
        if not isinstance(ending, SystemExit) or ending.code:
            atexit.unregister(os._exit)
        raise
