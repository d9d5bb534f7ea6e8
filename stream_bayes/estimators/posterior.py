"""What makes a posterior a River distribution and a River statistic."""

import copy
import functools
import numbers
import random
from typing import Any, Self

from river import proba, stats

from stream_bayes.errors import ConfigError


class Posterior(proba.base.Distribution, stats.base.Univariate[Any]):  # type: ignore[misc]
    # Whether rows have come and gone only as `utils.Rolling` sends them, and the arguments of a
    # `revert` if that was the latest call.
    _rolls = True
    _just_reverted: tuple[Any, dict[str, Any]] | None = None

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
        """`Agg` copies one estimator for each group, so a copy gets random numbers of its own."""
        state = {name: value for name, value in self.__getstate__().items() if name != "_rng"}
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(state, memo))
        twin._stream = self._new_stream()
        return twin

    def _new_stream(self) -> int | None:
        self._copies += 1
        if self._stream is None:
            return None
        return random.Random(f"{self._stream}/{self._copies}").getrandbits(63)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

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

    def _note_revert(self, x: Any, details: dict[str, Any]) -> None:
        self._rolls = self._rolls and not self._just_reverted
        self._just_reverted = (x, details)

    def _mend_rolling_window(self, refusal: Exception) -> None:
        """`utils.Rolling` reverts its oldest row just before an update. If that update is refused
        it keeps the row, and will revert it again, so the row is put back."""
        if self._just_reverted and self._rolls:
            x, details = self._just_reverted
            self._just_reverted = None
            self.update(x, **details)
            refusal.add_note(f"The window has not moved: {x!r}, reverted just before, is back in.")


def tail(level: float) -> float:
    """What an interval of this level leaves out on each side."""
    if not 0 < level < 1:
        raise ConfigError(f"an interval's level lies between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2
