"""A scene as the JSON values that the report's and the dashboard's page draws."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from stream_bayes.rules.times import DAY
from stream_bayes.support.status import Counts
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.views import curves, numbers, table
from stream_bayes.views.scene import COLOURS, Scene
from stream_bayes.views.summary import Points

Json: TypeAlias = dict[str, Any]

_SHOWN_AS_WORDS = {"alert", "biased", "changed", "decided", "winner"}
_MOST_EVENTS = 200
_MOST_FINDINGS = 12
_DENSITY_POINTS = 80


def as_json(data: Any) -> str:
    """Strict JSON with no `<`, so that nothing in it can end a script element."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def identities(scene: Scene, places: Ids) -> list[str]:
    """Names that stay with a series while keys come and go."""
    return [str(number) for number in scene.names[places].hash_rows()]


def places_of(scene: Scene, identities: Iterable[str]) -> Ids:
    wanted = pl.Series(list(identities), dtype=pl.String).cast(pl.UInt64, strict=False)
    found = scene.names.hash_rows().is_in(wanted.implode())
    return np.flatnonzero(found.to_numpy())


def counts_of(counts: Mapping[str, Counts]) -> list[Json]:
    return [{"source": printable(name, 80), **asdict(c)} for name, c in counts.items()]


def overview(scene: Scene) -> Json:
    return {
        "quantity": scene.quantity,
        "keyedBy": printable(" / ".join(scene.telling), 80),
        "total": len(scene),
        "colours": COLOURS,
        "caveat": scene.setting.caveat,
        "findings": _findings(scene),
        "events": _events(scene),
    }


def listing(scene: Scene, places: Ids) -> Json:
    """Each row holds an identity, a label, its flags, and then the cells of `columns`."""
    latest = scene.bounded(scene.latest[places])
    means, lowers, uppers = (latest[name].tolist() for name in ("mean", "lower", "upper"))
    spreads = ((upper - lower) / 4 for lower, upper in zip(lowers, uppers, strict=True))
    decimals = numbers.lined_up(list(map(numbers.places, means, spreads)))
    columns = {"n": list(map(numbers.count, latest["n"].tolist()))}
    for name, values in ((scene.quantity, means), ("lower", lowers), ("upper", uppers)):
        columns[name] = list(map(numbers.spell, values, decimals))
    for extra in scene.extras.drop(_SHOWN_AS_WORDS, strict=False):
        if extra.count():
            columns[extra.name] = table.spelt(extra[places])
    words = [" ".join(scene.words(place)) for place in places.tolist()]
    rows = zip(
        identities(scene, places), scene.labels(places), words, *columns.values(), strict=True
    )
    return {"columns": list(columns), "rows": list(rows)}


def charts(scene: Scene, places: Ids) -> tuple[Json, Iterator[tuple[str, Json]]]:
    """The axes that these series share, and then each one's curves by its identity."""
    traces = scene.traces(places)
    axis, (size, size_label) = curves.axis_for(scene, traces), curves.size_axis(traces)
    axes = {
        "kind": axis.kind,
        "label": printable(axis.label, 80),
        "size": size_label,
        "grows": size == "n",
    }
    each = (
        {"label": label} | _chart(scene, scene.bounded(trace), scene.truth(place), axis, size)
        for place, label, trace in zip(places.tolist(), scene.labels(places), traces, strict=True)
    )
    return axes, zip(identities(scene, places), each, strict=True)


def _chart(scene: Scene, trace: Points, truth: float | None, axis: curves.Axis, size: str) -> Json:
    shown = curves.value_range(trace, truth)
    mean, variance = trace["mean"][-1], trace["variance"][-1]
    spread = float(np.fmin(math.sqrt(variance), np.ptp(shown or 0.0) or np.nan))
    decimals = (numbers.places(mean, spread) or 4) + 1
    densities = curves.densities(scene, trace, points=_DENSITY_POINTS)
    prior = curves.prior_for(scene, densities, _DENSITY_POINTS)
    return {
        "x": _listed(axis.of(trace) * (1000 if axis.kind == "moment" else 1)),
        "n": _digits(trace["n"], 9),
        "size": _digits(trace[size], 9),
        "variance": _digits(trace["variance"], 4),
        **{name: _listed(trace[name].round(decimals)) for name in ("mean", "lower", "upper")},
        "changes": np.flatnonzero(trace["changed"] > 0).tolist(),
        "alerts": np.flatnonzero(trace["alert"] >= 0).tolist(),
        "range": shown,
        "truth": truth,
        "prior": prior and _density(prior),
        "densities": list(map(_density, densities)),
    }


