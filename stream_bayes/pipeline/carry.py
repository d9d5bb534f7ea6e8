"""Takes from a checkpoint all that is still valid under a config that may have changed."""

import logging

from stream_bayes.analysis import STAGES
from stream_bayes.config.model import ModelSettings
from stream_bayes.config.run import Config
from stream_bayes.pipeline.fingerprints import filters, fingerprint, source_list
from stream_bayes.pipeline.plan import ModelPlan, Plan
from stream_bayes.storage import archive
from stream_bayes.support.text import digest
from stream_bayes.support.types import State
from stream_bayes.table.regrouping import EarlierSources

log = logging.getLogger(__name__)
# The statistics don't depend on these settings, though what analyses made of them does.
_READINGS = {"model.prior", "model.q"}
_SPELLING = "model.time_format"


def stored_settings(config: Config, model: ModelSettings) -> State:
    """What a checkpoint keeps beside each model, so that a later run can tell what has changed."""
    return {"settings": fingerprint(config, model), "filters": filters(config, model)}


def is_reconfigured(config: Config, state: State) -> bool:
    stored = {name: model["settings"] for name, model in archive.models_in(state).items()}
    return stored != {name: fingerprint(config, model) for name, model in config.each_model.items()}


class Carry:
    """Restores the plan's models. `lost` tells whether any stored state was left behind."""

    def __init__(self, plan: Plan, state: State) -> None:
        self._config, self._stored_sources = plan.config, state["sources"]
        self._unclaimed = dict(archive.models_in(state))
        self.lost = False
        self.models: dict[str, State] = {}  # the stored state of each that goes on
        self.positions: State = {
            name: entry | {"models": {}}
            for name, entry in state["sources"].items()
            if name in plan.config.sources and entry["type"] == plan.config.sources[name].type
        }
        if is_reconfigured(plan.config, state):  # other fields may be read
            self.positions = {name: e | {"watch": None} for name, e in self.positions.items()}
        for name in [name for name in plan.config.sources if name not in state["sources"]]:
            log.info("Source %s is new.", name)
        for name in [name for name in state["sources"] if name not in plan.config.sources]:
            self._lose(f"Source {name} is no longer in the config, so its posteriors are dropped.")
        for model in plan.models.values():
            self._claim(model, gone=[name for name in self._unclaimed if name not in plan.models])
        for name in self._unclaimed:
            self._lose(f"{_title(name)} is no longer in the config, so it is dropped.")

    def _lose(self, message: str) -> None:
        self.lost = True
        log.warning("%s", message)

    def _changes(self, model: ModelPlan, stored: State) -> set[str]:
        ours = fingerprint(self._config, model.settings)
        return {name for name, _ in ours.items() ^ stored["settings"].items()}

    def _decisive(self, model: ModelPlan, stored: State) -> list[str]:
        """The changed settings under which other statistics would have been gathered."""
        changed = self._changes(model, stored) - {*_READINGS, _SPELLING}
        return sorted(f"`{n.removeprefix('model.')}`" for n in changed if n.startswith("model."))

    def _claim(self, model: ModelPlan, gone: list[str]) -> None:
        """A model with a new name takes over from one that has gone, if that counted the same."""
        renamed = (name for name in gone if not self._decisive(model, self._unclaimed[name]))
        name = model.name if model.name in self._unclaimed else next(renamed, None)
        title, from_here = _title(model.name), "starts afresh, with the rows that come next"
        if name is None:
            log.warning("%s is new, and %s.", title, from_here)
        elif changed := self._decisive(model, stored := self._unclaimed.pop(name)):
            self._lose(f"{title} {from_here}: its {', '.join(changed)} changed.")
        else:
            if name != model.name:
                log.info("%s goes on from %s.", title, name or "the checkpoint's one model")
            self._restore(model, name, stored)

    def _restore(self, model: ModelPlan, name: str, stored: State) -> None:
        changed, earlier = self._changes(model, stored), self._earlier_sources(model, stored)
        self.models[model.name] = stored
        model.info.stored_as, model.info.earlier_sources = name, earlier
        table = stored["posteriors"]
        if "model.q" in changed:  # each quantile has a design effect and a history of its own
            table = table | {"store": table["store"] | {"dependence": None}}
            model.info.stored_as = None
        model.posteriors.restore(table, earlier)
        if changed & _READINGS:
            log.info("%s keeps its data, under the new prior or `q`.", _title(model.name))
        for source, was in zip(self._config.sources, earlier.ids, strict=True):
            if source in self.positions:
                own = self._stored_sources[source]["models"].get(name, {})
                own = own | {"extractor": None} if _SPELLING in changed else own
                self.positions[source]["models"][model.name] = own if was >= 0 else {}
        self._restore_stages(model, stored["stages"], changed - _only_tuned(model, stored))

    def _restore_stages(self, model: ModelPlan, stored: State, changed: set[str]) -> None:
        of = f" of the model {model.name}" if model.name else ""
        earlier = model.info.earlier_sources
        assert earlier
        for section in STAGES.names:
            stage, state = model.stages.get(section), stored.get(section)
            # An alert's episode goes on under a new prior, as it does when its rule is tuned.
            causes = changed & ({"model.q"} if section == "alerts" else {section, *_READINGS})
            if stage is None or state is None:
                if stage:
                    log.info("`%s`%s is new, and starts from here.", section, of)
                elif state is not None:
                    self._lose(f"`{section}`{of} is no longer in the config, so it is dropped.")
            elif causes:
                why = "its settings" if section in causes else "the prior or `q`"
                self._lose(f"`{section}`{of} starts afresh: {why} changed.")
            elif earlier.unchanged:
                stage.restore(state)
            elif not stage.carry(state, earlier):
                self._lose(f"`{section}`{of} starts afresh: the sources changed.")

    def _earlier_sources(self, model: ModelPlan, stored: State) -> EarlierSources:
        names, ids = list(stored["posteriors"]["sources"]), []
        for name, own in filters(self._config, model.settings).items():
            valid = name in names and self._lets_in_the_same(name, own, stored)
            ids.append(names.index(name) if valid else -1)
            if name in names and not valid:
                self._lose(
                    f"{_title(model.name)} starts afresh for source {name}: that source's `type`, "
                    "`where`, `derive` or `weighted` changed."
                )
        if model.layout.source_is_key and ids[: len(names)] != list(range(len(names))):
            ids = [-1] * len(ids)
            self._lose(
                f"{_title(model.name)} starts afresh: with a `source_column`, it goes on only if "
                "new sources are added after the old."
            )
        return EarlierSources(tuple(ids), len(names))

    def _lets_in_the_same(self, source: str, own: str, stored: State) -> bool:
        if "filters" in stored:
            return bool(stored["filters"][source] == own)
        # One digest stands for all the sources, so a change in any cannot be traced to it.
        now, then = {each[0]: each for each in source_list(self._config)}, self._stored_sources
        listed = [now.get(name, (name, entry["type"], None)) for name, entry in then.items()]
        weighted = f"sources.{source}.weighted" not in stored["settings"]
        same_weights = weighted == self._config.sources[source].weighted
        return same_weights and stored["settings"]["sources"] == digest(listed)


def _only_tuned(model: ModelPlan, stored: State) -> set[str]:
    """The analyses whose settings differ in nothing that their state depends on."""
    ours, theirs = model.analyses(), stored["analyses"]
    return {
        section
        for section, settings in model.settings.analyses.items()
        if settings.tunable and section in theirs
        if all(
            theirs[section].get(k) == v
            for k, v in ours[section].items()
            if k not in settings.tunable
        )
    }


def _title(name: str) -> str:
    return f"The model {name}" if name else "The model"
