"""A source's rows in the current block, and what is remembered of its earlier blocks."""

from stream_bayes.analysis.audit.averages import Maths
from stream_bayes.analysis.audit.caution import DESIGN
from stream_bayes.analysis.audit.evidence import (
    FINDING,
    NORMAL,
    Record,
    Records,
    Row,
    record,
    wary_noise,
)
from stream_bayes.analysis.audit.screen import SCREEN
from stream_bayes.special.means import pool_means
from stream_bayes.support.compiled import jitable

# Sums over the blocks in which both a source and the anchor had rows. `total` is the source's and
# `both` adds the anchor's. `expected` is what `total` would be if the two had one rate per block.
_PAIRED = record("size", "anchor_size", "total", "both", "expected")
SOURCE = record(
    # The block. Sizes include weights, and `squares` are deviations from the average.
    *("rows", "size", "average", "squares"),
    "weight",  # the mean survey weight of a unit of size, or else 1
    "delay",  # the sum of each row's size times how late it came
    "tried",  # the size when the filters last tried the block
    *("timely_size", "timely_total"),  # without rows that are late, or left from earlier blocks
    # Earlier blocks.
    "known",  # 1 once the filters have the source's level
    "seen",  # answers
    *("scatter", "freedom", "last_average", "last_n"),  # for a noise that is not known
    *("expected", "doubt", "noise"),  # the latest average, and its and one answer's variances
    paired=_PAIRED,
    paired_now=_PAIRED,  # with the current block
    design=DESIGN,  # of the rows around their level
    screen=SCREEN,
    found=FINDING,
)

_FADE, _REMEMBERED = 0.99, 100.0  # per block, once the noise rests on this many answers
_ONE_ANSWER = 10.0  # a lone row with more weight than this is taken for a mean of many
_EVENTS_TO_START = 3.0  # and as many non-events: with fewer, log odds are far from Gaussian


@jitable
def add_row(source: Record, row: Row, survey: bool, lateness: float) -> None:
    value, size, weight = row
    pooled = pool_means(source["size"], source["average"], weight * size, value / size)
    source["size"], source["average"], between = pooled
    source["squares"] += between
    source["rows"] += 1.0
    if survey:
        source["weight"] += (weight - source["weight"]) * (weight * size / source["size"])
    else:
        source["weight"] = 1.0
    source["delay"] += weight * size * lateness
    if lateness <= 0.0:
        source["timely_size"] += weight * size
        source["timely_total"] += weight * value


@jitable
def block_n(source: Record) -> float:
    """Kish's effective size. Weights are scaled over many blocks, as a block of one row would lose
    its weight."""
    return float(source["size"] / source["design"]["weight"]) if source["size"] else 0.0


@jitable
def answers(maths: Maths, source: Record) -> float:
    n = block_n(source)
    return float(n * source["average"] + 0.5) if maths.exposed and n else n


@jitable
def too_few_events(maths: Maths, source: Record) -> bool:
    rarer = min(source["average"], maths.ceiling - source["average"])
    return maths.known_noise and bool(block_n(source) * rarer < _EVENTS_TO_START)


@jitable
def scatter_of(source: Record) -> tuple[float, float]:
    """Squared deviations with their degrees of freedom, this block included."""
    scatter, freedom, n = source["scatter"], source["freedom"], block_n(source)
    if source["rows"] > 1.0:
        weight = source["weight"]
        return (scatter + source["squares"] / weight, freedom + max(source["size"] / weight - 1, 0))
    if n > 0.0 and source["last_n"] > 0.0:  # a lone row is held against the block before
        gap = source["average"] - source["last_average"]
        return (scatter + gap * gap / (1.0 / n + 1.0 / source["last_n"]), freedom + 1.0)
    return (scatter, freedom)


@jitable
def typical_noise(sources: Records) -> float:
    total = weights = 0.0
    for source in sources:
        scatter, freedom = scatter_of(source)
        if freedom > 0.0:
            total += min(freedom, 30.0) * scatter / freedom
            weights += min(freedom, 30.0)
    return total / weights if weights else 0.0


@jitable
def noise_of(maths: Maths, source: Record, typical: float) -> tuple[float, float]:
    """What multiplies the family's unit variance, and its degrees of freedom."""
    if maths.known_noise:
        return (1.0, NORMAL)
    scatter, freedom = scatter_of(source)
    return (wary_noise(scatter / freedom if freedom else 0.0, freedom, typical), freedom)


@jitable
def outlying_variance(source: Record, variance: float) -> float:
    """What a block's own scatter adds to its mean's variance, where it holds an outlier."""
    scatter, freedom = scatter_of(source)
    n, added = block_n(source), freedom - source["freedom"]
    if added <= 0.0 or (source["rows"] == 1.0 and n > _ONE_ANSWER):
        return 0.0
    return max(float(scatter - source["scatter"]) / (added * n * 3.0) - variance, 0.0)


@jitable
def pair_up(source: Record, anchor: Record, into: Record) -> None:
    """Add this block to the sums over those that the source has shared with the anchor."""
    size = total = expected = anchor_size = anchor_total = 0.0
    if source["timely_size"] and anchor["timely_size"]:
        own, trusted = source["design"]["weight"], anchor["design"]["weight"]
        size, anchor_size = source["timely_size"] / own, anchor["timely_size"] / trusted
        total, anchor_total = source["timely_total"] / own, anchor["timely_total"] / trusted
        expected = (total + anchor_total) * (size / (size + anchor_size))
    sums = source["paired"]
    into["size"], into["anchor_size"] = sums["size"] + size, sums["anchor_size"] + anchor_size
    into["total"], into["both"] = sums["total"] + total, sums["both"] + total + anchor_total
    into["expected"] = sums["expected"] + expected


@jitable
def paired_test(maths: Maths, source: Record, anchor: Record) -> tuple[float, float]:
    """A bias's squared z score, and the answers that it rests on, from rows of the same times.
    Unlike levels, these need no events."""
    sums = source["paired_now"]
    pair_up(source, anchor, sums)
    size, anchor_size, expected = sums["size"], sums["anchor_size"], sums["expected"]
    anchors = sums["both"] - expected
    if min(expected, anchors) <= 0.0:
        return (0.0, 0.0)
    misfit = maths.deviance(sums["total"], size, expected / size)
    misfit += maths.deviance(sums["both"] - sums["total"], anchor_size, anchors / anchor_size)
    own, trusted = (expected, anchors) if maths.exposed else (size, anchor_size)
    variance = source["design"]["effect"] / own + anchor["design"]["effect"] / trusted
    return (misfit * (1.0 / own + 1.0 / trusted) / variance, 1.0 / variance)


@jitable
def close_block(maths: Maths, source: Record, elapsed: float) -> None:
    source["tried"] = source["timely_size"] = source["timely_total"] = 0.0
    if not source["size"] or (too_few_events(maths, source) and not source["known"]):
        source["delay"] += elapsed * source["size"]  # its rows wait for the next block
        return
    fade = _FADE if source["seen"] > _REMEMBERED else 1.0
    if not maths.known_noise:
        scatter, freedom = scatter_of(source)
        source["scatter"], source["freedom"] = fade * scatter, fade * freedom
        source["last_average"], source["last_n"] = source["average"], block_n(source)
    source["seen"] += answers(maths, source)
    source["design"]["weighted_size"] *= fade
    source["known"] = 1.0
    source["rows"] = source["size"] = source["squares"] = source["delay"] = 0.0
