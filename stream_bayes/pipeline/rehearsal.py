"""`check`: all that a run could stumble over at its start, tried without writing anything."""

from stream_bayes.pipeline.carry import Carry
from stream_bayes.pipeline.checkpoint import state_to_resume
from stream_bayes.pipeline.handover import start_from
from stream_bayes.pipeline.intake import try_first_rows
from stream_bayes.pipeline.plan import Plan


def rehearse(plan: Plan) -> None:
    config = plan.config
    if not config.engine and (state := state_to_resume(config)):
        Carry(plan, state)  # it says what would start afresh
    elif config.start_from:
        start_from(config.start_from, plan)
    for name in config.sources:
        try_first_rows(config, name)
