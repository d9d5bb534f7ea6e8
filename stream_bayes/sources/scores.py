"""Seeded synthetic daily scores, in the columns `day`, `student`, `correct` and `total`."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.sources.generated import BATCH_ROWS, GeneratedSettings
from stream_bayes.support.settings import Count


class ScoresSettings(GeneratedSettings):
    ability: float = Field(0.8, gt=0, lt=1, description="The chance of a right answer.")
    days: Count = Field(30, description="Each student has one row a day.")
    questions: Count = Field(10, description="Questions a day.")
    students: Count = Field(1, le=10_000_000, description="How many students there are.")
    likeness: float | None = Field(
        None,
        gt=0,
        description="Draw each student's ability from a Beta of this strength around `ability`.",
    )
    seed: int = Field(0, ge=0, lt=2**32, description="The same seed gives the same scores.")

    @property
    def true_value(self) -> float | None:
        return None if self.likeness else self.ability

    def length(self) -> int:
        return self.days * self.students

    def frames(self) -> Iterator[pl.DataFrame]:
        generator = np.random.RandomState(self.seed)
        abilities = np.full(self.students, self.ability)
        if self.likeness:
            shape = (self.ability * self.likeness, (1 - self.ability) * self.likeness)
            abilities = generator.beta(*shape, self.students)
        names = "student_" + pl.int_range(1, self.students + 1, eager=True).cast(pl.String)
        for start in range(0, self.length(), BATCH_ROWS):
            rows = np.arange(start, min(start + BATCH_ROWS, self.length()))
            days, students = np.divmod(rows, self.students)
            correct = generator.binomial(self.questions, abilities[students])
            columns = {"day": days + 1, "student": names[students], "correct": correct}
            yield pl.DataFrame(columns | {"total": np.full(len(rows), self.questions)})
