"""What a family may offer beyond its contract. It offers a capability by inheriting from it.

Whatever needs one asks for it with `needing`, and never for a family. Static methods are jitable
unless they say otherwise.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import Family
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params, Stats


def needing(capability: Any, family: Family, user: str) -> Any:
    """The family, if it offers this capability. `user` is what the message calls the asker."""
    if isinstance(family, capability):
        return family
    advice = ""
    if family.keeps == "categories":
        advice = (
            " For one category's share, use beta_binomial with a condition as its value, such as "
            "`plan == 'paid'`."
        )
    raise ConfigError(f"{user} needs {capability.offer}, and {family.name} has none.{advice}")


class Predicts(Family):
    """The distribution of the next row, and the evidence. The last statistic sums the log of the
    likelihood's constant factor."""

    offer: ClassVar[str] = "a distribution for the next value"

    @staticmethod
    @abstractmethod
    def log_normaliser(params: Params) -> float:
        """The log of the unnormalised density's integral; NaN where that is improper."""

    @staticmethod
    @abstractmethod
    def log_gain(params: Params, stats: Stats) -> float:
        """What these statistics add to a proper `log_normaliser`, accurate at any count."""

    @staticmethod
    @abstractmethod
    def likeliest(params: Params, size: float, /) -> float:
        """The next value that is most probable."""

    @abstractmethod
    def predictive(self, params: Any, size: Any) -> Any:
        """The next row's value as a frozen SciPy distribution."""

    @abstractmethod
    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        """As `predictive(params, sizes).ppf(q)`, but quick for many rows."""

    @abstractmethod
    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        """One draw of the next row's value, given a proper posterior."""


class Averages(Family):
    """The parameter follows from an average: the rows' values over their sizes, with weights.
    This says how rows vary around it, which is all that most analyses need."""

    offer: ClassVar[str] = "a rate or a mean"
    # Whether the average alone fixes the rows' variance. If not, the rows' spread estimates it.
    known_noise: ClassVar[bool] = True

    @staticmethod
    @abstractmethod
    def summary(stats: Stats) -> tuple[float, float, float]:
        """The rows' total size, their average (0 with no size) and, where the noise is not known,
        their squared deviations from it."""

    @staticmethod
    @abstractmethod
    def unit_variance(average: Any, /) -> Any:
        """Of a row of size 1; 1 where the noise is not known. It takes arrays too."""

    @staticmethod
    @abstractmethod
    def deviance(total: float, size: float, average: float, /) -> float:
        """Twice the log likelihood ratio of a total against this average, at unit noise."""

    @staticmethod
    @jitable
    def parameter_of(average: Any, /) -> Any:
        """The parameter that gives this average. It is its own inverse."""
        return average

    @staticmethod
    @abstractmethod
    def confidence(stats: Floats, *, lower: bool) -> Floats:
        """Parameters whose quantiles are exact lower or upper confidence bounds from the data
        alone, for each column of statistics. Not jitable."""


class Pools(Averages, Predicts):
    """Keys can borrow from each other, through a prior that is learned from all of them."""

    offer: ClassVar[str] = "a rate or a mean"
    # Whether values have a density, which has no bound for a key whose rows don't scatter at all.
    continuous: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def prior_around(average: float, strength: float, noise: float, noise_rows: float, /) -> Params:
        """A prior that is worth rows of this total size and average. Where the noise is not known,
        it also takes a noise and the number of rows that this is worth."""

    @staticmethod
    def vague_strength(average: float, /) -> float:
        """The strength of a prior that is about flat. Not jitable."""
        return 1.0

    @staticmethod
    @abstractmethod
    def likelihood(stats: Floats, /) -> Callable[[Params], float]:
        """The sum of `log_gain` over keys in columns, as a quick function of the prior, up to a
        constant. Not jitable."""

    @staticmethod
    @abstractmethod
    def blend(first: Params, second: Params, share: float, doubt: float, /) -> Params:
        """One posterior for a mixture of two, by `mix_moments` on a scale without skew."""

    @staticmethod
    @abstractmethod
    def pooled_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        """The prior for a key with these statistics, given the pool of `credibility`."""


class Reverts(Family):
    """A row can be taken out again. Not jitable: the sums are exact, and so long, integers."""

    offer: ClassVar[str] = "statistics that a row can be taken out of"
    # Whether the second statistic is a mean, and the third the squared deviations from it.
    centred: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def from_sums(sums: Sequence[int], unit: int, /) -> Stats:
        """The leading statistics, from the sums of w, w·x, w·x² and w·size, each over `unit`.
        Any statistics after those are plain sums, and a row's is subtracted from them."""

    @staticmethod
    @abstractmethod
    def to_sums(stats: tuple[Fraction, ...], /) -> tuple[Fraction, ...]:
        """The reverse of `from_sums`, with a unit of 1."""
