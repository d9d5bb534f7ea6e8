"""Seeded error rates of the audit and of fusion, as the tables in docs/audit.md and docs/fusion.md.

python -m scripts.simulate_audit [flags | dependent | fixed | moving | waves]... [--vaccine FILE]
"""

import argparse

import numpy as np
import polars as pl
from scipy.signal import lfilter

from scripts.simulation import print_table
from stream_bayes import BetaBinomial, GammaPoisson, NormalGamma, audit_trajectory

ANCHOR, PANEL = 0, 1
DRIFT = 0.03


def audited(sources, values, model=None, trials=None, **columns):
    """Columns named `by`, `time` and `weight` play those parts."""
    frame = pl.DataFrame({"source": sources, "x": values, **columns})
    roles = {name: name for name in columns}
    if trials is not None:
        frame, roles["trials"] = frame.with_columns(trials=trials), "trials"
    model = NormalGamma() if model is None else model
    return audit_trajectory(frame, model, "x", source="source", anchor=ANCHOR, **roles)


def audited_runs(draw, runs, looks=2000, panel=10, model=None, timed=False, trials=None, seed=0):
    """Each run's rows, with the number of anchor rows so far in `look`.

    Each look is one anchor row and `panel` others. `draw(random, sources, look)` gives values, or
    values and weights."""
    random = np.random.default_rng(seed)
    sources = np.tile([ANCHOR] + [PANEL] * panel, looks)
    look = np.arange(len(sources)) // (panel + 1)
    columns = {"time": look // 5} if timed else {}
    for _ in range(runs):
        values = draw(random, sources, look)
        if isinstance(values, tuple):
            values, columns["weight"] = values
        yield audited(sources, values, model, trials, **columns).with_columns(look=look + 1)


def flag_times(*arguments, **options):
    """For each run, the anchor rows before its first flag, or infinity."""
    runs = audited_runs(*arguments, **options)
    return np.array([rows.filter("biased")["look"].min() or np.inf for rows in runs])


def gaussian(bias=0.0, anchor_noise=1.0):
    return lambda random, sources, _: random.normal(
        bias * sources, np.where(sources, 1.0, anchor_noise)
    )


def coin(rate, bias=0.0):
    return lambda random, sources, _: random.random(len(sources)) < rate + bias * sources


def events(rate, factor=1.0):
    return lambda random, sources, _: random.poisson(rate * factor**sources)


def reweighted(source):
    """Half of all people say yes at 20%, and the rest at 1%. This source has a fifth as many of
    the first kind as it should, and weights that make up for it."""

    def draw(random, sources, _):
        share = np.where(sources == source, 0.1, 0.5)
        first = random.random(len(sources)) < share
        yes = random.random(len(sources)) < np.where(first, 0.2, 0.01)
        return yes, 0.5 / np.where(first, share, 1 - share)

    return draw


def wandering(bias=0.0, trend=0.0):
    def draw(random, sources, look):
        day = look // 5
        truth = random.normal(trend, DRIFT, day[-1] + 1).cumsum()
        return random.normal(truth[day] + bias * sources)

    return draw


def flags():
    def skewed(random, sources, _):
        return random.lognormal(size=len(sources))

    def ratings(random, sources, _):
        return random.choice([3.0, 4.0, 5.0], len(sources), p=[0.05, 0.15, 0.8])

    rates, counts, timed = RATES, COUNTS, {"timed": True}
    survey = {"model": BetaBinomial(weights="survey")}
    yield "Data", "Runs flagged", "Median anchor rows to the flag"
    for name, draw, options in [
        ("No bias, Gaussian", gaussian(), {}),
        ("No bias, anchor three times as noisy", gaussian(anchor_noise=3), {}),
        ("No bias, log-normal", skewed, {}),
        ("No bias, ratings that are mostly 5", ratings, {}),
        ("No bias, rate 0.5", coin(0.5), rates),
        ("No bias, rate 0.005", coin(0.005), rates),
        ("No bias, counts of 3 a row", events(3), counts),
        ("No bias, counts of 0.02 a row", events(0.02), counts),
        ("No bias, a panel whose weights go with the answer", reweighted(PANEL), survey),
        ("No bias, an anchor whose weights go with the answer", reweighted(ANCHOR), survey),
        ("No bias, `window: 100`", gaussian(), {"model": NormalGamma(window=100)}),
        ("No bias, `time`, drifting truth", wandering(), timed),
        ("No bias, `time`, truth rising 0.1 sd a day", wandering(trend=0.1), timed),
        ("No bias, `time`, rate 0.02", coin(0.02), rates | timed),
        ("No bias, `time`, counts of 3 a row", events(3), counts | timed),
        ("No bias, `time`, log-normal", skewed, timed),
        ("Bias 0.3 sd", gaussian(0.3), {}),
        ("Bias 1 sd", gaussian(1), {}),
        ("Rate 0.65 against 0.5", coin(0.5, 0.15), rates),
        ("Counts of 1.3 against 1", events(1, 1.3), counts),
        ("Bias 0.3 sd, `time`, drifting truth", wandering(0.3), timed),
    ]:
        times = flag_times(draw, 300, **options)
        median = "" if name.startswith("No") else f"{np.median(times):.0f}"
        yield name, f"{np.isfinite(times).mean():.1%}", median


def autocorrelated(correlation, which=(ANCHOR, PANEL)):
    def draw(random, sources, _):
        values = random.normal(size=len(sources))
        for source in which:
            shocks = values[sources == source]
            shocks[1:] *= np.sqrt(1 - correlation**2)
            values[sources == source] = lfilter([1], [1, -correlation], shocks)
        return values

    return draw


def bursty(rate, which=(ANCHOR, PANEL)):
    """An answer comes five times in a row, on average."""

    def draw(random, sources, _):
        values = random.random(len(sources)) < rate
        for source in which:
            own = values[sources == source]
            values[sources == source] = own[np.cumsum(random.random(len(own)) < 0.2) % len(own)]
        return values

    return draw


def overdispersed(times):
    """Counts of 3 a row, with so many times a Poisson's variance."""
    return lambda random, sources, _: random.poisson(
        random.gamma(3 / (times - 1), times - 1, len(sources))
    )


def uneven_waves(random, sources, _):
    return random.binomial(100, random.beta(6, 14, len(sources)))


RATES, COUNTS = {"model": BetaBinomial()}, {"model": GammaPoisson()}
# Each has its rows, its truth and its model.
DEPENDENT = {
    "AR(1) at 0.3": (autocorrelated(0.3), 0, {}),
    "AR(1) at 0.8": (autocorrelated(0.8), 0, {}),
    "AR(1) at 0.8, the panel alone": (autocorrelated(0.8, [PANEL]), 0, {}),
    "AR(1) at 0.8, the anchor alone": (autocorrelated(0.8, [ANCHOR]), 0, {}),
    "Rate 0.3 in bursts of 5": (bursty(0.3), 0.3, RATES),
    "Rate 0.05 in bursts of 5": (bursty(0.05), 0.05, RATES),
    "Rate 0.3 in bursts of 5, the anchor alone": (bursty(0.3, [ANCHOR]), 0.3, RATES),
    "Counts with 4 times a Poisson's variance": (overdispersed(4), 3, COUNTS),
    "Counts with 30 times a Poisson's variance": (overdispersed(30), 3, COUNTS),
    "Rows of 100 trials with 6 times the variance": (uneven_waves, 0.3, RATES | {"trials": 100}),
}


def dependent_rows(name, runs, **options):
    """The share of runs that are flagged, and how often the intervals cover the bias of 0 and the
    truth, from the 200th anchor row on."""
    draw, truth, model = DEPENDENT[name]
    found = []
    for rows in audited_runs(draw, runs, **model | options):
        late = rows.filter(pl.col("look") >= 200, source=PANEL)
        fair = (late["bias_lower"] <= 0) & (late["bias_upper"] >= 0)
        found.append((rows["biased"].any(), fair.mean(), covers(late, truth).mean()))
    return np.mean(found, axis=0)


def dependent():
    figures = ("Runs flagged", "`bias` covered", "Truth covered")
    yield "Rows", *figures, *(f"{figure}, `time`" for figure in figures)
    for name in DEPENDENT:
        both = (dependent_rows(name, 300, looks=1000, timed=timed) for timed in (False, True))
        yield name, *(f"{share:.1%}" for shares in both for share in shares)


def fixed_truth(bias, runs, anchor=100, rate=None, panels=1, seed=0):
    """The fused interval's coverage, and its width over the anchor's, with 1,000 panel rows."""
    random, sizes = np.random.default_rng(seed), np.array([1000] * panels + [anchor])
    sources = np.r_[1 : panels + 1, ANCHOR]
    if rate is None:
        sources, truth, more = np.repeat(sources, sizes), 0.0, {}
        values = random.normal(bias * (sources > 0), size=(runs, len(sources)))
    else:
        shifted = rate + bias * np.sqrt(rate * (1 - rate)) * (sources > 0)
        values, truth = random.binomial(sizes, shifted, (runs, len(sizes))), rate
        more = {"model": BetaBinomial(), "trials": np.tile(sizes, runs)}
    by = np.repeat(np.arange(runs), len(sources))
    rows = audited(np.tile(sources, runs), values.ravel(), by=by, **more)
    last = rows[len(sources) - 1 :: len(sources)]
    return covers(last, truth).mean(), width(last).mean() / (last["upper"] - last["lower"]).mean()


def covers(rows, truth):
    return (rows["fused_lower"].to_numpy() <= truth) & (truth <= rows["fused_upper"].to_numpy())


def width(rows):
    return (rows["fused_upper"] - rows["fused_lower"]).to_numpy()


def fixed():
    biases = (0, 0.1, 0.2, 0.3, 0.5, 1)
    yield "Data", "Lowest coverage", "Highest coverage", "Width, no bias", "Width, bias 1 sd"
    for name, options in [
        ("Means, 100 anchor rows", {}),
        ("Means, 5 anchor rows", {"anchor": 5}),
        ("Means, three panels that share the bias", {"panels": 3}),
        ("Rate 0.3, 100 anchor rows", {"rate": 0.3}),
        ("Rate 0.01, 100 anchor rows", {"rate": 0.01}),
    ]:
        coverage, widths = np.array([fixed_truth(b, 2000, **options) for b in biases]).T
        extremes = (f"{c:.1%}" for c in (min(coverage), max(coverage)))
        yield name, *extremes, *(f"{w:.2f}" for w in widths[[0, -1]])


def walk(random, days, step):
    return random.normal(0, step, len(days)).cumsum()


# Each gives the truth and the panel's bias for every day.
STORIES = {
    "Steady bias": lambda r, d: (walk(r, d, DRIFT), 0.3 + 0 * d),
    "Bias drifts 0.01 sd a day": lambda r, d: (walk(r, d, DRIFT), walk(r, d, 0.01)),
    "Bias drifts 0.03 sd a day": lambda r, d: (walk(r, d, DRIFT), walk(r, d, DRIFT)),
    "Bias grows 0.003 sd a day": lambda r, d: (walk(r, d, DRIFT), 0.003 * d),
    "Panel is stuck": lambda r, d: (truth := walk(r, d, DRIFT), -truth),
    "Panel gets stuck": lambda r, d: (
        x := walk(r, d, DRIFT),
        (x[len(d) // 2] - x) * (d > len(d) / 2),
    ),
    "Panel is off by a new 0.1 sd each day": lambda r, d: (
        walk(r, d, DRIFT),
        r.normal(0.3, 0.1, len(d)),
    ),
    "Truth stands still": lambda r, d: (0.0 * d, 0.3 + 0 * d),
    "Bias jumps 0.5 sd": lambda r, d: (walk(r, d, DRIFT), 0.5 * (d > len(d) / 2)),
    "Truth jumps 1 sd": lambda r, d: (walk(r, d, DRIFT) + (d > len(d) / 2), 0.3 + 0 * d),
    "Truth rises 0.05 sd a day": lambda r, d: (0.05 * d, 0.3 + 0 * d),
}


def moving_truth(story, runs, days=365, seed=0):
    """With 5 anchor and 1,000 panel rows a day: for each run and day, whether the interval covers
    the truth, and its width over that of an anchor-only filter that knows the drift and the noise.
    """
    random, calendar = np.random.default_rng(seed), np.arange(days)
    sources, day = np.tile([ANCHOR] * 5 + [PANEL] * 1000, days), np.repeat(calendar, 1005)
    variances = [1 / 5]
    for _ in calendar[1:]:
        variances.append(1 / (1 / (variances[-1] + DRIFT**2) + 5))
    covered, widths = [], []
    for _ in range(runs):
        truth, bias = STORIES[story](random, calendar)
        values = random.normal(truth[day] + bias[day] * sources)
        evenings = audited(sources, values, time=day)[1004::1005]
        covered.append(covers(evenings, truth))
        widths.append(width(evenings) / (2 * 1.96 * np.sqrt(variances)))
    return np.array(covered), np.array(widths)


def moving():
    yield "Story", "Coverage", "Width, days 1–30", "Width, days 31–365", "Width, days 183–365"
    for story in STORIES:
        covered, widths = moving_truth(story, 40)
        spans = (widths[:, :30], widths[:, 30:], widths[:, 182:])
        yield story, f"{covered.mean():.1%}", *(f"{np.mean(span):.2f}" for span in spans)


WAVE_BIASES = {
    "Steady": lambda r, d: r.normal(0, 0.4) + 0 * d,
    "Drifting": lambda r, d: r.normal(0, 0.3) + walk(r, d, 0.015),
    "Growing": lambda r, d: r.normal(0, 0.3) + r.normal(0, 0.5) * d / len(d),
    "Jumping": lambda r, d: r.normal(0, 0.3) + r.normal(0, 0.4) * (d > r.choice(d)),
}


def survey_waves(habit, runs, seed=0):
    """Half a year of waves of a rate: 800 trials a fortnight from the anchor, and two panels of
    100,000 a week and 10,000 every three weeks. Gives the coverage and the RMSE."""
    random, days = np.random.default_rng(seed), np.arange(180)
    schedule = sorted((day, s) for s, gap in enumerate((14, 7, 21)) for day in days[s::gap])
    day, sources = np.array(schedule).T
    trials, covered, errors = np.array([800, 100_000, 10_000])[sources], [], []
    for _ in range(runs):
        truth = random.normal(0, 0.7) + random.normal() * days / 180 + walk(random, days, 0.015)
        biases = np.array([0 * days, *(WAVE_BIASES[habit](random, days) for _ in range(2))])
        rates = 1 / (1 + np.exp(-(truth + biases)))
        yes = random.binomial(trials, rates[sources, day])
        rows = audited(sources, yes, BetaBinomial(), trials, time=day)
        covered.append(covers(rows, rates[ANCHOR, day]))
        errors.append(rows["fused_mean"].to_numpy() - rates[ANCHOR, day])
    return np.mean(covered), np.sqrt(np.mean(np.square(errors)))


def waves():
    yield "Biases", "Coverage", "RMSE, points"
    for habit in WAVE_BIASES:
        coverage, error = survey_waves(habit, 300)
        yield habit, f"{coverage:.1%}", f"{100 * error:.2f}"


def vaccine(path, anchor_error=0.0):
    """The fused estimate just after each wave, against that wave's benchmark."""
    waves = pl.read_csv(path).sort("date", pl.col("survey") != "ipsos_axios", "survey")
    roles = {"source": "survey", "anchor": "ipsos_axios", "trials": "effective_n", "time": "date"}
    rows = audit_trajectory(
        waves, BetaBinomial(), "effective_yes", anchor_error=anchor_error, **roles
    )
    error = np.sqrt(((rows["fused_mean"] - waves["benchmark"]) ** 2).mean())
    return error, int(covers(rows, waves["benchmark"].to_numpy()).sum()), np.median(width(rows))


def main():
    tables = {table.__name__: table for table in (flags, dependent, fixed, moving, waves)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; all by default")
    parser.add_argument("--vaccine", help="score this file of vaccine waves instead")
    options = parser.parse_args()
    if options.vaccine:
        scores = {stated: vaccine(options.vaccine, stated) for stated in (0, 0.01)}
        print_table(
            ("`anchor_error`", "RMSE, points", "Waves covered", "Median width, points"),
            (
                (str(e), f"{100 * s[0]:.2f}", str(s[1]), f"{100 * s[2]:.1f}")
                for e, s in scores.items()
            ),
        )
        return
    for name in options.tables or tables:
        lines = tables[name]()
        print_table(next(lines), (map(str, line) for line in lines))
        print()


if __name__ == "__main__":
    main()
