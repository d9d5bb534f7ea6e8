"""For commands whose options stand in for a config's keys."""

from typing import Any

import typer
from typer.core import TyperCommand

from stream_bayes.errors import ConfigError

Text = str | None
Texts = list[str] | None


class StrictCommand(TyperCommand):
    """Refuses a second use of an option that takes one value, which would replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, used = self.make_parser(ctx).parse_args(list(args))
        for each in used:
            if used.count(each) > 1 and not (each.multiple or getattr(each, "is_flag", False)):
                ctx.fail(f"{each.opts[0]} is given more than once, and takes one value.")
        return super().parse_args(ctx, args)


def option(panel: str, text: str, *flag: str) -> Any:
    return typer.Option(*flag, help=text, rich_help_panel=panel, show_default=False, metavar="")


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, False)}


def listed(repeats: Texts) -> Texts:
    """The names of an option that can be repeated, or hold several with commas between."""
    return repeats and [name.strip() for names in repeats for name in names.split(",")]


def conditions(where: Texts) -> str | Texts:
    """One condition stays text, as a checkpoint knows it."""
    return where[0] if where and len(where) == 1 else where


def expressions(derive: Texts) -> dict[str, str] | None:
    named = {}
    for text in derive or ():
        name, equals, sql = (part.strip() for part in text.partition("="))
        if not (name and equals) or name[-1] in "<>!" or name in named:
            raise ConfigError("write --derive as name=expression, with a name of its own for each")
        named[name] = sql
    return named or None


def prior_terms(text: Text) -> dict[str, Any] | None:
    if text is None:
        return None
    terms = [term.partition("=") for term in text.split(",")]
    if not all(equals for _, equals, _ in terms):
        raise ConfigError("write --prior as alpha=2,beta=8 or mean=0.2,strength=50 or range=1:5")
    return {name.strip(): value.split(":") if ":" in value else value for name, _, value in terms}
