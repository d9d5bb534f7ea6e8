"""Measures the anomaly detector's false flags and its finds, on seeded series of 5-minute rows."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

from scripts.simulation import long_form, print_table, replay

ROWS, DAY, START = 4032, 288, 3000  # two weeks, and the row where an anomaly is planted
STEP = np.arange(ROWS)[:, None]
HOUR = STEP % DAY / 12
WAVE = 10 * np.sin(HOUR / 24 * 2 * np.pi)
PEAK = 5 * np.exp(-((HOUR - 13) ** 2) / 8)
WORKDAY = STEP // DAY % 7 < 5
MEANS, WAITS = {"type": "normal_gamma"}, {"type": "gamma_exponential"}
EVENTS, COUNTS = {"type": "beta_binomial"}, {"type": "gamma_poisson"}
RATES, EXPOSED = EVENTS | {"trials": "size"}, COUNTS | {"exposure": "size"}


def during(rows, start=START):
    return (start <= STEP) & (start + rows > STEP)


def noise(g, runs):
    return g.normal(size=(ROWS, runs))


def uneven(g, runs):
    return np.rint(10 ** g.uniform(0, 3, (ROWS, runs))).astype(int)


def failures(g, trials, rate):
    return g.binomial(trials, rate), trials


def arrivals(g, exposure, rate):
    return g.poisson(exposure * rate), exposure


def frozen(values, rows):
    return np.where(during(rows), values[START], values)


# Each makes the values of some runs, or those and their sizes.
STEADY = {
    "Normal": (MEANS, noise),
    "Uniform": (MEANS, lambda g, n: g.random((ROWS, n))),
    "AR(1) at 0.9": (MEANS, lambda g, n: lfilter([1], [1, -0.9], noise(g, n), axis=0)),
    "Daily wave": (MEANS, lambda g, n: noise(g, n) + WAVE),
    "Steps up at 9:00, down at 18:00": (MEANS, lambda g, n: noise(g, n) + 20 * (HOUR // 9 == 1)),
    "Steady trend": (MEANS, lambda g, n: noise(g, n) + STEP / 50),
    "Random walk": (MEANS, lambda g, n: noise(g, n).cumsum(axis=0)),
    "Student t, 3 degrees of freedom": (MEANS, lambda g, n: g.standard_t(3, (ROWS, n))),
    "Lognormal": (MEANS, lambda g, n: np.exp(noise(g, n))),
    "Events at 2%": (EVENTS, lambda g, n: g.random((ROWS, n)) < 0.02),
    "A rate of 2%, in 1 to 1,000 trials": (RATES, lambda g, n: failures(g, uneven(g, n), 0.02)),
    "Counts of mean 3": (COUNTS, lambda g, n: g.poisson(3, (ROWS, n))),
    "Counts with exposures of 1 to 1,000": (EXPOSED, lambda g, n: arrivals(g, uneven(g, n), 0.1)),
    "Exponential waits": (WAITS, lambda g, n: g.exponential(size=(ROWS, n))),
}
MISSED = during(DAY, 10 * DAY)
# And for these, the first row of the anomaly and how many rows it lasts.
PLANTED = {
    "Spike of 7 sd": (MEANS, lambda g, n: noise(g, n) + 7 * during(1), START, 1),
    "Dip of 8 sd on a daily wave": (
        MEANS,
        lambda g, n: noise(g, n) + WAVE - 8 * during(1),
        START,
        1,
    ),
    "Dip of 8 sd for 300 rows": (MEANS, lambda g, n: noise(g, n) - 8 * during(300), START, 300),
    "Lasting shift of 2 sd": (MEANS, lambda g, n: noise(g, n) + 2 * during(ROWS), START, 300),
    "Flat line": (MEANS, lambda g, n: frozen(noise(g, n), 200), START, 200),
    "Noise times 3": (MEANS, lambda g, n: noise(g, n) * (1 + 2 * during(200)), START, 200),
    "Noise down to a fifth": (MEANS, lambda g, n: noise(g, n) / (1 + 4 * during(200)), START, 200),
    "Missed daily peak of 5 sd": (
        MEANS,
        lambda g, n: noise(g, n) + PEAK * ~MISSED,
        START - 24,
        120,
    ),
    "The same, where weekends have none": (
        MEANS,
        lambda g, n: noise(g, n) + PEAK * WORKDAY * ~MISSED,
        START - 24,
        120,
    ),
    "Events from 2% to 50%": (
        EVENTS,
        lambda g, n: g.random((ROWS, n)) < 0.02 + 0.48 * during(200),
        START,
        200,
    ),
    "A rate from 2% to 10%, in 1 to 1,000 trials": (
        RATES,
        lambda g, n: failures(g, uneven(g, n), 0.02 + 0.08 * during(50)),
        START,
        50,
    ),
    "Counts of mean 20 stop": (
        COUNTS,
        lambda g, n: g.poisson(20 * ~during(50), (ROWS, n)),
        START,
        50,
    ),
    "Waits 10 times as long": (
        WAITS,
        lambda g, n: g.exponential(1 + 9 * during(50), (ROWS, n)),
        START,
        50,
    ),
}


def flags(model, make, runs, timed=True):
    """The `anomaly` column, with an axis for the rows and one for the runs."""
    made = make(np.random.default_rng(0), runs)
    values, sizes = made if isinstance(made, tuple) else (made, 1)
    frame = long_form(values, "run", size=sizes, at=STEP * 300_000)
    frame = frame.with_columns(pl.col("at").cast(pl.Datetime("ms")))
    model = model | {"value": "x", "by": "run"} | ({"time": "at"} if timed else {})
    return replay(frame, model, ["anomaly"], anomalies=True)["anomaly"].to_numpy().reshape(-1, runs)


def false_flags(case, runs):
    """In each 1,000 rows."""
    return 1000 * flags(*STEADY[case], runs).mean()


def finds(case, runs, timed=True):
    """The share of runs that flag it, their median delay, and further flags up to 100 rows after
    its end, for each run."""
    model, make, start, length = PLANTED[case]
    flagged = flags(model, make, runs, timed)[start : start + length + 100]
    found = flagged[:length].any(axis=0)
    delay = np.median(flagged.argmax(axis=0)[found]) if found.any() else np.nan
    return found.mean(), delay, (flagged.sum() - found.sum()) / runs


def main(runs=100):
    lines = ([case, f"{false_flags(case, runs):.2f}"] for case in STEADY)
    print_table(["Series with no anomaly", "Flags in 1,000 rows"], lines)
    print()

    def line(case):
        (found, delay, further), untimed = finds(case, runs), finds(case, runs, timed=False)[0]
        return [case, f"{found:.0%}", f"{untimed:.0%}", f"{delay:.0f}", f"{further:.2f}"]

    header = ["Anomaly", "Found", "Without `time`", "Median delay, rows", "Further flags"]
    print_table(header, map(line, PLANTED))


if __name__ == "__main__":
    main()
