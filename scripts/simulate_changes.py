"""False alarms and delays of `ChangeDetector`. Run: python -m scripts.simulate_changes"""

import numpy as np
from river import drift

from scripts.simulation import print_table
from stream_bayes import BetaBinomial, ChangeDetector, GammaExponential, GammaPoisson, NormalGamma


def autocorrelated(g, n):
    return np.convolve(g.normal(size=n + 4), np.ones(5), "valid")


STEADY = {
    "Events at 1%": (BetaBinomial, lambda g, n: g.random(n) < 0.01),
    "Events at 50%": (BetaBinomial, lambda g, n: g.random(n) < 0.5),
    "Poisson counts": (GammaPoisson, lambda g, n: g.poisson(3, n)),
    "Counts with 21 times the variance": (GammaPoisson, lambda g, n: g.poisson(g.gamma(5, 20, n))),
    "Exponential waits": (GammaExponential, lambda g, n: g.exponential(size=n)),
    "Normal values": (NormalGamma, lambda g, n: g.normal(size=n)),
    "Lognormal values": (NormalGamma, lambda g, n: g.lognormal(size=n)),
    "Values that are 98% zeros": (NormalGamma, lambda g, n: (g.random(n) < 0.02) * g.random(n)),
    "Moving sums of five normal values": (NormalGamma, autocorrelated),
}
SHIFTS = {
    "1% to 3%, after 10,000 events": (BetaBinomial, 10_000, 0.01, 0.03),
    "1% to 3%, after 5,000 events": (BetaBinomial, 5_000, 0.01, 0.03),
    "1% to 3%, after 2,000 events": (BetaBinomial, 2_000, 0.01, 0.03),
    "1% to 20%, after 2,000 events": (BetaBinomial, 2_000, 0.01, 0.2),
    "A mean, by 1 sd after 500 values": (NormalGamma, 500, 0.0, 1.0),
}
AFTER = 3000


def false_alarms(case, rows=10_000_000):
    """In 100,000 rows."""
    model, draw = STEADY[case]
    return len(ours(model, draw(np.random.default_rng(1), rows))) / rows * 100_000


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
    lines = ([case, f"{false_alarms(case):.2f}"] for case in STEADY)
    print_table(["Steady stream", "False alarms in 100,000 rows"], lines)
    print()
    lines = ([case, *(shown(median_delay(case, by)) for by in (ours, adwin))] for case in SHIFTS)
    print_table(["Shift", "Median delay in rows", "River's ADWIN"], lines)
