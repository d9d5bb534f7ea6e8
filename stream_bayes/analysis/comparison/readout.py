"""One conclusion from the comparisons of all of a run's metrics: ship, stop, or go on."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from stream_bayes.analysis.base import Stage
from stream_bayes.analysis.comparison.effects import Effect, effect_of, rounded, unmeasured
from stream_bayes.analysis.comparison.loop import smooth_shape
from stream_bayes.analysis.comparison.roster import intended_shares
from stream_bayes.analysis.comparison.stage import Comparison
from stream_bayes.support.text import printable
from stream_bayes.support.types import State
from stream_bayes.table.rows import Rows

MOST_GROUPS = 20
_MOST_LISTED = 12  # arms in a sentence, and lines for each metric
_LONG_CONSTANT = 10_000  # observations in each arm, after which a first event isn't waited for
_LARGE_TOTAL = 100  # observations in a row
_LEFT_OUT = {  # by whether the metric can decide
    True: "a metric with other groups or another control has a readout of its own",
    False: "a model that forgets cannot decide",
}


@dataclass(frozen=True)
class Readout:
    """Of one group of arms. Its `text` has the warnings, the effects and then the sentence."""

    group: str  # such as "country NL", or empty
    control: str
    warnings: tuple[str, ...]
    effects: tuple[Effect, ...]
    decision: Literal["ship", "stop", "go on", "mismatch"] = "go on"
    sentence: str = ""
    arm: str | None = None  # the one to ship
    more_rows: float | None = None

    @property
    def text(self) -> str:
        metrics = len({effect.metric for effect in self.effects})
        heading = f"Against {self.control}{f', for {self.group}' * bool(self.group)}, with "
        heading += "intervals that hold whenever you stop"
        heading += f" and one error rate for the {metrics} metrics:" if metrics > 1 else ":"
        lines = [f"  {effect.text}" for effect in self.effects[: _MOST_LISTED * metrics]]
        if left_out := len(self.effects) - len(lines):
            lines.append(f"  ... and {left_out:,} more")
        shown = [heading, *lines] if lines and self.decision != "mismatch" else []
        return "\n".join(map(printable, [*self.warnings, *shown, self.sentence]))

    def __str__(self) -> str:
        return self.text


class _Metric(NamedTuple):
    name: str
    stage: Comparison
    final: Rows
    arms: list[State]  # the standings of one group

    @property
    def control(self) -> State:
        return next(arm for arm in self.arms if arm["is_control"])

    def total(self, column: str) -> float:
        return float(sum(arm[column] for arm in self.arms))

    def effects(self, peers: Sequence["_Metric"]) -> list[Effect]:
        """An arm that has no value here, but has in a metric like it, is not passed over."""
        settings, shape = self.stage.settings, smooth_shape(self.final.model.family)
        own = {arm["arm"]: arm for arm in self.arms}
        alike = (peer for peer in (self, *peers) if peer.stage.is_like(self.stage))
        names = (arm["arm"] for peer in alike for arm in peer.arms if not arm["is_control"])
        return [
            effect_of(self.name, settings, shape, own[name], self.control)
            if name in own
            else unmeasured(self.name, settings, name)
            for name in dict.fromkeys(names)
        ]

    def lacks_rows_of(self, other: "_Metric") -> bool:
        return all(self.total(column) < other.total(column) for column in ("step", "allotted"))


def readouts(
    models: Iterable[tuple[Rows, Mapping[str, Stage]]], most: int = MOST_GROUPS
) -> list[Readout]:
    """From each model's final rows and stages: a readout for each group of arms, up to `most`."""
    every = [
        (final, stage)
        for final, stages in models
        for stage in stages.values()
        if isinstance(stage, Comparison)
    ]
    compared = [(final, stage) for final, stage in every if stage.decides]
    labels = [label for final, stage in compared for label in stage.first_groups(final, most)]
    standings = [stage.standings(final, len(compared), labels) for final, stage in compared]
    found: list[Readout] = []
    for label in dict.fromkeys(labels):
        metrics = [
            _Metric(_name_of(final), stage, final, own.get(label, []))
            for (final, stage), own in zip(compared, standings, strict=True)
        ]
        found += (_readout(label, *parts) for parts in _by_control(metrics))
    found = [readout for readout in found if readout.effects or readout.warnings][:most]
    return [_naming_the_rest(readout, every) for readout in found]


def _naming_the_rest(readout: Readout, every: Sequence[tuple[Rows, Comparison]]) -> Readout:
    """Its sentence must not seem to vouch for a metric that it has not weighed."""
    weighed, warnings = {effect.metric for effect in readout.effects}, list(readout.warnings)
    for decides, reason in _LEFT_OUT.items():
        names = (_name_of(final) for final, stage in every if stage.decides == decides)
        if weighed and (left_out := [name for name in names if name not in weighed]):
            warnings.append(f"This leaves out {_listed(left_out)}: {reason}.")
    return replace(readout, warnings=tuple(warnings))


