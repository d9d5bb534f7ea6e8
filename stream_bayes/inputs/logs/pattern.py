"""Reads lines by a regular expression's named groups. Polars' engine takes linear time."""

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.lines import text_lines
from stream_bayes.inputs.logs.reader import NO_MATCH, NOT_TEXT, LogReader
from stream_bayes.inputs.names import find_columns
from stream_bayes.inputs.regexes import for_engine, group_names
from stream_bayes.inputs.spans import ROW, Verdicts


class PatternReader(LogReader):
    mismatch = "does not match the `pattern`"

    def __init__(self, needs: Needs, origin: str, encoding: str, pattern: str) -> None:
        super().__init__(needs, origin, encoding)
        names = group_names(pattern)
        places = find_columns(needs.columns, names, f"The `pattern` for {origin}")
        self._groups = {name: names[at] for name, at in zip(needs.columns, places, strict=True)}
        self._pattern = for_engine(pattern, self._groups.values())

    def _read(self, block: bytes) -> tuple[pl.DataFrame, Verdicts]:
        lines, line = text_lines(block).alias("line"), pl.col("line")
        found = {"matches": line.str.contains(self._pattern) & line.str.contains(r"\S")}
        if self._groups:
            found["groups"] = line.str.extract_groups(self._pattern)
        # The streaming engine shares the lines out among the cores.
        frame = lines.to_frame().lazy().select(**found).collect(engine="streaming")
        matches = frame["matches"].fill_null(False)
        verdicts = np.where(matches.to_numpy(), ROW, NO_MATCH).astype(np.uint8)
        verdicts[lines.is_null().to_numpy()] = NOT_TEXT
        cells = {
            name: pl.col("groups").struct.field(group).replace("", None)
            for name, group in self._groups.items()
        }
        return frame.filter(matches).select(**cells), verdicts
