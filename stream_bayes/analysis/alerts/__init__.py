"""Rules that fire once per episode, and what is said when an episode opens or ends."""

from stream_bayes.analysis.alerts.stage import SEPARATOR, Alerts, AlertSettings
from stream_bayes.support.events import Event

__all__ = ["SEPARATOR", "AlertSettings", "Alerts", "Event"]
