"""Coverage and width of the robust interval. Run: python -m scripts.simulate_dependence"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import signal, stats

from scripts.simulation import print_table
from stream_bayes.support.compiled import jitable
from stream_bayes.table.dependence.tracker import Dependence, widening

DATA = Path(__file__).parents[2] / "shared" / "data"


@jitable
def rate_variance(mean):
    return mean * (1.0 - mean)


@jitable
def count_variance(mean):
    return mean


@jitable
def wait_variance(mean):
    return mean * mean


VARIANCES = {"rate": rate_variance, "count": count_variance, "wait": wait_variance, "mean": None}


class Stream(NamedTuple):
    """`draw(rng, (keys, rows))` gives the totals, or (totals, sizes, weights)."""

    kind: str
    truth: float
    draw: Callable
    survey: bool = False


def autoregressive(rng, shape, correlation):
    shocks = rng.normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks)


def moving_sums(values, length):
    return signal.lfilter(np.ones(length), [1], values)[:, length:]


def switching(rng, shape, calm, burst):
    """True during bursts. Calm spells and bursts have these mean lengths."""
    redrawn = rng.random(shape) < 1 / calm + 1 / burst
    latest = np.maximum.accumulate(redrawn * np.arange(shape[1]), axis=1)
    return np.take_along_axis(rng.random(shape) < burst / (calm + burst), latest, axis=1)


def clustered(rng, shape, length):
    return np.repeat(rng.beta(1, 4, (shape[0], shape[1] // length + 1)), length, 1)[:, : shape[1]]


def with_trials(rng, shape, rate):
    trials = rng.integers(200, 3000, shape)
    return rng.binomial(trials, rate), trials, None


def with_exposures(rng, shape, rate):
    exposures = rng.lognormal(0, 1, shape)
    return rng.poisson(exposures * rate), exposures, None


def weighted(rng, values):
    return values, None, rng.lognormal(0, 0.7, values.shape)


def longer(shape, rows):
    return shape[0], shape[1] + rows


INDEPENDENT = {
    "rate 0.3": Stream("rate", 0.3, lambda r, s: r.random(s) < 0.3),
    "rate 0.01": Stream("rate", 0.01, lambda r, s: r.random(s) < 0.01),
    "rate, trials": Stream("rate", 0.1, lambda r, s: with_trials(r, s, 0.1)),
    "rate, survey weights": Stream("rate", 0.3, lambda r, s: weighted(r, r.random(s) < 0.3), True),
    "counts 4": Stream("count", 4, lambda r, s: r.poisson(4, s)),
    "counts 0.02": Stream("count", 0.02, lambda r, s: r.poisson(0.02, s)),
    "counts, exposures": Stream("count", 3, lambda r, s: with_exposures(r, s, 3)),
    "waits": Stream("wait", 2, lambda r, s: r.exponential(2, s)),
    "means": Stream("mean", 1e9, lambda r, s: r.normal(1e9, 1, s)),
    "means, lognormal": Stream("mean", np.exp(0.5), lambda r, s: r.lognormal(0, 1, s)),
    "means, survey weights": Stream("mean", 0, lambda r, s: weighted(r, r.normal(size=s)), True),
}
DEPENDENT = {
    "means, AR 0.2": Stream("mean", 0, lambda r, s: autoregressive(r, s, 0.2)),
    "means, AR 0.5": Stream("mean", 0, lambda r, s: autoregressive(r, s, 0.5)),
    "means, AR 0.8": Stream("mean", 0, lambda r, s: autoregressive(r, s, 0.8)),
    "means, AR 0.95": Stream("mean", 0, lambda r, s: autoregressive(r, s, 0.95)),
    "means, AR 0.8, survey weights": Stream(
        "mean", 0, lambda r, s: weighted(r, autoregressive(r, s, 0.8)), True
    ),
    "means, frequency weights": Stream(
        "mean", 0, lambda r, s: (r.normal(size=s), None, r.integers(1, 10, s))
    ),
    "means, sums of 20": Stream(
        "mean", 0, lambda r, s: moving_sums(r.normal(size=longer(s, 20)), 20)
    ),
    "counts, sums of 10": Stream(
        "count", 20, lambda r, s: moving_sums(r.poisson(2, longer(s, 10)), 10)
    ),
    "rate, AR 0.5": Stream("rate", 0.5, lambda r, s: autoregressive(r, s, 0.5) > 0),
    "waits, AR 0.8": Stream("wait", 1, lambda r, s: -stats.norm.logsf(autoregressive(r, s, 0.8))),
    "rate, bursts of 10": Stream(
        "rate", 0.14, lambda r, s: r.random(s) < 0.02 + 0.48 * switching(r, s, 30, 10)
    ),
    "rate, bursts of 50": Stream(
        "rate", 0.039, lambda r, s: r.random(s) < 0.01 + 0.29 * switching(r, s, 450, 50)
    ),
    "rate, spells of 200": Stream(
        "rate", 0.06, lambda r, s: r.random(s) < 0.02 + 0.08 * switching(r, s, 200, 200)
    ),
    "rate, clusters of 10": Stream("rate", 0.2, lambda r, s: r.random(s) < clustered(r, s, 10)),
    "rate, beta-binomial": Stream("rate", 0.1, lambda r, s: with_trials(r, s, r.beta(5, 45, s))),
    "counts, negative binomial": Stream("count", 4, lambda r, s: r.negative_binomial(1, 0.2, s)),
    "counts, 1.5 times Poisson": Stream("count", 4, lambda r, s: r.negative_binomial(8, 2 / 3, s)),
    "counts, gamma rates, exposures": Stream(
        "count", 3, lambda r, s: with_exposures(r, s, r.gamma(2, 1.5, s))
    ),
    "counts, lognormal rates": Stream(
        "count", np.exp(1.72), lambda r, s: r.poisson(r.lognormal(1, 1.2, s))
    ),
    "waits, lognormal 1": Stream("wait", np.exp(0.5), lambda r, s: r.lognormal(0, 1, s)),
    "waits, lognormal 1.5": Stream("wait", np.exp(1.125), lambda r, s: r.lognormal(0, 1.5, s)),
}


def cookie_cats():
    rounds = pl.read_csv(DATA / "experiments" / "cookie-cats.csv.gz")["sum_gamerounds"].to_numpy()
    return Stream("count", rounds.mean(), lambda r, s: r.choice(rounds, s))


def interval(kind, total, size, factor, noise=None):
    """The 95% interval under a default prior, widened by `factor`."""
    tails = np.array([0.025, 0.975]).reshape(2, *[1] * np.ndim(total))
    if kind == "mean":
        return total / size + factor * np.sqrt(noise / (size - 1)) * stats.t.ppf(tails, size - 1)
    total, size = total / factor**2, size / factor**2
    if kind == "rate":
        return stats.beta.ppf(tails, 1 + total, 1 + size - total)
    if kind == "count":
        return stats.gamma.ppf(tails, 0.5 + total) / size
    return total / stats.gamma.isf(tails, size)


def track(stream, columns, shards, **memory):
    """The design effects of keys whose rows were taken in by this many shards, and merged."""
    keys, rows = columns[0].shape
    merged = Dependence(VARIANCES[stream.kind], survey=stream.survey, **memory)
    for part in np.array_split(np.arange(rows), shards):
        shard = Dependence(VARIANCES[stream.kind], survey=stream.survey, **memory)
        slots = np.repeat(np.arange(keys), len(part))
        shard.update(slots, *(column[:, part].ravel() for column in columns), report=False)
        if shards == 1:
            return shard.read(np.arange(keys))
        merged.merge(np.arange(keys), shard)
    return merged.read(np.arange(keys))


def simulate(stream, rows, keys, shards=1, seed=1, **memory):
    """Exact coverage, robust coverage, mean ratio of their widths, and median design effect."""
    drawn = stream.draw(np.random.default_rng(seed), (keys, rows))
    columns = drawn if isinstance(drawn, tuple) else (drawn, None, None)
    columns = [np.ones((keys, rows)) if given is None else given * 1.0 for given in columns]
    effects = track(stream, columns, shards, **memory)
    totals, sizes, weights = columns
    age = np.arange(rows)[::-1]
    kept = weights * 0.5 ** (age / memory.get("half_life", np.inf))
    kept *= age < memory.get("window", np.inf)
    if stream.survey:
        kept *= ((kept * sizes).sum(1) / (kept * weights * sizes).sum(1))[:, None]
    total, size = (kept * totals).sum(1), (kept * sizes).sum(1)
    noise = (kept * (totals - (total / size)[:, None]) ** 2).sum(1) / size
    exact = interval(stream.kind, total, size, 1.0, noise)
    robust = interval(stream.kind, total, size, widening(*effects), noise)
    covered = [np.mean((low <= stream.truth) & (stream.truth <= up)) for low, up in (exact, robust)]
    width = np.mean((robust[1] - robust[0]) / (exact[1] - exact[0]))
    return *covered, width, np.median(effects.design_effect)


def step_delay(before, keys=200, trials=1, **memory):
    """Median rows until the exact and the robust lower bounds pass 5%, once 1% has become 20%."""
    rows = before + max(before, 1000)
    rates = np.where(np.arange(rows) < before, 0.01, 0.2)
    totals = np.random.default_rng(1).binomial(trials, rates, (keys, rows)) * 1.0
    sizes = np.full((keys, rows), float(trials))
    slots = np.repeat(np.arange(keys), rows)
    effects = Dependence(rate_variance, **memory).update(slots, totals.ravel(), sizes.ravel())
    sums = signal.lfilter(
        [1], [1, -(0.5 ** (1 / memory.get("half_life", np.inf)))], [totals, sizes]
    )
    if window := memory.get("window"):
        sums[..., window:] -= sums[..., :-window].copy()
    delays = []
    for factor in (1.0, widening(*effects).reshape(keys, rows)):
        total, size = (sums / factor**2)[..., before:]
        passed = stats.beta.cdf(0.05, 1 + total, 1 + size - total) < 0.025
        delays.append(np.median(np.where(passed.any(1), passed.argmax(1) + 1, np.inf)))
    return delays


def false_decisions(stream, rows=5000, tests=400):
    """The shares of A/A tests that a normal-mixture sequential test at 5% ever decides, looking
    after every row from the 20th: on the model's variance, and on the widened one."""
    totals = stream.draw(np.random.default_rng(1), (2 * tests, rows)) * 1.0
    slots = np.repeat(np.arange(2 * tests), rows)
    effects = Dependence(VARIANCES[stream.kind]).update(slots, totals.ravel())
    n = np.arange(1, rows + 1)
    means = totals.cumsum(1) / n
    assumed = VARIANCES[stream.kind]
    noise = assumed(means) if assumed else (totals**2).cumsum(1) / n - means**2
    shares = []
    for inflation in (1.0, widening(*effects).reshape(totals.shape) ** 2):
        variance = noise * inflation / n
        z2 = (means[:tests] - means[tests:]) ** 2 / (variance[:tests] + variance[tests:] + 1e-300)
        evidence = 0.5 * (z2 * n / (n + 100) - np.log1p(n / 100))
        shares.append(np.mean((evidence[:, 20:] > np.log(20)).any(1)))
    return shares


