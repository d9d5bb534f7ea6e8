"""Where posterior rows go: one file per type, with its settings beside it."""

from stream_bayes.sinks.base import SinkSettings
from stream_bayes.support.registry import Registry

SINKS = Registry[SinkSettings](
    __name__,
    console="console:ConsoleSettings",
    file="file:FileSinkSettings",
    plot="plot:PlotSettings",
    report="report:ReportSettings",
    dashboard="dashboard:DashboardSettings",
    webhook="webhook.sink:WebhookSettings",
    kafka="kafka:KafkaSinkSettings",
    sql="sql:SqlSettings",
    redis="redis:RedisSinkSettings",
)
