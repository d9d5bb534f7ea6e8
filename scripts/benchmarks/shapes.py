"""Replays of other sizes, keys, formats and models, each as a whole process."""

from dataclasses import replace

from benchmarks._replays import Replay, make_input


def cases(bench):
    rows, folder = bench.rows(20_000_000), bench.folder
    size = f"{rows / 1e6:g}M rows"
    once = replace(bench, repeats=1)

    def source(name="in.csv", rows=rows, **shape):
        return make_input(folder / name, rows, **shape)

    for fewer in (10_000, 1_000_000):
        yield Replay(bench, source(rows=fewer)).race(f"{fewer:,} rows, CSV to Parquet")
    plain = source()
    yield Replay(once, plain).race(f"{size}, CSV to Parquet", peer="duckdb")
    cold = {"NUMBA_CACHE_DIR": str(folder / "empty")}
    yield Replay(once, plain).race(f"{size}, first run, nothing compiled", **cold)
    yield Replay(bench, plain, "jsonl").race(f"{size}, CSV to JSON Lines")
    yield Replay(bench, plain, rows="final").race(f"{size}, final rows only", "final")
    yield Replay(bench, plain, model={"half_life": 50}).race(f"{size}, half-life 50", "fading")
    yield Replay(bench, plain, model={"window": 50}).race(f"{size}, window 50", "window")
    yield Replay(bench, source("in.parquet")).race(f"{size}, Parquet to Parquet")
    yield Replay(bench, source(keys=1)).race(f"{size}, 1 key")
    yield Replay(bench, source(keys=rows // 4)).race(f"{size}, {rows / 4e6:g}M keys")
    long_keys = source(keys=1_000_000, prefix="https://example.org/accounts/profile/", skewed=True)
    yield Replay(bench, long_keys).race(f"{size}, long and skewed keys")

    more = source(more=True)
    rates = {"type": "beta_binomial", "value": "wins", "trials": "trials"}
    yield Replay(bench, more, model=rates).race(f"{size}, Beta-Binomial", "rates")
    yield Replay(once, more, model=rates, columns=None).race(
        f"{size}, Beta-Binomial with intervals", "rate_intervals", target="2x"
    )
    counts = {"type": "gamma_poisson", "value": "wins"}
    yield Replay(bench, more, model=counts).race(f"{size}, Gamma-Poisson", "counts")
    prior = {"categories": list(map(str, range(11)))}
    shares = {"type": "dirichlet_categorical", "value": "wins", "prior": prior}
    yield Replay(bench, more, model=shares).race(f"{size}, Dirichlet, 11 categories", "categories")
    weighted = {"weight": "weight", "weights": "frequency"}
    yield Replay(bench, more, model=weighted).race(f"{size}, weights", "weights")