SETTINGS = {
    "10 rows": {"rows": 10, "keys": 2000},
    "30": {"rows": 30, "keys": 2000},
    "100": {"rows": 100, "keys": 2000},
    "1,000": {"rows": 1000, "keys": 2000},
    "10,000": {"rows": 10_000, "keys": 500},
    "100,000": {"rows": 100_000, "keys": 100},
    "half-life 300": {"rows": 2000, "keys": 500, "half_life": 300},
    "window 1,000": {"rows": 2300, "keys": 500, "window": 1000},
    "3,000 in 7 shards": {"rows": 3000, "keys": 500, "shards": 7},
}
STEPS = {
    "300 rows before": {"before": 300},
    "3,000 rows before": {"before": 3000},
    "half-life 100": {"before": 1000, "half_life": 100},
    "half-life 1,000": {"before": 4000, "half_life": 1000},
    "window 100": {"before": 1090, "window": 100},
    "window 1,000": {"before": 2300, "window": 1000},
}


def table_of(streams, cell):
    lines = (
        [name, *(cell(*simulate(stream, **setting)) for setting in SETTINGS.values())]
        for name, stream in streams.items()
    )
    print_table(["Stream", *SETTINGS], lines)


def main():
    dependent = DEPENDENT | ({"Cookie Cats' rounds": cookie_cats()} if DATA.exists() else {})
    print("Independent rows: mean width over the exact interval's\n")
    table_of(INDEPENDENT, lambda exact, robust, width, effect: f"{width:.3f}")
    print("\nDependent rows: exact and robust coverage in %, and the median design effect\n")
    table_of(dependent, lambda old, new, _, effect: f"{100 * old:.0f} {100 * new:.0f} {effect:.1f}")
    print("\nFrom 1% to 20%: rows until the exact and the robust lower bounds pass 5%\n")
    lines = (
        [name, *("{:.0f} {:.0f}".format(*step_delay(trials=n, **step)) for n in (1, 100))]
        for name, step in STEPS.items()
    )
    print_table(["Memory", "1 trial a row", "100 trials a row"], lines)
    print("\nA/A tests decided\n")
    names = ("AR 0.8", "sums of 10", "bursts of 10", "bursts of 50", "negative binomial", "rounds")
    lines = (
        [name, *(f"{share:.1%}" for share in false_decisions(stream))]
        for name, stream in dependent.items()
        if name.endswith(names)
    )
    print_table(["Stream", "Exact", "Robust"], lines)


if __name__ == "__main__":
    main()
