"""Posterior rows for a Spark DataFrame, batch or streaming."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal

import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, functions, types
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.streaming.state import GroupState

from stream_bayes.config.engine import MOST_BUCKETS
from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.extract import Extractor
from stream_bayes.inputs.names import find_columns
from stream_bayes.inputs.observations import TIME, Roles, key_column
from stream_bayes.rules.clocks import BY_KEYWORD, FutureTimes, refuses
from stream_bayes.rules.strays import OBJECTION
from stream_bayes.spark.parcels import SCHEMA, Packer, Parcel, mergeable, settle_time_kind, unpacked
from stream_bayes.spark.stateful import by_bucket, in_order, stored
from stream_bayes.storage import archive
from stream_bayes.support.text import printable
from stream_bayes.table.measures import DEFAULT_MEASURES, needs_design_effect
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows

if TYPE_CHECKING:
    import pandas as pd

    from stream_bayes.estimators.base import Estimator

log = logging.getLogger(__name__)
_ORIGIN = "the DataFrame"
_ROWS_AT_ONCE = 1 << 17


def posteriors(
    frame: DataFrame,
    model: "Estimator",
    value: str,
    *,
    by: str | Sequence[str] = (),
    trials: str | float | None = None,
    exposure: str | float | None = None,
    weight: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    future_times: FutureTimes = "refuse",
    columns: Sequence[str] = DEFAULT_MEASURES,
    rows: Literal["all", "final"] = "all",
    on_error: Literal["stop", "skip"] = "stop",
    buckets: int = 64,
) -> DataFrame:
    """The posterior of each row's key after that row or, with `rows="final"`, after its last.

    `model` gives the prior and the forgetting. A key's rows count in the order of `time` if there
    is one, and otherwise in the frame's own. In a stream, that holds within each micro-batch.
    """
    from stream_bayes.estimators.trajectories import check_request

    by = (by,) if isinstance(by, str) else tuple(by or ())
    columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    leading = [*by, time] if time else [*by]
    check_request(model, {"trials": trials, "exposure": exposure}, time, leading, columns)
    if model.n_samples:
        raise ConfigError("the model has already seen rows. Pass model.clone() for its prior.")
    if rows not in ("all", "final") or on_error not in ("stop", "skip"):
        raise ConfigError('rows is "all" or "final", and on_error is "stop" or "skip"')
    if rows == "final" and frame.isStreaming:
        raise ConfigError("a stream has no final rows. Keep each key's row with the highest step.")
    if not 1 <= buckets <= MOST_BUCKETS:
        raise ConfigError(f"buckets must be from 1 to {MOST_BUCKETS:,}")
    family, categorical = model.model.family, model.model.categorical
    texts = [*leading, *filter(None, [family.facet])]
    if len(set(texts)) < len(texts):
        raise ConfigError(f"the result would have two columns of one name, among {texts}")

    size = exposure if trials is None else trials
    roles = Roles(
        value,
        family.accepts,
        family.objection,
        categorical,
        size,
        weight,
        by=by,
        time=time,
        time_format=time_format,
    )
    if refuses(future_times):
        roles = replace(roles, period=model.model.period)
    needed = Extractor(roles).needs.columns
    names = [frame.columns[at] for at in find_columns(needed, frame.columns, _ORIGIN)]
    # Numbered, since mapInArrow takes a dot in a name for a nested field.
    inputs = frame.select(*map(_column, names)).toDF(*map(str, range(len(names))))
    measures = {
        name: types.LongType() if name == "step" else types.DoubleType() for name in columns
    }
    numbers = dict.fromkeys(texts[-1:] * bool(family.facet_values), types.DoubleType())
    fields = dict.fromkeys(texts, types.StringType()) | numbers | measures
    schema = types.StructType([types.StructField(*field) for field in fields.items()])
    # Under names that cannot collide with a posterior row's `source`, which is dropped.
    layout = Layout(model.model, by=tuple(map(key_column, range(len(by)))), time=time and TIME)
    work = _Work(layout, roles, schema, tuple(columns), buckets if by else 1, rows, on_error)

    parcels = inputs.mapInArrow(work.pack, SCHEMA)
    if frame.isStreaming:
        result = by_bucket(parcels, work.step, schema)
    else:
        ordered = parcels.repartition("bucket").sortWithinPartitions("bucket", "position")
        result = ordered.mapInArrow(work.trace, schema)
    if time:
        return result.withColumn(
            time, _column(time).cast(inputs.schema[needed.index(time)].dataType)
        )
    return result


def _column(name: str) -> Any:
    return functions.col(f"`{name.replace('`', '``')}`")


@dataclass(frozen=True)
class _Work:
    """What the executors do."""

    layout: Layout
    roles: Roles
    schema: types.StructType
    columns: tuple[str, ...]
    buckets: int
    rows: str
    on_error: str

    def pack(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema({"bucket": pa.int32(), "position": pa.int64(), "payload": pa.binary()})
        for parcel in self._parcels(batches):
            yield pa.record_batch([[field] for field in parcel], schema=schema)

    def _parcels(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
        task, extractor = TaskContext.get(), Extractor(self.roles)
        assert task
        summarise = self.rows == "final" and mergeable(self.layout, self.columns)
        packer = Packer(self.layout, self.buckets, task.partitionId(), summarise=summarise)
        for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
            assert batch is not None
            named = pl.DataFrame(batch.rename_columns(extractor.needs.columns))
            found = extractor.extract(
                Batch(named, _ORIGIN), "none" if following is None else "coming"
            )
            if found.refusals:
                first = found.refusals[0]
                reason = BY_KEYWORD if first.reason == OBJECTION else first.reason
                fault = f"column '{first.column}': '{first.value}' {reason}, in {first.row}"
                if self.on_error == "stop":
                    raise InputError(printable(fault, 500))
                log.warning("Skipped %d rows, as %s", len(found.refusals), printable(fault, 500))
            yield from packer.add(found.frame, extractor.time_kind)
        yield from packer.flush()

    def trace(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        parcels = (row for batch in batches for row in batch.to_pylist())
        for _, own in itertools.groupby(parcels, itemgetter("bucket")):
            table = self._new_table()
            for frame in self._take(table, map(itemgetter("payload"), own)):
                yield from frame.to_batches()

    def step(
        self, key: tuple[int], parcels: Iterable["pd.DataFrame"], state: GroupState
    ) -> Iterator["pd.DataFrame"]:
        table = self._new_table()
        settings = [self.buckets, self.layout.model.state(), list(self.roles.by)]
        if earlier := stored(state):
            if earlier["settings"] != settings:
                raise StateError("the checkpoint was made with another model, `by` or `buckets`")
            table.restore(earlier["posteriors"])
        for frame in self._take(table, in_order(parcels)):
            yield frame.to_pandas()
        kept = {"posteriors": table.state(), "settings": settings}
        state.update((archive.to_bytes(kept, "posteriors"),))

    def _new_table(self) -> PosteriorTable:
        table = PosteriorTable.of_layout(replace(self.layout))
        table.store.track(needs_design_effect(self.columns))
        return table

    def _take(self, table: PosteriorTable, payloads: Iterable[bytes]) -> Iterator[pa.Table]:
        traced = self.rows == "all"
        for observations in self._observations(table, payloads):
            for chunk in observations.iter_slices(_ROWS_AT_ONCE):
                rows = table.take_for(table.place(chunk), self.columns if traced else ())
                if traced:
                    yield self._table(rows)
        if not traced:
            yield self._table(table.final())

    def _table(self, rows: Rows) -> pa.Table:
        table = rows.frame(self.columns).drop("source").to_arrow()
        return table.rename_columns(self.schema.names).cast(to_arrow_schema(self.schema))

    def _observations(
        self, table: PosteriorTable, payloads: Iterable[bytes]
    ) -> Iterator[pl.DataFrame]:
        """A parcel of statistics goes straight into the table."""
        unsorted = []
        for contents in map(unpacked, payloads):
            settle_time_kind(table.layout, contents["time_kind"])
            if "rows" not in contents:
                table.absorb(PosteriorTable.from_state(contents["posteriors"]))
            elif self.layout.time:
                unsorted.append(contents["rows"])
            else:
                yield contents["rows"]
        if unsorted:
            yield pl.concat(unsorted).sort(TIME, maintain_order=True)