def _density(density: curves.Density) -> Json:
    peak = float(np.nanmax(density.y, initial=0.0))
    peak = peak if 0 < peak < math.inf else 1.0
    return {
        "step": density.step,
        "from": density.x[0],
        "to": density.x[-1],
        "unit": peak / 2000,
        "heights": np.nan_to_num(density.y / peak * 2000, posinf=0).round().astype(int).tolist(),
    }


def _listed(values: Floats | Sequence[float]) -> list[float | None]:
    return [
        (int(value) if value.is_integer() and abs(value) < 1e15 else value)
        if math.isfinite(value)
        else None
        for value in np.asarray(values).tolist()
    ]


def _digits(values: Floats, digits: int) -> list[float | None]:
    return _listed([float(f"{value:.{digits}g}") for value in values.tolist()])


def _events(scene: Scene) -> list[Json]:
    points, places = (part[:_MOST_EVENTS] for part in scene.events)
    events = []
    for point, identity, label in zip(
        points, identities(scene, places), scene.labels(places), strict=True
    ):
        what = ["change point"] if point["changed"] > 0 else []
        if point["alert"] >= 0:
            what.append(f"alert: {printable(scene.history.rules[int(point['alert'])], 80)}")
        cells = [label, ", ".join(what), _when(scene, point), numbers.spell(point["mean"])]
        events.append({"id": identity, "cells": cells})
    return events


def _when(scene: Scene, point: Any) -> str:
    row = f"row {point['step']:,.0f}"
    if not scene.setting.time_kind or np.isnan(point["time"]):
        return row
    if scene.setting.time_kind == "number":
        return f"{printable(scene.setting.time or '', 80)} {point['time'] / DAY:.10g}, {row}"
    if abs(point["time"]) > 1e18:
        return row
    moment = np.datetime64(int(point["time"] // 1), "s")  # Python's own end at the year 9999
    return f"{str(moment).replace('T', ' ')} UTC, {row}"


def _findings(scene: Scene) -> list[Json]:
    """The audit and the comparison in sentences, each about the series with that label."""
    findings = []
    for column, topic, sentence in (("bias", "Audit", _audited), ("winner", "Comparison", _won)):
        if column not in scene.extras.columns:
            continue
        values = scene.extras[column]
        about = np.flatnonzero(
            (values.is_not_null() if column == "bias" else values).fill_null(False)
        )
        places = scene.highest(about, _MOST_FINDINGS)
        for place, label in zip(places.tolist(), scene.labels(places), strict=True):
            row = scene.extras.row(place, named=True) | {"n": scene.latest["n"][place]}
            grave = bool(row.get("biased")) and column == "bias"
            findings.append({"topic": topic, "label": label, "text": sentence(row), "grave": grave})
        if more := len(about) - len(places):
            findings.append(
                {"topic": topic, "label": "", "text": f"{more:,} more are in the table"}
            )
        elif column == "winner" and len(scene) and not len(about):
            findings.append({"topic": topic, "label": "", "text": "No winner is decided yet"})
    return findings


def _audited(row: Json) -> str:
    from stream_bayes.analysis.audit import verdict

    return verdict(row)


def _won(row: Json) -> str:
    lift, lower, upper = (row.get(name) for name in ("lift", "lift_lower", "lift_upper"))
    if lift and lower is not None and upper is not None:
        lift, lower, upper = numbers.estimate(lift, lower, upper)
        return f"decided to be the best, with a lift of {lift} ({lower} to {upper})"
    return "decided to be the best"
