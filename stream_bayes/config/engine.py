"""The `engine` section."""

from typing import Annotated, Literal

from pydantic import Field

from stream_bayes.support.settings import Count, Settings

MOST_BUCKETS = 100_000


class EngineSettings(Settings):
    """Runs the config on Spark. Its files must be on a file system that every machine shares."""

    type: Literal["spark"] = Field(description="The only engine beside the embedded one.")
    master: str | None = Field(
        None,
        pattern=r"^(local|spark://|k8s://|yarn$)",
        description="Spark's master URL, such as `local[2]`. Leave it out under `spark-submit`.",
    )
    buckets: Annotated[Count, Field(le=MOST_BUCKETS)] | None = Field(
        None,
        description="How many groups the keys are hashed into. Each is one task, whose keys must "
        "fit in memory. By default it follows the cores and the size of the input.",
    )
    conf: dict[str, str | bool] = Field(
        {}, description="Spark properties, such as `spark.executor.memory: 4g`."
    )
