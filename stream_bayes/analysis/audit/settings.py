"""The `audit` section of a config."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_bayes.analysis.audit.evidence import Anchor
from stream_bayes.analysis.audit.seats import SeatedAudit
from stream_bayes.analysis.audit.stage import AuditStage
from stream_bayes.analysis.base import StageSettings
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.base import LARGEST
from stream_bayes.families.capabilities import Averages
from stream_bayes.rules.values import to_key
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import FUSED


class AuditSettings(StageSettings):
    """Check every other source against a trusted one, and fuse them all."""

    title_in_messages: ClassVar = "an audit"
    row_by_row = True
    needs: ClassVar = (Averages,)
    tunable: ClassVar = ("anchor_error",)

    anchor: str = Field(
        description="The source that is trusted to be unbiased, which may be small. With a "
        "`source_column`, one of its values."
    )
    anchor_error: float = Field(
        0.0,
        ge=0,
        le=LARGEST,
        exclude_if=lambda error: not error,  # a state is bound to the settings that it stored
        description="The standard deviation of the anchor's own bias, in the data's unit.",
    )

    def open(self, table: PosteriorTable, columns: Sequence[str]) -> AuditStage:
        sources, family = table.layout.sources, table.layout.model.family
        if not isinstance(family, Averages) or family.parameter_of is not Averages.parameter_of:
            raise ConfigError(
                f"an audit compares means, rates or counts, not {family.name}. "
                "Audit waits as means, and a category as a rate."
            )
        if self.anchor_error >= np.ptp(family.shape.support) / 2:
            raise ConfigError("the `anchor_error` of a rate is a share of 1: one point is 0.01")
        table.layout.summary = FUSED
        if table.layout.source_is_key:
            return SeatedAudit(table, to_key(self.anchor), self.anchor_error)
        if self.anchor not in sources:
            hint = suggestion(self.anchor, sources)
            raise ConfigError(f"the audit's anchor {self.anchor!r} is not a source. {hint}")
        if len(sources) < 2:
            raise ConfigError("an audit needs a second source to check against its anchor")
        if FUSED in sources:
            raise ConfigError(f"an audit calls its own rows {FUSED!r}, so rename that source")
        return AuditStage(
            table, Anchor(sources.index(self.anchor), self.anchor_error), len(sources)
        )