def _name_of(final: Rows) -> str:
    return final.layout.name or final.layout.observed or f"the {final.model.family.quantity}"


def _by_control(metrics: Sequence[_Metric]) -> Iterator[tuple[list[_Metric], list[_Metric]]]:
    """For each control: its metrics, and those like them of which it has no value."""
    controls: dict[str, list[_Metric]] = {}
    for metric in filter(lambda metric: metric.arms, metrics):
        controls.setdefault(metric.control["arm"], []).append(metric)
    lacking = {
        control: [
            metric
            for metric in metrics
            if any(metric.stage.is_like(peer.stage) for peer in own)
            and all(arm["arm"] != control for arm in metric.arms)
        ]
        for control, own in controls.items()
    }
    # A metric that lacks the others' control has made do with another, and is no test of its own.
    strays = {metric.stage for others in lacking.values() for metric in others}
    for control, own in controls.items():
        if all(metric.stage in strays for metric in own) and not lacking[control]:
            continue
        yield own, [metric._replace(arms=[]) for metric in lacking[control]]


def _readout(group: str, metrics: Sequence[_Metric], lacking: Sequence[_Metric]) -> Readout:
    effects = tuple(effect for m in (*metrics, *lacking) for effect in m.effects(metrics))
    uneven = [metric for metric in metrics if metric.control.get("split_mismatch")]
    even = [metric for metric in metrics if metric.control.get("split_mismatch") is False]
    mismatched = [metric for metric in uneven if not any(map(metric.lacks_rows_of, even))]
    warnings = [f"Split mismatch in {m.name}: {_sizes(m)}." for m in mismatched[:1]] or [
        f"The split is as intended, but {m.name} is blank more often in some arms, so it gets no "
        f"verdict: {_sizes(m)}."
        for m in uneven
    ]
    if crossed := max(metric.control["crossed"] for metric in metrics):
        units = "1 unit is" if crossed == 1 else f"{crossed:,} units are"
        warnings.append(f"{units} in more than one arm, and counted in each.")
    warnings += filter(None, map(_unmatched_totals, metrics))
    flagged = {(m.name, arm["arm"]) for m in metrics for arm in m.arms if arm["flagged"]}
    unmoved = (e for e in effects if e.verdict in ("open", "same"))
    if names := list(dict.fromkeys(e.metric for e in unmoved if (e.metric, e.arm) in flagged)):
        alone = ", or on one metric alone" * (len(metrics) > 1)
        warnings.append(f"The table's verdict on {_listed(names)} rests on an earlier look{alone}.")
    readout = Readout(group, metrics[0].control["arm"], tuple(warnings), effects)
    if not mismatched:
        return _concluded(readout, metrics)
    sentence = "Stop and find out why the split is off. Until then, no result can be trusted."
    withheld = tuple(replace(effect, verdict="open") for effect in effects)
    return replace(readout, effects=withheld, decision="mismatch", sentence=sentence)


def _unmatched_totals(metric: _Metric) -> str:
    counts = [f"{arm['arm']} has {arm['step']:,}" for arm in metric.arms]
    are_totals = metric.total("allotted") >= _LARGE_TOTAL * metric.total("step")
    if not are_totals or len({arm["step"] for arm in metric.arms}) == 1:
        return ""
    return (
        f"The arms differ in their rows of totals for {metric.name}: {_listed(counts)}. A day that "
        "one arm lacks widens the intervals, and can look like a split mismatch."
    )


def _sizes(metric: _Metric) -> str:
    split, total = metric.stage.settings.split, metric.total("allotted") or 1.0
    sizes = {arm["arm"]: arm["allotted"] for arm in metric.arms}
    sizes |= {name: 0.0 for name in split if name not in sizes} if isinstance(split, dict) else {}
    shares = intended_shares(sizes, split)
    parts = [
        f"{name} has {size:,.0f} ({size / total:.1%}, not {share:.1%})"
        for (name, size), share in zip(sizes.items(), shares / shares.sum(), strict=True)
    ]
    return _listed(parts)


def _concluded(readout: Readout, metrics: Sequence[_Metric]) -> Readout:
    by_arm: dict[str, list[Effect]] = {}
    for effect in readout.effects:
        by_arm.setdefault(effect.arm, []).append(effect)
    harmless = {arm: own for arm, own in by_arm.items() if not _with(own, "worse")}
    if better := {arm: own for arm, own in harmless.items() if _with(own, "better")}:
        return _shipping(readout, better)
    awaited = (
        [e for e in own if e.constant_for < _LONG_CONSTANT] or own for own in harmless.values()
    )
    if undecided := [own for own in awaited if _with(own, "open")]:
        return _going_on(readout, undecided, metrics)
    reasons = _listed([_why_not(arm, own) for arm, own in by_arm.items()], "; ", "; ")
    return replace(
        readout, decision="stop", sentence=f"Stop, and keep {readout.control}: {reasons}."
    )


