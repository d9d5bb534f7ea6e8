"""Take the README's picture, docs/dashboard.png, of a dashboard during a made-up incident.

Run it as `python -m scripts.dashboard_picture`. It needs Chromium, as the tests do.
"""

import contextlib
import tempfile
from pathlib import Path

import polars as pl
import yaml
from PIL import Image

from tests.views.browsers import chromium
from tests.views.support import ERROR_RATE, eventually, services, serving

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
CONFIG = {
    "sources": {"requests": {"type": "file", "path": "requests.csv", "follow": True}},
    "models": {
        "errors": ERROR_RATE,
        "traffic": {"type": "gamma_poisson", "value": "requests", "by": "service", "window": 15},
    },
    "sinks": [{"type": "dashboard", "port": 0}],
}


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table = pl.DataFrame(services(345))
        table[:-12].write_csv("requests.csv")
        Path("shop.yaml").write_text(yaml.safe_dump(CONFIG))
        with chromium(Path(folder)) as browser, serving("shop.yaml") as address:
            browser.use_screen((1440, 710))
            browser.open(address)
            eventually(lambda: browser.texts("#attention .alert"))
            with Path("requests.csv").open("a") as file:
                table[-12:].write_csv(file, include_header=False)
            eventually(lambda: f"{len(table):,} rows used" in browser.text("#status"))
            browser.screenshot(PICTURE, whole=False)
    with Image.open(PICTURE) as image:  # a palette makes the file a third of the size
        image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
