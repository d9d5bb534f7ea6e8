"""The sections that switch analyses on, within a model or at the top of a config."""

from typing import Annotated

from pydantic import Field, PlainValidator, ValidationInfo

from stream_bayes.analysis import STAGES
from stream_bayes.analysis.base import StageSettings
from stream_bayes.support.settings import Settings


def _stage(data: object, info: ValidationInfo) -> StageSettings | None:
    switch = str(data).lower() if isinstance(data, str | bool) else None
    if data is None or switch in ("false", "no", "off"):
        return None
    if switch in ("true", "yes", "on"):
        data = {}
    data = {"rules": data} if isinstance(data, list) else data
    return STAGES[str(info.field_name)].model_validate(data, context=info.context)


Section = Annotated[StageSettings | None, PlainValidator(_stage)]


class Sections(Settings):
    learn_prior: Section = Field(None, description="Fit the prior across the keys.")
    changes: Section = Field(None, description="Detect change points.")
    anomalies: Section = Field(None, description="Score each row, and flag unusual episodes.")
    compare: Section = Field(None, description="Compare keys or sources with each other.")
    audit: Section = Field(None, description="Audit the sources against a trusted one.")
    poststratify: Section = Field(None, description="Weight the keys by a population.")
    alerts: Section = Field(None, description="Rules that fire once per episode.")

    @property
    def stages(self) -> dict[str, StageSettings]:
        return {name: stage for name in STAGES.names if (stage := getattr(self, name))}

    @property
    def analyses(self) -> dict[str, StageSettings]:
        """The stages that a stored state is bound to. A rule may be tuned between runs."""
        return {name: stage for name, stage in self.stages.items() if name != "alerts"}
