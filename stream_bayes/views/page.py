"""The one page behind the report and the dashboard. Plotly's script comes from its package."""

import html
import itertools
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TypeVar

from stream_bayes.support.text import printable, redact
from stream_bayes.views import page_data
from stream_bayes.views.scene import COLOURS, Scene

T = TypeVar("T")

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; base-uri 'none'"
_MOST_ROWS, _ROW_BYTES = 20_000, 2_000_000
_MOST_CHARTS, _CHART_BYTES = 300, 1_500_000
_FOLDER = Path(__file__).with_name("web")


def scripts() -> dict[str, Path]:
    """In the order in which the page needs them."""
    plotly = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    return {path.name: path for path in (plotly, _FOLDER / "charts.js", _FOLDER / "page.js")}


def render(title: str | None, policy: str, script_elements: Iterable[str]) -> str:
    return Template((_FOLDER / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(redact(title or "Posteriors"))),
        policy=policy,
        style=(_FOLDER / "page.css").read_text("utf-8"),
        scripts="\n".join(script_elements),
    )


def save_report(scene: Scene, path: Path, title: str | None = None) -> None:
    """The size is bounded: past the limits, the series that matter least are left out."""
    places = scene.foremost(_MOST_ROWS)[0]
    listing = page_data.listing(scene, places)
    axes, charts = page_data.charts(scene, places[:_MOST_CHARTS])
    data = page_data.overview(scene) | {
        "counts": page_data.counts_of(scene.setting.counts),
        "columns": listing["columns"],
        "rows": _within(listing["rows"], _ROW_BYTES),
        "axes": axes,
        "charts": dict(_within(charts, _CHART_BYTES)),
        "picked": page_data.identities(scene, places[: len(COLOURS)]),
    }
    elements = [
        f'<script id="data" type="application/json">{page_data.as_json(data)}</script>',
        *(f"<script>{script.read_text('utf-8')}</script>" for script in scripts().values()),
    ]
    path.write_text(render(title, f"{POLICY}; script-src 'unsafe-inline'", elements), "utf-8")


def _within(items: Iterable[T], size: int) -> list[T]:
    items, measured = itertools.tee(items)
    totals = itertools.accumulate(len(page_data.as_json(item)) for item in measured)
    fitting = itertools.takewhile(size.__ge__, totals)
    return [item for _, item in zip(fitting, items, strict=False)]
