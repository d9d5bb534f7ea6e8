"""The audit and the fusion of sources that measure a moving truth.

While a block fills, the findings come from trying it on a copy of the filters, each time that a
source's share of it has grown by a quarter.
"""

import functools
import math

import numpy as np

from stream_bayes.analysis.audit.averages import answer_noise, inside, maths_of, unlinked
from stream_bayes.analysis.audit.blocks import (
    SOURCE,
    answers,
    noise_of,
    paired_test,
    typical_noise,
)
from stream_bayes.analysis.audit.caution import caution, note_effect
from stream_bayes.analysis.audit.evidence import (
    FINDING,
    NORMAL,
    Anchor,
    Batch,
    Records,
    bayes_factor,
    next_flag,
    observation,
    widened,
)
from stream_bayes.analysis.audit.filters import (
    belief,
    copy,
    gap_between,
    shapes,
    start,
    widening_lines,
)
from stream_bayes.analysis.audit.guesses import FILTERS, STEADY_FILTERS
from stream_bayes.analysis.audit.screen import began_absurdly, is_absurd
from stream_bayes.analysis.audit.tracks import (
    KEY,
    Track,
    anchor_noise,
    block_is_over,
    effect_of,
    next_block,
    read_block,
    take_row,
    track_dependence,
)
from stream_bayes.errors import InputError
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.table.arrays import KeyedArray
from stream_bayes.table.dependence.layout import WIDTH
from stream_bayes.table.rows import Layout, Rows

_GROWTH = 1.25
_SILENT = 1e-280  # noise that has faded to nothing, after a long run of equal values
_MOST_BYTES = 4e9  # of filters
_MOST_SOURCES = 252  # with the spare ones. A row costs time by the square of their number.
_NO_SOURCE = np.zeros(1, SOURCE)


@jitable
def _odds(
    track: Track, place: int, bias: tuple[float, float], truth: float, noise: float, freedom: float
) -> float:
    """The odds that a source is biased: the strongest of up to three tests against the anchor.
    `bias` is the mean and variance of its bias, by all the filters together."""
    gap, doubt = bias
    maths, source, anchor = track.maths, track.sources[place], track.sources[track.anchor]
    its, trusted = source["seen"] + answers(maths, source), anchor["seen"] + answers(maths, anchor)
    share = 1.0 / (1.0 + source["design"]["effect"] / anchor["design"]["effect"] * trusted / its)
    wary = caution(maths, source["design"], anchor["design"], share)
    # The anchor's own error, as a share of one answer's variance. No number of answers shrinks it.
    error = track.anchor_error / maths.slope(inside(maths, maths.unlink(truth)))
    floor = error * error / noise
    # The whole bank is quick to see a new bias, but forgets, and so pays for each fresh look.
    looks = max(min(its, trusted) * doubt / noise, 1.0)
    n = noise / doubt
    odds = 0.2 * bayes_factor(gap * gap / doubt, n, freedom, wary + n * floor) / (looks * looks)
    # No bias at all is a steady one, so those filters give a test that can be watched.
    gap, doubt = gap_between(track.trial, len(track.sources), place, track.anchor, STEADY_FILTERS)
    n = noise / doubt
    odds = max(odds, bayes_factor(gap * gap / doubt, n, freedom, wary + n * floor))
    if maths.known_noise and not (source["known"] and anchor["known"]):
        misfit, n = paired_test(maths, source, anchor)
        odds = max(odds, 0.5 * bayes_factor(misfit, n, freedom, wary + n * floor))
    return odds


@jitable
def _judge(track: Track, place: int, own: tuple[float, float], truth: tuple[float, float]) -> None:
    """Find a source's bias, flag and worth. Its level and the truth come with their variances."""
    maths, source, anchor = track.maths, track.sources[place], track.sources[track.anchor]
    found, (noise, freedom), doubt = source["found"], anchor_noise(track, truth[0]), truth[1]
    freedom = min(freedom, anchor["design"]["freedom"], noise_of(maths, source, 0.0)[1] + 4.0)
    gap, variance = gap_between(track.trial, len(track.sources), place, track.anchor, FILTERS)
    odds = _odds(track, place, (gap, variance), truth[0], noise, freedom)
    found["flag"] = next_flag(found["flag"], odds)
    if maths.known_noise:  # from the link's scale to the data's
        (average, its_slope), (true, slope) = unlinked(maths, *own), unlinked(maths, *truth)
        twice_covariance = own[1] + doubt - variance
        gap, doubt, noise = average - true, slope * slope * doubt, maths.unit_variance(true)
        variance = its_slope * (its_slope * own[1] - slope * twice_covariance) + doubt
    found["bias"], found["bias_scale"] = gap, math.sqrt(max(variance, 0.0))
    doubt += track.anchor_error * track.anchor_error
    found["bias_freedom"], found["worth"] = freedom, noise / max(gap * gap + doubt, 1e-300)


