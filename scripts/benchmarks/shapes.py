"""Replays of other sizes, keys, formats and models, each as a whole process."""

from dataclasses import replace

from benchmarks._replays import Replay, make_input


def cases(bench):
    rows, folder = bench.rows(20_000_000), bench.folder
    size = f"{rows / 1e6:g}M rows"
    once = replace(bench, repeats=1)

    def source(name="in.csv", rows=rows, **shape):
        return make_input(folder / name, rows, **shape)

    def race(replay, shape, work="means"):
        return replay.race(f"{size}, {shape}", work, target="1.5x")

    for fewer in (10_000, 1_000_000):
        yield Replay(bench, source(rows=fewer)).race(f"{fewer:,} rows, CSV to Parquet")
    plain = source()
    yield Replay(once, plain).race(f"{size}, CSV to Parquet", peer="duckdb")
    cold = {"NUMBA_CACHE_DIR": str(folder / "empty")}
    yield Replay(once, plain).race(f"{size}, first run, nothing compiled", **cold)
    yield race(Replay(bench, plain, "jsonl"), "CSV to JSON Lines")
    yield race(Replay(bench, plain, rows="final"), "final rows only", "final")
    yield race(Replay(bench, plain, model={"half_life": 50}), "half-life 50", "fading")
    yield race(Replay(bench, plain, model={"window": 50}), "window 50", "window")
    yield race(Replay(bench, source("in.parquet")), "Parquet to Parquet")
    yield race(Replay(bench, source(keys=1)), "1 key")
    yield race(Replay(bench, source(keys=rows // 4)), f"{rows / 4e6:g}M keys")
    long_keys = source(keys=1_000_000, prefix="https://example.org/accounts/profile/", skewed=True)
    yield race(Replay(bench, long_keys), "long and skewed keys")

    more = source(more=True)
    rates = {"type": "beta_binomial", "value": "wins", "trials": "trials"}
    yield race(Replay(bench, more, model=rates), "Beta-Binomial", "rates")
    yield Replay(once, more, model=rates, columns=None).race(
        f"{size}, Beta-Binomial with intervals", "rate_intervals", target="2x"
    )
    counts = {"type": "gamma_poisson", "value": "wins"}
    yield race(Replay(bench, more, model=counts), "Gamma-Poisson", "counts")
    prior = {"categories": list(map(str, range(11)))}
    shares = {"type": "dirichlet_categorical", "value": "wins", "prior": prior}
    yield race(Replay(bench, more, model=shares), "Dirichlet, 11 categories", "categories")
    weighted = {"weight": "weight", "weights": "frequency"}
    yield race(Replay(bench, more, model=weighted), "weights", "weights")
