"""Format 1 gave every family five unnamed statistics. The last summed size times squared weight."""

import numpy as np
import polars as pl

from stream_bayes.support.types import Floats, State

# The first four, and which of them sums the sizes.
_STATISTICS = {
    "beta_binomial": (("n", "successes", "failures", "log_constant"), 0),
    "normal_gamma": (("n", "mean", "squared_deviations", "log_constant"), 0),
    "gamma_poisson": (("n", "events", "exposure", "log_constant"), 2),
    "gamma_exponential": (("n", "events", "waited", "log_constant"), 0),
    "dirichlet_categorical": (("n", "unused", "unused", "unused"), 0),
}
_AFTER = {
    "states": ("step", "clock", "last_size"),
    "queues": ("front", "back"),
    "nodes": ("stamp", "next"),
}


def named(rows: Floats, family: str, after: tuple[str, ...] = ()) -> State:
    """Rows that begin with the five statistics, under today's names."""
    names, size_at = _STATISTICS[family]
    rows, sizes = np.array(rows), rows[:, size_at]
    rows[:, 4] = np.divide(rows[:, 4], sizes, out=np.zeros(len(rows)), where=sizes > 0)
    return {"columns": [*names, "mean_weight", *after], "rows": rows}


def slots(old: State, family: str) -> State:
    return {name: named(old[name], family, after) for name, after in _AFTER.items()}


def table(old: State, estimator: State) -> State:
    family, stored = old["model"]["family"], old["table"]
    if family == "dirichlet_categorical":
        store = {
            "totals": slots(stored["totals"], family),
            "counts": slots(stored["cells"], family),
            "categories": old["categories"],
            "cells": old["cells"],
        }
    else:
        store = slots(stored, family)
    kept = ("model", "sources", "by", "time", "time_kind", "whole_n", "keys", "last_times")
    entry = {"key_types": pl.DataFrame(), "times": estimator.get("times")}
    return {name: old[name] for name in kept} | {"store": store, "entry": entry}
