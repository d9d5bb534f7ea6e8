"""Reads an SQL expression with Polars, once it is sure to use nothing but its own row."""

import io
import json
import re
from typing import Any

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.support.text import first_line

# An expression as Polars serialises it: a mapping from the kind of node to its parts.
Tree = Any

_LONGEST = 4000
_QUOTED = re.compile(r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`[^`]*+`""")
# With quotes blanked out: comments, and the prefixes and escapes that change where a quote ends.
_UNUSUAL = re.compile(r"""--|/\*|[\w&]''|''''|[^\w\s'()\[\],.:+\-*/%<>=!|~^]""")
_QUERY = re.compile(
    r"(?i)\bselect\b|\bread_\w+\s*\(|\(\s*(?:from|with|values|table|insert|update|delete|merge)\b"
)
_WORD_OF_A_QUERY = re.compile(r"(?i)select|from|read_|with|values|table|insert|update|delete|merge")
_CHANGING = re.compile(
    r"(?i)\b(?:now|today|rand|random|uuid)\s*\(|\b(?:current_(?:date|time\w*)|localtime\w*)\b"
)
OWN_ROW = "It can use only the columns of its own row: no query, table, aggregate or window."


def parse(sql: str) -> Tree:
    """Polars opens the files that a subquery names as it parses, so none may reach it."""
    if len(sql) > _LONGEST:
        raise ConfigError(f"An expression can have {_LONGEST:,} characters at most.")
    bare = _QUOTED.sub("''", sql)
    # Where Polars might see the quotes otherwise, nothing is taken to be inside them.
    in_doubt = _UNUSUAL.search(bare) or re.search(r"""\\['"`]|'''|\"\"\"""", sql)
    if _QUERY.search(bare) or (in_doubt and _WORD_OF_A_QUERY.search(sql)):
        raise ConfigError(OWN_ROW)
    if changing := _CHANGING.search(bare):
        raise ConfigError(f"{changing[0].strip('( ')} would give another result in each run.")
    try:
        return json.loads(pl.sql_expr(sql).meta.undo_aliases().meta.serialize(format="json"))
    except pl.exceptions.PolarsError as error:
        raise ConfigError(first_line(error)) from None
    except RecursionError:
        raise ConfigError("It is nested too deeply.") from None


def as_expression(tree: Tree) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")
