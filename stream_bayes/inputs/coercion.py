"""Fits an SQL expression to the types that its columns have.

Text formats deliver only text, which Polars would refuse to multiply and would join for `+`. So
where an operation wants a number, a time or a truth value, its operand becomes a step of its own,
whose result is read by the rules for any other cell. A cast that can fail is such a step too, so
that it fails one row and not the batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.inputs.expressions import OWN_ROW, Tree, as_expression

Want = Literal["number", "whole number", "time", "truth", "text", "present"]

_SAME_AND_NOT = ("EqValidity", "NotEqValidity")  # these compare nulls too
_COMPARISONS = (*_SAME_AND_NOT, "Eq", "NotEq", "Lt", "LtEq", "Gt", "GtEq")
_CALENDAR = (pl.Date, pl.Datetime)
_TRUE: Tree = {"Literal": {"Scalar": {"Boolean": True}}}
_FALSE: Tree = {"Literal": {"Scalar": {"Boolean": False}}}
_FLOAT: Tree = {"Literal": "Float64"}


@dataclass(frozen=True)
class Step:
    """Makes the column `name` from the `operand`, by reading it or else by a lenient `cast`."""

    name: str
    operand: pl.Expr
    reached: pl.Expr  # false on the rows whose CASE, AND or OR never gets to it
    want: Want | None = None
    cast: pl.Expr | None = None


_TYPES: dict[Want, pl.DataType] = {
    "number": pl.Float64(),
    "whole number": pl.Float64(),
    "time": pl.Datetime("us"),
    "truth": pl.Boolean(),
    "text": pl.String(),
    "present": pl.String(),  # as it is, but null for a word that means "missing"
}


class Fitted:
    """The `steps` come first, in order. `type_of` gives the type of a column by its name."""

    def __init__(self, tree: Tree, type_of: Callable[[str], pl.DataType]) -> None:
        self.steps: list[Step] = []
        self.columns: list[str] = []
        self._type_of, self._schema = type_of, pl.Schema()
        fitted = self._fit(tree, _TRUE)
        self.dtype, self.result = self._dtype(fitted), as_expression(fitted)
        for each in (self.result, *(step.operand for step in self.steps)):
            if each.meta.root_names() and not each.meta.is_row_separable(schema=self._schema):
                raise ConfigError(OWN_ROW)

    @property
    def numeric(self) -> set[str]:
        """The columns that it uses only as numbers."""
        numbers = [s for s in self.steps if s.want == "number" and s.operand.meta.is_column()]
        others = [step.operand for step in self.steps if not any(step is n for n in numbers)]
        used = {name for each in (self.result, *others) for name in each.meta.root_names()}
        return set(self.columns) - used

    def _dtype(self, tree: Tree) -> pl.DataType:
        frame = pl.LazyFrame(schema=self._schema)
        return frame.select(as_expression(tree)).collect_schema().dtypes()[0]

    def _fit(self, tree: Tree, reached: Tree) -> Tree:
        if name := _column_name(tree):
            if name not in self._schema:
                self.columns.append(name)
                self._schema[name] = self._type_of(name)
            return {"Column": name}
        kind, parts = _only(tree)
        if kind == "Literal":
            return _cast(tree, _FLOAT) if self._dtype(tree).is_decimal() else tree
        fits = {
            "BinaryExpr": self._binary,
            "Ternary": self._choice,
            "Cast": self._cast,
            "Function": self._function,
        }
        if kind not in fits:
            raise ConfigError(OWN_ROW)
        return fits[kind](parts, reached)

    def _as(self, want: Want | None, tree: Tree, reached: Tree) -> Tree:
        """An operand that is already fitted, as what is wanted of it."""
        dtype = self._dtype(tree)
        if want is None or dtype == pl.Null or dtype.is_nested():
            return tree
        if want == "text":
            reads = dtype != pl.String
        elif want in ("number", "whole number"):
            # A column of integers is read too, so that Parquet gives what CSV gives.
            is_given = _column_name(tree) in self.columns and not dtype.is_temporal()
            reads = dtype == pl.String or is_given
        else:
            reads = dtype == pl.String or (dtype.is_numeric() and want == "time")
        return self._step(tree, reached, _TYPES[want], want=want) if reads else tree

    def _step(
        self,
        operand: Tree,
        reached: Tree,
        dtype: pl.DataType,
        want: Want | None = None,
        cast: Tree = None,
    ) -> Tree:
        name = f"\0{len(self.steps)}"  # which no column of the user's is called
        lenient = cast and as_expression(cast)
        self.steps.append(Step(name, as_expression(operand), as_expression(reached), want, lenient))
        self._schema[name] = dtype
        return {"Column": name}

    def _like(self, trees: list[Tree]) -> Want | None:
        """What these must become, to stand beside each other."""
        dtypes = [getattr(dtype, "inner", dtype) for dtype in map(self._dtype, trees)]
        if any(dtype in _CALENDAR for dtype in dtypes):
            return "time"
        if any("Literal" in t and d == pl.String for t, d in zip(trees, dtypes, strict=True)):
            return "text"
        if any(dtype.is_numeric() for dtype in dtypes):
            return "number"
        return "truth" if pl.Boolean in dtypes else None

    def _alike(self, trees: list[Tree], reached: list[Tree], otherwise: Want | None) -> list[Tree]:
        want = self._like(trees) or otherwise
        return [self._as(want, *each) for each in zip(trees, reached, strict=True)]

    def _binary(self, parts: Tree, reached: Tree) -> Tree:
        operator, left = parts["op"], self._fit(parts["left"], reached)
        if operator in ("And", "Or"):
            left = self._as("truth", left, reached)
            if self._dtype(left) == pl.Boolean:
                deciding = _TRUE if operator == "Or" else _FALSE
                reached = _node(reached, "And", _node(left, "NotEqValidity", deciding))
            right = self._as("truth", self._fit(parts["right"], reached), reached)
            return _node(left, operator, right)
        sides = [left, self._fit(parts["right"], reached)]
        if operator in _COMPARISONS:
            by_size = operator[:2] in ("Lt", "Gt") and not any("Literal" in side for side in sides)
            sides = self._alike(sides, [reached] * 2, "number" if by_size else None)
        elif not all(map(_is_cast_to_text, (parts["left"], parts["right"]))):  # as || is
            sides = self._for_arithmetic(sides, reached, "number")
        return _node(sides[0], operator, sides[1])

    def _for_arithmetic(self, trees: list[Tree], reached: Tree, want: Want) -> list[Tree]:
        dtypes = [self._dtype(tree) for tree in trees]
        if pl.String in dtypes and any(dtype in _CALENDAR for dtype in dtypes):
            want = "time"
        trees = [self._as(want, tree, reached) for tree in trees]
        return [_cast(t, _FLOAT) if self._dtype(t) == pl.Boolean else t for t in trees]

    def _choice(self, parts: Tree, reached: Tree) -> Tree:
        test = self._as("truth", self._fit(parts["predicate"], reached), reached)
        when = [_node(reached, "And", _node(test, op, _TRUE)) for op in _SAME_AND_NOT]
        branches = [self._fit(parts["truthy"], when[0]), self._fit(parts["falsy"], when[1])]
        truthy, falsy = self._alike(branches, when, None)
        return {"Ternary": {"predicate": test, "truthy": truthy, "falsy": falsy}}

    def _cast(self, parts: Tree, reached: Tree) -> Tree:
        operand, strict = self._fit(parts["expr"], reached), parts["options"] == "Strict"
        target = self._dtype(_cast({"Literal": {"Scalar": {"Null": "Null"}}}, parts["dtype"]))
        want: Want | None = None
        if target == pl.String:
            want = "text"
        elif target in _CALENDAR:
            want = "time"
        elif target == pl.Boolean:
            want = "truth"
        elif target.is_float():
            want = "number"
        operand = self._as(want, operand, reached if strict else _FALSE)
        cast = _cast(operand, parts["dtype"])
        return self._step(operand, reached, target, cast=cast) if strict and not want else cast

    def _function(self, parts: Tree, reached: Tree) -> Tree:
        inputs = [self._fit(each, reached) for each in parts["input"]]
        family, detail = _only(parts["function"])
        name, options = _only(detail)
        if name == "Strptime":
            return self._read_time(inputs, options, reached)
        if name == "ConcatHorizontal":
            inputs = [self._as("text", each, reached) for each in inputs]
        elif family in ("StringExpr", "TemporalExpr"):
            inputs[0] = self._as("text" if family == "StringExpr" else "time", inputs[0], reached)
        elif name == "Not":
            inputs = [self._as("truth", inputs[0], reached)]
        elif name in ("IsIn", "IsBetween") or family in ("Coalesce", "FillNull"):
            inputs = self._alike(inputs, [reached] * len(inputs), None if name else "present")
        elif family not in ("Boolean", "ListExpr", "ArrayExpr"):
            want: Want = "whole number" if options == "Rem" else "number"
            inputs = self._for_arithmetic(inputs, reached, want)
        return {"Function": parts | {"input": inputs}}

    def _read_time(self, inputs: list[Tree], options: Tree, reached: Tree) -> Tree:
        dtype, how = options
        if how["format"] is None:  # Polars would guess it anew from each batch's first cell
            return _cast(self._as("time", inputs[0], reached), dtype)
        text = self._as("text", inputs[0], reached)
        lenient = {"StringExpr": {"Strptime": [dtype, how | {"strict": False}]}}
        cast = {"Function": {"input": [text, *inputs[1:]], "function": lenient}}
        return self._step(text, reached, self._dtype(cast), cast=cast) if how["strict"] else cast


def _only(tree: Tree) -> tuple[str, Tree]:
    return next(iter(tree.items())) if isinstance(tree, dict) else (tree, None)


def _column_name(tree: Tree) -> str | None:
    """Polars takes `http.status` for a field of a record. Our readers take it for a name."""
    kind, parts = _only(tree)
    if kind == "Function" and _only(parts["function"])[0] == "StructExpr":
        parent, child = _column_name(parts["input"][0]), parts["function"]["StructExpr"]
        return parent and f"{parent}.{_only(child)[1]}"
    return parts if kind == "Column" else None


def _is_cast_to_text(tree: Tree) -> bool:
    kind, parts = _only(tree)
    return kind == "Cast" and parts["dtype"] == {"Literal": "String"}


def _node(left: Tree, operator: str, right: Tree) -> Tree:
    return {"BinaryExpr": {"left": left, "op": operator, "right": right}}


def _cast(tree: Tree, dtype: Tree) -> Tree:
    return {"Cast": {"expr": tree, "dtype": dtype, "options": "NonStrict"}}
