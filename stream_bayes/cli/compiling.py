"""`compile`: fills the cache of compiled code ahead of the first run."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from stream_bayes.cli.messages import say
from stream_bayes.errors import ConfigError


def compile(
    configs: Annotated[
        list[Path] | None,
        typer.Argument(help="YAML configs. By default, the plain families.", show_default=False),
    ] = None,
) -> None:
    """Compile ahead of time, for an image or a service. No source or output is opened."""
    sys.dont_write_bytecode = False  # a read-only image would compile the Python at each start too
    os.umask(0o022)  # the service may run as another user
    from stream_bayes.config.document import read_yaml
    from stream_bayes.pipeline.warmup import warm_up
    from stream_bayes.support import kernel_cache

    typed = {path: read_yaml(path, needs_variables=False).data for path in configs or ()}
    folder = kernel_cache.fill_for_others()
    logging.getLogger("stream_bayes").setLevel(logging.ERROR)  # warnings would be of made-up rows
    for path, config in typed.items():
        try:
            if not (isinstance(config, dict) and config):
                raise ConfigError("a config needs `sources` and `model`")
            warm_up(config)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
    if not typed:
        warm_up(None)
    say(f"The compiled code is in {folder}.")
    if folder != kernel_cache.BESIDE_PACKAGE:
        say(f"To run with it as another user, set NUMBA_CACHE_DIR={folder.parent}.")
