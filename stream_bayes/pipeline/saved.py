"""The posteriors in a saved state or a checkpoint."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stream_bayes.analysis import STAGES
from stream_bayes.sinks import SINKS
from stream_bayes.sinks.base import ModelInfo, RunInfo
from stream_bayes.storage import archive
from stream_bayes.support.status import Status
from stream_bayes.support.types import State
from stream_bayes.table.measures import EXACT_MEASURES, ROBUST_MEASURES, measure_names
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Rows


def load_posteriors(path: Path) -> PosteriorTable:
    return PosteriorTable.from_state(archive.load_saved(path)["posteriors"])


def stored_model(state: State, name: str) -> ModelInfo:
    """With its analyses, as in the run that stored the state."""
    posteriors = PosteriorTable.from_state(state["posteriors"])
    posteriors.layout.name = name
    rows, shown, stages = posteriors.final(), list(EXACT_MEASURES), {}
    for section, settings in state.get("analyses", {}).items():
        stage = STAGES[section].model_validate(settings).stage_for(posteriors, tuple(rows.extras))
        if section in state["stages"]:
            stage.restore(state["stages"][section])
        rows, stages[section] = stage.annotate_final(rows), stage
        shown += (*stage.default_columns, *stage.final_columns)
    model = _described(rows, [*shown, *ROBUST_MEASURES * (rows.effects is not None)])
    return replace(model, stages=stages)


def final_rows(state: State, name: str = "") -> tuple[Rows, list[str]]:
    """As the run that stored the state would have given them, with its default columns."""
    model = stored_model(state, name)
    return model.final(), list(model.default_columns)


def show_rows(
    finals: Sequence[tuple[Rows, Sequence[str]]],
    output: Path | None = None,
    columns: Sequence[str] | None = None,
) -> None:
    """Give each model's final rows, with its default columns, to the console or to a file."""
    settings = {"type": "file", "path": output, "rows": "final"} if output else {"type": "console"}
    chosen = SINKS[str(settings["type"])].model_validate(settings | {"columns": columns})
    run = RunInfo(tuple(_described(*final) for final in finals), Status({}))
    with contextlib.closing(chosen.open(run)) as sink:
        sink.start(None)
        sink.finish([rows for rows, _ in finals])
        sink.publish()


def _described(rows: Rows, shown: Sequence[str]) -> ModelInfo:
    available = (*measure_names(rows.model.family), *rows.extras)
    return ModelInfo(rows.layout, available, tuple(shown), lambda: rows)
