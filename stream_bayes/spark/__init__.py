"""Posteriors on Spark, which distributes and recovers the work of the embedded engine's parts."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_bayes.spark.frames import posteriors

__all__ = ["posteriors"]


def __getattr__(name: str) -> Any:
    """Late, since a config's executors import this package too, and need no Arrow or pandas."""
    if name != "posteriors":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stream_bayes.errors import require

    require("pyspark", "spark")
    from stream_bayes.spark.frames import posteriors

    return posteriors
