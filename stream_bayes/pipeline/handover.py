"""`start_from`: begins a run with a saved state, and with no row of it counted again."""

import logging
from pathlib import Path

from stream_bayes.errors import ChangedFileError, StateError
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import try_first_rows
from stream_bayes.storage import archive
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
RESUMABLE = ("file", "kafka", "redis")  # the sources whose positions a saved state holds


def start_from(path: Path, plan: Plan) -> State:
    """Take in the posteriors, and return the positions from which sources go on."""
    saved, sources = archive.load_saved(path), plan.config.sources
    stored = archive.models_in(saved)
    names = {name: name for name in plan.models.keys() & stored.keys()}
    if len(plan.models) == len(stored) == 1:
        names = dict(zip(plan.models, stored, strict=True))
    if not names:
        raise StateError(f"cannot start from {path}: none of its models has a name of ours")
    for name, model in plan.models.items():
        if name not in names:
            log.warning("%s has no model %r, so that starts afresh.", path, name)
            continue
        try:
            model.absorb(stored[names[name]])
        except StateError as error:
            raise StateError(f"cannot start from {path}: {error}") from None
    positions, saved_sources = {}, stored[min(names.values())]["posteriors"]["sources"]
    for name, saved_name in zip(sources, saved_sources, strict=True):
        entry = saved.get("sources", {}).get(saved_name)
        if entry and entry.get("type", sources[name].type) == sources[name].type in RESUMABLE:
            models = {
                n: {"extractor": entry["models"][was]["extractor"]} for n, was in names.items()
            }
            resume = {"position": entry["position"], "models": models}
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
