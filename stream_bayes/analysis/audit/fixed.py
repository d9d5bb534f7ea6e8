"""The audit and the fusion of sources that measure one unchanging truth."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_bayes.analysis.audit.averages import Maths, maths_of, padded
from stream_bayes.analysis.audit.caution import (
    DESIGN,
    caution,
    note_effect,
    note_error,
    note_row,
    unseen_dispersion,
)
from stream_bayes.analysis.audit.evidence import (
    FINDING,
    HARMLESS,
    NORMAL,
    Anchor,
    Batch,
    Record,
    Records,
    Row,
    bayes_factor,
    next_flag,
    observation,
    record,
    wary_noise,
    widened,
)
from stream_bayes.families.algebra import algebra, loader
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Params, Stats
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.rows import Layout, Rows

# A source's rows as so many independent ones, and the posterior that those give.
SAMPLE = record(
    *("size", "average", "squares"),
    *("centre", "spread", "freedom"),  # the spread is a t's squared scale, or else a variance
    "flag",
    "held",  # the table's n, which falls where a change point restarts it
    "cut",  # 1 if its statistics begin at another source's change point, and are not the table's
    design=DESIGN,
)
_NO_SAMPLE, _load_pair = np.zeros(1, SAMPLE), loader(2)
# A change point has restarted a source if its n falls below this share of what it was. The share
# is under 1 because, with survey weights, a heavy row lowers n a little too.
_RESTARTED = 0.9
# The prior of a bias is a mixture of these variances, in units of the anchor's own, and of
# a flat part. Nothing in it is sharper than the anchor can check, so the interval's coverage is
# the same at every size of anchor.
_BIAS_VARIANCES, _FLAT = (3.0, 12.0), 0.3
_FEW_EVENTS = 7.0  # below this many, a rate's posterior is too lopsided to be narrowed


@jitable
def _noise(maths: Maths, sample: Record, other: Record, average: float) -> tuple[float, float]:
    """The variance of one answer, and its degrees of freedom."""
    if maths.known_noise:
        return (maths.unit_variance(average), sample["design"]["freedom"])
    freedom, others = sample["size"] - 1.0, other["squares"] / (other["size"] - 1.0)
    noise = wary_noise(sample["squares"] / freedom, freedom, others)
    return (noise, min(freedom, sample["design"]["freedom"]))


@jitable
def _compare(maths: Maths, source: Record, anchor: Record, error: float, found: Record) -> float:
    """Find the source's bias and worth, and return the odds that it is biased."""
    found["bias"], found["bias_scale"], found["bias_freedom"] = math.nan, math.inf, 1.0
    found["worth"], n, trusted = math.nan, source["size"], anchor["size"]
    if n <= 0.0 or trusted <= 0.0:
        return 0.0
    # Agresti and Caffo's interval, which stays honest with no events.
    size, average = padded(maths, n, source["average"], 1.0)
    anchor_size, truth = padded(maths, trusted, anchor["average"], 1.0)
    found["bias"] = bias = average - truth
    if not maths.known_noise and min(n, trusted) < 2.0:
        return 0.0
    its_noise, its_freedom = _noise(maths, source, anchor, average)
    noise, freedom = _noise(maths, anchor, source, truth)
    doubt, answers = noise / anchor_size, n / (n + trusted) * trusted
    variance = doubt + its_noise / size
    share = n / (n + trusted) if maths.known_noise or not variance else doubt / variance
    if variance <= 0.0:
        freedom = min(freedom, its_freedom)
    elif min(freedom, its_freedom) < NORMAL:  # Welch's
        freedom = 1.0 / (share * share / freedom + (1.0 - share) ** 2 / its_freedom)
    misfit = (bias / error) * (bias / error) if error else math.inf if bias else 0.0
    if variance > 0.0:
        unseen = its_noise / size * unseen_dispersion(maths, source["design"], anchor["design"])
        found["bias_scale"], found["bias_freedom"] = math.sqrt(variance + unseen), freedom
        found["worth"] = noise / (bias * bias + doubt + error * error)
        misfit = bias * bias / variance
    if maths.known_noise:  # the likelihood ratio: one rare event would send z off the scale
        total, anchor_total = n * source["average"], trusted * anchor["average"]
        shared = (total + anchor_total) / (n + trusted)
        misfit = maths.deviance(total, n, shared) + maths.deviance(anchor_total, trusted, shared)
        answers *= shared if maths.exposed else 1.0
    if misfit < HARMLESS and not source["flag"]:
        return 0.0
    wary = caution(maths, source["design"], anchor["design"], share)
    wary += error * error / variance if variance > 0.0 else 0.0
    return bayes_factor(misfit, answers, freedom, wary)


