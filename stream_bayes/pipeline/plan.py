"""Builds a run's parts from its config, touching nothing outside the process."""

import functools
import logging
from collections.abc import Collection
from dataclasses import replace

from stream_bayes.analysis.base import Stage
from stream_bayes.config.model import ModelSettings
from stream_bayes.config.paths import refuse_overwriting
from stream_bayes.config.run import Config
from stream_bayes.errors import ConfigError
from stream_bayes.pipeline.counts_file import read_counts
from stream_bayes.sinks.base import ModelInfo, RunInfo, Sink
from stream_bayes.sinks.periods import opened
from stream_bayes.support.status import Counts, Status
from stream_bayes.support.text import digest, redact
from stream_bayes.support.types import State
from stream_bayes.table.measures import (
    EXACT_MEASURES,
    ROBUST_MEASURES,
    measure_names,
    needs_design_effect,
)
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import MODEL, SOURCE, Layout, Rows

log = logging.getLogger(__name__)
_MOST_KEYS, _MOST_BYTES = 20_000_000, 4_000_000_000  # unless `max_keys` says otherwise


class ModelPlan:
    """One model's table and analyses, and the sinks that take its rows."""

    def __init__(self, config: Config, name: str, settings: ModelSettings) -> None:
        model, sources = settings.model(), tuple(config.sources)
        self.name, self.settings = name, settings
        self.layout = Layout(model, sources, settings.by, settings.time, name, settings.observed)
        if config.source_is_key:
            self.layout = replace(self.layout, by=(*settings.by, SOURCE), source_is_key=True)
        self.posteriors = PosteriorTable.of_layout(self.layout)
        self.counts = {source: Counts() for source in sources}
        self.sinks: list[Sink] = []

        columns, default_columns = list(measure_names(model.family)), list(EXACT_MEASURES)
        self.stages: dict[str, Stage] = {}
        for section, analysis in settings.stages.items():
            stage = self.stages[section] = analysis.stage_for(self.posteriors, tuple(columns))
            columns += stage.columns
            default_columns += stage.default_columns
        stages = self.stages.values()
        fractions = (settings.weight, settings.trials, *(s.splits_rows for s in stages))
        self.layout.whole_n = model.memory != "fading" and not any(fractions)
        # Without sinks, the final rows are the result, and they have the default columns.
        shown = [sink.shown for sink in config.sinks if sink.takes(name)] or [None]
        asked = [*(s.measures for s in stages), *(names or ROBUST_MEASURES for names in shown)]
        self.posteriors.store.track(robust := any(map(needs_design_effect, asked)))
        default_columns += ROBUST_MEASURES * robust
        key_bytes = self.posteriors.key_bytes + sum(stage.key_bytes for stage in stages)
        room = _MOST_BYTES // len(config.each_model) // key_bytes
        self.posteriors.index.limit = config.max_keys or min(_MOST_KEYS, room)
        self.info = ModelInfo(
            self.layout,
            tuple(columns),
            tuple(default_columns),
            self.final,
            final_extras=tuple(name for stage in stages for name in stage.final_columns),
            stages=self.stages,
        )

    def read_files(self) -> None:
        for stage in self.stages.values():
            stage.read_files(functools.partial(read_counts, self.settings.by))

    def final(self) -> Rows:
        rows = self.posteriors.final()
        for stage in self.stages.values():
            rows = stage.annotate_final(rows)
        return rows

    def final_for_sinks(self) -> Rows:
        """With many keys, final rows that nothing reads would double the peak of memory."""
        if self.stages or any(sink.reads_finals for sink in self.sinks):
            return self.final()
        return self.posteriors.final(empty=True)

    def analyses(self) -> State:
        return {
            name: {k: redact(v) if isinstance(v, str) else v for k, v in stage.model_dump().items()}
            for name, stage in self.settings.analyses.items()
        }

    def state(self) -> State:
        return {
            "posteriors": self.posteriors.state(),
            "value": digest(self.settings.observed),
            "analyses": self.analyses(),
            "stages": {name: stage.state() for name, stage in self.stages.items()},
        }

    def absorb(self, saved: State) -> None:
        """Begin with a saved state, and with those of its analyses that have our settings."""
        self.posteriors.absorb(PosteriorTable.from_state(saved["posteriors"]))
        for name in self.stages.keys() & saved.get("stages", {}).keys():
            if saved["analyses"].get(name) == self.analyses().get(name):
                self.stages[name].restore(saved["stages"][name])

    def rename_colliding(self, reserved: Collection[str]) -> None:
        taken = set(reserved)

        def free_name(name: str, suffix: str) -> str:
            chosen = name
            while chosen in taken:
                chosen += suffix
            if chosen != name:
                log.warning("The output has a %r already, so yours is called %r.", name, chosen)
            taken.add(chosen)
            return chosen

        layout = self.layout
        own = tuple(free_name(name, "_key") for name in layout.own_by)
        layout.by = (*own, *layout.by[len(own) :])
        layout.time = layout.time and free_name(layout.time, "_time")


class Plan:
    def __init__(self, config: Config) -> None:
        refuse_overwriting(config.inputs, config.outputs)
        self.config, sources = config, config.sources
        self.status = Status({name: Counts() for name in sources})
        self.models: dict[str, ModelPlan] = {}
        for name, settings in config.each_model.items():
            try:
                self.models[name] = ModelPlan(config, name, settings)
            except ConfigError as error:
                raise ConfigError(f"models.{name}: {error}" if name else str(error)) from None
        models = self.models.values()
        reserved = {"source", *[MODEL] * bool(config.models)}
        for model in models:
            reserved |= {*model.info.columns, model.layout.model.facet or ""}
        for model in models:
            model.rename_colliding(reserved)

        self.info = RunInfo(
            tuple(model.info for model in models),
            self.status,
            title=config.title,
            live=config.live,
            endless=config.endless,
            checkpoint_folder=config.checkpoint,
            truths={n: s.true_value for n, s in sources.items() if s.true_value is not None},
            source_rules=tuple(rule.title for rule in config.source_rules),
        )
        self.sinks: list[Sink] = []
        for sink in config.sinks:
            taken = [model for model in models if sink.takes(model.name)]
            info = replace(self.info, models=tuple(model.info for model in taken))
            self.sinks.append(opened(sink, info, config.max_delay))
            for model in taken:
                model.sinks.append(self.sinks[-1])

    @property
    def model(self) -> ModelPlan:
        """The only model, for callers that do not support several."""
        (model,) = self.models.values()
        return model

    @property
    def stages(self) -> list[Stage]:
        return [stage for model in self.models.values() for stage in model.stages.values()]
