"""A saved state or a checkpoint as the views draw it."""

from stream_bayes.pipeline.saved import stored_model
from stream_bayes.sinks.viewing import readouts_of, recorder_for, setting_of
from stream_bayes.storage import archive
from stream_bayes.support.types import State
from stream_bayes.views.board import Board
from stream_bayes.views.saved import with_unended_alerts
from stream_bayes.views.scene import Setting


def board_of(state: State, truth: float | None) -> Board:
    """A model has a history only in a checkpoint, and only if one of the run's views kept it."""
    histories = {
        name: own
        for sink in state.get("sinks", {}).values()
        for name, own in sink.get("models", {}).items()
        if "summary" in own
    }
    models = [stored_model(own, name) for name, own in archive.models_in(state).items()]
    finals, scenes = [model.final() for model in models], []
    for model, final in zip(models, finals, strict=True):
        recorder = recorder_for(model)
        if model.layout.name in histories:
            recorder.restore(histories[model.layout.name])
        scene = recorder.scene(final, setting_of(model, Setting(truth=truth)))
        scenes.append(with_unended_alerts(scene))
    return Board(tuple(scenes), readouts=readouts_of(models, finals))
