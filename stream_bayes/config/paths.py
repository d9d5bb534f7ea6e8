"""Refuses a config whose outputs would overwrite its inputs, or each other."""

import fnmatch
from collections.abc import Iterable
from pathlib import Path

from stream_bayes.config.run import Config
from stream_bayes.errors import ConfigError


def outputs_of(config: Config) -> list[Path]:
    sources = config.sources.values()
    rejects = config.rejects if any(map(config.skips_bad_rows, sources)) else None
    others = (rejects, config.save, config.checkpoint, *(source.record for source in sources))
    return [path for sink in config.sinks for path in sink.outputs()] + list(filter(None, others))


def refuse_overwriting(inputs: Iterable[Path], outputs: list[Path]) -> None:
    """An input may be a glob, which must not match an output either."""
    for pattern in inputs:
        for output in outputs:
            inside = pattern.resolve().is_relative_to(output.resolve())
            if inside or _same_file(pattern, output) or _matches(output, pattern):
                raise ConfigError(f"{output} is an output, and would also be read as {pattern}")
    for place, output in enumerate(outputs):
        if any(_same_file(output, earlier) for earlier in outputs[:place]):
            raise ConfigError(f"{output} is written twice")


def _same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def _matches(path: Path, pattern: Path) -> bool:
    parts, wanted = path.resolve().parts, pattern.resolve().parts
    if "**" in wanted:
        return fnmatch.fnmatchcase("/".join(parts), "/".join(wanted).replace("**/", "*"))
    return len(parts) == len(wanted) and all(map(fnmatch.fnmatchcase, parts, wanted))
