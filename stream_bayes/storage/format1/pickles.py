"""Estimators and River steps that were pickled under format 1.

A pickle names the classes of all that it holds. Those that are gone open as a `Relic`, which only
holds their attributes. The outer object's `__setstate__` then asks here for its state in today's
form.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.storage.format1 import posteriors
from stream_bayes.support.types import Floats, State

_GONE = (
    *(f"engine.{name}" for name in ("arrays", "categories", "keys", "last_times", "model")),
    *(f"engine.{name}" for name in ("posteriors", "rows", "table")),
    *("estimators.stores", "inputs.keys", "inputs.times"),
)
_PRIORS = {
    "normal_gamma": ("mu", "kappa", "alpha", "beta"),
    "dirichlet_categorical": ("alpha", "categories"),
}


class Relic(SimpleNamespace):
    """Stands for any class that is gone."""


def _relic(name: str) -> type[Relic]:
    if name.startswith("__"):
        raise AttributeError(name)
    return Relic


def stand_in_for(module: str) -> None:
    """Let pickles find the classes of a module that is gone."""
    stand_in = ModuleType(f"stream_bayes.{module}")
    vars(stand_in)["__getattr__"] = _relic
    sys.modules.setdefault(stand_in.__name__, stand_in)


for _module in _GONE:
    stand_in_for(_module)


def used(array: Any) -> Any:
    return array.rows[: array.size]


def table_arrays(table: Any) -> State:
    """What an engine's table would have stored."""
    nodes = table._nodes.rows[: int(table._nodes.rows[0, 5]) + 1]
    return {"states": used(table.states), "queues": used(table._queues), "nodes": nodes}


def times_state(parser: Any) -> State | None:
    return parser and {"numbers": parser._numbers, "day_first": parser._day_first}


def estimator(old: State) -> tuple[State, State, State] | None:
    """From an estimator's attributes: its constructor's arguments, its store's state and its own.
    None if they are today's."""
    if not isinstance(old["model"], Relic):
        return None
    family = old["model"].family.name
    names = (*_PRIORS.get(family, ("alpha", "beta")), "half_life", "window", "weights", "seed")
    own = {"stream": old["_stream"], "copies": old["_copies"], "missing": old["n_missing"]}
    own |= {"generator": old["_rng"].getstate() if "_rng" in old else None, "ledger": None}
    own |= {"times": times_state(old["_times"]), "labels": list(old.get("_cells", ()))}
    if "_cells" in old:
        store = _categories(old["_table"], own["labels"], old["model"])
    elif hasattr(held := old["_store"], "_table"):
        store = posteriors.slots(table_arrays(held._table), family)
    else:
        state = np.array([[*held.stats, held._step, 0.0, held._last_size]])
        store = {"states": posteriors.named(state, family, ("step", "clock", "last_size"))}
        if ledger := held._ledger:
            numbers = [hex(number) for number in (*ledger.sums, ledger.unit)]
            own["ledger"] = {
                "numbers": numbers,
                "doubts": ledger.doubts,
                "mean": ledger.rounded_mean,
            }
    return {name: old[name] for name in names}, store, own


def _categories(table: Any, labels: list[Any], model: Any) -> State:
    """Labels such as 1 and "1" were apart, and are one category now."""
    from stream_bayes.rules.values import to_key

    counts = posteriors.slots(table_arrays(table.cells), "dirichlet_categorical")
    states, cells = counts["states"]["rows"], dict[str, int]()
    for cell, label in enumerate(labels):
        name = to_key(label)
        if name in cells and model.memory != "window":
            half_life = model.span if model.memory == "fading" else np.inf
            _add_count(states[cells[name]], states[cell], half_life)
            continue
        while (
            name in cells
        ):  # two windows cannot be joined, so this one runs out under its own name
            name += "'"
        cells[name] = cell
    counts["states"]["rows"], places = states[list(cells.values())], np.arange(len(cells))
    return {
        "totals": posteriors.slots(table_arrays(table.totals), "dirichlet_categorical"),
        "counts": counts,
        "categories": pl.Series("category", list(cells), pl.String).to_frame(),
        "cells": pl.DataFrame({"slot": places * 0, "category": places}),
    }


def _add_count(into: Floats, other: Floats, half_life: float) -> None:
    n, step, clock = 0, -3, -2
    if used := [state for state in (into, other) if state[step]]:
        now = max(state[clock] for state in used)
        into[n] = sum(state[n] * 0.5 ** ((now - state[clock]) / half_life) for state in used)
        into[step], into[clock] = into[step] + other[step], now


def step(old: State) -> tuple[State, State] | None:
    """From a keyed step's attributes: its constructor's arguments, and what it has learned."""
    if not isinstance(old["_model"], Relic):
        return None
    names = ("on", "by", "model", "pooled", "size", "time")
    learned = {"keys": list(old["_slots"]), "times": times_state(old["_clock"])}
    if "_features" in old:
        learned["features"] = {name: _numbers(each) for name, each in old["_features"].items()}
    elif hasattr(target := old["_target"], "places"):
        learned |= {"labels": list(target.places), "tables": list(map(_numbers, target.tables))}
    else:
        learned["tables"] = [_numbers(target)]
    return {name: old[name] for name in names if name in old}, learned


def _numbers(old: Any) -> State:
    """The first four slots were reserved, and the last two of those held the pool."""
    arrays = table_arrays(old._table)
    total, within = arrays["states"][2:4]
    arrays |= {"states": arrays["states"][4:], "queues": arrays["queues"][4:]}
    return {"store": posteriors.slots(arrays, old.family.name), "pool": np.array([total, within])}
