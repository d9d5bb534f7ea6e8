"""A view's history. In format 1, alerts and change points were two fields of its points."""

import numpy as np
import polars as pl

from stream_bayes.support.types import State

_WIDTH, _KEPT = 15, 13  # of a point's fields, then and now
_PLACES = {"series": 0, "step": 2, "time": 3, "mean": 5, "changed": 13, "alert": 14}


def history(state: State, tree: State) -> State:
    summary, sources = state["summary"], len(tree["posteriors"]["sources"])
    points, per_key = summary["points"].reshape(-1, _WIDTH), sources + ("audit" in tree["stages"])
    old = pl.DataFrame({n: points[:, place] for n, place in _PLACES.items()}, nan_to_null=True)
    old = old.cast({"series": pl.Int64, "alert": pl.Int64}).with_row_index()
    rules = pl.Series(summary["rules"], dtype=pl.String).gather(old["alert"]).str.split(", ")
    alerts = old.with_columns(kind=pl.lit("alert"), rule=rules).drop_nulls("alert").explode("rule")
    changes = old.drop_nulls("changed").with_columns(kind=pl.lit("change"))

    # It did not record when an alert ended, but the checkpoint knows which ones have not.
    keys, own = np.divmod(alerts["series"].to_numpy(), per_key)
    places, is_open = keys * (sources + 1) + own, np.zeros(len(alerts), np.bool_)
    for rule, episodes in tree["stages"].get("alerts", {}).get("episodes", ()):
        is_open |= (alerts["rule"] == rule).to_numpy() & np.isin(places, np.flatnonzero(episodes))
    is_last = alerts.select(pl.struct("series", "rule").is_last_distinct()).to_series()
    ends = alerts.filter(~(is_last & pl.Series(is_open))).select(
        "index", "series", "rule", kind=pl.lit("ended")
    )

    events = pl.concat([changes, alerts, ends], how="diagonal").sort("index", maintain_order=True)
    events = events.with_columns(words=pl.lit(None, pl.String), began=pl.lit(None, pl.Float64))
    events = events.select("series", "kind", "rule", "words", "step", "time", "mean", "began")
    kept = {"points": points[:, :_KEPT].ravel(), "counts": summary["counts"]}
    return {
        "summary": kept | {"total": summary["total"]},
        "log": {"events": events, "dropped": 0},
        "cells": state["cells"],
        "per_key": per_key,
        "leaders": np.empty(0, np.int64),
    }
