"""`start_from`: begins a run with a saved state, and with no row of it counted again."""

import logging
from pathlib import Path

from stream_bayes.errors import ChangedFileError, StateError
from stream_bayes.pipeline.intake import try_first_rows
from stream_bayes.pipeline.plan import Plan
from stream_bayes.storage import archive
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
RESUMABLE = ("file", "kafka", "redis")  # the sources whose positions a saved state holds


def start_from(path: Path, plan: Plan) -> State:
    """Take in the posteriors, and return the positions from which sources go on."""
    saved, sources = archive.load_saved(path), plan.config.sources
    try:
        plan.absorb(saved)
    except StateError as error:
        raise StateError(f"cannot start from {path}: {error}") from None
    positions = {}
    for name, saved_name in zip(sources, saved["posteriors"]["sources"], strict=True):
        entry = saved.get("sources", {}).get(saved_name)
        if entry and entry.get("type", sources[name].type) == sources[name].type in RESUMABLE:
            resume = {key: entry[key] for key in ("position", "extractor")}
            try:
                try_first_rows(plan.config, name, resume)
            except ChangedFileError:
                log.info(
                    "Source %s is not the file that %s took in, so it is read whole.", name, path
                )
            else:
                log.info("Source %s goes on after the rows that %s took in.", name, path)
                positions[name] = resume
    return positions
