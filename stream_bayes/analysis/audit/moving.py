"""The audit and the fusion of sources that measure a moving truth.

Rows gather in a block, which is one reading per source for the filters. A block ends at a new
time, unless the truth can hardly have moved. While it fills, the findings come from trying it on
a copy of the filters, each time that a source's share of it has grown by a quarter.
"""

import functools
import math

import numpy as np

from stream_bayes.analysis.audit.blocks import (
    DESIGN,
    FOUND,
    KNOWN,
    LAG,
    NO,
    ROWS,
    SEEN,
    SOURCE_WIDTH,
    TRIED,
    YES,
    answers,
    block_n,
    close_block,
    close_pair,
    mean_noise,
    outlying_variance,
    paired_odds,
    scatter_of,
    too_few_events,
    typical_noise,
)
from stream_bayes.analysis.audit.design import design_tracker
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
    next_flag,
    t_bounds,
    t_variance,
)
from stream_bayes.analysis.audit.filters import (
    FILTERS,
    STEADY_FILTERS,
    advance,
    bank_lines,
    belief,
    introduce,
    observe,
    pace,
    rescale,
    start,
    work_lines,
)
from stream_bayes.analysis.audit.log_scale import (
    count_reading,
    from_levels,
    gap_in_rates,
    rate_noise,
    rate_reading,
    rough_reading,
)
from stream_bayes.analysis.shapes import (
    BETA,
    GAMMA,
    STUDENT,
    load,
    shape_of,
    store,
    wide,
)
from stream_bayes.errors import InputError
from stream_bayes.families.base import Family
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.rows import Rows

# A key has its rows so far and in the block, its blocks, the first and the current one's times,
# the length of a step, the noise of an answer, and per step the anchor's observations and how
# levels move.
_COUNT, _IN_BLOCK, _BLOCKS, _BEGAN, _NOW, _STEP, _NOISE, _CHECKS, _PACE, _TREND = range(10)
_FIRST_NOISE, _KEY_WIDTH = 10, 11  # the noise as the filters know it, while that rests on few rows

_GROWTH, _FEW_ROWS = 1.25, 200
# The chances, per anchor observation, that a source jumps, that the anchor is the first to show a
# jump, and that the pace or a bias's habit changes. Counted by the block, they would cast doubt
# on a bias faster than a sparse anchor can dispel it.
_JUMP, _UNSEEN_JUMP, _SWITCH = 6e-5, 2e-6, 1e-4
_MOST_JUMPS, _MOST_SWITCHES = 50.0, 1000.0  # anchor observations per block that count for each
_NEGLIGIBLE = 0.05  # movement within a block, as a share of the variance of the block's mean
_SILENT = 1e-280  # noise that has faded to nothing, after a long run of equal values
_MOST_BYTES = 4e9  # of filters


