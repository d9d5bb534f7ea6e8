"""The estimators of a rate or a mean.

Each takes its prior's parameters and these options: `half_life` or `window` (rows, or a
duration such as "7d"), to forget; `weights`, "frequency" or "survey"; and `seed`, for draws.
"""

from typing import Any

from stream_bayes.estimators.base import Span
from stream_bayes.estimators.scalar import ScalarEstimator
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.families.gamma_exponential import GammaExponentialFamily
from stream_bayes.families.gamma_poisson import GammaPoissonFamily
from stream_bayes.families.normal_gamma import NormalGammaFamily
from stream_bayes.rules.rows import UNTIMED
from stream_bayes.rules.values import PLAIN
from stream_bayes.table.entry import BUFFERED_ROWS

# `update` lets the commonest rows straight into the buffer. All others get the full check.
_ONE = 1
_MANY = 10**9


class BetaBinomial(ScalarEstimator):
    """A rate, from successes out of `trials`. A fraction of a success is partial credit.

    >>> scores = BetaBinomial()
    >>> scores.update(8, trials=10)
    >>> scores.update_many([9, 7], trials=[10, 10])
    >>> scores.params
    {'alpha': 25.0, 'beta': 7.0}
    """

    family = BetaBinomialFamily
    alpha: float
    beta: float

    def __init__(
        self,
        alpha: float = 1.0,
        beta: float = 1.0,
        *,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        prior = {"alpha": alpha, "beta": beta}
        super().__init__(**prior, half_life=half_life, window=window, weights=weights, seed=seed)

    def update(self, x: Any, *, trials: Any = _ONE, weight: Any = _ONE, t: Any = UNTIMED) -> None:  # type: ignore[override]
        if (
            (type(x) is int or type(x) in PLAIN)
            and (type(trials) is int or type(trials) in PLAIN)
            and weight is _ONE
            and self._untimed
            and x >= 0
            and x <= trials
            and trials <= _MANY
        ):
            self._pending.append(x)
            self._sizes.append(trials)
            if len(self._sizes) >= BUFFERED_ROWS:
                self._flush()
        else:
            self._observe(x, {"trials": trials, "weight": weight, "t": t})


class NormalGamma(ScalarEstimator):
    """A mean, with unknown noise. The default prior gives the classical t interval.

    >>> heights = NormalGamma()
    >>> heights.update_many([171, 168, None, 180])
    >>> heights
    NormalGamma(n=3, mean=173, 95%=[157.5, 188.5])
    """

    family = NormalGammaFamily
    mu: float
    kappa: float
    alpha: float
    beta: float

    def __init__(
        self,
        mu: float = 0.0,
        kappa: float = 0.0,
        alpha: float = -0.5,
        beta: float = 0.0,
        *,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        prior = {"mu": mu, "kappa": kappa, "alpha": alpha, "beta": beta}
        super().__init__(**prior, half_life=half_life, window=window, weights=weights, seed=seed)


class GammaPoisson(ScalarEstimator):
    """Events per unit of `exposure`, from counts.

    >>> faults = GammaPoisson()
    >>> faults.update(3, exposure=7)
    >>> faults.mean
    0.5
    """

    family = GammaPoissonFamily
    alpha: float
    beta: float

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.0,
        *,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        prior = {"alpha": alpha, "beta": beta}
        super().__init__(**prior, half_life=half_life, window=window, weights=weights, seed=seed)

    def update(self, x: Any, *, exposure: Any = _ONE, weight: Any = _ONE, t: Any = UNTIMED) -> None:  # type: ignore[override]
        if (
            (type(x) is int or type(x) in PLAIN)
            and type(exposure) in PLAIN
            and weight is _ONE
            and self._low <= x <= _MANY
            and 0 < exposure <= _MANY
        ):
            self._pending.append(x)
            self._sizes.append(exposure)
            if len(self._sizes) >= BUFFERED_ROWS:
                self._flush()
        else:
            self._observe(x, {"exposure": exposure, "weight": weight, "t": t})


class GammaExponential(ScalarEstimator):
    """Events per unit of time, from the waits between them.

    >>> arrivals = GammaExponential()
    >>> arrivals.update_many([2, 6])
    >>> arrivals.mean
    0.25
    """

    family = GammaExponentialFamily
    alpha: float
    beta: float

    def __init__(
        self,
        alpha: float = 0.0,
        beta: float = 0.0,
        *,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        prior = {"alpha": alpha, "beta": beta}
        super().__init__(**prior, half_life=half_life, window=window, weights=weights, seed=seed)
