"""A run's sinks and its file of rejects, each with its place in the checkpoint."""

import contextlib

from stream_bayes.pipeline.checkpoint import output_name
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.rejects import Rejects
from stream_bayes.sinks.base import Sink
from stream_bayes.support.files import set_aside
from stream_bayes.support.types import State


class Outputs:
    def __init__(self, plan: Plan) -> None:
        config, info = plan.config, plan.info
        assert config.rejects
        self._plan = plan
        self.rejects = Rejects(
            config.rejects,
            in_place=config.live or info.checkpointed,
            checkpoint_soon=info.checkpoint_request,
        )
        self._rejects_name = output_name(config, [config.rejects])
        self._sinks: dict[str, Sink] = {}
        for settings, sink in zip(config.sinks, plan.sinks, strict=True):
            content = settings.model_dump(include={"type", "rows", "format", "table"})
            name = output_name(config, settings.outputs(), content)
            self._sinks[f"{name}.{sum(other.startswith(name) for other in self._sinks)}"] = sink
            sink.share_with(plan.sinks)

    def open(self, state: State, closing: contextlib.ExitStack) -> None:
        """An earlier file that this run neither resumes nor adds to is set aside."""
        config, checkpointed = self._plan.config, self._plan.info.checkpointed
        for settings, (name, sink) in zip(config.sinks, self._sinks.items(), strict=True):
            resumed = state.get("sinks", {}).get(name)
            appending = config.endless and sink.appends and not checkpointed
            if resumed is None and (checkpointed or config.live) and not appending:
                for path in settings.outputs():
                    set_aside(path)
            closing.callback(sink.close)
            sink.start(resumed)
        if config.skips_any:
            resumed = state.get("rejects", {}).get(self._rejects_name)
            if resumed is None and (checkpointed or (config.live and not config.endless)):
                set_aside(self.rejects.path)
            closing.callback(self.rejects.close)
            self.rejects.start(resumed)

    def commit(self) -> State:
        sinks = {name: sink.commit() for name, sink in self._sinks.items()}
        rejects = {self._rejects_name: self.rejects.commit()} if self._plan.config.skips_any else {}
        return {"sinks": sinks, "rejects": rejects}

    def committed(self) -> None:
        self.rejects.committed()
        for sink in self._plan.sinks:
            sink.committed()

    def finish(self) -> None:
        finals = [(model, model.final_for_sinks()) for model in self._plan.models.values()]
        for sink in self._plan.sinks:
            with contextlib.suppress(BrokenPipeError):
                sink.finish([final for model, final in finals if sink in model.sinks])

    def endings(self) -> State:
        return {name: sink.ending() for name, sink in self._sinks.items()}

    def publish(self) -> None:
        for sink in self._plan.sinks:
            sink.publish()
        self.rejects.publish()