@functools.cache
def _scan(family: type[Family]) -> Kernel[..., None]:
    lift, merge, shape = wide(family).lift, wide(family).merge, shape_of(family)
    rates, track_design = shape != STUDENT, design_tracker(family)
    refined_reading = rate_reading if shape == BETA else count_reading

    @jitable
    def block_is_over(
        key: Floats, sources: Floats, first: int, count: int, survey: bool, time: float
    ) -> bool:
        if not key[_NOISE]:
            return False
        if not key[_STEP] or key[_IN_BLOCK] ** 2 >= key[_COUNT]:
            return True
        steps, information = (time - key[_NOW]) / key[_STEP], 0.0
        for at in range(first, first + count):
            information += answers(shape, sources, at, survey)
        movement = steps * (key[_PACE] + steps * key[_TREND] * key[_TREND])
        return bool(movement * information >= _NEGLIGIBLE * key[_NOISE])

    @jitable
    def read_block(
        bank: Floats,
        work: Floats,
        key: Floats,
        sources: Floats,
        first: int,
        count: int,
        anchor: int,
        survey: bool,
    ) -> None:
        """The anchor goes last, so that it can tell whose jump the others have shown."""
        if key[_FIRST_NOISE]:  # earlier blocks were read with a poorer guess at the noise
            rescale(bank, count, key[_NOISE] / key[_FIRST_NOISE])
        for turn in range(count):
            source = (anchor + 1 + turn) % count
            at = first + source
            n = block_n(sources, at, survey)
            if n <= 0.0:
                continue
            outlying = 0.0
            if rates:
                share = n / sources[at, 0]
                yes, no = sources[at, 1] * share, sources[at, 2] * share
                reading, variance = rough_reading(shape, yes, no)
                if sources[at, KNOWN]:
                    level, doubt = belief(bank, count, source, -1, FILTERS)
                    if not too_few_events(shape, yes, no):  # room for a jump, which they can show
                        doubt += max((reading - level) ** 2 - 9.0 * (variance + doubt), 0.0)
                    reading, variance = refined_reading(yes, no, level, doubt)
            else:
                reading = sources[at, 1]
                variance = mean_noise(sources, at, survey, key[_NOISE])[0] / n
                outlying = outlying_variance(sources, at, survey, variance)
            if key[_STEP]:
                # A late row tells of an earlier truth, and its neighbours share that error.
                lag = sources[at, LAG] / sources[at, 0] / key[_STEP]
                trend = lag * key[_TREND]
                reading += trend
                variance += (abs(lag) * key[_PACE] + trend * trend) * (1.0 + abs(lag))
            if sources[at, KNOWN]:
                chance = key[_CHECKS] * (_UNSEEN_JUMP if source == anchor else _JUMP)
                observe(bank, work, count, source, reading, variance, outlying, key[_NOISE], chance)
            else:
                introduce(bank, count, source, reading, variance)

    @jitable
    def open_block(
        bank: Floats,
        key: Floats,
        sources: Floats,
        first: int,
        count: int,
        anchor: int,
        survey: bool,
        time: float,
    ) -> None:
        """A step is the mean time between blocks, so the unit of time doesn't matter."""
        elapsed = time - key[_NOW]
        for at in range(first, first + count * rates):
            close_pair(shape, sources, at, first + anchor, survey)
        for at in range(first, first + count):
            close_block(shape, sources, at, survey, elapsed)
        key[_BLOCKS] += 1.0
        step = (time - key[_BEGAN]) / key[_BLOCKS]
        if rates:
            noise = rate_noise(shape, belief(bank, count, anchor, -1, FILTERS)[0])
        else:
            noise = mean_noise(sources, first + anchor, survey, key[_NOISE])[0]
        checks = max(sources[first + anchor, SEEN], 1.0) / key[_BLOCKS]
        key[_CHECKS] = min(checks, _MOST_JUMPS)
        switch = 1.0 - math.exp(-_SWITCH * min(checks, _MOST_SWITCHES) * elapsed / step)
        stretch = step / key[_STEP] if key[_STEP] else 0.0
        advance(bank, count, anchor, elapsed / step, stretch, key[_NOISE], noise / checks, switch)
        key[_NOW], key[_STEP], key[_IN_BLOCK] = time, step, 0.0
        key[_FIRST_NOISE] = key[_NOISE] if key[_COUNT] < _FEW_ROWS else 0.0
        key[_PACE] = pace(bank) * key[_NOISE]
        key[_TREND] = belief(bank, count, count + anchor, -1, FILTERS)[0]

    @jitable
    def conclude(
        bank: Floats,
        key: Floats,
        sources: Floats,
        first: int,
        count: int,
        anchor: int,
        survey: bool,
    ) -> None:
        trusted = sources[first + anchor, SEEN] + answers(shape, sources, first + anchor, survey)
        truth, doubt = belief(bank, count, anchor, -1, FILTERS)
        noise, freedom = rate_noise(shape, truth), NORMAL
        if not rates:
            noise, freedom = mean_noise(sources, first + anchor, survey, key[_NOISE])
        comparable = trusted > 0.0 and freedom > 0.0 and key[_NOISE] > 0.0
        for source in range(count):
            at = first + source
            found = sources[at, FOUND:]
            found[CENTRE], found[SCALE], found[FREEDOM] = truth, math.sqrt(doubt), freedom
            found[BIAS], found[BIAS_SCALE], found[WORTH] = math.nan, math.inf, math.nan
            n = sources[at, SEEN] + answers(shape, sources, at, survey)
            if not comparable:  # the best guess is the row's own source, with no bounds
                own = sources[at, 1] if sources[at, 0] and not rates else bank[1 + source, 0]
                found[CENTRE], found[SCALE] = own if n else math.nan, math.inf
            elif source != anchor and n > 0.0:
                bias, variance = belief(bank, count, source, anchor, FILTERS)
                steady, steady_variance = belief(bank, count, source, anchor, STEADY_FILTERS)
                its_freedom = NORMAL if rates else scatter_of(sources, at, survey)[1]
                found[BIAS], found[BIAS_SCALE] = bias, math.sqrt(variance)
                found[BIAS_FREEDOM] = least = min(freedom, its_freedom + 4.0)
                found[WORTH] = noise / (bias * bias + doubt)
                # No bias at all is a steady one, so those filters give a test that can be watched.
                # The whole bank is quicker to see a new bias, but forgets, and so pays for each
                # fresh look.
                odds = bayes_factor(
                    steady * steady / steady_variance, noise / steady_variance, least
                )
                looks = max(min(trusted, n) * variance / noise, 1.0)
                fresh = bayes_factor(bias * bias / variance, noise / variance, least)
                odds = max(odds, 0.2 * fresh / (looks * looks))
                if rates:
                    odds = max(odds, 0.5 * paired_odds(shape, sources, at, first + anchor, survey))
                    level, its_doubt = belief(bank, count, source, -1, FILTERS)
                    found[BIAS], found[BIAS_SCALE], found[WORTH] = gap_in_rates(
                        shape, level, its_doubt, truth, doubt, variance
                    )
                found[FLAG] = next_flag(found[FLAG], odds)

    def scan(
        keys: Floats,
        sources: Floats,
        banks: Floats,
        trial: Floats,
        work: Floats,
        count: int,
        anchor: int,
        survey: bool,
        key_ids: Ids,
        source_ids: Ids,
        subjects: Ids,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Floats,
        out: Floats,
    ) -> None:
        for i in range(len(key_ids)):
            k = key_ids[i]
            first = k * count
            at = first + source_ids[i]
            size, weight = sizes[i] if len(sizes) else 1.0, weights[i] if len(weights) else 1.0
            if len(values) and not math.isnan(values[i]) and size * weight > 0.0:
                time = times[i] if len(times) else keys[k, _COUNT]
                if not keys[k, _COUNT]:
                    start(banks[k])
                    keys[k, _BEGAN] = keys[k, _NOW] = time
                if time > keys[k, _NOW] and block_is_over(
                    keys[k], sources, first, count, survey, time
                ):
                    read_block(banks[k], work, keys[k], sources, first, count, anchor, survey)
                    open_block(banks[k], keys[k], sources, first, count, anchor, survey, time)
                row = lift(values[i], size, weight)
                if shape == GAMMA:
                    row = (row[2], row[1], row[2], 0.0, row[4])
                if survey:
                    track_design(sources[:, DESIGN:], at, values[i], size, weight)
                store(sources, at, merge(load(sources, at), row))
                sources[at, ROWS] += 1.0
                if rates and time >= keys[k, _NOW]:
                    sources[at, YES] += row[1]
                    sources[at, NO] += row[2]
                sources[at, LAG] += row[0] * (keys[k, _NOW] - time)
                keys[k, _COUNT] += 1.0
                keys[k, _IN_BLOCK] += 1.0
                if sources[at, 0] >= _GROWTH * sources[at, TRIED] or not keys[k, _NOISE]:
                    sources[at, TRIED] = sources[at, 0]
                    noise = rate_noise(shape, 0.0)  # the unit of the filters' paces
                    if not rates:
                        noise = typical_noise(sources, first, count, survey)
                    noise = keys[k, _NOISE] = noise if noise > _SILENT else 0.0
                    if noise:
                        for line in range(len(trial)):
                            for m in range(FILTERS):
                                trial[line, m] = banks[k, line, m]
                        read_block(trial, work, keys[k], sources, first, count, anchor, survey)
                    conclude(trial, keys[k], sources, first, count, anchor, survey)
            for line in range(FINDINGS):
                out[line, i] = sources[at, FOUND + line]
            out[FLAG, i] = sources[first + subjects[i], FOUND + FLAG]

    return Kernel(scan, interpreted_rows=10)


