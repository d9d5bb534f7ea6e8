"""False alarms and delays of `ChangeDetector`. Run: python -m scripts.simulate_changes"""

import numpy as np
from river import drift
from scipy import signal

from scripts.simulation import print_table
from stream_bayes import BetaBinomial, ChangeDetector, GammaExponential, GammaPoisson, NormalGamma


def moving_sums(g, n):
    return np.convolve(g.normal(size=n + 4), np.ones(5), "valid")


def autoregressive(g, n):
    return signal.lfilter([1], [1, -0.8], g.normal(size=n + 100))[100:]


def cycle(n, period):
    return np.sin(np.arange(n) * 2 * np.pi / period)


def bursts(g, n):
    """Runs of about 20 rows in which the rate is 30% and not 1%, about 200 rows apart."""
    lengths = g.geometric([1 / 200, 1 / 20], (n // 100 + 20, 2))
    return g.random(n) < np.repeat(np.resize([0.01, 0.3], lengths.size), lengths.ravel())[:n]


def swinging_counts(g, n):
    return g.poisson(10 * np.exp(0.3 * autoregressive(g, n)))


def shifting_noise(g, n):
    return g.normal(size=n) * np.repeat(g.choice([1, 3], n // 500 + 1), 500)[:n]


STEADY = {
    "Events at 1%": (BetaBinomial, lambda g, n: g.random(n) < 0.01),
    "Events at 50%": (BetaBinomial, lambda g, n: g.random(n) < 0.5),
    "Events in bursts": (BetaBinomial, bursts),
    "Poisson counts": (GammaPoisson, lambda g, n: g.poisson(3, n)),
    "Counts with 21 times the variance": (GammaPoisson, lambda g, n: g.poisson(g.gamma(5, 20, n))),
    "Counts whose log rate is AR(1)": (GammaPoisson, swinging_counts),
    "Counts with a cycle of 288": (GammaPoisson, lambda g, n: g.poisson(20 + 15 * cycle(n, 288))),
    "Exponential waits": (GammaExponential, lambda g, n: g.exponential(size=n)),
    "Normal values": (NormalGamma, lambda g, n: g.normal(size=n)),
    "Lognormal values": (NormalGamma, lambda g, n: g.lognormal(size=n)),
    "Values that are 98% zeros": (NormalGamma, lambda g, n: (g.random(n) < 0.02) * g.random(n)),
    "Moving sums of five normal values": (NormalGamma, moving_sums),
    "AR(1) at 0.8": (NormalGamma, autoregressive),
    "A random walk": (NormalGamma, lambda g, n: g.normal(size=n).cumsum()),
    "A trend": (NormalGamma, lambda g, n: g.normal(0.02 * np.arange(n))),
    "A cycle of 24": (NormalGamma, lambda g, n: g.normal(3 * cycle(n, 24))),
    "A cycle of 288": (NormalGamma, lambda g, n: g.normal(3 * cycle(n, 288))),
    "Noise that triples and falls back": (NormalGamma, shifting_noise),
}
SHIFTS = {
    "1% to 3%, after 10,000 events": (BetaBinomial, 10_000, 0.01, 0.03),
    "1% to 3%, after 5,000 events": (BetaBinomial, 5_000, 0.01, 0.03),
    "1% to 3%, after 2,000 events": (BetaBinomial, 2_000, 0.01, 0.03),
    "1% to 20%, after 2,000 events": (BetaBinomial, 2_000, 0.01, 0.2),
    "A mean, by 1 sd after 500 values": (NormalGamma, 500, 0.0, 1.0),
}
AFTER = 3000


def false_alarms(case, rows=3_000_000):
    """In 100,000 rows."""
    model, draw = STEADY[case]
    return len(ours(model, draw(np.random.default_rng(1), rows))) / rows * 100_000


def early_alarms(case, streams=200):
    """The share of streams with one in their first 500 rows."""
    (model, draw), g = STEADY[case], np.random.default_rng(2)
    return np.mean([len(ours(model, draw(g, 500))) > 0 for _ in range(streams)])


def ours(model, values):
    return ChangeDetector(model()).update_many(values)


def adwin(_, values):
    detector = drift.ADWIN()
    for place, value in enumerate(values.tolist()):
        detector.update(value)
        if detector.drift_detected:
            yield place


def median_delay(case, detect=ours, runs=1000):
    model, before, first, second = SHIFTS[case]
    g, levels, delays = np.random.default_rng(1), np.repeat([first, second], [before, AFTER]), []
    for _ in range(runs):
        values = g.binomial(1, levels) if model is BetaBinomial else g.normal(levels)
        found = (place - before + 1 for place in detect(model, values) if place >= before)
        delays.append(next(found, np.inf))
    return np.median(delays)


def shown(delay):
    return f"{delay:,.0f}" if delay < np.inf else f"over {AFTER:,}"


if __name__ == "__main__":
    lines = ([case, f"{false_alarms(case):.2f}", f"{early_alarms(case):.1%}"] for case in STEADY)
    print_table(["Steady stream", "False alarms in 100,000 rows", "In the first 500"], lines)
    print()
    lines = ([case, *(shown(median_delay(case, by)) for by in (ours, adwin))] for case in SHIFTS)
    print_table(["Shift", "Median delay in rows", "River's ADWIN"], lines)