@jitable
def _conclude(track: Track, latest: int) -> None:
    """From the trial. A source with no rows is expected to be like the `latest` row's."""
    maths, count, anchor = track.maths, len(track.sources), track.sources[track.anchor]
    truth = belief(track.trial, count, track.anchor)
    freedom = min(anchor_noise(track, truth[0])[1], anchor["design"]["freedom"])
    comparable = (anchor["known"] or anchor["size"]) and freedom and track.key["noise"]
    for place in range(count):
        source = track.sources[place]
        found, has_rows = source["found"], source["known"] or source["size"]
        entry = place if has_rows else latest
        level, doubt = truth if entry == track.anchor else belief(track.trial, count, entry)
        source["expected"] = inside(maths, maths.unlink(level))
        source["doubt"] = doubt * maths.slope(source["expected"]) ** 2 if has_rows else math.inf
        source["noise"] = noise_of(maths, source, track.key["noise"])[0]
        found["truth"], found["truth_scale"] = truth[0], math.sqrt(truth[1])
        found["truth_freedom"] = freedom
        found["bias"], found["bias_scale"], found["worth"] = math.nan, math.inf, math.nan
        if not comparable:  # the best guess is the row's own source, with no bounds
            own = level if track.key["noise"] else source["average"]
            found["truth"], found["truth_scale"] = own if has_rows else math.nan, math.inf
        elif has_rows and place != track.anchor:
            _judge(track, place, (level, doubt), truth)


@jitable
def _try_block(track: Track, place: int) -> None:
    maths, source = track.maths, track.sources[place]
    source["tried"] = source["size"]
    if not source["known"]:
        note_effect(source["design"], effect_of(track.trackers, place, track.survey))
    noise = answer_noise(maths, 0.0) if maths.known_noise else typical_noise(track.sources)
    track.key["noise"] = noise if noise > _SILENT else 0.0
    copy(track.bank, track.trial)
    if track.key["noise"]:
        read_block(track, track.trial)
    _conclude(track, place)


@jitable
def _begin(track: Track, time: float) -> None:
    start(track.bank)
    track.trackers[:] = 0.0
    key = track.key
    key["rows"] = key["block_rows"] = key["blocks"] = key["step"] = key["noise"] = 0.0
    key["early_noise"], key["began"], key["now"] = 0.0, time, time
    for place in range(len(track.sources)):
        track.sources[place] = _NO_SOURCE[0]
        note_effect(track.sources[place]["design"], (1.0, NORMAL))


@functools.cache
def _scan(family: type[Averages]) -> Kernel[..., None]:
    family_maths = maths_of(family)

    def scan_moving(
        state: tuple[Records, ...], anchor: Anchor, survey: bool, batch: Batch, out: Records
    ) -> None:
        maths, (keys, sources, trackers, banks, trial, scratch) = family_maths(), state

        def track(k: int) -> Track:  # most rows need none, and making one takes longer than they do
            arrays = (sources[k], trackers[k], banks[k], trial, scratch)
            return Track(maths, anchor.place, anchor.error, survey, keys[k], *arrays)

        every_tracker = trackers.reshape(-1, WIDTH)
        for at in range(len(out)):
            k, place, row = batch.keys[at], batch.sources[at], observation(batch, at)
            key, source = keys[k], sources[k, place]
            if not math.isnan(row[0]) and not is_absurd(maths, key, source, row):
                if not key["rows"] or began_absurdly(maths, key, source, row):
                    _begin(track(k), batch.times[at] if len(batch.times) else 0.0)
                    began_absurdly(maths, key, source, row)  # notes it as the first
                time = batch.times[at] if len(batch.times) else key["rows"]
                if time > key["now"] and block_is_over(maths, key, sources[k], time):
                    next_block(track(k), time)
                take_row(maths, key, source, row, survey, time)
                track_dependence(
                    maths, key, source, row, every_tracker, k * sources.shape[1] + place
                )
                if source["size"] >= _GROWTH * source["tried"] or not key["noise"]:
                    _try_block(track(k), place)
            out[at] = source["found"]
            out[at]["flag"] = sources[k, batch.subjects[at]]["found"]["flag"]
            if not key["rows"]:
                out[at]["truth"] = out[at]["bias"] = out[at]["worth"] = math.nan

    return Kernel(scan_moving, interpreted_rows=10)


class MovingTruth:
    measures = ()  # the table's design effect would count the truth's movement

    def __init__(self, layout: Layout, anchor: Anchor, sources: int) -> None:
        self._anchor = anchor
        self.keyed = {
            "keys": KeyedArray(dtype=KEY),
            "sources": KeyedArray(sources, dtype=SOURCE),
            "trackers": KeyedArray(sources, WIDTH),
            "banks": KeyedArray(*shapes(sources)[0]),
        }

    def widen(self, sources: int) -> None:
        """The last two sources so far must have had no rows."""
        _, *by_source, banks = self.keyed.values()
        self._refuse_too_many(banks.size, sources)
        banks.restore(banks.used[:, widening_lines(by_source[0].rows.shape[1], sources)])
        for array in by_source:
            array.restore(widened(array.used, sources))

    @staticmethod
    def _refuse_too_many(keys: int, sources: int) -> None:
        if sources > _MOST_SOURCES:
            raise InputError(
                "an audit of a moving truth takes at most 250 sources for a key. Leave out `time` "
                "and forgetting, keep fewer with `where`, or audit by finer keys."
            )
        if keys > (most := int(_MOST_BYTES / (8 * math.prod(shapes(sources)[0])))):
            raise InputError(
                f"an audit of a moving truth holds at most {most:,} keys with this many sources. "
                "Audit by coarser keys, or let idle ones go with `expire_after`."
            )

    def scan(self, rows: Rows, batch: Batch, keys: int) -> Records:
        """Take in the rows and report after each, with its subject's flag."""
        self._refuse_too_many(keys, sources := self.keyed["sources"].rows.shape[1])
        state = (*(a.grow(keys) for a in self.keyed.values()), *map(np.empty, shapes(sources)))
        model, out = rows.model, np.empty(len(rows), FINDING)
        _scan(type(model.family)).for_rows(len(rows) * (sources // 2) ** 2)(
            state, self._anchor, model.survey, batch, out
        )
        return out
