"""Rules that fire once per episode, and what is said when an episode opens or ends."""

from stream_bayes.analysis.alerts.events import Event
from stream_bayes.analysis.alerts.stage import SEPARATOR, Alerts, AlertSettings, describe

__all__ = ["SEPARATOR", "AlertSettings", "Alerts", "Event", "describe"]
