"""What the pipeline works out beyond each key's posterior."""

from stream_bayes.analysis.base import StageSettings
from stream_bayes.support.registry import Registry

# By their sections in a config, in the order in which rows pass through them.
STAGES = Registry[StageSettings](
    __name__,
    learn_prior="priors:LearnPriorSettings",
    changes="changes.stage:ChangeSettings",
    anomalies="anomalies.stage:AnomalySettings",
    compare="comparison.stage:CompareSettings",
    audit="audit.settings:AuditSettings",
    poststratify="poststratify.stage:PoststratifySettings",
    alerts="alerts.stage:AlertSettings",
)
