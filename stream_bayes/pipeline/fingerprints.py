"""Digests of the settings under which statistics were gathered.

Those left unset leave no trace, so a release that adds a setting still opens earlier checkpoints.
"""

from stream_bayes.analysis import STAGES
from stream_bayes.config.model import ModelSettings
from stream_bayes.config.run import Config
from stream_bayes.inputs.derive import Derivation
from stream_bayes.inputs.extract import Extractor
from stream_bayes.support.text import digest
from stream_bayes.support.types import State


def source_list(config: Config) -> list[tuple[str, str, object]]:
    return [(name, source.type, source.where) for name, source in config.sources.items()]


def fingerprint(config: Config, model: ModelSettings) -> dict[str, str]:
    """A digest of each setting that shapes the model's state, to name those that changed."""
    own = model.model_dump(exclude_defaults=True, exclude=set(STAGES.names))
    own["prior"] = model.model().family.terms
    if config.source_is_key:  # which is a key column of every model
        own["source_column"] = sorted(
            {s.source_column or "" for s in config.sources.values()} - {""}
        )
    parts: State = {f"model.{name}": value for name, value in own.items()}
    parts["sources"] = source_list(config)
    for name, source in config.sources.items():
        shaping = source.model_dump(include={"weighted", "derive"}, exclude_defaults=True)
        parts |= {f"sources.{name}.{setting}": value for setting, value in shaping.items()}
    parts |= {name: s.model_dump(exclude_defaults=True) for name, s in model.analyses.items()}
    return {name: digest(part) for name, part in parts.items()}


def filters(config: Config, model: ModelSettings) -> dict[str, str]:
    """By source: what decides which of its rows reach this model, and with which values."""
    found = {}
    for name, source in config.sources.items():
        needs = Extractor(model.roles(), source.where).needs
        derived = Derivation(source.derive, needs, (), arrives=False).expressions
        weighted = source.weighted or not model.weight
        found[name] = digest([source.type, source.where, weighted, derived])
    return found
