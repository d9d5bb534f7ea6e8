"""The audit and the fusion of sources that measure one unchanging truth."""

import functools
import math

import numpy as np

from stream_bayes.analysis.audit.design import DESIGN_WIDTH, EXCESS, design_tracker
from stream_bayes.analysis.audit.evidence import (
    BIAS,
    BIAS_FREEDOM,
    BIAS_SCALE,
    CENTRE,
    FINDINGS,
    FLAG,
    FREEDOM,
    NORMAL,
    SCALE,
    WORTH,
    Findings,
    bayes_factor,
    deviance,
    next_flag,
    t_bounds,
    t_variance,
    wary_noise,
)
from stream_bayes.analysis.shapes import (
    BETA,
    EMPTY,
    GAMMA,
    STUDENT,
    load,
    padded,
    shape_of,
    store,
    wide,
    widened,
)
from stream_bayes.families.base import Family
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids, Params, Stats
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.measures import open_ended
from stream_bayes.table.rows import Rows

# After a source's statistics: its flag, the weight that the engine last held for it, its design.
_FLAGGED, _HELD, _DESIGN = 5, 6, 7
_WIDTH = _DESIGN + DESIGN_WIDTH
# The prior of a bias is a mixture of these variances, in units of the anchor's own, and of
# a flat part. Nothing in it is sharper than the anchor can check, so the interval's coverage is
# the same at every size of anchor.
_BIAS_VARIANCES, _FLAT = (3.0, 12.0), 0.3
_FEW_EVENTS = 7.0  # below this many, a rate's posterior is too lopsided to be narrowed

# A bias, its scale and degrees of freedom, the odds that it is real, and the source's worth.
Comparison = tuple[float, float, float, float, float]
_UNKNOWN: Comparison = (math.nan, math.inf, 1.0, 0.0, math.nan)


@jitable
def _compare_means(source: Stats, anchor: Stats) -> Comparison:
    n, trusted, bias = source[0], anchor[0], source[1] - anchor[1]
    if n <= 0.0 or trusted <= 0.0:
        return _UNKNOWN
    if n < 2.0 or trusted < 2.0:
        return (bias, math.inf, 1.0, 0.0, math.nan)
    its_own, anchors_own = source[2] / (n - 1.0), anchor[2] / (trusted - 1.0)
    noise = wary_noise(anchors_own, trusted - 1.0, its_own)
    anchors = noise / trusted
    variance = anchors + wary_noise(its_own, n - 1.0, anchors_own) / n
    paired = n / (n + trusted) * trusted
    if variance <= 0.0:
        odds = bayes_factor(math.inf if bias else 0.0, paired, min(n, trusted) - 1.0)
        return (bias, math.inf, 1.0, odds, math.nan)
    share = anchors / variance
    welch = 1.0 / (share * share / (trusted - 1.0) + (1.0 - share) ** 2 / (n - 1.0))
    odds = bayes_factor(bias * bias / variance, paired, welch)
    return (bias, math.sqrt(variance), welch, odds, noise / (bias * bias + anchors))


@jitable
def _compare_rates(source: Stats, anchor: Stats) -> Comparison:
    n, trusted = source[0], anchor[0]
    if n <= 0.0 or trusted <= 0.0:
        return _UNKNOWN
    # The likelihood ratio, as one rare event would send a z score off the scale.
    yes, no = (source[1] + anchor[1]) / (n + trusted), (source[2] + anchor[2]) / (n + trusted)
    misfit = deviance(source[1], n * yes) + deviance(source[2], n * no)
    misfit += deviance(anchor[1], trusted * yes) + deviance(anchor[2], trusted * no)
    odds = bayes_factor(misfit, n / (n + trusted) * trusted, NORMAL)
    # Agresti and Caffo's interval, which stays honest with no successes or no failures.
    rate, truth = (source[1] + 1.0) / (n + 2.0), (anchor[1] + 1.0) / (trusted + 2.0)
    noise = truth * (anchor[2] + 1.0) / (trusted + 2.0)
    bias, anchors = rate - truth, noise / (trusted + 2.0)
    scale = math.sqrt(anchors + rate * (source[2] + 1.0) / (n + 2.0) / (n + 2.0))
    return (bias, scale, NORMAL, odds, noise / (bias * bias + anchors))