class MovingTruth:
    def __init__(self, sources: int, anchor: int) -> None:
        self._sources, self._anchor = sources, anchor
        self.arrays = {
            "keys": KeyedArray(_KEY_WIDTH),
            "sources": KeyedArray(sources, SOURCE_WIDTH),
            "banks": KeyedArray(bank_lines(sources), FILTERS),
        }

    def scan(self, rows: Rows, subjects: Ids, keys: int) -> Findings:
        """Take in the rows and report after each, with its subject's flag."""
        if keys > (most := int(_MOST_BYTES / (8 * FILTERS * bank_lines(self._sources)))):
            raise InputError(
                f"an audit of a moving truth holds at most {most:,} keys with this many sources. "
                "Audit by coarser keys, or let idle ones go with `expire_after`."
            )
        family, out = rows.model.family, np.empty((FINDINGS, len(rows)))
        clocks, sources, banks = (array.grow(keys) for array in self.arrays.values())
        _scan(type(family)).for_rows(len(rows))(
            clocks,
            sources.reshape(-1, SOURCE_WIDTH),
            banks,
            np.ones(banks.shape[1:]),
            np.empty((work_lines(self._sources), FILTERS)),
            self._sources,
            self._anchor,
            rows.model.survey,
            *(frozen(ids, np.int64) for ids in (rows.key_ids, rows.source_ids, subjects)),
            *map(frozen, (rows.values, rows.sizes, rows.weights, rows.times)),
            out,
        )
        untouched = out[SCALE] == 0  # by any row with weight
        out[:, untouched] = np.nan
        bias = (out[BIAS], *t_bounds(out[BIAS], out[BIAS_SCALE], out[BIAS_FREEDOM]))
        mean, variance = out[CENTRE], t_variance(out[SCALE], out[FREEDOM])
        lower, upper = t_bounds(mean, out[SCALE], out[FREEDOM])
        if (shape := shape_of(family)) != STUDENT:
            mean, lower, upper = (from_levels(shape, level) for level in (mean, lower, upper))
            variance = variance * (mean * (1 - mean) if shape == BETA else mean) ** 2
        return Findings(*bias, out[FLAG], out[WORTH], mean, variance, lower, upper, out[FREEDOM])
