"""What the estimators of all families share: a store with one slot, merging and saving."""

import copy
import datetime as dt
import os
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias, TypedDict, Unpack, cast

import numpy as np

from stream_bayes.errors import ConfigError, InputError, StateError, suggestion
from stream_bayes.estimators.posterior import Posterior, tail
from stream_bayes.families.base import Family
from stream_bayes.inputs.frames import listed
from stream_bayes.rules.clocks import Clock
from stream_bayes.rules.rows import Row, RowReader
from stream_bayes.storage import archive
from stream_bayes.storage.format1 import pickles
from stream_bayes.support.types import Floats, State
from stream_bayes.table.dependence.tracker import widening
from stream_bayes.table.entry import BUFFERED_ROWS
from stream_bayes.table.keyed import new_store
from stream_bayes.table.model import Model
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout
from stream_bayes.table.store import Store

Span: TypeAlias = float | str | dt.timedelta | np.timedelta64 | None

ONE_SLOT = np.zeros(1, np.int64)
CLASSES: dict[str, type["Estimator"]] = {}  # by their families' names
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

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            CLASSES.setdefault(cls.family.name, cls)

    def __init__(
        self,
        *,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
        **prior: Any,
    ) -> None:
        super().__init__(seed)
        for name, value in prior.items():
            setattr(self, name, value)
        self.half_life, self.window, self.weights = half_life, window, weights
        self.model = Model.of(self._family_with(prior), _typed(half_life), _typed(window), weights)
        self.reader = RowReader(self.model.family, self.model.period)
        # Rows that have been checked. They are taken in together, before anything is read.
        self._pending: list[Any] = []
        self._adopt(new_store(self.model))

    @classmethod
    def from_mean(cls, mean: Any, strength: float, **options: Any) -> Self:
        """Start from a guess that is worth `strength` observations."""
        return cls(**cls.family.from_terms({"mean": mean, "strength": strength}).terms, **options)

    def _family_with(self, prior: dict[str, Any]) -> Family:
        return self.family.from_terms(prior)

    def _take(self, rows: list[Any]) -> None:
        """Take in the rows that were pending."""
        self._store.take([0] * len(rows), rows)

    @abstractmethod
    def _remove(self, row: Row, x: Any) -> None: ...

    @abstractmethod
    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        """Observe a column of values. If one is impossible, none is taken in."""

    def update(self, x: Any, **details: Unpack[Details]) -> None:
        """Observe one value, with any `trials` or `exposure`, `weight`, and time `t`."""
        self._observe(x, details)

    def _check(self, x: Any, details: Details) -> Row | None:
        return self.reader.row(x, details)

    def _observe(self, x: Any, details: Details) -> None:
        try:
            row = self._check(x, details)
        except Exception as error:
            if not self._pending:
                self._mend_rolling_window(error)
            raise
        self._just_reverted = None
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
        if self._pending:
            self._flush()
        if (row := self._check(x, details)) is not None:
            self._remove(row, x)
        elif self.n_missing:
            self.n_missing -= 1
        else:
            raise InputError("cannot revert a missing value: none was seen")
        self._note_revert(x, dict(details))

    def _flush(self) -> None:
        self._just_reverted = None
        if rows := self._pending:
            self._pending = []
            self._take(rows)

    @property
    def store(self) -> Store:
        """The state as a table holds it, in slot 0."""
        self._flush()
        return self._store

    @property
    def design_effect(self) -> float:
        """The estimate's variance as the stream shows it, over what the model assumes."""
        return self._effects().item(0)

    def widening(self, level: float = 0.95) -> float:
        """How many times wider than `interval` the robust one is."""
        effect, freedom = self._effects().T
        return widening(effect, freedom, 1 - 2 * tail(level)).item()

    @abstractmethod
    def robust_interval(self, level: float = 0.95) -> Any:
        """The interval that allows for the design effect."""

    @property
    def robust_lower(self) -> Any:
        return _end(self.robust_interval(), 0)

    @property
    def robust_upper(self) -> Any:
        return _end(self.robust_interval(), 1)

    def _effects(self) -> Floats:
        return cast(Floats, self.store.effects(ONE_SLOT))

    def _adopt(self, store: Store) -> None:
        self._store = store
        store.track()

    def holding(self, model: Model, store: Store, reader: RowReader) -> Self:
        """An estimator like this one, with that model's prior, that goes on from these rows."""
        estimator: Self = self.clone({} if model == self.model else model.family.terms)
        estimator.model = store.model = model
        estimator.reader.times = copy.deepcopy(reader.times)
        estimator._adopt(store)
        estimator._rolls, estimator._stream = False, self._new_stream()
        return estimator

    def __add__(self, other: Self) -> Self:
        """The data of both, and the prior once."""
        if not isinstance(other, Estimator):
            return NotImplemented
        if difference := self.model.differences(other.model):
            raise StateError(f"cannot merge estimators that differ in {difference}")
        both = copy.deepcopy(self)
        both.reader.join(other.reader)
        both._absorb(other)
        both.n_missing, both._rolls = self.n_missing + other.n_missing, False
        return both

    def _absorb(self, other: Self) -> None:
        self.store.absorb(other.store, ONE_SLOT)

    def __getstate__(self) -> dict[str, Any]:
        if self._pending:
            self._flush()
        return vars(self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if older := pickles.estimator(attributes):
            arguments, store, own = older
            type(self).__init__(self, **arguments)
            self._store.restore(store)
            self.restore(
                self._store, own["times"] and Clock(self.model.span, state=own["times"]), own
            )
        else:
            vars(self).update(attributes)

    def options(self) -> State:
        """What a saved state needs, beside its model, to make this estimator again."""
        spans = {"half_life": self.half_life, "window": self.window}
        draws = {"seed": self.seed, "stream": self._stream, "copies": self._copies}
        return {name: span for name, span in spans.items() if isinstance(span, str)} | draws

    def _own_state(self) -> State:
        return self.options() | {
            "generator": self._rng.getstate() if "_rng" in vars(self) else None,
            "missing": self.n_missing,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file with no pickle in it, for `load` or the command line."""
        table = PosteriorTable.of_layout(Layout(self.model))
        table.start_from(self.store, self.reader)
        state = {"posteriors": table.state(), "estimator": self._own_state()}
        archive.save(state, "posteriors", Path(path))

    def restore(self, store: Store, times: Clock | None, own: State) -> None:
        """Go on from what `save` stored."""
        self.model = self.model.borrowing(store.model.population)
        self._adopt(store)
        self.reader.times = times
        self._stream, self._copies, self.n_missing = own["stream"], own["copies"], own["missing"]
        if own["generator"]:
            version, words, spare = own["generator"]
            self._rng.setstate((version, tuple(words), spare))

    def _describe(self, summary: str) -> str:
        defaults = {"weights": "frequency"}
        options = ((name, getattr(self, name)) for name in _OPTIONS)
        chosen = "".join(f", {name}={v!r}" for name, v in options if v != defaults.get(name))
        return f"{type(self).__name__}(n={self.n_samples:.10g}, {summary}{chosen})"

    @property
    def name(self) -> str:
        """Part of the names of `Agg`'s features, so it includes the half-life or window."""
        return super().name + memory_suffix(self)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, key: Any = None, source: str | None = None
    ) -> Self:
        """As `stream_bayes.load`, but refuses a table, or a state of another family."""
        loaded = open_saved(path, key, source, None)
        if isinstance(loaded, PosteriorTable):
            raise StateError(f"{path} holds a posterior for each key. Name one with `key`.")
        if not isinstance(loaded, cls):
            raise StateError(f"{path} holds a {type(loaded).__name__}, not a {cls.__name__}")
        return loaded

    @classmethod
    def of_model(cls, model: Model, options: State) -> Self:
        duration = options.get("half_life") or options.get("window")
        duration = duration or f"{np.format_float_positional(model.span, trim='-')}s"
        half_life, window = (duration, duration) if model.timed else (model.span, int(model.span))
        return cls(
            **model.family.terms,
            half_life=half_life if model.memory == "fading" else None,
            window=window if model.memory == "window" else None,
            weights="survey" if model.survey else "frequency",
            seed=options.get("seed"),
        )


def _typed(span: Span) -> float | str | None:
    """The span as a config writes it: a number of rows, or a duration as text."""
    if isinstance(span, dt.timedelta | np.timedelta64):
        return f"{span / np.timedelta64(1, 's'):f}s"
    return span


def _end(interval: Any, side: int) -> Any:
    """The lower (0) or upper (1) end of an interval, or of each category's."""
    return (
        {k: v[side] for k, v in interval.items()} if isinstance(interval, dict) else interval[side]
    )


def open_saved(path: str | os.PathLike[str], key: Any, source: str | None, name: str | None) -> Any:
    state = archive.model_in(archive.load_saved(Path(path)), name)
    table = PosteriorTable.from_state(state["posteriors"])
    model, sources = table.layout.model, table.layout.sources
    if model.family.name not in CLASSES:
        raise StateError(f"{path} holds a {model.family.name}. Import its estimator first.")
    table.store.track()
    options = state.get("estimator") or state.get("table", {})
    table.template = template = CLASSES[model.family.name].of_model(model, options)
    if "estimator" in state and key is None:
        template.restore(table.store, table.reader.times, options)
        return template
    template._stream, template._copies = options.get("stream"), options.get("copies", 0)
    table.learn_prior = "learn_prior" in state.get("analyses", {})
    if table.layout.source_is_key:
        key, source = (*listed(key), source) if source else key, sources[0]
    if source not in sources and (source or len(sources) > 1):
        raise StateError(f"name one of the state's sources. {suggestion(source or '', sources)}")
    if key is None and (table.layout.by or "table" in state):
        table.keep_source(sources.index(source) if source else 0)
        table.layout.whole_n = False  # the rows to come may have weights
        return table
    try:
        return table.estimator(key, sources.index(source) if source else 0)
    except KeyError:
        raise StateError(f"the state has no key {key!r}") from None
    except InputError as error:
        raise StateError(str(error)) from None


def memory_suffix(estimator: Any) -> str:
    """A suffix for the names of features, to tell apart models that differ only in forgetting."""
    spans = ((name, getattr(estimator, name, None)) for name in ("window", "half_life"))
    return "".join(f"_{name}_{span}" for name, span in spans if span)
