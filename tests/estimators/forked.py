"""Uses of the library, each of which must give in a forked worker what it gives in the parent."""

import datetime as dt
import pickle
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import stream_bayes as sb
from stream_bayes.table.posteriors import PosteriorTable

ROWS = 300
half = pl.DataFrame(
    {
        "k": [None if n % 50 == 7 else f" é{n % 230}" for n in range(ROWS)],
        "m": np.arange(ROWS) % 3,
        "x": [None if n % 40 == 3 else float(n % 7) for n in range(ROWS)],
        "y": np.arange(ROWS) % 5 * 1.0,
        "text": ["85%", "-", "10%"] * (ROWS // 3),
        "who": ["a", "b", None] * (ROWS // 3),
        "src": ["a", "b"] * (ROWS // 2),
        "t": "2024-01-01 10:00",
    }
)
POLARS = pl.concat([half, half], rechunk=False)
FRAMES = {"polars": POLARS, "pandas": POLARS.to_pandas(), "arrow": POLARS.to_arrow()}


def saved(thing):
    with tempfile.TemporaryDirectory() as folder:
        thing.save(path := Path(folder) / "state")
        return sb.load(path)


def estimators(frame):
    timed, shares = sb.NormalGamma(half_life="1d"), sb.DirichletCategorical()
    timed.update_many(frame["text"], t=frame["t"])
    timed.update("5%", t="2024-01-02")
    timed.update(1, t=dt.date(2024, 1, 3))
    shares.update_many(frame["who"])
    shares.update_many(frame["m"])
    shares.update("é")
    both = timed + saved(timed), shares + saved(shares)
    return [(each.mean, each.interval(), each.design_effect) for each in both]


def trajectories(frame):
    return [
        sb.trajectory(frame, sb.NormalGamma(window=3), "x", by=["k", "m"], time="t"),
        sb.trajectory(frame, sb.BetaBinomial(), "x > 2 and who in (a, b)", by="m"),
        sb.trajectory(frame, sb.DirichletCategorical(), "who", by="m"),
        sb.trajectory(frame, sb.DirichletCategorical(), "x > 2"),
    ]


def tables(frame):
    found = []
    for model, by, value, key in [
        (sb.NormalGamma(half_life=9), ["k", "m"], "x", ("new", 1)),
        (sb.GammaPoisson(half_life="1d"), "m", "x", 7),
        (sb.DirichletCategorical(), "k", "who", "new"),
        (sb.Quantile(q=0.9), "y", "m", 7),
        (sb.NormalGamma(), None, "y", None),
    ]:
        table = PosteriorTable(model, by=by, learn_prior=by == "m")
        table.update_many(frame, value, time="t", time_format="%Y-%m-%d %H:%M")
        table.update(key, 1, t="2024-01-02")
        table = pickle.loads(pickle.dumps(saved(table)))
        table = table if model.model.depends_on_order else table + table
        found += [table.to_frame(), table.to_pandas(), list(table), table[key].mean]
    return found


def _two_columns(frame):
    return frame.select(["y", "m"]) if hasattr(frame, "column_names") else frame[["y", "m"]]


def steps(frame):
    found = []
    for step, method in [
        (sb.PosteriorEncoder("k"), "transform_many"),
        (sb.PosteriorRegressor(), "predict_many"),
        (
            sb.PosteriorRegressor(["k", "m"], sb.NormalGamma(half_life="1d"), time="t"),
            "predict_many",
        ),
        (sb.PosteriorClassifier("k"), "predict_proba_many"),
        (sb.PosteriorClassifier("k"), "predict_many"),
    ]:
        step.learn_many(frame, frame["x"])
        step.learn_one({"k": "ö", "m": 1.0, "t": "2024-01-02"}, 1)
        found.append(getattr(pickle.loads(pickle.dumps(step)), method)(frame))
    numbers = _two_columns(frame)
    regression = sb.BayesianRegression()
    regression.learn_many(numbers, frame["x"])
    found.append(regression.predict_many(numbers))
    for scorer in (sb.SurpriseScorer(on="x", by="k"), sb.AnomalyDetector(on="x", by="k")):
        scorer.learn_many(frame)
        found.append(scorer.score_many(frame))
    return found


def analyses(frame):
    audit, arms = sb.Audit(sb.NormalGamma(), anchor="a", sources=["a", "b"]), {}
    changes = sb.ChangeDetector(sb.NormalGamma())
    for name in "ab":
        audit.update_many(name, frame["x"])
        audit.update(name, 3)
        arms[name] = sb.GammaPoisson()
        arms[name].update_many(frame["y" if name == "a" else "x"])
        changes.update(1.0)
    path = sb.audit_trajectory(frame, sb.NormalGamma(), "x", source="src", anchor="a")
    return [audit.verdict("b"), path, sb.compare(arms), sb.learn_prior([*arms.values()] * 2).params]


USES = [estimators, trajectories, tables, steps, analyses]


def use(function, kind):
    return function(FRAMES[kind])
