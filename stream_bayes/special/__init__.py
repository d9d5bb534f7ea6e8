"""Quantiles of the Student t, Beta and Gamma distributions, one for each row of parameters."""

import numpy as np

from stream_bayes.types import Floats


def t_quantile(df: Floats, q: float) -> Floats:
    from scipy.special import stdtrit

    return np.where(df > 0, stdtrit(df, q), np.nan)


def beta_quantile(a: Floats, b: Floats, q: float) -> Floats:
    from scipy.special import betaincinv

    return np.where((a > 0) & (b > 0), betaincinv(a, b, q), np.nan)


def gamma_quantile(shape: Floats, q: float) -> Floats:
    from scipy.special import gammaincinv

    return np.where(shape > 0, gammaincinv(shape, q), np.nan)
