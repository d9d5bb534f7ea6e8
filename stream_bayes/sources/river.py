"""A dataset that is bundled with River."""

import datetime
import itertools
from collections.abc import Iterator
from typing import Any

import polars as pl
from pydantic import Field, field_validator

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.sources.generated import BATCH_ROWS, GeneratedSettings


def _bundled() -> dict[str, Any]:
    from river import datasets

    classes = {name: getattr(datasets, name) for name in datasets.__all__}
    return {
        name: dataset
        for name, dataset in classes.items()
        if isinstance(dataset, type)
        and issubclass(dataset, datasets.base.FileDataset)
        and not issubclass(dataset, datasets.base.RemoteDataset)
    }


class RiverSettings(GeneratedSettings):
    dataset: str = Field(
        description="Its name in `river.datasets`, such as `TrumpApproval`. "
        "Its target is the column `target`, and an `ordinal_date` also comes as `date`."
    )

    @field_validator("dataset")
    @classmethod
    def _check_bundled(cls, name: str) -> str:
        if name not in (bundled := _bundled()):
            raise ConfigError(f"River bundles no dataset {name!r}. {suggestion(name, bundled)}")
        return name

    def length(self) -> int:
        return int(_bundled()[self.dataset]().n_samples)

    def frames(self) -> Iterator[pl.DataFrame]:
        dataset = _bundled()[self.dataset]()
        rows = (x | (y if isinstance(y, dict) else {"target": y}) for x, y in dataset)
        while batch := list(itertools.islice(rows, BATCH_ROWS)):
            frame = pl.DataFrame(batch, infer_schema_length=None)
            if "ordinal_date" in frame.columns:
                days = pl.col("ordinal_date") - datetime.date(1970, 1, 1).toordinal()
                frame = frame.with_columns(date=days.cast(pl.Date))
            yield frame
