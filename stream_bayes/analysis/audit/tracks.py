"""How one key's rows reach its filters.

Rows gather in a block, which is one reading per source. A block ends at a new time, unless the
truth can hardly have moved. A step is the mean time between blocks, so no unit of time matters.
"""

import math
from typing import NamedTuple

from stream_bayes.analysis.audit.averages import Maths, answer_noise, refined_reading, rough_reading
from stream_bayes.analysis.audit.blocks import (
    add_row,
    answers,
    block_n,
    close_block,
    noise_of,
    outlying_variance,
    pair_up,
    too_few_events,
)
from stream_bayes.analysis.audit.caution import note_effect, note_error, note_row
from stream_bayes.analysis.audit.evidence import NORMAL, Record, Records, Row, record
from stream_bayes.analysis.audit.filters import (
    Move,
    Reading,
    advance,
    belief,
    introduce,
    observe,
    pace,
    rescale,
)
from stream_bayes.analysis.audit.screen import ABSURD
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.dependence.steps import steps

KEY = record(
    *("rows", "block_rows", "blocks"),
    *("began", "now", "step"),  # the first block's time, this one's, and the mean time between
    "noise",  # of one answer on the link's scale, in which paces count; 0 until it is known
    "early_noise",  # as the filters took it, with the anchor's design effect, while rows are few
    *("checks", "pace", "trend"),  # per step: the anchor's answers, and how levels move
    "strikes",  # recent rows that were set aside as absurd
)

_FEW_ROWS, _NOISE_ROWS = 200, 10
# The chances, per anchor answer, that a source jumps, that the anchor is the first to show a jump,
# and that the pace or a bias's habit changes. Counted by the block, they would cast doubt on a
# bias faster than a sparse anchor can dispel it.
_JUMP, _UNSEEN_JUMP, _SWITCH = 6e-5, 2e-6, 1e-4
_MOST_JUMPS, _MOST_SWITCHES = 50.0, 1000.0  # anchor answers per block that count for each
_NEGLIGIBLE = 0.05  # movement within a block, as a share of the variance of the block's mean
# The design effect's half-life in rows. Slower swings are taken for movement, not for noise.
_DEPENDENCE_ROWS = 300.0


class Track(NamedTuple):
    """One key's state, and room to work in."""

    maths: Maths
    anchor: int
    anchor_error: float
    survey: bool
    key: Record
    sources: Records
    trackers: Floats  # of each source's design effect
    bank: Floats
    trial: Floats
    scratch: Floats


@jitable
def _unit_variance(mean: float) -> float:
    return 1.0


_take_error, effect_of, _ = steps(_unit_variance, True, False)


@jitable
def take_row(
    maths: Maths, key: Record, source: Record, row: Row, survey: bool, time: float
) -> None:
    note_row(maths, source["design"], row, survey)
    add_row(source, row, survey, key["now"] - time)
    key["rows"] += 1.0
    key["block_rows"] += 1.0


@jitable
def track_dependence(
    maths: Maths, key: Record, source: Record, row: Row, trackers: Floats, slot: int
) -> None:
    """A row counts by its error against the filters, as the truth's movement is no dependence."""
    value, size, weight = row
    variance = maths.unit_variance(source["expected"]) * source["noise"] + size * source["doubt"]
    if source["noise"] and variance < math.inf and (maths.known_noise or key["rows"] > _NOISE_ROWS):
        error = (value - size * source["expected"]) / math.sqrt(variance)
        reach = ABSURD * math.sqrt(size * source["design"]["effect"])
        error = min(max(error, -reach), reach)
        _take_error(trackers, slot, error, size, weight, 0.0, _DEPENDENCE_ROWS, False)
        note_error(source["design"], error)


@jitable
def block_is_over(maths: Maths, key: Record, sources: Records, time: float) -> bool:
    if not key["step"] or key["block_rows"] ** 2 >= key["rows"]:
        return bool(key["noise"])
    steps, information = (time - key["now"]) / key["step"], 0.0
    for place in range(len(sources)):
        information += answers(maths, sources[place])
    movement = steps * (key["pace"] + steps * key["trend"] * key["trend"])
    return bool(key["noise"] and movement * information >= _NEGLIGIBLE * key["noise"])


