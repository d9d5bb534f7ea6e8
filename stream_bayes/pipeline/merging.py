"""Combines the saved states of shards: the data of all, and the prior once."""

import logging
from collections.abc import Sequence
from pathlib import Path

from stream_bayes.errors import StateError
from stream_bayes.storage import archive
from stream_bayes.support.types import State
from stream_bayes.table.posteriors import PosteriorTable

log = logging.getLogger(__name__)


def merged(paths: Sequence[Path]) -> dict[str, State]:
    """Each model's state, by its name, with the posteriors of all these files merged."""
    first = archive.models_in(archive.load_saved(paths[0]))
    tables = {name: PosteriorTable.from_state(model["posteriors"]) for name, model in first.items()}
    for place, path in enumerate(paths[1:], 1):
        shard = archive.models_in(archive.load_saved(path))
        if any(path.samefile(earlier) for earlier in paths[:place]):
            raise StateError(f"{path} is given twice, which would count its rows twice")
        try:
            if shard.keys() != first.keys():
                raise StateError("their models have other names")
            for name, table in tables.items():
                if shard[name].get("value") != first[name].get("value"):
                    log.warning("%s and %s do not name the same `value`.", path, paths[0])
                table.absorb(PosteriorTable.from_state(shard[name]["posteriors"]))
        except StateError as error:
            raise StateError(f"cannot merge {path} into {paths[0]}: {error}") from None
    return {name: _state(table, first[name]) for name, table in tables.items()}


def _state(table: PosteriorTable, first: State) -> State:
    """Of the analyses, only a learned prior follows from the posteriors alone."""
    analyses = {k: v for k, v in first.get("analyses", {}).items() if k == "learn_prior"}
    value = first.get("value")
    return {"posteriors": table.state(), "value": value, "analyses": analyses, "stages": {}}
