"""River pipeline steps."""

from stream_bayes.estimators.steps.encoder import PosteriorEncoder
from stream_bayes.estimators.steps.predictors import PosteriorClassifier, PosteriorRegressor
from stream_bayes.estimators.steps.regression import BayesianRegression
from stream_bayes.estimators.steps.surprise import SurpriseScorer

__all__ = [
    "BayesianRegression",
    "PosteriorClassifier",
    "PosteriorEncoder",
    "PosteriorRegressor",
    "SurpriseScorer",
]
