"""`init`: serves the example configs from the installed package."""

import re
from pathlib import Path
from typing import Annotated

import typer

from stream_bayes.cli.messages import say
from stream_bayes.errors import ConfigError, OutputError, suggestion

_PACKAGE = Path(__file__).parents[1]
# A wheel holds a copy of the examples in the checkout's configs folder.
EXAMPLES = (
    _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "configs"
)
_NAMES = sorted(path.stem for path in EXAMPLES.glob("*.yaml"))
_FILE_BESIDE = re.compile(r": ([\w-]+\.\w+)(?=[\s,}])")  # a setting's value, with no folder


def init(
    example: Annotated[str, typer.Argument(help=f"One of {', '.join(_NAMES)}.")] = "daily_scores",
) -> None:
    """Write an example config, and its data, in this folder."""
    from stream_bayes.support.files import writing

    name = example.removesuffix(".yaml")
    if name not in _NAMES:
        raise ConfigError(f"there is no example {name!r}. {suggestion(name, _NAMES)}")
    config = (EXAMPLES / f"{name}.yaml").read_text(encoding="utf-8")
    data = [file for file in _FILE_BESIDE.findall(config) if (EXAMPLES / file).is_file()]
    files = {Path(file): (EXAMPLES / file).read_bytes() for file in (*data, f"{name}.yaml")}
    for path, content in files.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != content):
            raise OutputError(f"{path} is already here and differs. Move it away first.")
    for path, content in files.items():
        with writing(path):
            path.write_bytes(content)
    say(f"Wrote {' and '.join(map(str, files))}. Next: stream-bayes run {name}.yaml")
