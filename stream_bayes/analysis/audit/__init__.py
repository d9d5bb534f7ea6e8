"""Checks sources against a trusted one, and fuses them all into one estimate."""

from stream_bayes.analysis.audit.words import verdict

__all__ = ["verdict"]
