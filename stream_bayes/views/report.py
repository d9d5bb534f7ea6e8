"""The report: the page with its data, in one file of bounded size.

The data are in parts, from the series that matter most to those that matter least. Parts are
added while there is room, and the page unpacks a series' history only when it is charted.
"""

import base64
import gzip
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from stream_bayes.support.types import Ids
from stream_bayes.views import curves, listing, page, page_charts, page_data
from stream_bayes.views.board import Board
from stream_bayes.views.findings import Json
from stream_bayes.views.scene import Scene
from stream_bayes.views.summary import MOST_SERIES

_MOST_BYTES = 9_500_000
_FIRST_PART, _LARGEST_PART = 100, 6400  # in series or events
_WITH_DENSITIES = 25_000  # later series have only their history
_PLAIN_BYTES = 100_000  # a smaller part is not compressed, so that the file can be searched


def save_report(board: Board, path: Path, title: str) -> None:
    data = {"overview": page_data.overview(board), "feed": page_data.feed_of(board.status)}
    room = _MOST_BYTES - len(page.render(title, page_data.as_json(data)).encode())
    elements: list[str] = []
    holds: dict[int, Json] = {}
    # From the smallest model, so that the others get the room that it leaves.
    for done, model in enumerate(np.argsort(list(map(len, board.scenes)), kind="stable").tolist()):
        packer = _Packer(model, room // (len(board.scenes) - done))
        holds[model] = _pack(board.scenes[model], packer)
        elements += packer.elements
        room -= sum(map(len, packer.elements))
    index = page_data.as_json(data | {"holds": holds})
    elements.append(f'<script id="data" type="application/json">{index}</script>')
    path.write_text(page.render(title, "\n".join(elements)), "utf-8")


class _Packer:
    def __init__(self, model: int, room: int) -> None:
        self._model, self._room = model, room
        self.elements: list[str] = []

    def add(self, kind: str, count: int, columns: Callable[[slice], Json], share: float) -> int:
        """Add parts within this share of the room that is left. Returns how many of `count` fit."""
        limit = self._room * (1 - share)
        for part in _parts(count):
            element = _element(f'data-{kind}="{self._model}/{part.start}"', columns(part))
            if self._room - len(element) < limit:
                return int(part.start)
            self.elements.append(element)
            self._room -= len(element)
        return count


def _pack(scene: Scene, packer: _Packer) -> Json:
    """Returns what the page must know of the parts."""
    places = scene.foremost(MOST_SERIES)
    axis = page_data.axis_of(scene, places[:_FIRST_PART])

    def events(part: slice) -> Json:
        return listing.events_of(scene, scene.events[part]).to_dict(as_series=False)

    def rows(part: slice) -> Json:
        return listing.rows_of(scene, places[part]).to_dict(as_series=False)

    def charts(part: slice) -> Json:
        return _charts(scene, places[part], axis, part.start)

    held = {"events": packer.add("events", len(scene.events), events, share=0.2)}
    held["rows"] = packer.add("rows", len(places), rows, share=0.6)
    packer.add("charts", held["rows"], charts, share=1)
    return held | {"axis": asdict(axis), "starts": [part.start for part in _parts(held["rows"])]}


def _charts(scene: Scene, places: Ids, axis: curves.Axis, start: int) -> Json:
    charts = {"history": page_charts.histories(scene, places, axis).to_dicts()}
    if start >= _WITH_DENSITIES:
        return charts
    return charts | {"densities": page_charts.densities(scene, places, staged=start == 0)}


def _parts(count: int) -> Iterator[slice]:
    """Small ones first, so that something fits however long the keys or histories are."""
    start = 0
    while start < count:
        end = start + min(max(start, _FIRST_PART), _LARGEST_PART)
        yield slice(start, min(end, count))
        start = end


def _element(attribute: str, columns: Json) -> str:
    text = page_data.as_json(columns)
    if len(text) < _PLAIN_BYTES:
        return f'<script {attribute} type="application/json">{text}</script>'
    packed = base64.b64encode(gzip.compress(text.encode(), 5, mtime=0)).decode()
    return f'<script {attribute} type="application/gzip">{packed}</script>'
