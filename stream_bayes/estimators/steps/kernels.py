"""What the keyed steps do to one row and to many, made from the table's own functions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

from stream_bayes.estimators.steps.strays import (
    YOUNG_KEYS,
    YOUNG_ROWS,
    admits,
    discredited,
    is_far,
    is_outside,
)
from stream_bayes.families import FAMILIES
from stream_bayes.families.algebra import algebra, loader, scores
from stream_bayes.families.capabilities import Pools, Predicts
from stream_bayes.families.credibility import KEYS, MASS, add_to_pool
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids, Params, Stats
from stream_bayes.table.loops import Loop
from stream_bayes.table.memory import CLOCK, STEP, count_row, recall
from stream_bayes.table.model import Memory

# What all keys share is one array, since each argument of a compiled call costs more than a row's
# arithmetic. Its rows are the stated prior, the settings, and the two halves of the pool.
PRIOR, SETTINGS, TOTAL, WITHIN = range(4)
SPAN, TIMED, POOLED = range(3)

# Rows that come one at a time are interpreted for this long, and then repay loading Numba.
SINGLE_ROWS = 2_000

RowDetails: TypeAlias = tuple[float, float, float]  # size, weight and time
_load_half = loader(4)


class Kernels(NamedTuple):
    learn_one: Loop
    learn_plain: Kernel[[Floats, Floats, int, float], bool]
    learn_many: Loop
    estimate_one: Kernel[[Floats, Floats, int], tuple[float, float]]
    describe_many: Loop
    surprise_one: Kernel[[Floats, Floats, int, float, float], float]
    surprise_many: Loop


class _Catalogue(dict[str, Kernels]):
    """By "family memory weights". Steps hold only that name, so they pickle as plain data."""

    def __missing__(self, kind: str) -> Kernels:
        name, memory, weights = kind.split()
        family, survey = FAMILIES[name], weights == "survey"
        believed = _believed(family, survey)
        learning = _learning(family, survey, cast(Memory, memory))
        made = (*learning, *_estimating(family, believed), *_scoring(family, believed))
        kernels = (Kernel(each, SINGLE_ROWS, allocates=False) for each in made)
        return self.setdefault(kind, Kernels(*kernels))


KERNELS = _Catalogue()


@jitable
def _nothing(*_: Any) -> None:
    """Stands in for a capability that the family lacks, and that no step then asks for."""


def _pooling(family: Any, survey: bool) -> Callable[..., None]:
    if not issubclass(family, Pools):
        return _nothing
    read, effective = algebra(family, survey).read, algebra(family, survey).effective
    summary = family.summary

    @jitable
    def pool(shared: Floats, states: Floats, slot: int, row: Stats, more: RowDetails) -> None:
        size, weight, time = more
        news, span, half_lives = summary(effective(row)), shared[SETTINGS, SPAN], 0.0
        shared[WITHIN, KEYS] += states[slot, STEP] == 0.0
        if not shared[SETTINGS, POOLED] or news[0] <= 0.0:
            return
        own, rows = summary(read(states, slot)), 1.0 if survey else weight
        total, within = _load_half(shared, TOTAL), _load_half(shared, WITHIN)
        young = shared[TOTAL, STEP] < YOUNG_ROWS or (slot < YOUNG_KEYS and not own[0])
        if young and discredited(shared, WITHIN, total, slot, news):
            total, within = (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, within[KEYS])
        if not admits(shared, WITHIN, total, own, news):
            return
        if is_outside(total, own[0], own[1]):  # its mean would pass a stray on to the noise
            own = (0.0, 0.0, 0.0)
        if shared[SETTINGS, TIMED]:
            half_lives = (time - shared[TOTAL, CLOCK]) / span if shared[TOTAL, STEP] else 0.0
        elif span:  # the pool gets all keys' rows, and must reach as far back
            half_lives = 1.0 / (span * shared[WITHIN, KEYS])
        total, within = add_to_pool(total, within, own, news, rows, half_lives)
        for place in range(4):
            shared[TOTAL, place], shared[WITHIN, place] = total[place], within[place]
        count_row(shared, TOTAL, size, time)

    return pool


def _learning(family: Any, survey: bool, memory: Memory) -> tuple[Callable[..., Any], ...]:
    accepts, lift, pool = family.accepts, algebra(family, survey).lift, _pooling(family, survey)
    add_row = recall(algebra(family, survey), memory).add_row

    @jitable
    def learn(
        shared: Floats,
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slot: int,
        value: float,
        more: RowDetails,
    ) -> None:
        size, weight, time = more
        row = lift(value, size, weight)
        span = shared[SETTINGS, SPAN]
        timed = shared[SETTINGS, TIMED]
        pool(shared, states, slot, row, more)
        add_row(states, queues, nodes, slot, row, size, time, span, timed > 0.0)

    # Compiling renames a function, so a kernel cannot also be one that other kernels call.
    def learn_one(
        shared: Floats,
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slot: int,
        value: float,
        more: RowDetails,
    ) -> None:
        learn(shared, states, queues, nodes, slot, value, more)

    def learn_plain(shared: Floats, states: Floats, slot: int, value: float) -> bool:
        """For a bare value and no window. False, with nothing changed, if it is refused."""
        usable: bool = accepts(value, 1.0)
        if usable:
            learn(shared, states, states, states, slot, value, (1.0, 1.0, 0.0))
        return usable

    def learn_many(
        shared: Floats,
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slots: Ids,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Floats,
    ) -> None:
        for i in range(len(slots)):
            size, weight = sizes[i] if len(sizes) else 1.0, weights[i] if len(weights) else 1.0
            more = (size, weight, times[i] if len(times) else 0.0)
            if not math.isnan(values[i]):
                learn(shared, states, queues, nodes, slots[i], values[i], more)

    return learn_one, learn_plain, learn_many


@jitable
def _as_stated(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
    return stated


def _pooled_prior(family: type[Pools]) -> Callable[[Params, Stats, Stats, Stats], Params]:
    summary, from_pool = family.summary, family.pooled_prior

    @jitable
    def pooled_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        mass, average, _ = summary(stats)
        return stated if is_far(total, mass, average) else from_pool(stated, total, within, stats)

    return pooled_prior


def _believed(family: Any, survey: bool) -> Callable[[Floats, Floats, int], tuple[Params, float]]:
    posterior, read = family.posterior, algebra(family, survey).read
    load_prior, empty = loader(len(family.defaults)), algebra(family).empty
    pooled_prior = _pooled_prior(family) if issubclass(family, Pools) else _as_stated

    @jitable
    def believed(shared: Floats, states: Floats, slot: int) -> tuple[Params, float]:
        """A slot's posterior, and its number of observations."""
        stats = read(states, slot) if 0 <= slot < len(states) else empty
        prior, total = load_prior(shared, PRIOR), _load_half(shared, TOTAL)
        alone = shared[WITHIN, KEYS] == 1.0 and stats[0] > 0.0  # its rows would count twice
        if total[MASS] > 0.0 and not alone:
            prior = pooled_prior(prior, total, _load_half(shared, WITHIN), stats)
        return posterior(prior, stats), stats[0]

    return believed


