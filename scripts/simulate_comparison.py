"""The error rates of a comparison. Run: python -m scripts.simulate_comparison [cdnow.csv.gz]"""

import sys

import numpy as np
import polars as pl
from scipy import signal

from scripts.simulation import long_form, print_table, replay
from stream_bayes import BetaBinomial, NormalGamma, PosteriorTable, read_out

TESTS, LOOKS = 1000, 200
RATE = {"type": "beta_binomial", "value": "x", "trials": "size"}
COUNT = {"type": "gamma_poisson", "value": "x"}
MEAN = {"type": "normal_gamma", "value": "x"}


def binomial(rates, sizes):
    return lambda g, shape: (g.binomial(sizes, rates, (*shape, len(rates))), sizes)


def drawn(law, *parameters, scale=1.0, shift=0.0):
    return lambda g, shape: (getattr(g, law)(*parameters, (*shape, 2)) * scale + shift, 1)


def wobbling(strength, rates=(0.05, 0.05)):
    yes, no = strength * np.array(rates), strength * (1 - np.array(rates))
    return lambda g, shape: (g.binomial(1000, g.beta(yes, no, (*shape, 2))), 1000)


def daily(spread, rates, trend=0.0, first_share=0.5):
    """Totals of about 2,000 trials, on days that are good or bad for both arms. The second arm
    has `first_share` of the trials until halfway, and then half."""

    def draw(g, shape):
        time = np.linspace(-0.5, 0.5, shape[0])[:, None, None]
        share = np.where(time < 0, first_share, 0.5)
        sizes = g.poisson(2000 * np.dstack([1 - share, share]), (*shape, 2))
        days = g.lognormal(0, spread, (*shape, 1)) * (1 + trend * time)
        return g.binomial(sizes, days * rates), sizes

    return draw


def fortnight(g, shape):
    """Daily totals of 100,000 trials at a rate of 5%, with better weekends."""
    weekends = 1 + 0.25 * (np.arange(14) % 7 > 4)[:, None, None]
    days = weekends * g.lognormal(0, 0.05, (14, shape[1], 1))
    return g.binomial(100_000, days * [0.05, 0.05]), 100_000


def autoregressive(g, shape, correlation):
    """With a variance of 1 from the first row on."""
    shocks = g.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks, axis=0)


def bursts(g, shape, share, length):
    """True on this share of the rows, in runs of this mean length."""
    states = [g.random(shape[1:]) < share]
    for chance in g.random((shape[0] - 1, *shape[1:])):
        states.append(chance < np.where(states[-1], 1 - 1 / length, share / (1 - share) / length))
    return np.array(states)


def overdispersed(g, shape, mean=3.0):
    return g.poisson(g.gamma(0.5, 2 * mean, shape))


def long(draw):
    """Single observations, and five times as many looks."""
    return lambda g, shape: (draw(g, (5 * shape[0], shape[1], 2)), 1)


def outbreaks(g, shape):
    return g.random(shape) < np.where(bursts(g, shape, 0.1, 50), 0.4, 0.01)


CASES = {
    "Equal rates of 5%, 100 trials a look": (RATE, binomial([0.05] * 2, 100)),
    "Equal rates of 0.1%, 1,000 against 50 trials": (RATE, binomial([0.001] * 2, [1000, 50])),
    "Five equal rates of 5%": (RATE, binomial([0.05] * 5, 100)),
    "Equal Poisson counts": (COUNT, drawn("poisson", 3)),
    "Equal means, noise of 1 against 5": (MEAN, drawn("normal", 0, 1, scale=np.array([1, 5]))),
    "Equal means, lognormal values": (MEAN, drawn("lognormal", 0, 1.5)),
    "Equal rates of 5% that wobble by 0.7 points, 1,000 trials a look": (RATE, wobbling(1000)),
    "Equal counts with 7 times Poisson's variance": (COUNT, long(overdispersed)),
    "Equal means, AR(1) at 0.8": (MEAN, long(lambda g, shape: autoregressive(g, shape, 0.8))),
    "Equal rates of 5%, in runs of 10": (RATE, long(lambda g, shape: bursts(g, shape, 0.05, 10))),
    "5% against 6%, 100 trials a look": (RATE, binomial([0.05, 0.06], 100)),
    "Means 0.4 sd apart": (MEAN, drawn("normal", 0, 1, shift=np.array([0, 0.4]))),
    "5% against 5.5%, wobbling by 0.7 points": (RATE, wobbling(1000, (0.05, 0.055))),
    "Equal rates of 5%, with a shared day effect of 30%": (RATE, daily(0.3, [0.05] * 2)),
    "The same, with a trend, and a split that goes from 10% to 50%": (
        RATE,
        daily(0.3, [0.05] * 2, trend=0.4, first_share=0.1),
    ),
    "5% against 5.3%, with a shared day effect of 30%": (RATE, daily(0.3, [0.05, 0.053])),
    "Equal rates of 5%, in 14 large daily totals with better weekends": (RATE, fortnight),
    "Equal rates of 5% that wobble by 2 points": (RATE, wobbling(110)),
    "Equal rates of 1%, and of 40% in spells of 50 rows": (RATE, long(outbreaks)),
}


