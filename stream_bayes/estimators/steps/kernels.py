"""What the keyed steps do to one row and to many, made from the engine's own functions."""

import math
from typing import NamedTuple, TypeAlias, cast

from stream_bayes.estimators.steps.pool import KEYS, pool
from stream_bayes.families import FAMILIES
from stream_bayes.families.base import Params
from stream_bayes.families.derived import derived
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.loops import Loop
from stream_bayes.table.memory import CLOCK, STEP, count_row, load, recall, store
from stream_bayes.table.model import Memory

# A table's first rows are reserved. UNSEEN stays empty, and stands in for any key with no slot.
# The settings and the pool live there because each further argument of a compiled call would cost
# more than a row's arithmetic.
UNSEEN, SETTINGS, TOTAL, WITHIN, FIRST_SLOT = range(5)
# SETTINGS holds the stated prior, and then these.
SPAN, TIMED, SURVEY, POOLED = range(4, 8)

# Rows that come one at a time are interpreted for this long, and then repay loading Numba.
SINGLE_ROWS = 2_000

RowDetails: TypeAlias = tuple[float, float, float]  # size, weight and time


class Kernels(NamedTuple):
    learn_one: Loop
    learn_plain: Kernel[[Floats, int, float], bool]
    learn_many: Loop
    estimate_one: Kernel[[Floats, int], tuple[float, float]]
    describe_many: Loop
    surprise_one: Kernel[[Floats, int, float, float], float]
    surprise_many: Loop


class _Catalogue(dict[str, Kernels]):
    """By "family memory". Steps hold only that name, so they pickle and weigh as plain data."""

    def __missing__(self, name: str) -> Kernels:
        family, memory = name.split()
        return self.setdefault(name, _build(family, cast(Memory, memory)))


KERNELS = _Catalogue()


def _build(name: str, memory: Memory) -> Kernels:
    family = FAMILIES[name]
    accepts, lift, scale = family.accepts, family.lift, family.scale
    posterior, moments = family.posterior, family.moments
    kish, log_predictive = derived(family).kish, derived(family).log_predictive
    take, (add_to_pool, prior_of) = recall(family, memory).take, pool(family)
    normal, binomial = name == "normal_gamma", name == "beta_binomial"
    poisson, size_slot = name == "gamma_poisson", family.size_slot

    @jitable
    def learn(
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slot: int,
        value: float,
        size: float,
        weight: float,
        time: float,
    ) -> None:
        row, timed = lift(value, size, weight), states[SETTINGS, TIMED] > 0.0
        span = states[SETTINGS, SPAN]
        states[WITHIN, KEYS] += states[slot, STEP] == 0.0
        if states[SETTINGS, POOLED] and row[size_slot] > 0.0:
            own, news, count, half_lives = load(states, slot), row, weight, 0.0
            if states[SETTINGS, SURVEY]:  # the weights' scale must not matter
                own, news, count = kish(own), scale(row, 1.0 / weight), 1.0
            if timed and states[TOTAL, STEP]:
                half_lives = (time - states[TOTAL, CLOCK]) / span
            elif span and not timed:  # the pool gets all keys' rows, and must reach as far back
                half_lives = 1.0 / (span * states[WITHIN, KEYS])
            total, within = load(states, TOTAL), load(states, WITHIN)
            total, within = add_to_pool(total, within, own, news, count, half_lives)
            store(states, TOTAL, total)
            store(states, WITHIN, within)
            count_row(states, TOTAL, size, time)
        now = time if timed else states[slot, STEP] + 1.0
        take(states, queues, nodes, slot, row, now, span, timed)
        count_row(states, slot, size, time)

    def learn_many(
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
            time = times[i] if len(times) else 0.0
            if not math.isnan(values[i]):
                learn(states, queues, nodes, slots[i], values[i], size, weight, time)

    @jitable
    def believed(states: Floats, slot: int) -> tuple[Params, float]:
        """A slot's posterior, and its number of observations."""
        stats = load(states, slot if slot < len(states) else UNSEEN)
        if states[SETTINGS, SURVEY]:
            stats = kish(stats)
        total, within = load(states, TOTAL), load(states, WITHIN)
        prior = prior_of(load(states, SETTINGS)[:4], total, within, stats)
        return posterior(prior, stats), stats[0]

    @jitable
    def estimate(states: Floats, slot: int) -> tuple[float, float]:
        """The posterior's mean and standard deviation, with finite stand-ins where it has none."""
        params, n = believed(states, slot)
        mean, variance, noise = moments(params)
        if not variance < math.inf:
            variance = (noise if noise < math.inf else 1.0) / (n + 1.0)
        return float(mean) if abs(mean) < math.inf else 0.0, math.sqrt(variance)

    def describe_many(states: Floats, slots: Ids, estimates: Floats, parameters: Floats) -> None:
        for i in range(len(slots)):
            if len(estimates):
                estimates[0, i], estimates[1, i] = estimate(states, slots[i])
            if len(parameters):
                params = believed(states, slots[i])[0]
                for place in range(len(parameters)):
                    parameters[place, i] = params[place]

    @jitable
    def likeliest(params: Params, size: float) -> float:
        """The predictive's mode."""
        if binomial:
            if min(params[0], params[1]) <= 1.0:
                return size if params[0] > params[1] else 0.0
            return min((size + 1.0) * (params[0] - 1.0) // (params[0] + params[1] - 2.0), size)
        if poisson and params[1] > 0.0:
            return max(size * (params[0] - 1.0) // params[1], 0.0)
        return params[0] if normal else 0.0

    @jitable
    def surprise(states: Floats, slot: int, value: float, size: float) -> float:
        params, n = believed(states, slot)
        usual = likeliest(params, size)
        ratio = log_predictive(params, usual, size) - log_predictive(params, value, size)
        if not math.isnan(ratio):
            return float(max(ratio, 0.0))
        # After n equal values there is no scale, and the rule of succession gives odds of n to 1.
        return math.log(n) if n > 1.0 and abs(value - usual) > 0.0 else 0.0

    def surprise_many(
        states: Floats, slots: Ids, values: Floats, sizes: Floats, totals: Floats
    ) -> None:
        for i in range(len(slots)):
            if not math.isnan(values[i]):
                totals[i] += surprise(states, slots[i], values[i], sizes[i] if len(sizes) else 1.0)

    # Compiling renames a function, so a kernel cannot also be one that other kernels call.
    def learn_one(
        states: Floats, queues: Floats, nodes: Floats, slot: int, value: float, more: RowDetails
    ) -> None:
        learn(states, queues, nodes, slot, value, *more)

    def estimate_one(states: Floats, slot: int) -> tuple[float, float]:
        return estimate(states, slot)

    def surprise_one(states: Floats, slot: int, value: float, size: float) -> float:
        return surprise(states, slot, value, size)

    def learn_plain(states: Floats, slot: int, value: float) -> bool:
        """For a bare value and no window. False, with nothing changed, if it is refused."""
        usable: bool = accepts(value, 1.0)
        if usable:
            learn(states, states, states, slot, value, 1.0, 1.0, 0.0)
        return usable

    return Kernels(
        Kernel(learn_one, SINGLE_ROWS),
        Kernel(learn_plain, SINGLE_ROWS),
        Kernel(learn_many, SINGLE_ROWS),
        Kernel(estimate_one, SINGLE_ROWS),
        Kernel(describe_many, SINGLE_ROWS),
        Kernel(surprise_one, SINGLE_ROWS),
        Kernel(surprise_many, SINGLE_ROWS),
    )
