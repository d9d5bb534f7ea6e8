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
import polars as pl

from stream_bayes.views import listing, page, page_charts, page_data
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

    def add(
        self, kind: str, count: int, columns: Callable[[slice], pl.DataFrame], share: float
    ) -> int:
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

    def events(part: slice) -> pl.DataFrame:
        return listing.events_of(scene, scene.events[part])

    def rows(part: slice) -> pl.DataFrame:
        return listing.rows_of(scene, places[part])

    def charts(part: slice) -> pl.DataFrame:
        columns = [page_charts.histories(scene, places[part], axis)]
        if part.start < _WITH_DENSITIES:
            columns.append(page_charts.densities(scene, places[part], staged=not part.start))
        return pl.DataFrame(columns)

    held = {"events": packer.add("events", len(scene.events), events, share=0.2)}
    held["rows"] = packer.add("rows", len(places), rows, share=0.6)
    packer.add("charts", held["rows"], charts, share=1)
    return held | {"axis": asdict(axis), "starts": [part.start for part in _parts(held["rows"])]}


def _parts(count: int) -> Iterator[slice]:
    """Small ones first, so that something fits however long the keys or histories are."""
    start = 0
    while start < count:
        end = start + min(max(start, _FIRST_PART), _LARGEST_PART)
        yield slice(start, min(end, count))
        start = end


def _element(attribute: str, columns: pl.DataFrame) -> str:
    text = page_data.as_json(columns)
    if len(text) < _PLAIN_BYTES:
        return f'<script {attribute} type="application/json">{text}</script>'
    packed = base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()
    return f'<script {attribute} type="application/gzip">{packed}</script>'
