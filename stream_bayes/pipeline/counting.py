"""What a config's settings mean for `count_per`."""

from stream_bayes.config.run import Config
from stream_bayes.inputs.derive import ARRIVAL
from stream_bayes.pipeline.handover import RESUMABLE
from stream_bayes.pipeline.plan import ModelPlan
from stream_bayes.table.counting.counter import Counter, Counting

_LEAST_PATIENCE = 5.0  # seconds, for which many writers hold their lines back


def counter_for(config: Config, model: ModelPlan, *, replay: bool) -> Counter | None:
    """A live feed that has nothing more to give waits one period for late rows, unless it sets
    `max_delay`: under the default of that, every fall in traffic would be seen minutes late."""
    if not (period := model.settings.count_per):
        return None
    sources, by_arrival = config.sources.values(), model.settings.time == ARRIVAL
    usual = 0.0 if by_arrival else period
    patience = max(
        source.max_delay
        if "max_delay" in source.model_fields_set
        else min(source.max_delay, max(usual, _LEAST_PATIENCE))
        for source in sources
    )
    counting = Counting(
        period,
        config.max_delay,
        patience,
        config.expire_after if model.layout.by else None,
        live=config.live,
        refuses_late=replay,
        keeps_backlog=all(source.type in RESUMABLE for source in sources),
        by_arrival=by_arrival and all(source.type != "recording" for source in sources),
    )
    return Counter(model.posteriors, counting)
