"""The posteriors in a saved state or a checkpoint."""

import contextlib
from pathlib import Path

from stream_bayes import archive
from stream_bayes.engine.measures import DEFAULT_MEASURES, measure_names
from stream_bayes.engine.posteriors import Posteriors
from stream_bayes.pipeline.checkpoint import STATE_FILE
from stream_bayes.sinks import SINKS
from stream_bayes.sinks.base import RunInfo
from stream_bayes.status import Status
from stream_bayes.types import State


def load_state(path: Path) -> State:
    """Safe while a run is using the checkpoint, whose file is only ever replaced whole."""
    return archive.load(path / STATE_FILE if path.is_dir() else path, "posteriors", "checkpoint")


def load_posteriors(path: Path) -> Posteriors:
    return Posteriors.from_state(load_state(path)["posteriors"])


def save_posteriors(posteriors: Posteriors, path: Path, sources: State | None = None) -> None:
    """`sources` has the position and the extractor's state of each file source, by name."""
    archive.save({"posteriors": posteriors.state(), "sources": sources or {}}, "posteriors", path)


def show_posteriors(
    posteriors: Posteriors, columns: tuple[str, ...] | None = None, output: Path | None = None
) -> None:
    """Give the final rows to the console, or to a file."""
    layout = posteriors.layout
    measures = measure_names(layout.model.family)
    run = RunInfo(layout, measures, DEFAULT_MEASURES, Status({}), posteriors.final)
    settings = {"type": "file", "path": output, "rows": "final"} if output else {"type": "console"}
    chosen = SINKS[str(settings["type"])].model_validate(settings | {"columns": columns})
    with contextlib.closing(chosen.open(run)) as sink:
        sink.start(None)
        sink.finish(posteriors.final())
        sink.publish()
