"""For commands whose options stand in for a config's keys."""

from typing import Any

import typer

Text = str | None


def option(panel: str, text: str, *flag: str) -> Any:
    return typer.Option(*flag, help=text, rich_help_panel=panel, show_default=False, metavar="")


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, False)}