def simulate(case, tests=TESTS):
    """The shares of tests that were ever decided, in which `prob_best` ever passed 0.95, and whose
    last interval of the lift left out 0."""
    model, draw = CASES[case]
    values, sizes = draw(np.random.default_rng(1), (LOOKS, tests))
    frame = long_form(values, "test", "arm", size=sizes)
    model, columns = model | {"by": ["test", "arm"]}, ["decided", "prob_best"]
    rows = replay(frame, model, [*columns, "lift_lower", "lift_upper"], compare={"arms": "arm"})
    ever = rows.group_by("test").agg(
        pl.col("decided").any(),
        (pl.col("prob_best") > 0.95).any(),
        (pl.col("lift_lower") * pl.col("lift_upper") > 0).last(),
    )
    return ever.drop("test").mean().row(0)


def customers(count=2000, seed=0):
    """Made-up purchases: many for a few customers, each of whom has a usual amount."""
    g = np.random.default_rng(seed)
    who = np.arange(count).repeat(g.negative_binomial(0.4, 0.15, count) + 1)
    amounts = g.lognormal(3, 0.5, count)[who] * g.lognormal(0, 0.4, len(who))
    days = g.integers(0, 546, len(who)).astype("m8[D]") + np.datetime64("1997-01-01")
    return pl.DataFrame({"customer_id": who, "date": days, "dollar_value": amounts})


ORDERS = {
    "customer": lambda log: log.sort("customer_id", "date"),
    "date": lambda log: log.sort("date", maintain_order=True),
    "chance": lambda log: log.sample(fraction=1.0, shuffle=True, seed=0),
}
AMOUNT = {"type": "normal_gamma", "value": "dollar_value"}
LARGE = {"type": "beta_binomial", "value": "dollar_value > 50"}
UNIT = {"unit": "customer_id"}
METRICS = {
    "Amount of a purchase, without `unit`": AMOUNT,
    "Amount of a purchase": AMOUNT | UNIT,
    "Ever bought for more than 50": LARGE | UNIT | {"aggregate": "max"},
    "Later revenue, with a `covariate`": AMOUNT | UNIT | {"aggregate": "sum", "covariate": "past"},
}
SPLITS = [(0, "chance"), *((1, order) for order in ORDERS), (2, "date"), (3, "date")]


def with_past(log):
    """The purchases from July 1997 on, each with what its customer had spent before."""
    earlier = pl.col("date").cast(pl.String) < "1997-07-01"
    past = (pl.col("dollar_value") * earlier).sum().over("customer_id")
    return log.with_columns(past=past).remove(earlier)


def random_splits(log, metric, order, tests=TESTS):
    """A/A tests of the log's customers. The shares in which an arm ever won, the anytime interval
    ever left out 0, and the last interval of the lift did."""
    model, g, found = METRICS[metric] | {"by": ["test", "arm"]}, np.random.default_rng(1), []
    log = ORDERS[order](with_past(log) if "covariate" in model else log).drop("date")
    who = log["customer_id"].to_numpy()
    columns = ["decided", "anytime_lower", "anytime_upper", "lift_lower", "lift_upper"]
    for start in range(0, tests, 20):
        frame = pl.concat(
            log.with_columns(test=test, arm=g.integers(0, 2, who.max() + 1)[who])
            for test in range(start, min(start + 20, tests))
        )
        rows = replay(frame, model, columns, compare={"arms": "arm"})
        found += [
            rows.group_by("test").agg(
                pl.col("decided").any(),
                (pl.col("anytime_lower") * pl.col("anytime_upper") > 0).any(),
                (pl.col("lift_lower") * pl.col("lift_upper") > 0).drop_nulls().last(),
            )
        ]
    return pl.concat(found).drop("test").mean().row(0)


