"""A board as the JSON values that the report's and the dashboard's page draws."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.support.status import Status
from stream_bayes.support.text import redact
from stream_bayes.support.types import Ids
from stream_bayes.views import curves, findings, listing, page_charts
from stream_bayes.views.board import Board
from stream_bayes.views.findings import Json
from stream_bayes.views.scene import EVENT_FLAGS, Scene

PAGE_SIZE = MOST_PICKS = 20  # as in web/modules/address.js
_CHARTED = 6


def as_json(data: Any) -> str:
    """Strict JSON with no `<`, so that nothing in it can end a script element."""
    if isinstance(data, pl.DataFrame):  # as a list for each column
        text = data.select(pl.all().implode()).write_ndjson().rstrip()
    else:
        text = json.dumps(data, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")


def feed_of(status: Status) -> Json:
    """Each source's counts and, if it is live, its health as of `now`."""
    health = {name: asdict(own) for name, own in status.health.copy().items()}
    sources = [
        {"name": redact(name), **asdict(counts), "health": health.get(name)}
        for name, counts in status.counts.copy().items()
    ]
    times = {"now": time.time(), "started": status.started} if health else {}
    return {"sources": sources, **times}


def overview(board: Board) -> Json:
    """What a page shows whatever the reader asks."""
    scenes = list(enumerate(board.scenes))
    return {
        "models": list(map(_model, board.scenes)),
        "first": board.first,
        "alerts": [a | {"model": at} for at, scene in scenes for a in findings.open_alerts(scene)],
        "findings": findings.findings(board),
    }


def _model(scene: Scene) -> Json:
    setting, columns = scene.setting, scene.names.columns
    facet = scene.family.facet if scene.family else None
    keys = [name for name in scene.telling if name != facet]
    heading = scene.quantity.capitalize() + (f" of {setting.observed}" if setting.observed else "")
    if keys and (keys != columns[:1] or scene.names[columns[0]].n_unique() > 1):
        heading += f", by {' and '.join(keys)}"
    return {
        "name": setting.name,
        "heading": redact(heading),
        "quantity": scene.quantity,
        "share": scene.is_share,
        "columns": columns,
        "telling": list(map(columns.index, scene.telling)),
        "keyedBy": " / ".join(_plain(name, facet) for name in scene.telling).capitalize(),
        "figures": [_figure(scene, name) for name in listing.figures_of(scene)],
        "lines": list(map(asdict, setting.lines)),
        "watched": "alert" in scene.extras.columns,
        "passing": setting.passing,
        "truths": dict(setting.truths),
        "truth": setting.truth,
        "timeName": setting.time,
        "timeKind": setting.time_kind,
        "total": len(scene),
        "alerts": len(scene.open_alerts),
        "events": len(scene.events),
        "dropped": scene.log.dropped,
        "caveat": setting.caveat,
        "unbounded": not scene.family and np.isnan(scene.history["lower"]).all().item(),
    }


def _plain(column: str, facet: str | None) -> str:
    return "quantile" if column == facet == "q" else column.replace("_", " ")


def _figure(scene: Scene, name: str) -> Json:
    """How a column is written: as a share or not, with its sign or not, and to what decimals."""
    column = {"name": name, "heading": listing.HEADINGS[name]}
    if name.startswith(("lift", "anytime")):
        return column | {"share": listing.lift_is_relative(scene), "signed": True}
    if name == "prob_best":
        return column | {"share": True, "decimals": 3}
    in_own_unit = name.startswith(("bias", "expected_loss"))
    return column | {"share": scene.is_share and in_own_unit, "signed": name.startswith("bias")}


def axis_of(scene: Scene, places: Ids) -> curves.Axis:
    return curves.axis_for(scene, scene.traces(places))


@dataclass(frozen=True)
class Question:
    """What the reader of a dashboard has asked to see."""

    model: str = ""
    search: str = ""
    sort: str = ""
    page: int = 1
    events: int = 1  # the page of that table
    picks: Sequence[Sequence[str]] = ()


def answer(board: Board, question: Question) -> Json:
    """A report's page gives the same answers by itself, in web/modules/stored.js."""
    scene = board.scenes[model := board.place_of(question.model)]
    exact, others = listing.matching(scene, question.search)
    paging, rows = _page(len(exact) + len(others), question.page)
    listed = _listed(scene, exact, others, question.sort, rows.stop)[rows]
    picked = _leading(scene, listed, exact)
    if question.picks:
        picked = listing.places_of(scene, question.picks[:MOST_PICKS])
    events = scene.events
    if question.search:
        events = events.filter(np.isin(events["place"], np.concatenate([exact, others])))
    event_paging, event_rows = _page(len(events), question.events)
    axis = axis_of(scene, picked)
    return {
        "model": model,
        "table": paging | {"rows": listing.rows_of(scene, listed).to_dicts()},
        "events": event_paging | {"rows": listing.events_of(scene, events[event_rows]).to_dicts()},
        "axis": asdict(axis),
        "picked": _charted(scene, picked, axis),
    }


def all_rows(board: Board, question: Question) -> pl.DataFrame:
    scene = board.scenes[board.place_of(question.model)]
    exact, others = listing.matching(scene, question.search)
    return listing.rows_of(scene, _listed(scene, exact, others, question.sort, len(scene)))


def _page(count: int, wanted: int) -> tuple[Json, slice]:
    page = max(min(wanted, math.ceil(count / PAGE_SIZE)), 1)
    return {"page": page, "count": count}, slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE)


def _listed(scene: Scene, exact: Ids, others: Ids, sort: str, limit: int) -> Ids:
    return np.concatenate([listing.ordered(scene, part, sort, limit) for part in (exact, others)])


def _leading(scene: Scene, listed: Ids, exact: Ids) -> Ids:
    """What is charted until the reader picks: the exact match, or else the first few rows. Of a
    longer list, only the open alerts; or only the first row, if something has happened to it."""
    named, alerting = listed[np.isin(listed, exact)], listed[scene.flags["alert"][listed]]
    if len(named) or len(listed) <= _CHARTED:
        return (named if len(named) else listed)[:_CHARTED]
    if len(alerting):
        return alerting[:_CHARTED]
    return listed[: 1 if EVENT_FLAGS.keys() & scene.words(listed[0]) else _CHARTED]


def _charted(scene: Scene, places: Ids, axis: curves.Axis) -> list[Json]:
    if not len(places):
        return []
    events = scene.events.filter(np.isin(scene.events["place"], places))
    owners, events = events["place"], listing.events_of(scene, events)
    parts = zip(
        places.tolist(),
        listing.rows_of(scene, places).to_dicts(),
        page_charts.histories(scene, places, axis).to_list(),
        page_charts.densities(scene, places, staged=len(places) == 1).to_list(),
        strict=True,
    )
    return [
        row
        | {"history": history, "densities": densities}
        | {"events": events.filter(owners == place).to_dicts()}
        for place, row, history, densities in parts
    ]
