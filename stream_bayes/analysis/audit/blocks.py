"""A source's rows in the current block, and what is remembered of its earlier blocks."""

from stream_bayes.analysis.audit.design import DESIGN_WIDTH, EXCESS
from stream_bayes.analysis.audit.evidence import (
    FINDINGS,
    NORMAL,
    bayes_factor,
    deviance,
    wary_noise,
)
from stream_bayes.analysis.shapes import (
    BETA,
    EMPTY,
    GAMMA,
    STUDENT,
    load,
    store,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Stats

# A source has the statistics of its rows in the block. Counts have their exposure both as the n
# and as the failures. Then come:
ROWS, LAG, TRIED = 5, 6, 7  # their number, their weighted delay, and their weight when tried
KNOWN, SEEN = 8, 9  # whether the filters have its level; its observations in earlier blocks
_WEIGHTS, _SQUARES = 10, 11  # recent sums of weights and their squares, for Kish's effective n
_SCATTER, _SCATTER_FREEDOM, _LAST_MEAN, _LAST_N = 12, 13, 14, 15  # for the noise of a mean
YES, NO = 16, 17  # a rate's successes and failures in this block, without late or waiting rows
_PAIRED = 18  # five sums over the blocks that it shared with the anchor
DESIGN = 23
FOUND = DESIGN + DESIGN_WIDTH  # its latest findings
SOURCE_WIDTH = FOUND + FINDINGS

_FADE, _REMEMBERED = 0.99, 100.0  # per block, once the noise rests on this many observations
_ONE_ANSWER = 10.0  # a lone row with more weight than this is taken for a mean of many
_EVENTS_TO_START = 3.0  # successes, and failures: with fewer, log odds are far from Gaussian


@jitable
def block_n(sources: Floats, at: int, survey: bool) -> float:
    """Survey weights are scaled over many blocks, as a block of one row would lose its weight."""
    n: float = sources[at, 0]
    if survey and n > 0.0:
        n *= (sources[at, _WEIGHTS] + n) / (sources[at, _SQUARES] + sources[at, 4])
        n /= 1.0 + sources[at, DESIGN + EXCESS]
    return n


@jitable
def answers(shape: int, sources: Floats, at: int, survey: bool) -> float:
    """The block's observations. For counts, whose exposure has any unit, these are the events."""
    n = block_n(sources, at, survey)
    return float(sources[at, 1] * (n / sources[at, 0]) + 0.5) if shape == GAMMA and n else n


@jitable
def scatter_of(sources: Floats, at: int, survey: bool) -> tuple[float, float]:
    """A mean's squared deviations with their degrees of freedom, this block included."""
    scatter, freedom = sources[at, _SCATTER], sources[at, _SCATTER_FREEDOM]
    n = block_n(sources, at, survey)
    if sources[at, ROWS] > 1.0:
        own = sources[at, 0] ** 2 / sources[at, 4] if survey else n
        return (scatter + sources[at, 2] * own / sources[at, 0], freedom + max(own - 1.0, 0.0))
    if n > 0.0 and sources[at, _LAST_N] > 0.0:  # a lone row is held against the block before
        gap = sources[at, 1] - sources[at, _LAST_MEAN]
        return (scatter + gap * gap / (1.0 / n + 1.0 / sources[at, _LAST_N]), freedom + 1.0)
    return (scatter, freedom)


@jitable
def typical_noise(sources: Floats, first: int, count: int, survey: bool) -> float:
    total = weights = 0.0
    for at in range(first, first + count):
        scatter, freedom = scatter_of(sources, at, survey)
        if freedom > 0.0:
            total += min(freedom, 30.0) * scatter / freedom
            weights += min(freedom, 30.0)
    return total / weights if weights else 0.0


@jitable
def mean_noise(sources: Floats, at: int, survey: bool, typical: float) -> tuple[float, float]:
    scatter, freedom = scatter_of(sources, at, survey)
    return (wary_noise(scatter / freedom if freedom else 0.0, freedom, typical), freedom)


@jitable
def outlying_variance(sources: Floats, at: int, survey: bool, variance: float) -> float:
    """What a block's own scatter adds to its mean's variance, where it holds an outlier."""
    scatter, freedom = scatter_of(sources, at, survey)
    n, added = block_n(sources, at, survey), freedom - sources[at, _SCATTER_FREEDOM]
    if added <= 0.0 or (sources[at, ROWS] == 1.0 and n > _ONE_ANSWER):
        return 0.0
    return max(float(scatter - sources[at, _SCATTER]) / (added * n * 3.0) - variance, 0.0)


@jitable
def _paired(shape: int, sources: Floats, at: int, anchor: int, survey: bool) -> Stats:
    """With this block: the source's surplus of successes, and then the successes and failures
    that it and the anchor would expect if they shared each block's rate."""
    surplus, its_yes, its_no, yes, no = load(sources[:, _PAIRED:], at)
    n, trusted = sources[at, NO], sources[anchor, NO]
    if shape == BETA:
        n, trusted = n + sources[at, YES], trusted + sources[anchor, YES]
    if n <= 0.0 or trusted <= 0.0:
        return (surplus, its_yes, its_no, yes, no)
    own, anchors = sources[at, YES] / n, sources[anchor, YES] / trusted
    n *= block_n(sources, at, survey) / sources[at, 0]
    trusted *= block_n(sources, anchor, survey) / sources[anchor, 0]
    rate = (n * own + trusted * anchors) / (n + trusted)
    its_yes, yes = its_yes + n * rate, yes + trusted * rate
    if shape == BETA:
        its_no, no = its_no + n * (1.0 - rate), no + trusted * (1.0 - rate)
    return (surplus + n * (own - rate), its_yes, its_no, yes, no)


@jitable
def paired_odds(shape: int, sources: Floats, at: int, anchor: int, survey: bool) -> float:
    """The odds of a bias from rows of the same times. Unlike log odds, these need no events."""
    surplus, its_yes, its_no, yes, no = _paired(shape, sources, at, anchor, survey)
    if min(yes + no, its_yes + its_no) <= 0.0:
        return 0.0
    misfit = deviance(its_yes + surplus, its_yes) + deviance(yes - surplus, yes)
    if shape == BETA:
        misfit += deviance(its_no - surplus, its_no) + deviance(no + surplus, no)
    return bayes_factor(misfit, 1.0 / (1.0 / (yes + no) + 1.0 / (its_yes + its_no)), NORMAL)


@jitable
def close_pair(shape: int, sources: Floats, at: int, anchor: int, survey: bool) -> None:
    store(sources[:, _PAIRED:], at, _paired(shape, sources, at, anchor, survey))


@jitable
def too_few_events(shape: int, yes: float, no: float) -> bool:
    return (min(yes, no) if shape == BETA else yes) < _EVENTS_TO_START


@jitable
def close_block(shape: int, sources: Floats, at: int, survey: bool, elapsed: float) -> None:
    n = block_n(sources, at, survey)
    scale = n / sources[at, 0] if n > 0.0 else 0.0
    too_few = shape != STUDENT and too_few_events(
        shape, sources[at, 1] * scale, sources[at, 2] * scale
    )
    sources[at, TRIED] = sources[at, YES] = sources[at, NO] = 0.0
    if n <= 0.0 or (too_few and not sources[at, KNOWN]):
        sources[at, LAG] += elapsed * sources[at, 0]  # its rows wait for the next block
        return
    fade = _FADE if sources[at, SEEN] > _REMEMBERED else 1.0
    if shape == STUDENT:
        scatter, freedom = scatter_of(sources, at, survey)
        sources[at, _SCATTER], sources[at, _SCATTER_FREEDOM] = fade * scatter, fade * freedom
        sources[at, _LAST_MEAN], sources[at, _LAST_N] = sources[at, 1], n
    sources[at, SEEN] += answers(shape, sources, at, survey)
    if survey:
        sources[at, _WEIGHTS] = fade * (sources[at, _WEIGHTS] + sources[at, 0])
        sources[at, _SQUARES] = fade * (sources[at, _SQUARES] + sources[at, 4])
    sources[at, KNOWN] = 1.0
    sources[at, ROWS] = sources[at, LAG] = 0.0
    store(sources, at, EMPTY)
