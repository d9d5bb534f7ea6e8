"""Running a config from Python."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from stream_bayes.config.run import Config, load_config
from stream_bayes.errors import ConfigError, StateError, require, suggestion
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.rehearsal import rehearse
from stream_bayes.pipeline.runner import Progress, Runner
from stream_bayes.sinks.file import FileSinkSettings
from stream_bayes.sinks.selection import Selection
from stream_bayes.support.forks import refuse_if_forked
from stream_bayes.support.signals import stopping_on_signals
from stream_bayes.support.status import Counts

if TYPE_CHECKING:
    from stream_bayes.analysis.comparison.readout import Readout


@dataclass(frozen=True)
class RunResult:
    counts: Mapping[str, Counts]  # by source
    rejects: Path | None  # where the skipped rows are, if there were any
    _plan: Plan = field(repr=False)
    _gathered: bool = field(default=True, repr=False)  # Spark may hold more keys than its driver

    @property
    def model_counts(self) -> Mapping[str, Mapping[str, Counts]]:
        """By model and source. Under `models:`, each may have used other rows."""
        return {name: model.counts for name, model in self._plan.models.items() if name}

    def final(self, columns: list[str] | None = None, model: str | None = None) -> pl.DataFrame:
        """The last posterior of each source and key, for one of the `models:` or for all."""
        if not self._gathered:
            raise StateError(
                "there are more keys than `max_keys` lets this process hold. Write them with a "
                "file sink and `rows: final`."
            )
        models = self._plan.models
        if model and model not in models:
            raise ConfigError(f"no model is called {model!r}. {suggestion(model, models)}")
        infos = tuple(each.info for name, each in models.items() if model in (None, name))
        settings = FileSinkSettings(type="file", path=Path(), rows="final", columns=columns)
        selection = Selection(settings, replace(self._plan.info, models=infos))
        selection.start(None)
        frame = pl.concat(selection.table(info.final()) for info in infos)
        return frame.with_columns(pl.selectors.enum().cast(pl.String))

    def readouts(self) -> list["Readout"]:
        """Ship, stop or go on: one for each group of arms that the models compare."""
        from stream_bayes.analysis.comparison.readout import readouts

        return readouts((model.final(), model.stages) for model in self._plan.models.values())


def run(
    config: str | os.PathLike[str] | Mapping[str, Any] | Config,
    *,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
) -> RunResult:
    """Run a YAML file, or a mapping of the same shape, until its sources end or it is stopped.

    Ctrl-C, SIGTERM or setting `stop` ends a live run cleanly. A replay that is stopped early takes
    its checkpoint if it has one, leaves earlier output as it was, and raises KeyboardInterrupt.
    """
    refuse_if_forked("`run`")
    config = config if isinstance(config, Config) else load_config(config)
    plan = _plan(config)
    with stopping_on_signals(plan.info.stopping, stop):
        if config.engine:
            from stream_bayes.spark.engine import run_on_spark

            finished, gathered = run_on_spark(plan, progress)
        else:
            finished, gathered = Runner(plan, progress).run(), True
    if not finished:
        raise KeyboardInterrupt
    rejects = config.rejects if plan.status.total.refused else None
    return RunResult(plan.status.counts, rejects, plan, gathered)


def check(config: str | os.PathLike[str] | Mapping[str, Any]) -> str:
    """Raise what a run would raise at its start, and otherwise describe the run."""
    refuse_if_forked("`check`")
    plan = _plan(load_config(config))
    rehearse(plan)
    fits = [
        f"{layout.model.family.name}{' by ' * bool(layout.by)}{', '.join(layout.by)}"
        + f" ({layout.name})" * bool(layout.name)
        for layout in (model.layout for model in plan.models.values())
    ]
    where = ", on Spark" if plan.config.engine else ""
    return f"It fits {'; '.join(fits)} to {', '.join(plan.config.sources)}{where}."


def _plan(config: Config) -> Plan:
    if config.engine:
        require("pyspark", "spark")
        from stream_bayes.spark.limits import refuse_unsupported

        refuse_unsupported(config)
    return Plan(config)