def ever(condition, frame, model, tests, **settings):
    """The share of tests in which the condition held on some row."""
    model, columns = (
        model | {"by": ["test", "arm"]},
        sorted(set(condition.meta.root_names()) - {"arm"}),
    )
    rows = replay(frame, model, columns, compare={"arms": "arm"} | settings)
    return rows.group_by("test").agg(held=condition.any())["held"].sum() / tests


def beaten(rates, tests):
    values = np.random.default_rng(1).binomial(100, rates, (LOOKS, tests, len(rates)))
    return ever(pl.col("beats_control"), long_form(values, "test", "arm", size=100), RATE, tests)


def missed(case, lift, tests):
    model, draw = CASES[case]
    values, sizes = draw(np.random.default_rng(1), (LOOKS, tests))
    outside = (pl.col("anytime_lower") > lift) | (pl.col("anytime_upper") < lift)
    return ever(outside, long_form(values, "test", "arm", size=sizes), model, tests)


def mismatched(share, split, tests, rows=2000):
    g = np.random.default_rng(1)
    frame = long_form(g.random((rows, tests)) < 0.1, "test", size=1)
    frame = frame.with_columns(arm=(g.random(len(frame)) < share).astype(int))
    return ever(pl.col("split_mismatch"), frame, RATE, tests, split=split)


def endings(lift, tests, looks=40, rows=2000):
    """Reads out three metrics after every so many rows for each arm, and acts on the first
    conclusion. The shares of the tests that shipped, and that stopped."""
    g, decisions = np.random.default_rng(1), []
    for _ in range(tests):
        tables = {name: PosteriorTable(BetaBinomial(), by="arm") for name in ("first", "second")}
        tables["third"] = PosteriorTable(NormalGamma(), by="arm")
        for _ in range(looks):
            counts = [g.binomial(rows, rates) for rates in ([0.3, 0.3 * (1 + lift)], [0.4, 0.4])]
            for name, pair in zip(("first", "second"), counts, strict=True):
                for arm, count in enumerate(pair):
                    tables[name].update(arm, count, trials=rows)
            tables["third"].update_many(long_form(g.normal(5, 2, (rows, 2)), "arm"), "x")
            if (decision := read_out(tables)[0].decision) != "go on":
                break
        decisions.append(decision)
    return decisions.count("ship") / tests, decisions.count("stop") / tests


PROMISES = {
    "Some arm ever `beats_control`, of four equal to it": lambda n: beaten([0.05] * 5, n),
    "Anytime interval ever misses a lift of 20% in a rate": lambda n: missed(
        "5% against 6%, 100 trials a look", 0.2, n
    ),
    "Anytime interval ever misses a gap of 0.4 sd": lambda n: missed("Means 0.4 sd apart", 0.4, n),
    "Ever `split_mismatch` in 2,000 rows, at 50% as intended": lambda n: mismatched(
        0.5, "equal", n
    ),
    "The same at 10% as intended": lambda n: mismatched(0.1, {0: 9, 1: 1}, n),
    "The same at 55% in place of 50%": lambda n: mismatched(0.55, "equal", n),
}


def percentages(shares):
    return [f"{share:.1%}" for share in shares]


def print_experiments(log):
    shares = ([name, f"{share(TESTS):.1%}"] for name, share in PROMISES.items())
    print_table(["Event", "Tests"], shares)
    print_table(["Lift", "Ship", "Stop"], (percentages([x, *endings(x, 100)]) for x in (0, 0.05)))
    header = ["Metric", "Rows in order of", "Ever `decided`", "Anytime interval ever wrong"]
    cases = [(list(METRICS)[metric], order) for metric, order in SPLITS]
    lines = ([*case, *percentages(random_splits(log, *case))] for case in cases)
    print_table([*header, "Last lift leaves out 0"], lines)


if __name__ == "__main__":
    header = ["Arms", "Ever `decided`", "`prob_best` ever above 0.95", "Last lift leaves out 0"]
    print_table(header, ([case, *percentages(simulate(case))] for case in CASES))
    print_experiments(pl.read_csv(sys.argv[1]) if sys.argv[1:] else customers())
