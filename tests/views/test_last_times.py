import numpy as np
import polars as pl

from stream_bayes.table.last_times import LastTimes


def test_each_time_gets_its_latest_spelling_or_none():
    random, last_times, expected = np.random.default_rng(0), LastTimes(), {}
    wanted = np.append(random.permutation(np.arange(-1.0, 61)), [np.nan, -np.inf, 7, 7])
    for batch in range(5):
        assert last_times.texts(wanted).to_list() == list(map(expected.get, wanted))
        times = random.choice(60, 20, replace=False).astype(float)
        texts = [f"{time} in batch {batch}" for time in times]
        last_times.note(times, pl.Series(texts), times)
        expected |= zip(times, texts, strict=True)
    assert not len(last_times.texts(np.empty(0)))