@jitable
def _compare_counts(source: Stats, anchor: Stats) -> Comparison:
    """An answer is the exposure that holds one event, so the unit of exposure doesn't matter."""
    exposure, trusted = source[2], anchor[2]
    if exposure <= 0.0 or trusted <= 0.0:
        return _UNKNOWN
    shared = (source[1] + anchor[1]) / (exposure + trusted)
    misfit = deviance(source[1], exposure * shared) + deviance(anchor[1], trusted * shared)
    odds = bayes_factor(misfit, shared * exposure * (trusted / (exposure + trusted)), NORMAL)
    # As for rates, one more event each keeps the interval honest where there are none.
    rate, truth = (source[1] + 1.0) / exposure, (anchor[1] + 1.0) / trusted
    bias, anchors = rate - truth, truth / trusted
    scale = math.sqrt(anchors + rate / exposure)
    return (bias, scale, NORMAL, odds, truth / (bias * bias + anchors))


@functools.cache
def _scan(family: type[Family]) -> Kernel[..., None]:
    lift, merge, posterior, moments = (
        wide(family).lift,
        wide(family).merge,
        wide(family).posterior,
        wide(family).moments,
    )
    kish, rescale, track_design = wide(family).kish, wide(family).scale, design_tracker(family)
    shape = shape_of(family)
    compare = {BETA: _compare_rates, GAMMA: _compare_counts, STUDENT: _compare_means}[shape]
    rates, size_slot = shape != STUDENT, wide(family).size_slot
    a, b, c, d = (*family.defaults.values(), 0.0, 0.0)[:4]
    vague = (a, b, c, d)  # the user's prior counts once, with the anchor

    @jitable
    def read(slots: Floats, slot: int, survey: bool) -> Stats:
        if survey:
            return rescale(kish(load(slots, slot)), 1.0 / (1.0 + slots[slot, _DESIGN + EXCESS]))
        return load(slots, slot)

    @jitable
    def fuse(
        slots: Floats, first: int, count: int, anchor: int, prior: Params, survey: bool
    ) -> tuple[float, float, float]:
        """Sources may share a bias, so their evidence is averaged and not multiplied."""
        trusted = read(slots, first + anchor, survey)
        params = posterior(prior, trusted)
        centre, spread, noise = moments(params)
        if trusted[size_slot] <= 0.0:
            everything = EMPTY
            for slot in range(first, first + count):
                everything = merge(everything, read(slots, slot, survey))
            return (moments(posterior(prior, everything))[0], math.inf, 1.0)
        freedom = NORMAL if rates else 2.0 * params[2]
        spread = spread if rates else noise / params[1]
        if not 0.0 < spread < math.inf:
            return (centre, math.inf, 1.0)
        scale = math.sqrt(spread)
        events = min(params[0], params[1]) if shape == BETA else params[0]
        flat = _FLAT + ((_FEW_EVENTS / events) ** 2 if rates else 0.0)
        total, shift, square = flat, 0.0, flat  # in units of the anchor's scale
        for slot in range(first, first + count):
            stats = read(slots, slot, survey)
            mean, variance, _ = moments(posterior(vague, stats))
            gap = (mean - centre) / scale
            if slot != first + anchor and stats[size_slot] > 0.0 and abs(gap) < 40.0:
                for bias_variance in _BIAS_VARIANCES:
                    gain = 1.0 / (1.0 + bias_variance + variance / spread)
                    weight = math.sqrt(gain) * math.exp(-0.5 * gap * gap * gain) / (count - 1)
                    total += weight
                    shift += weight * gain * gap
                    square += weight * (1.0 - gain + (gain * gap) ** 2)
        shift /= total
        return (centre + scale * shift, scale * math.sqrt(square / total - shift * shift), freedom)

    def scan(
        slots: Floats,
        count: int,
        anchor: int,
        prior: Params,
        survey: bool,
        key_ids: Ids,
        source_ids: Ids,
        subjects: Ids,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        states: Floats,
        out: Floats,
    ) -> None:
        for i in range(len(key_ids)):
            first = key_ids[i] * count
            slot = first + source_ids[i]
            if len(values) and not math.isnan(values[i]):
                size, weight = sizes[i] if len(sizes) else 1.0, weights[i] if len(weights) else 1.0
                row = lift(values[i], size, weight)
                if states[i, 0] < (slots[slot, _HELD] + row[0]) * (1.0 - 1e-12):
                    # A change point restarted this source. The others' rows predate it too.
                    for other in range(first, first + count):
                        store(slots, other, EMPTY)
                        slots[other, _FLAGGED] = 0.0
                    row = load(states, i)  # its rows since the change
                slots[slot, _HELD] = states[i, 0]
                store(slots, slot, merge(load(slots, slot), row))
                if survey:
                    track_design(slots[:, _DESIGN:], slot, values[i], size, weight)
            elif not slots[slot, _HELD]:  # its rows came with a saved state
                slots[slot, _HELD] = states[i, 0]
                store(slots, slot, load(states, i))
            slot = first + subjects[i]
            found = compare(read(slots, slot, survey), read(slots, first + anchor, survey))
            out[BIAS, i], out[BIAS_SCALE, i], out[BIAS_FREEDOM, i], odds, out[WORTH, i] = found
            out[FLAG, i] = next_flag(slots[slot, _FLAGGED], odds)
            if len(values):
                slots[slot, _FLAGGED] = out[FLAG, i]
            fused = fuse(slots, first, count, anchor, prior, survey)
            out[CENTRE, i], out[SCALE, i], out[FREEDOM, i] = fused

    return Kernel(scan, interpreted_rows=5_000)


