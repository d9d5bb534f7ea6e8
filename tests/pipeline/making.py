"""Small configs and files for the pipeline's tests."""

from pathlib import Path

import numpy as np
import polars as pl
import yaml

CONFIGS = Path(__file__).parents[2] / "configs"


def config(model=None, sink=None, **more):
    """Normal-Gamma on `x` by `key`, from in.csv to out.csv, with these changes."""
    return {
        "sources": {"data": {"type": "file", "path": "in.csv"}},
        "model": {"type": "normal_gamma", "value": "x", "by": ["key"], **(model or {})},
        "sinks": [{"type": "file", "path": "out.csv", **(sink or {})}],
        **more,
    }


def as_file(settings, name="run.yaml"):
    Path(name).write_text(yaml.safe_dump(settings, sort_keys=False))
    return name


def answers(count, keys=3, seed=0):
    generator = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "key": [f"k{key}" for key in generator.integers(0, keys, count)],
            "day": np.sort(generator.integers(1, 60, count)),
            "x": generator.gamma(2.0, 3.0, count).round(3),
        }
    )


def append(path, frame):
    with Path(path).open("ab") as file:
        frame.write_csv(file, include_header=not file.tell())


def read(path="out.csv"):
    return pl.read_csv(path, infer_schema_length=None)