def _estimating(family: Any, believed: Any) -> tuple[Callable[..., Any], ...]:
    moments = family.moments

    @jitable
    def estimate(shared: Floats, states: Floats, slot: int) -> tuple[float, float]:
        """The posterior's mean and standard deviation, with finite stand-ins where it has none."""
        params, n = believed(shared, states, slot)
        mean, variance, noise = moments(params)
        if not variance < math.inf:
            variance = (noise if noise < math.inf else 1.0) / (n + 1.0)
        return float(mean) if abs(mean) < math.inf else 0.0, math.sqrt(variance)

    def estimate_one(shared: Floats, states: Floats, slot: int) -> tuple[float, float]:
        return estimate(shared, states, slot)

    def describe_many(
        shared: Floats, states: Floats, slots: Ids, estimates: Floats, parameters: Floats
    ) -> None:
        for i in range(len(slots)):
            if len(estimates):
                estimates[0, i], estimates[1, i] = estimate(shared, states, slots[i])
            if len(parameters):
                params = believed(shared, states, slots[i])[0]
                for place in range(len(parameters)):
                    parameters[place, i] = params[place]

    return estimate_one, describe_many


def _scoring(family: Any, believed: Any) -> tuple[Callable[..., Any], ...]:
    if not issubclass(family, Predicts):
        return _nothing, _nothing
    likeliest, log_predictive = family.likeliest, scores(family).log_predictive

    @jitable
    def surprise(shared: Floats, states: Floats, slot: int, value: float, size: float) -> float:
        params, n = believed(shared, states, slot)
        usual = likeliest(params, size)
        ratio = log_predictive(params, usual, size) - log_predictive(params, value, size)
        if not math.isnan(ratio):
            return float(max(ratio, 0.0))
        # After n equal values there is no scale, and the rule of succession gives odds of n to 1.
        return math.log(n) if n > 1.0 and abs(value - usual) > 0.0 else 0.0

    def surprise_one(shared: Floats, states: Floats, slot: int, value: float, size: float) -> float:
        return surprise(shared, states, slot, value, size)

    def surprise_many(
        shared: Floats, states: Floats, slots: Ids, values: Floats, sizes: Floats, totals: Floats
    ) -> None:
        for i in range(len(slots)):
            if not math.isnan(values[i]):
                size = sizes[i] if len(sizes) else 1.0
                totals[i] += surprise(shared, states, slots[i], values[i], size)

    return surprise_one, surprise_many
