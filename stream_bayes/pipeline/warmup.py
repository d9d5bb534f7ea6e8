"""Compiles what a config needs, by running its models on made-up rows in a folder of their own.

It works on the config as it was typed, so its sources and sinks are neither opened nor checked,
and their secrets need not be set.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.config.analyses import Sections
from stream_bayes.config.run import load_config
from stream_bayes.errors import ConfigError
from stream_bayes.families import FAMILIES
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.runner import Runner
from stream_bayes.support.compiled import always_compiling
from stream_bayes.support.types import State
from stream_bayes.table.rows import FUSED, POPULATION

_ROWS, _KEYS = 4000, 8
_ROLES = ("value", "trials", "exposure", "weight", "time", "unit", "covariate")
# These name categories, arms or formats of the real rows, and no compiled code depends on them.
_ABOUT_THE_DATA = ("prior", "time_format", "control", "split")
_VIEWS = ("plot", "report", "dashboard")
_ACCESS = '10.0.0.1 - - [02/Jan/2026:10:00:00 +0000] "GET /a/1 HTTP/1.1" 200 5 "-" "curl"'
_LOG_BYTES = 2 << 20  # a smaller input is read without compiled code
# For each way of reading: a source's format, its columns of text, a header and a line.
_LOGS = [
    ("csv", ["path"], "path,bytes\n", "/a,5"),
    ("csv", ["path"], "path,bytes\n", '"/a,b",5'),
    ("jsonl", ["path"], "", '{"path": "/a", "bytes": 5}'),
    ("jsonl", ["path"], "", r'{"path": "/a\"b", "bytes": 5}'),
    ("logfmt", ["path"], "", 'path="/a b" bytes=5'),
    ("combined", ["method", "route", "agent"], "", _ACCESS),
]


def warm_up(typed: State | None) -> None:
    """With no config, it takes each family with its defaults, and each format."""
    models = {name: {"type": name, "value": "x", "by": "key"} for name in FAMILIES.names}
    typed = typed or {"sources": {"rows": {}}, "models": models}
    if not isinstance(typed.get("sources"), dict):
        raise ConfigError("it needs `sources`, by name")
    with tempfile.TemporaryDirectory() as scratch, always_compiling():
        folder = Path(scratch)
        config = _stand_in(typed, folder)
        for _ in range(2):  # the second resumes
            _run(config | {"checkpoint": folder / "checkpoint", "save": folder / "saved"})
        if typed.get("start_from"):
            _run(config | {"start_from": folder / "saved"})
        formats = [source.get("format") for source in _mappings(typed["sources"].values())]
        for format, by, header, line in _LOGS:
            if format in formats or None in formats:
                _read(folder / "log", format, by, header, line)


def _read(log: Path, format: str, by: Sequence[str], header: str, line: str) -> None:
    log.write_text(header + f"{line}\n" * (_LOG_BYTES // len(line)))
    model = {"type": "normal_gamma", "value": "bytes", "by": by}
    sources = {"log": {"type": "file", "path": log, "format": format}}
    _run({"sources": sources, "model": model, "sinks": []})


def _run(config: State) -> None:
    Runner(Plan(load_config(config)), None).run()


def _stand_in(typed: State, folder: Path) -> State:
    """The same models, analyses and columns, between files in `folder`."""
    kept = {key: typed[key] for key in (*Sections.model_fields, "expire_after") if key in typed}
    config: State = _without_data(kept)
    if "model" in typed:
        config["model"] = _model(typed["model"], timed="expire_after" in typed)
    if isinstance(models := typed.get("models"), dict):
        config["models"] = {
            name: _model(model, timed="expire_after" in typed) for name, model in models.items()
        }
    each_model = _mappings([config.get("model"), *config.get("models", {}).values()])
    _rows(each_model, ["a", "b", *_sources_named(config)]).write_csv(rows := folder / "rows.csv")
    for holder in (holder for holder in (config, *each_model) if holder.get("poststratify")):
        holder["poststratify"] = {"population": rows, "count": "made_up_people"}
    config["sources"] = {name: _source(source, rows) for name, source in typed["sources"].items()}
    sinks = _mappings(typed.get("sinks") or [{}])
    config["sinks"] = [_sink(sink, folder / str(place)) for place, sink in enumerate(sinks)]
    return config | {"rejects": folder / "rejects.jsonl"}


def _mappings(values: Iterable[Any]) -> list[State]:
    return [value for value in values if isinstance(value, dict)]


def _sources_named(section: Any) -> Iterator[str]:
    """An analysis may name a source that only the rows of a `source_column` bring."""
    if isinstance(section, dict):
        names = (section.get("anchor"), section.get("source"))
        yield from (
            name for name in names if isinstance(name, str) and name not in (FUSED, POPULATION)
        )
        section = list(section.values())
    for part in section if isinstance(section, list) else ():
        yield from _sources_named(part)


def _without_data(section: Any) -> Any:
    if isinstance(section, dict):
        return {k: _without_data(v) for k, v in section.items() if k not in _ABOUT_THE_DATA}
    if isinstance(section, list):
        return list(map(_without_data, section))
    return section


def _model(typed: Any, *, timed: bool) -> Any:
    if not isinstance(typed, dict):
        return typed  # for the config's own check to refuse
    model = _without_data(typed) | {role: f"made_up_{role}" for role in _ROLES if role in typed}
    if timed or typed.keys() & {"half_life", "window", "count_per"}:
        model["time"] = "made_up_time"  # a live feed would use the time of arrival
    return model


def _source(typed: Any, rows: Path) -> State:
    splits = isinstance(typed, dict) and typed.get("source_column")
    return {"type": "file", "path": rows} | ({"source_column": "made_up_source"} if splits else {})


def _sink(typed: State, path: Path) -> State:
    if typed.get("type") in _VIEWS:
        return {"type": "report", "path": path.with_suffix(".html"), "model": typed.get("model")}
    kept = {key: typed[key] for key in ("model", "columns", "rows", "every") if key in typed}
    return {"type": "file", "path": path.with_suffix(".csv")} | kept


def _rows(models: list[State], sources: list[str]) -> pl.DataFrame:
    """Zeros and ones suit every family. Their rate differs by key, and rises halfway."""
    generator, row = np.random.default_rng(0), np.arange(_ROWS)
    key = row % _KEYS
    columns = {
        "value": (generator.random(_ROWS) < key / 20 + (row > _ROWS / 2) / 2).astype(int),
        "time": pl.Series(np.datetime64("2020-01-01", "ms") + row * np.timedelta64(7, "s")),
        "unit": row % (100 * _KEYS),
        "covariate": row % (100 * _KEYS) % 7,
    }
    made_up = {f"made_up_{role}": columns.get(role, 2 + row % 3) for role in _ROLES}
    keys = {str(name): key for model in models for name in np.ravel(model.get("by") or [])}
    more = {
        "made_up_source": np.resize(np.repeat(sources, _KEYS), _ROWS),
        "made_up_people": row + 1,
    }
    return pl.DataFrame(made_up | keys | more)
