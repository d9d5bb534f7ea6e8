import math
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats

from stream_bayes import BetaBinomial, GammaExponential, GammaPoisson, NormalGamma
from stream_bayes.errors import InputError
from stream_bayes.estimators.steps.surprise import SurpriseScorer
from tests.steps.support import listed, rows_of

VALUES = [3, 7, 4, 9]


def scorer_of(values, model=None, **settings):
    scorer = SurpriseScorer("x", model=model, **settings)
    for value in values:
        scorer.learn_one({"x": value, "n": 12})
    return scorer


@pytest.mark.parametrize(
    ("model", "size", "log_density"),
    [
        (NormalGamma(), None, stats.t(3, 5.75, np.std(VALUES, ddof=1) * 1.25**0.5).logpdf),
        (BetaBinomial(), "n", stats.betabinom(12, 24, 26).logpmf),
        (GammaPoisson(), "n", stats.nbinom(23.5, 48 / 60).logpmf),
        (GammaExponential(), None, stats.lomax(4, scale=23).logpdf),
    ],
)
def test_the_score_is_the_predictives_log_ratio_to_its_peak(model, size, log_density):
    scorer, peak = scorer_of(VALUES, model, size=size), log_density(np.arange(0, 12, 0.25)).max()
    for value in range(13):
        score = scorer.score_one({"x": value, "n": 12})
        assert score == pytest.approx(peak - log_density(value), abs=1e-9)


def test_one_threshold_serves_keys_of_any_scale():
    rng, scorer = np.random.default_rng(0), SurpriseScorer(by="k")
    keys, scales = np.tile([0, 1], 3000), np.array([1e-3, 1e3])
    scorer.learn_many(pl.DataFrame({"k": keys, "x": rng.normal(5, 1, 6000) * scales[keys]}))
    scores = [scorer.score_one({"k": key, "x": 9 * scales[key]}) for key in (0, 1)]
    assert scores == pytest.approx([8, 8], rel=0.1)


def test_a_change_after_a_constant_run_is_surprising():
    assert scorer_of([]).score_one({"x": 5}) == scorer_of([5] * 100).score_one({"x": 5}) == 0
    assert scorer_of([5] * 100).score_one({"x": 6}) == pytest.approx(math.log(100))


def test_batches_agree_with_single_rows(kind):
    frame, _ = kind
    columns = {
        "k": [1, 2, 1, 2, 1, 3, 2, 1],
        "note": list("abcdefgh"),
        "x": [1.0, 5.0, 2.0, None, 4.0, None, 7.0, 3.0],
        "y": [1, 2, 4, 8, 16, None, 3, 5],
    }
    one, many = SurpriseScorer(by="k"), SurpriseScorer(by="k")
    for x in rows_of(columns):
        one.learn_one(x)
    many.learn_many(frame(columns)[:5])
    many.learn_many(frame(columns)[5:])
    expected = [one.score_one(x) for x in rows_of(columns)]
    assert listed(many.score_many(frame(columns))) == pytest.approx(expected)
    assert max(expected) > 1 and one.n_keys == many.n_keys == 2


def test_reads_and_refusals_change_nothing():
    scorer = SurpriseScorer(by="k")
    scorer.learn_one({"k": "a", "x": 1.0})
    before = pickle.dumps(scorer)
    scorer.score_one({"k": "new", "x": 1.0, "y": 2.0})
    with pytest.raises(InputError, match="y: inf"):
        scorer.learn_one({"k": "new", "x": 1.0, "y": math.inf})
    with pytest.raises(InputError, match="y: at index 1: inf"):
        scorer.learn_many(pl.DataFrame({"k": ["a", "new"], "x": [1, 2], "y": [1.0, math.inf]}))
    assert pickle.dumps(scorer) == before
