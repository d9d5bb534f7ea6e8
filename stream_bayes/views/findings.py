"""What a page opens on: the open alerts, and in sentences what the analyses have found."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from stream_bayes.support.text import redact
from stream_bayes.support.types import Ids
from stream_bayes.views import listing, numbers
from stream_bayes.views.board import MOST_FINDINGS, Board
from stream_bayes.views.scene import Scene

Json: TypeAlias = dict[str, Any]

_MOST_ALERTS = 50
_TONES = {"mismatch": "grave", "ship": "good"}  # of an experiment's decisions
# For each kind of event: its topic, and the words for one, for several and for its start.
_EVENT_WORDS = {
    "alert": ("Alert", "“{rule}”", "alerts", "fired"),
    "anomaly": ("Anomaly", "an anomaly", "anomalies", "was seen"),
    "change": ("Change", "a change", "changes", "began"),
}


def open_alerts(scene: Scene) -> list[Json]:
    """The newest ones, each with its start and the estimate `now`. The table has all."""
    if not len(scene.open_alerts):
        return []
    logged = scene.events.filter("open").select("place", "rule", "words", "step", "time")
    # An episode that has outlived the log's memory has no start.
    alerts = logged.join(
        scene.open_alerts, on=["place", "rule"], how="right", maintain_order="left_right"
    )
    alerts = alerts.sort(pl.col("step").is_null(), maintain_order=True).head(_MOST_ALERTS)
    rows = listing.rows_of(scene, alerts["place"].to_numpy()).to_dicts()
    return [
        alert | {"key": row["key"], "now": row}
        for alert, row in zip(alerts.drop("place").to_dicts(), rows, strict=True)
    ]


def findings(board: Board) -> list[Json]:
    """An audit's answer first, then bad news, then good. Each has a `topic` and a `text`, and may
    have a `tone`, `lines` that lead up to the text, and the `model` and `key` that it is about."""
    found = list(_experiment(board))
    for model, scene in enumerate(board.scenes):
        parts = [_overall(scene), _latest_events(scene)]
        if "bias" in scene.extras.columns:
            parts.insert(0, _audit(scene))
        if "lift" in scene.extras.columns and not (board.readouts and "decided" in scene.extras):
            parts.insert(0, _comparison(scene))
        found += (finding | {"model": model} for part in parts for finding in part)
    found.sort(key=lambda finding: {"grave": 0, "good": 1}.get(finding.get("tone", ""), 2))
    return sorted(found, key=lambda finding: finding["topic"] != "Combined")


def _experiment(board: Board) -> Iterator[Json]:
    for readout in board.readouts[:MOST_FINDINGS]:
        *lines, sentence = (line.strip() for line in redact(readout.text).split("\n"))
        tone = _TONES.get(readout.decision, "")
        yield {"topic": "Experiment", "tone": tone, "lines": lines, "text": sentence.rstrip(".")}
    if len(board.readouts) > MOST_FINDINGS:
        yield {"topic": "Experiment", "text": "The table has the other groups"}


def _latest_events(scene: Scene) -> Iterator[Json]:
    """The page adds the `event`'s time to the text. Open alerts are told of already."""
    closed = scene.events.remove("open")
    for kind, (topic, one, several, verb) in _EVENT_WORDS.items():
        if len(events := closed.filter(kind=kind)):
            (event,) = listing.events_of(scene, events.head(1)).to_dicts()
            among = f", the latest of {len(events):,} {several}," * (len(events) > 1)
            text = f"{one.format_map(event)}{among} {verb} at"
            yield {"topic": topic, "key": event["key"], "text": text, "event": event}


def _foremost_rows(scene: Scene, places: Ids) -> Iterator[Json]:
    """The foremost of these places, each as its key, its n and its analyses' columns."""
    places = scene.foremost(MOST_FINDINGS, places)
    for place, key in zip(places.tolist(), listing.keys_of(scene, places).to_list(), strict=True):
        yield scene.extras.row(place, named=True) | {"key": key, "n": scene.sizes[place]}


def _overall(scene: Scene) -> Iterator[Json]:
    """The page adds the estimate `now` to the text."""
    topic, places, how = "Population", scene.populations, "weighted by each group's size"
    if len(scene.combined) == 1:
        trusted = " and ".join(scene.labels(np.flatnonzero(listing.anchors(scene))))
        topic, places, how = "Combined", scene.combined, f"trusting {trusted or 'one source'}"
    if len(places):
        for row in listing.rows_of(scene, scene.foremost(MOST_FINDINGS, places)).to_dicts():
            text = f"{how}, the {scene.quantity} is"
            yield {"topic": topic, "key": row["key"], "text": text, "now": row}


def _audit(scene: Scene) -> Iterator[Json]:
    from stream_bayes.analysis.audit import verdict

    audited = np.flatnonzero(scene.extras["bias"].is_not_null())
    for row in _foremost_rows(scene, audited):
        tone = "grave" if row.get("biased") else ""
        text = verdict(row, percent=scene.is_share)
        yield {"topic": "Audit", "tone": tone, "key": row["key"], "text": text}
    if (more := len(audited) - MOST_FINDINGS) > 0:
        yield {"topic": "Audit", "text": f"{more:,} more are in the table"}


def _comparison(scene: Scene) -> Iterator[Json]:
    """From the columns alone, as a saved trajectory or a model that forgets has no readout."""
    arms = np.flatnonzero(scene.extras["lift"].is_not_null().to_numpy() | scene.flags["winner"])
    controls = set(scene.labels(np.flatnonzero(listing.controls(scene))[:2]))
    control = f"the control, {controls.pop()}" if len(controls) == 1 else "its control"
    for row in _foremost_rows(scene, arms):
        lift, lower, upper = (row.get(name) for name in ("lift", "lift_lower", "lift_upper"))
        said = []
        if lift is not None and lower is not None and upper is not None:
            scale, unit = (100, "%") if listing.lift_is_relative(scene) else (1, "")
            lift, lower, upper = numbers.estimate(scale * lift, scale * lower, scale * upper)
            said.append(f"a lift of {lift}{unit} ({lower}{unit} to {upper}{unit}) over {control}")
        if row.get("decided") is not None:
            lost = "another arm is the best" if row["decided"] else "no winner is decided yet"
            said.append("it is the best, so the test can stop" if row.get("winner") else lost)
        tone = "good" if row.get("winner") else ""
        if said:
            yield {"topic": "Comparison", "tone": tone, "key": row["key"], "text": "; ".join(said)}
    if (more := len(arms) - MOST_FINDINGS) > 0:
        yield {"topic": "Comparison", "text": f"{more:,} more are in the table"}
    if not len(arms):
        yield {"topic": "Comparison", "text": "There is too little to compare yet"}
