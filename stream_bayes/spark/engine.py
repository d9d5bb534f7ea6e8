"""The way in for a config with `engine: {type: spark}`."""

from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.runner import Progress
from stream_bayes.spark.backfill import Backfill
from stream_bayes.spark.limits import streams
from stream_bayes.spark.stream import Stream


def run_on_spark(plan: Plan, progress: Progress | None) -> tuple[bool, bool]:
    """Whether it finished, and whether the plan now holds every key's posterior."""
    runner = Stream(plan) if streams(plan.config) else Backfill(plan, progress)
    return runner.run(), runner.gathered
