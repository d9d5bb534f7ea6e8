"""Estimators from saved states, a run's among them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.analysis import STAGES
from stream_bayes.errors import StateError, suggestion
from stream_bayes.estimators import conjugate  # noqa: F401  (defines the subclasses)
from stream_bayes.estimators.base import Estimator
from stream_bayes.estimators.categorical import DirichletCategorical, as_name
from stream_bayes.estimators.scalar import ScalarEstimator
from stream_bayes.rules.keys import tidy_keys
from stream_bayes.storage import archive
from stream_bayes.support.types import State
from stream_bayes.table.model import Model
from stream_bayes.table.posteriors import Posteriors
from stream_bayes.table.rows import Layout


def unkeyed(model: Model) -> State:
    return Posteriors(Layout(model)).state()


def estimator_class(family_name: str) -> Any:
    classes: list[Any] = [*ScalarEstimator.__subclasses__(), DirichletCategorical]
    return next(kind for kind in classes if kind.family.name == family_name)


def load(path: str | os.PathLike[str], *, key: Any = None, source: str | None = None) -> Any:
    """Open a saved estimator, or one posterior of a run's saved state or checkpoint.

    `key` is the value of the run's `by` column, or a tuple of them.
    """
    state = archive.load_saved(Path(path))
    posteriors, own = state["posteriors"], state.get("estimator", {})
    model = _model(state)
    terms = model.family.terms
    if "labels" in own:
        labels = {as_name(label): label for label in own["labels"]}
        terms["categories"] = {labels[name]: count for name, count in terms["categories"].items()}
    duration = own.get("half_life") or f"{np.format_float_positional(model.span, trim='-')}s"
    fading = duration if model.timed else model.span
    estimator: Estimator = estimator_class(model.family.name)(
        **terms,
        half_life=fading if model.memory == "fading" else None,
        window=int(model.span) if model.memory == "window" else None,
        weights="survey" if model.survey else "frequency",
        seed=own.get("seed"),
    )
    sources = posteriors["sources"]
    slot = _key_id(posteriors, key) * len(sources) + _source_id(sources, source)
    estimator._resume(posteriors, slot, own)
    return estimator


def _model(state: State) -> Model:
    """With the prior of the run's final rows, if it learned one."""
    settings = state.get("analyses", {}).get("learn_prior")
    if settings is None:
        return Model.from_state(state["posteriors"]["model"])
    posteriors = Posteriors.from_state(state["posteriors"])
    stage = STAGES["learn_prior"].model_validate(settings).open(posteriors, ())
    if "learn_prior" in state["stages"]:
        stage.restore(state["stages"]["learn_prior"])
    return stage.annotate_final(posteriors.final()).model


def _source_id(sources: list[str], source: str | None) -> int:
    if source is None and len(sources) == 1:
        return 0
    if source is None or source not in sources:
        raise StateError(f"name one of the state's sources. {suggestion(source or '', sources)}")
    return sources.index(source)


def _key_id(posteriors: State, key: Any) -> int:
    by, keys = posteriors["by"], posteriors["keys"]
    parts = () if key is None else key if isinstance(key, tuple | list) else (key,)
    if len(parts) != len(by):
        needs = f"a `key` with a value for {', '.join(by)}" if by else "no `key`"
        raise StateError(f"this state takes {needs}")
    if not by:
        return 0
    names = tidy_keys(pl.Series([as_name(part) for part in parts]))
    if len(keys):
        matches = pl.all_horizontal(pl.nth(place) == name for place, name in enumerate(names))
        if len(found := keys.select(matches).to_series().arg_true()):
            return int(found[0])
    raise StateError(f"the state has no key {key!r}")
