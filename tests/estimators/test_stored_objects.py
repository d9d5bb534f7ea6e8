"""Estimators and steps that format 1 saved or pickled go on as though they had never stopped.

`tests/stored/v1/objects.zip` was written by running this file on that release, and
`spellings.pickle` by pickling the result of `spelt_twice` there.
"""

import itertools
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import stream_bayes as sb

ARCHIVE = Path(__file__).parents[1] / "stored" / "v1" / "objects.zip"
KINDS = ("BetaBinomial", "NormalGamma", "GammaPoisson", "GammaExponential", "DirichletCategorical")
MEMORIES = {
    "all": {},
    "survey": {"weights": "survey"},
    "window": {"window": 7, "weights": "survey"},
    "time": {"half_life": "3d"},
}
ESTIMATORS = list(itertools.product(KINDS, MEMORIES))
STEPS = {
    "encoder": lambda: sb.PosteriorEncoder("k"),
    "window": lambda: sb.PosteriorEncoder(["k", "j"], sb.NormalGamma(window=4)),
    "fading": lambda: sb.PosteriorRegressor("k", sb.GammaPoisson(half_life="2d"), time="t"),
    "classes": lambda: sb.PosteriorClassifier("j"),
    "binary": lambda: sb.PosteriorClassifier("k", sb.BetaBinomial()),
    "scorer": lambda: sb.SurpriseScorer("x", "k"),
    "regression": sb.BayesianRegression,
}


def estimator(kind, memory):
    return getattr(sb, kind)(seed=1, **MEMORIES[memory])


def observe(model, steps):
    for i in steps:
        model.update((i * 7 % 5) / 4, weight=1 + i % 3, t=f"2024-01-{1 + i // 2:02}")
    return model


def teach(name, step, steps):
    """Returns what the step said of each row before it learned it."""
    said = []
    for i in steps:
        x, y = {"k": "abc"[i % 3], "j": i % 2, "x": i * 7 % 5, "t": i}, i * i % 5
        x = {"x": x["x"]} if name == "regression" else x
        ask = next(
            v
            for v in ("transform", "predict_proba", "predict", "score")
            if hasattr(step, f"{v}_one")
        )
        answer = getattr(step, f"{ask}_one")(x)
        said += answer.values() if isinstance(answer, dict) else [answer]
        step.learn_one(x, *[] if name == "scorer" else [y > 1 if name == "binary" else y])
    return said


def stored(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return archive.read(name)


@pytest.mark.parametrize("way", ["state", "pickle"])
@pytest.mark.parametrize(("kind", "memory"), ESTIMATORS)
def test_an_estimator_goes_on(kind, memory, way, tmp_path):
    (tmp_path / "file").write_bytes(data := stored(f"{kind}-{memory}.{way}"))
    resumed = pickle.loads(data) if way == "pickle" else sb.load(tmp_path / "file")
    unbroken = observe(estimator(kind, memory), range(20))
    for model in (resumed, unbroken):
        observe(model, range(20, 24))
        if memory in ("all", "survey"):
            model.revert(0.5, weight=2)
    assert type(resumed) is type(unbroken) and resumed.model == unbroken.model
    assert resumed.params == pytest.approx(unbroken.params, rel=1e-12)
    assert resumed.log_evidence == pytest.approx(unbroken.log_evidence, rel=1e-10)
    assert resumed.sample() == pytest.approx(unbroken.sample())


@pytest.mark.parametrize("name", STEPS)
def test_a_step_goes_on(name):
    resumed, unbroken = pickle.loads(stored(f"{name}.pickle")), STEPS[name]()
    teach(name, unbroken, range(20))
    later = range(20, 30)
    np.testing.assert_allclose(teach(name, resumed, later), teach(name, unbroken, later), 1e-10)


def spelt_twice():
    settings = ({}, {"half_life": 4}, {"half_life": 4, "weights": "survey"}, {"window": 9})
    models = [sb.DirichletCategorical(**each) for each in settings]
    for model, label in itertools.product(models, ["a", 1, "1", "b", "b", 1, "c", "c", "c"]):
        model.update(label)
    return models


def test_categories_that_are_one_now_leave_the_others_their_counts():
    pickled = pickle.loads(ARCHIVE.with_name("spellings.pickle").read_bytes())
    for resumed, unbroken in zip(pickled, spelt_twice(), strict=True):
        for model in (resumed, unbroken):
            model.update_many(["1", "a", "b"])
        if resumed.window:
            assert [resumed.params[label] for label in "abc"] == [2, 4, 4]
        else:
            assert resumed.params == pytest.approx(unbroken.params)


if __name__ == "__main__":
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as out,
        tempfile.TemporaryDirectory() as folder,
    ):
        for pair in ESTIMATORS:
            fitted = observe(estimator(*pair), range(20))
            fitted.save(Path(folder, "state"))
            out.write(Path(folder, "state"), "{}-{}.state".format(*pair))
            out.writestr("{}-{}.pickle".format(*pair), pickle.dumps(fitted))
        for step_name, make in STEPS.items():
            teach(step_name, taught := make(), range(20))
            out.writestr(f"{step_name}.pickle", pickle.dumps(taught))
