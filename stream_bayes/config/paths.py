"""Refuses a config whose outputs would overwrite its inputs, or each other."""

import fnmatch
from collections.abc import Iterable
from pathlib import Path

from stream_bayes.errors import ConfigError


def reads(pattern: Path, output: Path) -> bool:
    inside = pattern.resolve().is_relative_to(output.resolve())
    return inside or _same_file(pattern, output) or _matches(output, pattern)


def refuse_overwriting(inputs: Iterable[Path], outputs: list[Path]) -> None:
    """An input may be a glob, which must not match an output either."""
    for pattern in inputs:
        for output in outputs:
            if reads(pattern, output):
                hint = ". Set `rejects` to another place" if ".rejects." in output.name else ""
                raise ConfigError(
                    f"{output} is an output, and would also be read as {pattern}{hint}"
                )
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
