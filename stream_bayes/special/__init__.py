"""Quantiles of the Student t, Beta and Gamma distributions, one for each row of parameters."""

from stream_bayes.special.quantiles import beta_quantile, gamma_quantile, t_quantile

__all__ = ["beta_quantile", "gamma_quantile", "t_quantile"]
