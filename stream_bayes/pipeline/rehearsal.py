"""`check`: all that a run could stumble over at its start, tried without writing anything."""

from stream_bayes.pipeline.checkpoint import fingerprint, read_checkpoint
from stream_bayes.pipeline.handover import start_from
from stream_bayes.pipeline.intake import try_first_rows
from stream_bayes.pipeline.plan import Plan


def rehearse(plan: Plan) -> None:
    config = plan.config
    state = config.checkpoint and read_checkpoint(config.checkpoint, fingerprint(config))
    if config.start_from and not state:
        start_from(config.start_from, plan)
    for name in config.sources:
        try_first_rows(config, name)
