"""Conjugate Bayesian posteriors over streams."""
