"""Seeded synthetic answers, in the columns `respondent` and `answer`."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.sources.generated import BATCH_ROWS, GeneratedSettings
from stream_bayes.support.settings import Count

Share = Annotated[float, Field(ge=0, le=1)]


class SurveySettings(GeneratedSettings):
    mean: float = Field(5.0, description="The true mean.")
    noise: float = Field(1.0, ge=0, description="The standard deviation of single answers.")
    size: Count = Field(100, description="How many people are asked.")
    bias: float = Field(0.0, description="A systematic error in every answer.")
    lost: Share = Field(0.0, description="The share of answers that are lost, and so missing.")
    misunderstood: Share = Field(0.0, description="The share of people who misread the question.")
    misunderstood_shift: float = Field(-1.0, description="How far that moves their answers.")
    seed: int = Field(0, ge=0, lt=2**32, description="The same seed gives the same people.")
    skip: int = Field(
        0, ge=0, description="People to pass over, so that two sources can share one seed."
    )

    @property
    def true_value(self) -> float:
        return self.mean

    def length(self) -> int:
        return self.size

    def frames(self) -> Iterator[pl.DataFrame]:
        # NumPy never changes RandomState's streams, so a seed's answers hold across versions.
        people, mishaps = np.random.RandomState(self.seed), np.random.RandomState([self.seed, 1])
        for start in range(-self.skip, self.size, BATCH_ROWS):
            numbers = np.arange(start, min(start + BATCH_ROWS, self.size)) + 1
            answers = people.normal(self.mean + self.bias, self.noise, len(numbers))
            losing, misreading = mishaps.random_sample((len(numbers), 2)).T
            answers[misreading < self.misunderstood] += self.misunderstood_shift
            answers[losing < self.lost] = np.nan
            frame = pl.DataFrame({"respondent": numbers, "answer": answers}, nan_to_null=True)
            yield frame[max(-start, 0) :]
