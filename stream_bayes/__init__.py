"""Conjugate Bayesian posteriors over streams."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_bayes.analysis.comparison import compare as compare
    from stream_bayes.analysis.comparison import prob_greater as prob_greater
    from stream_bayes.analysis.comparison import read_out as read_out
    from stream_bayes.analysis.poststratify.stage import poststratify as poststratify
    from stream_bayes.analysis.priors import learn_prior as learn_prior
    from stream_bayes.api import run as run
    from stream_bayes.estimators.anomaly_detector import AnomalyDetector as AnomalyDetector
    from stream_bayes.estimators.audit import Audit as Audit
    from stream_bayes.estimators.audit import audit_trajectory as audit_trajectory
    from stream_bayes.estimators.categorical import DirichletCategorical as DirichletCategorical
    from stream_bayes.estimators.change_detector import ChangeDetector as ChangeDetector
    from stream_bayes.estimators.conjugate import BetaBinomial as BetaBinomial
    from stream_bayes.estimators.conjugate import GammaExponential as GammaExponential
    from stream_bayes.estimators.conjugate import GammaPoisson as GammaPoisson
    from stream_bayes.estimators.conjugate import NormalGamma as NormalGamma
    from stream_bayes.estimators.grid import Grid as Grid
    from stream_bayes.estimators.quantile import Quantile as Quantile
    from stream_bayes.estimators.saved import load as load
    from stream_bayes.estimators.steps.bandit import LinearThompson as LinearThompson
    from stream_bayes.estimators.steps.encoder import PosteriorEncoder as PosteriorEncoder
    from stream_bayes.estimators.steps.predictors import PosteriorClassifier as PosteriorClassifier
    from stream_bayes.estimators.steps.predictors import PosteriorRegressor as PosteriorRegressor
    from stream_bayes.estimators.steps.regression import BayesianRegression as BayesianRegression
    from stream_bayes.estimators.steps.surprise import SurpriseScorer as SurpriseScorer
    from stream_bayes.estimators.trajectories import trajectory as trajectory
    from stream_bayes.table.posteriors import PosteriorTable as PosteriorTable

# Each is imported on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "AnomalyDetector": "estimators.anomaly_detector",
    "Audit": "estimators.audit",
    "BayesianRegression": "estimators.steps.regression",
    "BetaBinomial": "estimators.conjugate",
    "ChangeDetector": "estimators.change_detector",
    "DirichletCategorical": "estimators.categorical",
    "GammaExponential": "estimators.conjugate",
    "GammaPoisson": "estimators.conjugate",
    "Grid": "estimators.grid",
    "LinearThompson": "estimators.steps.bandit",
    "NormalGamma": "estimators.conjugate",
    "PosteriorClassifier": "estimators.steps.predictors",
    "PosteriorEncoder": "estimators.steps.encoder",
    "PosteriorRegressor": "estimators.steps.predictors",
    "PosteriorTable": "table.posteriors",
    "Quantile": "estimators.quantile",
    "SurpriseScorer": "estimators.steps.surprise",
    "audit_trajectory": "estimators.audit",
    "compare": "analysis.comparison",
    "learn_prior": "analysis.priors",
    "load": "estimators.saved",
    "poststratify": "analysis.poststratify.stage",
    "prob_greater": "analysis.comparison",
    "read_out": "analysis.comparison",
    "run": "api",
    "trajectory": "estimators.trajectories",
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any name
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"{__name__}.{_HOMES[name]}"), name
        )
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
