"""A config's sources as one Structured Streaming source, whose rows are parcels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow

from stream_bayes.spark.arrivals import Arrivals
from stream_bayes.spark.parcels import SCHEMA, Parcel
from stream_bayes.spark.splits import LARGEST_SPLIT, into_tasks, split_size
from stream_bayes.spark.tasks import Job, read_splits
from stream_bayes.support.types import State


class _Reader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    """Spark plans with it in a process of its own, and reads with it on the executors."""

    def __init__(
        self,
        job: Job,
        sources: dict[str, Arrivals],
        first: State,
        settled: Callable[[], State],
        cores: int,
    ) -> None:
        self._job, self._sources, self._first = job, sources, first
        self._settled, self._cores = settled, cores

    def initialOffset(self) -> State:
        return {"sources": self._first}

    def prepareForTriggerAvailableNow(self) -> None:
        """Such a run ends when `latestOffset` finds nothing new."""

    def latestOffset(self, start: State, limit: object) -> State:
        size = self._cores * LARGEST_SPLIT // 2
        end = {name: new.after(start["sources"][name], size) for name, new in self._sources.items()}
        # The offset holds the time format and units so far, so a repeated batch is read alike.
        return start if end == start["sources"] else {"sources": end, "extractors": self._settled()}

    def partitions(self, start: State, end: State) -> Sequence[InputPartition]:
        splits = [
            replace(split, extractor=end["extractors"].get(name))
            for name, new in self._sources.items()
            for split in new.between(start["sources"][name], end["sources"][name])
        ]
        tasks = into_tasks(splits, split_size(splits, self._cores))
        return list(map(InputPartition, enumerate(tasks or [[]])))

    def read(self, partition: InputPartition) -> Iterator[Parcel]:
        return read_splits(self._job, *partition.value)


def read_stream(
    spark: SparkSession,
    job: Job,
    sources: dict[str, Arrivals],
    first: State,
    settled: Callable[[], State],
) -> DataFrame:
    reader = _Reader(job, sources, first, settled, spark.sparkContext.defaultParallelism)

    # Settings may hold secrets, so they travel in this class and not as options, which Spark shows.
    class SplitSource(DataSource):
        @classmethod
        def name(cls) -> str:
            return "stream_bayes"

        def schema(self) -> str:
            return SCHEMA

        def streamReader(self, schema: Any) -> DataSourceStreamReader:
            return reader

    spark.dataSource.register(SplitSource)
    return spark.readStream.format(SplitSource.name()).load()
