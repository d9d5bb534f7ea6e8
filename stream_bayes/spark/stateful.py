"""Spark's state for a stream of parcels: one byte string for each bucket, holding all its keys."""

import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout
from pyspark.sql.types import StructType

from stream_bayes.storage import archive
from stream_bayes.support.types import State

if TYPE_CHECKING:
    import pandas as pd


def by_bucket(parcels: DataFrame, step: Callable[..., Any], schema: StructType | str) -> DataFrame:
    def function(key: Any, frames: Any, state: GroupState) -> Any:  # Spark needs it to have a name
        return step(key, frames, state)

    grouped = parcels.groupBy("bucket")
    return grouped.applyInPandasWithState(
        function, schema, "posteriors binary", "append", GroupStateTimeout.NoTimeout
    )


def in_order(parcels: Iterable["pd.DataFrame"]) -> list[bytes]:
    pairs = (pair for f in parcels for pair in zip(f["position"], f["payload"], strict=True))
    return [payload for _, payload in sorted(pairs)]


def stored(state: GroupState) -> State | None:
    return archive.load(io.BytesIO(state.get[0]), "posteriors") if state.exists else None
