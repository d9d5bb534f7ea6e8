"""What the estimators of all conjugate families share: checking rows, merging and saving."""

import copy
import datetime as dt
import math
import os
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias, TypedDict, Unpack, cast

import numpy as np

from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.estimators import values
from stream_bayes.estimators.posterior import Posterior
from stream_bayes.families.base import LARGEST, Family
from stream_bayes.rules.times import TimeParser
from stream_bayes.storage import archive
from stream_bayes.support.types import Floats, State
from stream_bayes.table.model import Model

HalfLife: TypeAlias = float | str | dt.timedelta | np.timedelta64 | None
Row: TypeAlias = tuple[Any, float, float, float]  # value, size, weight, time
Columns: TypeAlias = tuple[Floats | None, Floats | None, Floats | None]  # sizes, weights, times

BUFFERED_ROWS = 4096
UNTIMED: Any = ...  # no time was given, whereas None is a missing one
_OPTIONS = ("half_life", "window", "weights")


class Details(TypedDict, total=False):
    """What may come with a value, or with each of a batch of values."""

    trials: Any
    exposure: Any
    weight: Any
    t: Any


class Estimator(Posterior):
    """Attributes named after the constructor's parameters hold the prior, as River's `clone`
    needs. The posterior's parameters are in `params`."""

    family: ClassVar[type[Family]]

    def __init__(
        self,
        prior: dict[str, Any],
        half_life: HalfLife,
        window: int | None,
        weights: str,
        seed: int | None,
    ) -> None:
        super().__init__(seed)
        for name, value in prior.items():
            setattr(self, name, value)
        self.half_life, self.window, self.weights = half_life, window, weights
        if isinstance(half_life, dt.timedelta | np.timedelta64):
            half_life = f"{half_life / np.timedelta64(1, 's'):f}s"
        self.model = Model.of(self.family.from_terms(prior), half_life, window, weights)
        self._times = TimeParser() if self.model.timed else None
        # Rows that have been checked. They are taken in together, before anything is read.
        self._pending: list[Any] = []

    @classmethod
    def from_mean(cls, mean: Any, strength: float, **options: Any) -> Self:
        """Start from a guess that is worth `strength` observations."""
        return cls(**cls.family.from_terms({"mean": mean, "strength": strength}).terms, **options)

    @abstractmethod
    def _flush(self) -> None:
        """Take in the pending rows."""

    @abstractmethod
    def _absorb(self, other: Self) -> None: ...

    @abstractmethod
    def _remove(self, row: Row) -> None: ...

    @abstractmethod
    def _read(self, x: Any, size: float) -> Any:
        """The value of one row, or None if it is missing."""

    @abstractmethod
    def _state(self) -> tuple[State, State]:
        """The state of `Posteriors` with no keys, and what only an estimator has."""

    @abstractmethod
    def _restore(self, posteriors: State, slot: int, own: State) -> None: ...

    @abstractmethod
    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        """Observe a column of values: all of them or, if one cannot be, none."""

    def update(self, x: Any, **details: Unpack[Details]) -> None:
        """Observe one value, with any `trials` or `exposure`, `weight`, and time `t`."""
        self._observe(x, details)

    def _observe(self, x: Any, details: Details) -> None:
        try:
            row = self._check(x, details)
        except Exception:
            self._mend_rolling_window()
            raise
        if row is None:
            self.n_missing += 1
            return
        self._pending.append(row)
        if len(self._pending) >= BUFFERED_ROWS:
            self._flush()

    def revert(self, x: Any, **details: Unpack[Details]) -> None:
        """Undo an earlier `update` that had the same arguments."""
        if self.model.memory != "all":
            raise ConfigError("an estimator with a half_life or a window cannot also revert rows")
        row = self._check(x, details)
        if row is not None:
            self._flush()
            self._remove(row)
        elif self.n_missing:
            self.n_missing -= 1
        else:
            raise InputError("cannot revert a missing value: none was seen")

    def __add__(self, other: Self) -> Self:
        """The data of both, and the prior once."""
        if not isinstance(other, Estimator):
            return NotImplemented
        if self.model != other.model:
            ours, theirs = self.model.state(), other.model.state()
            name = next(name for name in ours if ours[name] != theirs[name])
            raise StateError(f"cannot merge {name} {ours[name]} with {name} {theirs[name]}")
        kinds = {side._times.kind for side in (self, other) if side._times}
        if kinds >= {"number", "moment"}:
            raise StateError("cannot merge rows timed by day numbers with rows timed by dates")
        both = copy.deepcopy(self)
        if both._times and not both._times.kind:
            both._times = copy.copy(other._times)
        other._flush()
        both._absorb(other)
        both.n_missing += other.n_missing
        return both

    def __getstate__(self) -> Any:
        self._flush()
        return super().__getstate__()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file with no pickle in it, for `load` or the command line."""
        self._flush()
        posteriors, own = self._state()
        own |= {
            "half_life": self.half_life if isinstance(self.half_life, str) else None,
            "seed": self.seed,
            "stream": self._stream,
            "copies": self._copies,
            "generator": self._rng.getstate() if "_rng" in vars(self) else None,
            "missing": self.n_missing,
            "times": self._times and self._times.state(),
        }
        archive.save({"posteriors": posteriors, "estimator": own}, "posteriors", Path(path))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, key: Any = None, source: str | None = None
    ) -> Self:
        """As `stream_bayes.load`, but refuses a state of another family."""
        from stream_bayes.estimators.saved import load

        loaded = load(path, key=key, source=source)
        if not isinstance(loaded, cls):
            raise StateError(f"{path} holds a {type(loaded).__name__}, not a {cls.__name__}")
        return loaded

    def _resume(self, posteriors: State, slot: int, own: State) -> None:
        self._restore(posteriors, slot, own)
        self._stream, self._copies = own.get("stream"), own.get("copies", 0)
        self.n_missing = own.get("missing", 0)
        if own.get("generator"):
            version, words, spare = own["generator"]
            self._rng.setstate((version, tuple(words), spare))
        if self._times:
            self._times = TimeParser(state=own.get("times"))

    def _parts(self, details: Details) -> tuple[Any, Any, Any]:
        """The size, weight and time among the keywords of a call."""
        given: dict[Any, Any] = dict(details)
        parts = given.pop(self.family.size_name, 1.0), given.pop("weight", 1.0)
        time = given.pop("t", UNTIMED)
        if given:
            raise TypeError(f"{type(self).__name__} takes no `{next(iter(given))}`")
        if self._times and time is UNTIMED:
            raise InputError("a half_life in time needs each row's time, as `t`")
        return (*parts, time)

    def _check(self, x: Any, details: Details) -> Row | None:
        """None if any part of the row is missing."""
        size, weight, time = self._parts(details)
        size = size if type(size) is float else values.to_number(size)
        weight = weight if type(weight) is float else values.to_number(weight)
        if weight < 0.0 or weight > LARGEST:
            raise InputError(values.weight_objection(weight))
        value = self._read(x, size)
        if value is None or math.isnan(size + weight):
            return None
        time = values.to_second(time, self._times) if self._times else 0.0
        return None if math.isnan(time) else (value, size, weight, time)

    def _check_many(self, xs: Floats, details: Details) -> tuple[Floats, Columns]:
        """The values, with NaN for rows that lack a part. A single detail serves every row, and
        None stands for no such column."""
        details = cast(Details, {name: part for name, part in details.items() if part is not None})
        size, weight, time = self._parts(details)
        parser = copy.copy(self._times)

        def column(name: str | None, given: Any) -> Floats | None:
            if name not in details or (name == "t" and not parser):
                return None
            each = values.is_column(given)
            given = given if each else [given]
            if parser and name == "t":
                read = values.to_seconds(given, parser)
            else:
                read = values.to_numbers(given)
            if each and len(read) != len(xs):
                raise InputError(f"there are {len(xs)} values, but {len(read)} of `{name}`")
            return read if each else np.repeat(read, len(xs))

        columns = column(self.family.size_name, size), column("weight", weight), column("t", time)
        xs = values.usable_values(self.model.family, xs, *columns)
        self._times = parser
        return xs, columns

    def _describe(self, summary: str) -> str:
        defaults = {"weights": "frequency"}
        options = ((name, getattr(self, name)) for name in _OPTIONS)
        chosen = "".join(f", {name}={v!r}" for name, v in options if v != defaults.get(name))
        return f"{type(self).__name__}(n={self.n_samples:.10g}, {summary}{chosen})"

    @property
    def name(self) -> str:
        """Goes into the names of `Agg`'s features, which must differ where the memory does."""
        return super().name + memory_suffix(self)


def memory_suffix(estimator: Any) -> str:
    """What tells features apart that differ only in how they forget."""
    spans = ((name, getattr(estimator, name, None)) for name in ("window", "half_life"))
    return "".join(f"_{name}_{span}" for name, span in spans if span)
