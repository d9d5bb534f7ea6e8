"""The anomaly detector beside River's, each scoring a row and then learning it."""

import numpy as np
import polars as pl
from river import anomaly

from stream_bayes import AnomalyDetector


def cases(bench):
    count = max(bench.rows(50_000), 2000)
    values = np.random.default_rng(0).normal(0.3, 0.02, count)  # the trees need values from 0 to 1
    spike = count - 100
    values[spike] = 0.9
    rows, frame = [{"x": value} for value in values.tolist()], pl.DataFrame({"x": values})

    def row_by_row(detector):
        scores = []
        for row in rows:
            scores.append(detector.score_one(row))
            detector.learn_one(row)
        return scores

    def gaussian():
        detector, scores = anomaly.GaussianScorer(), []
        for row in rows:
            scores.append(detector.score_one(None, row["x"]))
            detector.learn_one(None, row["x"])
        return scores

    def trees():
        return row_by_row(anomaly.HalfSpaceTrees(seed=0))

    def one_by_one():
        return row_by_row(AnomalyDetector())

    def in_a_batch():
        return AnomalyDetector().detect_many(frame)["surprise"].to_list()

    def agree(*both):
        assert all(scores[spike] >= np.quantile(scores, 0.99) for scores in both)

    for _ in range(2):  # loads the compiled loops
        one_by_one(), in_a_batch()
    for name, peer in (("River's HalfSpaceTrees", trees), ("River's GaussianScorer", gaussian)):
        yield bench.race(f"Anomalies, {count:,} values", in_a_batch, name, peer, agree)
        yield bench.race(f"Anomalies, {count:,} values one by one", one_by_one, name, peer, agree)