class FixedTruth:
    def __init__(self, sources: int, anchor: int) -> None:
        self._sources, self._anchor = sources, anchor
        self.arrays = {"sources": KeyedArray(sources, _WIDTH)}

    def scan(self, rows: Rows, subjects: Ids, keys: int) -> Findings:
        """Take in the rows and report on each one's subject. Final rows are only reported on."""
        family, out = rows.model.family, np.empty((FINDINGS, len(rows)))
        _scan(type(family)).for_rows(len(rows))(
            self.arrays["sources"].grow(keys).reshape(-1, _WIDTH),
            self._sources,
            self._anchor,
            padded(family.prior),
            rows.model.survey,
            *(frozen(ids, np.int64) for ids in (rows.key_ids, rows.source_ids, subjects)),
            *map(frozen, (rows.values, rows.sizes, rows.weights)),
            frozen(widened(rows.states, family, rows.model.survey)),
            out,
        )
        lowest, highest = t_bounds(out[BIAS], out[BIAS_SCALE], out[BIAS_FREEDOM])
        mean, scale, freedom = out[CENTRE], out[SCALE], out[FREEDOM]
        shape = shape_of(family)
        if shape == BETA:
            for bound in (lowest, highest):
                np.clip(bound, -1, 1, out=bound, where=np.isfinite(bound))
        if shape == STUDENT:
            variance, (lower, upper) = t_variance(scale, freedom), t_bounds(mean, scale, freedom)
        else:
            variance = scale * scale
            lower, upper = (
                open_ended(
                    family.shape.quantile(family.shape.with_moments(mean, variance, freedom), q), q
                )
                for q in (TAIL, 1 - TAIL)
            )
        audit = (out[BIAS], lowest, highest, out[FLAG], out[WORTH])
        return Findings(*audit, mean, variance, lower, upper, freedom)
