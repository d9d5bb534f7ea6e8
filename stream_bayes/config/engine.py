"""The `engine` section."""

from typing import Literal

from pydantic import Field

from stream_bayes.settings import Settings


class EngineSettings(Settings):
    type: Literal["spark"]
    master: str | None = Field(None, description="Spark's master URL, such as `local[2]`.")
