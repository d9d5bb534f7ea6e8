"""What an output can be asked to do."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import polars as pl

from stream_bayes.support.types import State

Format: TypeAlias = Literal["csv", "jsonl", "parquet"]


class Output(ABC):
    """Its methods mean what a sink's do."""

    @abstractmethod
    def write(self, frame: pl.DataFrame) -> None: ...

    def tick(self) -> None:  # noqa: B027
        pass

    def commit(self) -> State:
        return {}

    def committed(self) -> None:  # noqa: B027
        pass

    def finish(self) -> None:  # noqa: B027
        pass

    def publish(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass
