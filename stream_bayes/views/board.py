"""All that a view can show of a run at one moment: a scene for each model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stream_bayes.support.status import Status
from stream_bayes.views.scene import Scene

if TYPE_CHECKING:
    from stream_bayes.analysis.comparison.readout import Readout

MOST_FINDINGS = 100  # of each kind


@dataclass(frozen=True)
class Board:
    scenes: tuple[Scene, ...]
    status: Status = field(default_factory=lambda: Status({}))
    readouts: Sequence["Readout"] = ()  # of an experiment, for each group of arms

    @property
    def first(self) -> int:
        """The place of the model to open on: the first with an open alert, if any has one."""
        return next((at for at, scene in enumerate(self.scenes) if len(scene.open_alerts)), 0)

    def place_of(self, name: str) -> int:
        names = [scene.setting.name for scene in self.scenes]
        return names.index(name) if name in names else self.first