@jitable
def _fuse(
    maths: Maths, samples: Records, first: int, count: int, anchor: int, found: Record
) -> None:
    """Sources may share a bias, so their evidence is averaged and not multiplied."""
    trusted = samples[first + anchor]
    centre, spread = trusted["centre"], trusted["spread"]
    usable = trusted["size"] > 0.0 and 0.0 < spread < math.inf
    scale, flat = math.sqrt(spread) if usable else math.inf, _FLAT
    if maths.known_noise and usable:
        events = (min(centre, maths.ceiling - centre) / scale) ** 2
        flat += (_FEW_EVENTS / max(events, 1e-9)) ** 2
    total = shift = square = others = 0.0  # in units of the anchor's scale
    for place in range(count if usable else 0):
        sample = samples[first + place]
        gap = (sample["centre"] - centre) / scale
        has_rows = place != anchor and sample["size"] > 0.0
        others += has_rows
        if has_rows and abs(gap) < 40.0 and sample["freedom"] > 2:
            variance = sample["spread"] / (1.0 - 2.0 / sample["freedom"])
            for bias_variance in _BIAS_VARIANCES:
                gain = 1.0 / (1.0 + bias_variance + variance / spread)
                weight = math.sqrt(gain) * math.exp(-0.5 * gap * gap * gain)
                total += weight
                shift += weight * gain * gap
                square += weight * (1.0 - gain + (gain * gap) ** 2)
    flat *= max(others, 1.0)
    total, square = total + flat, square + flat
    shift /= total
    found["truth"] = centre + scale * shift if usable else centre
    found["truth_scale"] = scale * math.sqrt(square / total - shift * shift)
    found["truth_freedom"] = trusted["freedom"] if usable else 1.0
    if trusted["size"] <= 0.0:
        found["truth"] = _pooled_centre(samples, first, count)


@jitable
def _pooled_centre(samples: Records, first: int, count: int) -> float:
    size = total = 0.0
    for slot in range(first, first + count):
        if samples[slot]["size"] > 0.0:
            size += samples[slot]["size"]
            total += samples[slot]["size"] * samples[slot]["centre"]
    return total / size if size else math.nan


@jitable
def _own_spread(params: Params, variance: float, noise: float) -> tuple[float, float]:
    return (variance, NORMAL)


@jitable
def _student_spread(params: Params, variance: float, noise: float) -> tuple[float, float]:
    """With few rows a t has no variance, but it has a scale."""
    _, kappa, alpha, _ = params
    return (noise / kappa if kappa else math.inf, 2.0 * alpha)


def _describer(family: type[Averages], survey: bool) -> Callable[[Record, Stats, Params], None]:
    scale, effective = algebra(family).scale, algebra(family, survey).effective
    summary, posterior, moments = family.summary, family.posterior, family.moments
    spread_of = _own_spread if family.known_noise else _student_spread

    @jitable
    def describe(sample: Record, stats: Stats, prior: Params) -> None:
        independent = scale(effective(stats), 1.0 / max(sample["design"]["effect"], 1.0))
        sample["size"], sample["average"], sample["squares"] = summary(independent)
        params = posterior(prior, independent)
        sample["centre"], variance, noise = moments(params)
        sample["spread"], freedom = spread_of(params, variance, noise)
        sample["freedom"] = min(freedom, sample["design"]["freedom"])

    return describe


class _Given(NamedTuple):
    """What the table knows of a batch."""

    sources: int
    statistics: Floats  # after each row
    effects: Floats  # each row's design effect and its degrees of freedom
    prior: Params
    changes: Flags  # the rows at which a change point was found