def _with(effects: Sequence[Effect], verdict: str) -> list[Effect]:
    return [effect for effect in effects if effect.verdict == verdict]


def _merit(effects: Sequence[Effect]) -> tuple[int, list[float]]:
    """More metrics won, and then the larger gain, with the config's first metric first."""
    gains = [effect.gain if effect.verdict == "better" else 0.0 for effect in effects]
    return len(_with(effects, "better")), gains


def _shipping(readout: Readout, better: Mapping[str, Sequence[Effect]]) -> Readout:
    arm = max(better, key=lambda arm: (not _doubt(better[arm]), _merit(better[arm])))
    if doubt := _doubt(better[arm]):
        sentence = f"Go on: {arm} is better on {_metrics(better[arm], 'better')}, but {doubt}."
        return replace(readout, sentence=sentence)
    return replace(readout, decision="ship", arm=arm, sentence=_ship(arm, better))


def _doubt(effects: Sequence[Effect]) -> str:
    """Why an arm that is worse on no metric may still do harm."""
    if names := _listed([e.metric for e in _with(effects, "open") if e.looks_worse]):
        return f"looks worse on {names}, with no verdict. Judge that yourself before you ship"
    if names := _listed([e.metric for e in effects if e.is_unknown]):
        cause = "it or the control has no values, or only equal ones"
        return f"cannot be compared on {names}, where {cause}"
    return ""


def _ship(arm: str, better: Mapping[str, Sequence[Effect]]) -> str:
    sentence = f"Ship {arm}: it is better on {_metrics(better[arm], 'better')}"
    if unsettled := [e for e in _with(better[arm], "open") if math.isfinite(e.worst)]:
        risks = _listed([f"{e.spell(e.worst)} on {e.metric}" for e in unsettled])
        sentence += f", and at worst {risks}"
    if unbounded := [e.metric for e in _with(better[arm], "open") if not math.isfinite(e.worst)]:
        sentence += f", with no bound yet on {_listed(unbounded)}"
    if others := [other for other in better if other != arm]:
        sentence += f"; {_listed(others)} also beat{'s' * (len(others) == 1)} the control"
    return sentence + "."


def _why_not(arm: str, effects: Sequence[Effect]) -> str:
    if worse := _metrics(effects, "worse"):
        better = _metrics(effects, "better")
        return f"{arm} is worse on {worse}" + f", though better on {better}" * bool(better)
    limits = [f"{effect.largest} in {effect.metric}" for effect in _with(effects, "same")]
    constant = _metrics(effects, "open")
    rest = f", and neither arm has varied in {constant}" * bool(constant)
    return f"{arm} makes no difference larger than {_listed(limits, last=' or ')}{rest}"


def _going_on(
    readout: Readout, undecided: Sequence[Sequence[Effect]], metrics: Sequence[_Metric]
) -> Readout:
    """A test ends with the first arm to win, or else with the last to lose or to prove the same."""
    to_win, to_end = math.inf, 0.0
    for own in undecided:
        effects = _with(own, "open")
        to_win = min([to_win, *(e.growth_to(e.gain) for e in effects)])
        to_same = max(e.growth_to(e.margin - abs(e.lift)) for e in effects)
        to_end = max(to_end, min(to_same, *(e.growth_to(-e.gain) for e in effects)))
    if math.isinf(growth := max(min(to_win, to_end) - 1.0, 0.05)):
        return replace(readout, sentence="Go on: there is too little data yet to say for how long.")
    metric = max(metrics, key=lambda metric: metric.total("step"))
    steps, allotted = metric.total("step"), metric.total("allotted")
    rows, others = (math.ceil(rounded(growth * count, 2)) for count in (steps, allotted))
    more = f"{others:,} more observations" if allotted > steps else f"{rows:,} more rows"
    if metric.final.model.design.unit and allotted < steps:
        more += f" (from {others:,} new units)"
    sentence = f"Go on for roughly {more}, if the lifts stay as they are."
    return replace(readout, more_rows=float(rows), sentence=sentence)


def _metrics(effects: Sequence[Effect], verdict: str) -> str:
    return _listed([effect.metric for effect in _with(effects, verdict)])


def _listed(parts: Sequence[str], between: str = ", ", last: str = " and ") -> str:
    if len(parts) > _MOST_LISTED:
        parts = [*parts[: _MOST_LISTED - 1], f"{len(parts) - _MOST_LISTED + 1:,} more"]
    return last.join(filter(None, [between.join(parts[:-1]), *parts[-1:]]))
