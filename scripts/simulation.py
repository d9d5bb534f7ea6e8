"""Runs simulated rows through the pipeline, for the scripts that measure error rates."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from stream_bayes import run


def replay(frame, model, columns, rows="all", **sections):
    """The output rows of a run on this frame."""
    logger = logging.getLogger("stream_bayes.analysis.alerts")
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        frame.write_parquet(source)
        sink = {"type": "file", "path": output, "columns": columns, "rows": rows}
        config = {"sources": {"data": {"type": "file", "path": source}}, "model": model}
        logger.disabled = True
        try:
            run(config | {"sinks": [sink]} | sections)
        finally:
            logger.disabled = False
        return pl.read_parquet(output)


def long_form(values, *names, **more):
    """A frame with `x` from an array whose axes are the step and then these key columns."""
    places = np.indices(values.shape)[1:]
    keys = {name: place.ravel() for name, place in zip(names, places, strict=True)}
    others = {name: np.broadcast_to(given, values.shape).ravel() for name, given in more.items()}
    return pl.DataFrame(keys | others | {"x": values.ravel().astype(float)})


def print_table(header, lines):
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for line in lines:
        print("| " + " | ".join(line) + " |", flush=True)