@jitable
def _note(maths: Maths, sample: Record, row: Row, n: float, survey: bool) -> None:
    design, (value, size, _) = sample["design"], row
    if not math.isnan(value):
        note_row(maths, design, row, survey)
        note_error(design, value - size * sample["average"])
    elif not design["rows"]:  # its `n` rows came with a saved state
        design["rows"] = design["n"] = n
        design["total"] = sample["size"] * design["effect"] * sample["average"]


@functools.cache
def _scan(family: type[Averages], survey: bool) -> Kernel[..., None]:
    family_maths, describe = maths_of(family), _describer(family, survey)
    ops = algebra(family, survey)
    load, store, lift, merge, empty = ops.load, ops.store, ops.lift, ops.merge, ops.empty
    vague = tuple(family.defaults.values())  # the user's prior counts once, with the anchor

    def scan_fixed(
        records: Records,
        statistics: Floats,
        trust: Anchor,
        batch: Batch,
        given: _Given,
        out: Records,
    ) -> None:
        maths, count, anchor = family_maths(), given.sources, trust.place
        for at in range(len(out)):
            first, (value, size, weight) = batch.keys[at] * count, observation(batch, at)
            slot = first + batch.sources[at]
            sample = records[slot]
            if given.changes[at] and given.statistics[at, 0] < _RESTARTED * sample["held"]:
                for other in range(first, first + count):  # whose rows predate the change too
                    held, records[other] = records[other]["held"], _NO_SAMPLE[0]
                    records[other]["held"], records[other]["cut"] = held, other != slot
                    store(statistics, other, empty)
            sample["held"] = given.statistics[at, 0]
            stats = load(statistics, slot) if sample["cut"] else load(given.statistics, at)
            if sample["cut"] and not math.isnan(value):
                stats = merge(stats, lift(value, size, weight))
            store(statistics, slot, stats)
            note_effect(sample["design"], _load_pair(given.effects, at))
            describe(sample, stats, given.prior if slot == first + anchor else vague)
            _note(maths, sample, (value, size, weight), stats[0], survey)
            subject = records[first + batch.subjects[at]]
            odds = _compare(maths, subject, records[first + anchor], trust.error, out[at])
            out[at]["flag"] = next_flag(subject["flag"], odds)
            if len(batch.values):
                subject["flag"] = out[at]["flag"]
            _fuse(maths, records, first, count, anchor, out[at])

    return Kernel(scan_fixed, interpreted_rows=2_000)


class FixedTruth:
    measures = ("design_effect",)

    def __init__(self, layout: Layout, anchor: Anchor, sources: int) -> None:
        self._anchor = anchor
        self.keyed = {
            "samples": KeyedArray(sources, dtype=SAMPLE),
            "statistics": KeyedArray(sources, len(layout.model.algebra.names)),
        }

    def widen(self, sources: int) -> None:
        for array in self.keyed.values():
            array.restore(widened(array.used, sources))

    def scan(self, rows: Rows, batch: Batch, keys: int) -> Records:
        """Take in the rows and report on each one's subject. Final rows are only reported on."""
        model, out = rows.layout.model, np.empty(len(rows), FINDING)
        samples = (a.grow(keys).reshape(-1, *a.rows.shape[2:]) for a in self.keyed.values())
        # As the posterior counts them, statistics have a mean survey weight of 1.
        statistics = np.column_stack([*rows.statistics(), *[np.ones(len(rows))] * model.survey])
        changed = rows.extras.get("changed") if rows.values is not None else None
        given = _Given(
            self.keyed["samples"].rows.shape[1],
            frozen(statistics),
            frozen(
                np.tile((1.0, NORMAL), (len(rows), 1)) if rows.effects is None else rows.effects
            ),
            model.family.prior,  # never a learned one, which would pull an odd key's truth aside
            frozen(
                np.zeros(len(rows), np.bool_) if changed is None else changed.to_numpy(), np.bool_
            ),
        )
        scan = _scan(type(model.family), model.survey).for_rows(len(rows) * given.sources // 2)
        scan(*samples, self._anchor, batch, given, out)
        return out
