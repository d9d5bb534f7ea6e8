"""What makes a posterior a River distribution and a River statistic."""

import copy
import functools
import numbers
import random
import sys
from types import FrameType
from typing import Any, Self

from river import proba, stats, utils

from stream_bayes.errors import ConfigError

_ATOMS = frozenset({int, float, str, type(None)})


class Posterior(proba.base.Distribution, stats.base.Univariate[Any]):  # type: ignore[misc]
    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.n_missing = 0
        self._stream = int(seed) if isinstance(seed, numbers.Integral) else seed
        self._copies = 0

    @functools.cached_property
    def _rng(self) -> random.Random:  # type: ignore[override]
        # Made on first use: it is larger than all the rest of an estimator.
        return random.Random(self._stream)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """`Agg` copies one estimator for each group, so a copy gets random numbers of its own.
        One that is already drawing inside a larger object, such as a bandit, carries on."""
        outermost = next(iter(memo.values()), None)
        alone = outermost is None or isinstance(outermost, utils.Rolling | utils.TimeRolling)
        carries_on = not alone and "_rng" in vars(self)
        if model := getattr(self, "model", None):
            memo[id(model)] = model  # it never changes
        twin = memo[id(self)] = object.__new__(type(self))
        for name, value in self.__getstate__().items():
            setattr(twin, name, value if type(value) in _ATOMS else copy.deepcopy(value, memo))
        if not carries_on:
            vars(twin).pop("_rng", None)
            self._copies += 1
            if self._stream is not None:
                twin._stream = random.Random(f"{self._stream}/{self._copies}").getrandbits(63)
        return twin

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __radd__(self, other: int) -> Self:
        """For `sum`, which starts from 0."""
        return copy.deepcopy(self) if other == 0 else NotImplemented

    def plot(self, ax: Any = None) -> Any:
        """Draw the posterior's density on matplotlib axes."""
        from stream_bayes.views import notebook

        return notebook.plot(self, ax)

    def _repr_html_(self) -> str:
        from stream_bayes.views import notebook

        return notebook.html(self)

    def __str__(self) -> str:
        return repr(self)

    def _mend_rolling_window(self) -> None:
        """Call when `update` refuses a row. `utils.Rolling` has by then reverted its oldest row,
        which it keeps and will revert again, so that row is put back.

        A user who reverts a row and then has one refused makes the very same calls, and must not
        get the row back. Only the call stack tells the two apart."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not utils.Rolling.update.__code__:
            frame = frame.f_back
        rolling = frame.f_locals["self"] if frame else None
        if rolling and rolling.obj is self and len(rolling.window) == rolling.window_size:
            arguments, keywords = rolling.window[0]
            self.update(*arguments, **keywords)


def tail(level: float) -> float:
    """What an interval of this level leaves out on each side."""
    if not 0 < level < 1:
        raise ConfigError(f"an interval's level lies between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2
