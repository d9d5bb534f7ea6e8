"""The audit's way to the name of its hidden column."""

from stream_bayes.analysis.alerts.rules import EXPOSED

__all__ = ["EXPOSED"]
