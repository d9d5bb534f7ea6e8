"""Draw the two surveys' figure, docs/two-surveys.png, from configs/two_surveys.yaml."""

from pathlib import Path

import yaml
from PIL import Image

from stream_bayes import run

ROOT = Path(__file__).parents[1]
FIGURE = ROOT / "docs" / "two-surveys.png"


def main():
    config = yaml.safe_load((ROOT / "configs" / "two_surveys.yaml").read_text("utf-8"))
    title = "Two surveys of a truth of 5: both grow confident, and one is wrong"
    run(config | {"sinks": [{"type": "plot", "path": FIGURE, "title": title}]})
    with Image.open(FIGURE) as image:  # a palette makes the file a third of the size
        image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(FIGURE, optimize=True)


if __name__ == "__main__":
    main()
