"""A shop's web traffic: ten columns, with 5,000 long keys of which a few take most of the rows."""

import numpy as np
import polars as pl

KEYS = 5000
SECTIONS = ["products", "search", "cart", "account", "orders", "reviews", "images", "help"]
GOODS = ["garden-chairs", "summer-dresses", "cameras", "running-shoes", "lamps", "board-games"]
PAGES = [
    f"/{SECTIONS[page % len(SECTIONS)]}/{GOODS[page % len(GOODS)]}/item-{page * 7919 % 100_003}"
    for page in range(KEYS)
]
BROWSERS = ["Chrome/131.0", "Firefox/133.0", "Safari/18.2", "curl/8.11.1"]
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:133.0) Gecko/20100101 Firefox/133.0",
    "curl/8.11.1",
]
_PIECE = 1_000_000


def traffic(rows, agents=BROWSERS, site="https://shop.example.com"):
    """Frames of up to a million requests each. `key` is the page, and `x` the time it took."""
    for start in range(0, rows, _PIECE):
        yield _requests(start, min(_PIECE, rows - start), agents, site)


def _requests(start, count, agents, site):
    random, popularity = np.random.default_rng(start), 1 / np.arange(1, KEYS + 1) ** 1.1

    def one_of(choices, shares=None):
        return pl.Series(choices).gather(random.choice(len(choices), count, p=shares))

    milliseconds = np.arange(start, start + count) * 37 + 1_700_000_000_000
    return pl.DataFrame(
        {
            "time": pl.Series(milliseconds).cast(pl.Datetime("ms")),
            "client": one_of([f"198.51.100.{host}" for host in range(256)]),
            "method": one_of(["GET", "GET", "GET", "POST"]),
            "key": site + one_of(PAGES, popularity / popularity.sum()),
            "status": one_of([200] * 46 + [304, 404, 500, 502]),
            "bytes": random.integers(100, 90_000, count),
            "x": random.lognormal(4, 1, count).round(2),
            "user": random.integers(1, 1_000_000, count),
            "country": one_of(["US", "DE", "GB", "FR", "IN"]),
            "agent": one_of(agents),
        }
    )


def write_traffic(path, rows, **shape):
    frames = pl.concat(traffic(rows, **shape))
    if path.suffix == ".parquet":
        frames.write_parquet(path)
    elif path.suffix == ".jsonl":
        frames.write_ndjson(path)
    else:
        frames.write_csv(path, compression="gzip" if path.suffix == ".gz" else "uncompressed")
    return path
