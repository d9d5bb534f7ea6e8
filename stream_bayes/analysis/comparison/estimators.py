"""Compares estimators, or the keys of a table, with each other."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl

from stream_bayes.analysis.comparison.arms import FIGURES, GROUP_WIDTH, Terms, arm_width
from stream_bayes.analysis.comparison.integrals import ranker
from stream_bayes.analysis.comparison.loop import figure_columns, follower
from stream_bayes.analysis.comparison.readout import Readout, readouts
from stream_bayes.analysis.comparison.roster import intended_shares
from stream_bayes.analysis.comparison.stage import CompareSettings, Comparison
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.base import Family
from stream_bayes.rules.values import to_key
from stream_bayes.special.shapes.smooth import Smooth
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, State
from stream_bayes.table.arrays import frozen
from stream_bayes.table.dependence.course import WIDTH_WITH_COURSE
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Rows
from stream_bayes.table.units.store import Units

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Arm:
    """A figure is NaN where it doesn't exist: the control's lift, or any without a posterior."""

    prob_best: float
    expected_loss: float
    lift: float
    lift_lower: float
    lift_upper: float
    decided: bool  # some arm is the winner
    winner: bool
    beats_control: bool
    loses_to_control: bool
    split_mismatch: bool
    relative_lift: float
    relative_lift_lower: float
    relative_lift_upper: float
    absolute_lift: float
    absolute_lift_lower: float
    absolute_lift_upper: float
    anytime_lower: float
    anytime_upper: float
    crossed_units: int


def _arms(columns: Mapping[str, pl.Series]) -> list[Arm]:
    kinds: dict[str, Any] = {field.name: field.type for field in fields(Arm)}
    blank: State = {name: np.nan if kind is float else kind() for name, kind in kinds.items()}
    rows = pl.DataFrame({name: columns[name] for name in kinds.keys() & columns}).to_dicts()
    return [Arm(**blank | {k: v for k, v in row.items() if v is not None}) for row in rows]


@functools.cache
def _chance_kernel(shape: type[Smooth]) -> Kernel[[Floats], float]:
    rank, is_proper = ranker(shape), shape.is_proper

    def first_is_higher(params: Floats) -> float:
        both_proper = is_proper(params[0]) and is_proper(params[1])
        return float(rank(1.0, params)[0, 0]) if both_proper else np.nan

    return Kernel(first_is_higher, interpreted_rows=300)


def prob_greater(a: Any, b: Any) -> float:
    """P(a's parameter > b's), from the exact posteriors, or NaN while either has none.
    One may be a number.

    >>> from stream_bayes import BetaBinomial
    >>> round(prob_greater(BetaBinomial(2, 1), BetaBinomial(1, 1)), 9)
    0.666666667
    >>> prob_greater(BetaBinomial(2, 1), 0.5)
    0.75
    """
    if isinstance(b, Real):
        return 1.0 - float(a.cdf(b))
    if isinstance(a, Real):
        return float(b.cdf(a))
    kernel = _chance_kernel(_common_shape([a, b]))
    return kernel.for_one(np.array([a.posterior_params, b.posterior_params], np.float64))


def compare(
    arms: Mapping[Name, Any] | PosteriorTable,
    control: Name | None = None,
    *,
    best: Literal["highest", "lowest"] = "highest",
    error_rate: float = 0.05,
    split: str | Mapping[Name, float] | None = None,
) -> dict[Name, Arm]:
    """Compare estimators by name, or the keys of a table that has one `by` column. Unless it is
    named, the control is the first estimator, or the key that a config would choose.

    Call it as often as you like: over all calls, the risk of a wrong winner stays within
    `error_rate`. Each posterior is widened as its robust interval is. Estimators that forget are
    never decided.

    >>> from stream_bayes import BetaBinomial
    >>> old, new = BetaBinomial(), BetaBinomial()
    >>> old.update(200, trials=4000)
    >>> new.update(290, trials=4000)
    >>> result = compare({"old": old, "new": new})["new"]
    >>> round(result.lift, 2), result.winner
    (0.45, True)
    """
    chosen = {"best": best, "error_rate": error_rate, "split": split}
    if isinstance(arms, PosteriorTable) and len(arms.layout.by) != 1:
        raise ConfigError("`compare` takes a table with one `by` column. For more, use `read_out`.")
    names, count = list(arms), len(arms)
    if count < 2:
        raise ConfigError("a comparison needs at least two arms")
    if control is not None and control not in arms:
        raise ConfigError(f"no arm is {control!r}. {suggestion(str(control), map(str, names))}")
    if isinstance(arms, PosteriorTable):
        rows, stages = _compared(arms, chosen | {"control": control})
        found = _arms(stages["compare"].annotate_final(rows).extras)
        return dict(zip((names[key] for key in rows.key_ids), found, strict=True))
    settings, estimators = CompareSettings.checked(chosen), list(arms.values())
    _common_shape(estimators)
    # If any arm forgets, none is decided.
    model = replace(estimators[0].model, survey=any(arm.model.survey for arm in estimators))
    model = replace(model, memory=max(arm.model.memory for arm in estimators))
    family: type[Family] = type(model.family)
    slots, nothing = frozen(np.arange(count), np.int64), np.empty((0, count))
    precedence = slots != (0 if control is None else names.index(control))
    trackers, units = _dependence(estimators)
    shares = frozen(intended_shares(names, settings.split) if split else None)
    follow = functools.partial(
        follower(family).for_rows(count),
        Terms.of(model, best, error_rate),
        (np.zeros((count, arm_width(family))), trackers, np.zeros((1, GROUP_WIDTH), np.int64)),
        (*(frozen(ids, np.int64) for ids in (np.zeros(count), precedence)), shares),
    )
    figures, winners = np.empty((len(FIGURES), count)), np.empty(count, np.int64)
    unobserved = (frozen(None),) * 3
    follow((slots, _inputs(estimators), units, unobserved), (nothing, winners[:0]))
    follow((slots, nothing, units, unobserved), (figures, winners))
    columns = figure_columns(model, figures, winners, slots, has_split=bool(split))
    return dict(zip(names, _arms(columns), strict=True))


def read_out(
    metrics: PosteriorTable | Mapping[str, PosteriorTable], **settings: Any
) -> list[Readout]:
    """Ship, stop or go on, from a table for each metric: one readout for each group of arms.

    The settings are those of a config's `compare`. `best` and `margin` may be given by metric.
    """
    tables = metrics if isinstance(metrics, Mapping) else {"": metrics}
    by_metric = {k: v for k, v in settings.items() if k != "split" and isinstance(v, Mapping)}
    for name in {name for values in by_metric.values() for name in values} - tables.keys():
        raise ConfigError(f"no metric is called {name!r}. {suggestion(name, tables)}")
    models = []
    for name, table in tables.items():
        rows, stages = _compared(table, settings | {k: v.get(name) for k, v in by_metric.items()})
        models.append((replace(rows, layout=replace(rows.layout, name=name)), stages))
    compared = [own["compare"] for _, own in models]
    arms = dict.fromkeys(name for stage in compared for name in stage.arm_names())
    for control in (stage.settings.control for stage in compared if len(arms) > 1):
        if control is not None and to_key(control) not in arms:
            raise ConfigError(f"no arm is {control!r}. {suggestion(control, arms)}")
    return readouts(models)


def _compared(
    table: PosteriorTable, chosen: Mapping[str, Any]
) -> tuple[Rows, dict[str, Comparison]]:
    rows = table.final()
    model = rows.model.borrowing(table.population() if table.learn_prior else None)
    stage = Comparison(CompareSettings.checked(chosen), table)
    return replace(rows, model=model), {"compare": stage}


def _dependence(arms: Sequence[Any]) -> tuple[Floats, Floats]:
    """Each arm's tracker, and the summary of its units if the arms are from a table with those."""
    if len({arm.model.design for arm in arms}) > 1:
        raise ConfigError("the arms differ in their `unit`, `aggregate` or `covariate`")
    stores, trackers = [arm.store for arm in arms], np.zeros((len(arms), WIDTH_WITH_COURSE))
    for place, store in enumerate(stores):
        if store.dependence and store.model.memory == "all":
            store.dependence.copy_to(trackers[place : place + 1])
    units = [store.summaries(np.zeros(1, int)) for store in stores if isinstance(store, Units)]
    return trackers, np.vstack(units) if units else np.empty((0, 0))


def _inputs(arms: Sequence[Any]) -> Floats:
    """A column for each arm, as the loop takes them."""
    family = arms[0].model.family
    facts = np.array([(arm.mean, arm.variance, arm.n_samples, arm.widening()) for arm in arms])
    params = np.array([arm.posterior_params for arm in arms])
    # The data of different families cannot be weighed against each other.
    alike = all(arm.model.family.name == family.name for arm in arms)
    stats = [arm.stats if alike else np.zeros(len(family.statistics)) for arm in arms]
    return np.ascontiguousarray(np.vstack([facts.T, params.T, np.transpose(stats)]))


def _common_shape(arms: Sequence[Any]) -> type[Smooth]:
    if all(hasattr(arm, "posterior_params") for arm in arms):
        shapes = {type(arm.model.family.shape) for arm in arms}
        if len(shapes) == 1 and issubclass(shape := shapes.pop(), Smooth):
            return shape
    kinds = " with ".join(dict.fromkeys(type(arm).__name__ for arm in arms))
    raise ConfigError(
        f"cannot compare {kinds}. Take BetaBinomials, NormalGammas or Gamma models, of one kind."
    )
