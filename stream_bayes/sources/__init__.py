"""Where rows come from: one file per type, with its settings beside it."""

from stream_bayes.sources.base import SourceSettings
from stream_bayes.support.registry import Registry

SOURCES = Registry[SourceSettings](
    __name__,
    file="file:FileSourceSettings",
    stdin="stdin:StdinSettings",
    survey="survey:SurveySettings",
    scores="scores:ScoresSettings",
    river="river:RiverSettings",
    kafka="kafka:KafkaSourceSettings",
    redis="redis:RedisSourceSettings",
    mqtt="mqtt:MqttSettings",
    recording="recording:RecordingSettings",
)
