"""Builds a run's parts from its config, touching nothing outside the process."""

import logging
from collections.abc import Sequence

from stream_bayes.analysis.base import Stage
from stream_bayes.config.paths import refuse_overwriting
from stream_bayes.config.run import Config
from stream_bayes.sinks.base import RunInfo, Sink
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
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)
_MOST_KEYS, _MOST_BYTES = 20_000_000, 4_000_000_000  # unless `max_keys` says otherwise


class Plan:
    def __init__(self, config: Config) -> None:
        sources = config.sources
        refuse_overwriting(config.inputs, config.outputs)
        model = config.model.model()
        self.config = config
        self.layout = Layout(model, tuple(sources), config.model.by, config.model.time)
        self.posteriors = PosteriorTable.of_layout(self.layout)
        self.status = Status({name: Counts() for name in sources})

        columns, default_columns = list(measure_names(model.family)), list(EXACT_MEASURES)
        self.stages: dict[str, Stage] = {}
        for name, settings in config.stages.items():
            stage = self.stages[name] = settings.stage_for(self.posteriors, tuple(columns))
            columns += stage.columns
            default_columns += stage.default_columns
        stages = self.stages.values()
        fractions = (config.model.weight, config.model.trials, *(s.splits_rows for s in stages))
        self.layout.whole_n = model.memory != "fading" and not any(fractions)
        # Without sinks, the final rows are the result, and they have the default columns.
        shown = [sink.shown for sink in config.sinks] or [None]
        asked = [*(s.measures for s in stages), *(names or ROBUST_MEASURES for names in shown)]
        self.posteriors.store.track(robust := any(map(needs_design_effect, asked)))
        default_columns += ROBUST_MEASURES * robust
        key_bytes = self.posteriors.key_bytes + sum(stage.key_bytes for stage in stages)
        self.posteriors.index.limit = config.max_keys or min(_MOST_KEYS, _MOST_BYTES // key_bytes)
        self._rename_colliding(["source", *columns, *filter(None, [model.facet])])

        self.info = RunInfo(
            self.layout,
            tuple(columns),
            tuple(default_columns),
            self.status,
            self.final,
            live=config.live,
            endless=config.endless,
            checkpoint_folder=config.checkpoint,
            final_extras=tuple(name for stage in stages for name in stage.final_columns),
            truths={n: s.true_value for n, s in sources.items() if s.true_value is not None},
        )
        self.sinks = [settings.open(self.info) for settings in config.sinks]
        self.consumers: list[Stage | Sink] = [*self.stages.values(), *self.sinks]

    def final(self) -> Rows:
        rows = self.posteriors.final()
        for stage in self.stages.values():
            rows = stage.annotate_final(rows)
        return rows

    def _analyses(self) -> State:
        return {
            name: {k: redact(v) if isinstance(v, str) else v for k, v in stage.model_dump().items()}
            for name, stage in self.config.analyses.items()
        }

    def state(self) -> State:
        return {
            "posteriors": self.posteriors.state(),
            "value": digest(self.config.model.value),
            "analyses": self._analyses(),
            "stages": {name: stage.state() for name, stage in self.stages.items()},
        }

    def restore(self, state: State) -> None:
        self.posteriors.restore(state["posteriors"])
        for name in self.stages.keys() & state["stages"].keys():
            self.stages[name].restore(state["stages"][name])

    def absorb(self, saved: State) -> None:
        """Begin with a saved state, and with those of its analyses that have our settings."""
        self.posteriors.absorb(PosteriorTable.from_state(saved["posteriors"]))
        for name in self.stages.keys() & saved.get("stages", {}).keys():
            if saved["analyses"].get(name) == self._analyses().get(name):
                self.stages[name].restore(saved["stages"][name])

    def _rename_colliding(self, reserved: Sequence[str]) -> None:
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
        layout.by = tuple(free_name(name, "_key") for name in layout.by)
        layout.time = layout.time and free_name(layout.time, "_time")