@jitable
def _reading(track: Track, bank: Floats, place: int) -> Reading:
    maths, key, source = track.maths, track.key, track.sources[place]
    n, outlying = block_n(source) / source["design"]["effect"], 0.0
    level, variance = rough_reading(maths, n, source["average"])
    if not maths.known_noise:
        variance *= noise_of(maths, source, key["noise"])[0]
        outlying = outlying_variance(source, variance)
    elif source["known"]:
        foreseen, doubt = belief(bank, len(track.sources), place)
        if not too_few_events(maths, source):  # room for a jump, which they can show
            doubt += max((level - foreseen) ** 2 - 9.0 * (variance + doubt), 0.0)
        level, variance = refined_reading(maths, n, source["average"], foreseen, doubt)
    if key["step"]:
        # A late row tells of an earlier truth, and its neighbours share that error.
        lag = source["delay"] / source["size"] / key["step"]
        trend = lag * key["trend"]
        level += trend
        variance += (abs(lag) * key["pace"] + trend * trend) * (1.0 + abs(lag))
    chance = key["checks"] * (_UNSEEN_JUMP if place == track.anchor else _JUMP)
    return Reading(level, variance, outlying, key["noise"], chance)


@jitable
def read_block(track: Track, bank: Floats) -> None:
    """The anchor goes last, so that it can tell whose jump the others have shown."""
    key, count = track.key, len(track.sources)
    if key["early_noise"]:  # earlier blocks were read with a poorer guess
        noise = key["noise"] * track.sources[track.anchor]["design"]["effect"]
        rescale(bank, count, noise / key["early_noise"])
    for turn in range(count):
        place = (track.anchor + 1 + turn) % count
        if track.sources[place]["size"]:
            reading = _reading(track, bank, place)
            if track.sources[place]["known"]:
                observe(bank, track.scratch, count, place, reading)
            else:
                introduce(bank, count, place, reading)


@jitable
def anchor_noise(track: Track, truth: float) -> tuple[float, float]:
    """Of one answer on the link's scale, with its degrees of freedom."""
    if track.maths.known_noise:
        return (answer_noise(track.maths, truth), NORMAL)
    return noise_of(track.maths, track.sources[track.anchor], track.key["noise"])


@jitable
def next_block(track: Track, time: float) -> None:
    read_block(track, track.bank)
    key, bank, sources, anchor = track.key, track.bank, track.sources, track.sources[track.anchor]
    is_early = anchor["design"]["rows"] < _FEW_ROWS
    key["early_noise"] = key["noise"] * anchor["design"]["effect"] * is_early
    for place in range(len(sources)):
        pair_up(sources[place], anchor, sources[place]["paired"])
    for place in range(len(sources)):
        close_block(track.maths, sources[place], time - key["now"])
        # Only now: a block that set its own weight would count for less when it has a rare event.
        note_effect(sources[place]["design"], effect_of(track.trackers, place, track.survey))
    key["blocks"] += 1.0
    step = (time - key["began"]) / key["blocks"]
    steps, checks = (time - key["now"]) / step, max(anchor["seen"], 1.0) / key["blocks"]
    noise = anchor_noise(track, belief(bank, len(sources), track.anchor)[0])[0]
    switch = 1.0 - math.exp(-_SWITCH * min(checks, _MOST_SWITCHES) * steps)
    stretch = step / key["step"] if key["step"] else 0.0
    move = Move(steps, stretch, key["noise"], noise / checks, switch)
    advance(bank, len(sources), track.anchor, move)
    key["now"], key["step"], key["block_rows"] = time, step, 0.0
    key["checks"], key["pace"] = min(checks, _MOST_JUMPS), pace(bank) * key["noise"]
    key["trend"] = belief(bank, len(sources), len(sources) + track.anchor)[0]
