"""The value of a checked expression in each row. Anything computed from an empty cell is empty."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint.data.column import Column, as_text, days_of, spread
from tfp_joint.data.reading import fold
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import TermError, listing, suggest
from tfp_joint.spec.terms import HISTORY, arguments_of, function_of

_NUMPY: dict[object, Callable[..., np.ndarray]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.mod, ast.UAdd: np.positive, ast.USub: np.negative, ast.Not: np.logical_not},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
    **{ast.Gt: np.greater, ast.GtE: np.greater_equal, "minimum": np.minimum, "maximum": np.maximum},
    **{"log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "exp": np.exp},
    **{"sqrt": np.sqrt, "abs": np.abs, "floor": np.floor},
}


@dataclass
class Evaluator:
    """Evaluates expressions on a set of rows. An undefined value, such as log(−1), is infinite."""

    size: int
    column: Callable[[str, bool], Column]  # by name, and whether to read its cells as labels
    days_per_unit: float
    origin: Callable[[], np.ndarray]  # for each row, the date at which time is zero
    timeline: Timeline | None = None
    unfilled: "Evaluator | None" = None  # if `column` carries values forward, one that sees the empty cells
    strict: bool = True  # whether a level that a term names must occur
    # For times between and after visits: the visits' evaluator, the latest row at each, and whether it is earlier.
    held: "tuple[Evaluator, np.ndarray, np.ndarray] | None" = None

    def number(self, column: Column) -> np.ndarray:
        """A column as numbers. A date becomes the time since the origin."""
        if column.kind == "date":
            return np.asarray((column.values - self.origin()) / self.days_per_unit)
        if column.kind == "label":
            numbers = pd.to_numeric(pd.Series(column.levels, dtype=object), errors="coerce").to_numpy(float)
            if np.isnan(numbers).any():
                raise TermError(f"it holds text ({listing(map(repr, column.levels), 3)}) where numbers are needed.")
            return spread(numbers, column.codes)
        return column.values

    def __call__(self, node: ast.expr) -> Column:
        match node:
            case ast.Name():
                return self.column(node.id, False)
            case ast.Constant(value=str() as text):
                day = days_of(pd.to_datetime([text], format="%Y-%m-%d", errors="coerce"))[0]
                if np.isnan(day):
                    return Column(np.zeros(self.size), "label", (text,))
                return Column(np.full(self.size, day), "date")
            case ast.Constant():
                return Column(np.full(self.size, node.value))
            case ast.UnaryOp():
                return self._apply(type(node.op), self(node.operand))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return self._logic([self(node.left), self(node.right)], isinstance(node.op, ast.BitOr))
            case ast.BoolOp():
                return self._logic([self(x) for x in node.values], isinstance(node.op, ast.Or))
            case ast.BinOp():
                return self._apply(type(node.op), self(node.left), self(node.right))
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[ast.List() as options]):
                found = self._logic([self._compare(ast.Eq(), node.left, x) for x in options.elts], True)
                return found if isinstance(op, ast.In) else self._apply(ast.Not, found)
            case ast.Compare():
                pairs = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
                return self._logic([self._compare(*pair) for pair in pairs], False)
        assert isinstance(node, ast.Call)
        return self._call(str(function_of(node)), arguments_of(node))

    def _apply(self, operation: object, *columns: Column) -> Column:
        kinds = tuple(column.kind for column in columns)
        kind: Any = "number"
        if kinds == ("date", "date") and operation not in (ast.Add, ast.Mult, ast.Div, ast.Pow, ast.Mod):
            arguments = [column.values for column in columns]
            kind = "date" if operation in ("minimum", "maximum") else "number"
        elif kinds == ("date", "number") and operation in (ast.Add, ast.Sub):
            arguments, kind = [columns[0].values, columns[1].values * self.days_per_unit], "date"
        else:
            arguments = [self.number(column) for column in columns]
        with np.errstate(all="ignore"):
            values = _NUMPY[operation](*arguments).astype(float)
        if kinds == ("date", "date") and operation is ast.Sub:
            values /= self.days_per_unit
        values[np.isnan(values)] = np.inf
        values[reduce(np.logical_or, map(np.isnan, arguments))] = np.nan
        return Column(values, kind)

    def _logic(self, columns: list[Column], any_of: bool) -> Column:
        """And, or `any_of`: known as soon as one part decides it, even if others are empty."""
        parts = np.array([self.number(column) for column in columns])
        decided = (((parts != 0) == any_of) & ~np.isnan(parts)).any(0)
        return Column(np.where(decided, any_of, np.where(np.isnan(parts).any(0), np.nan, not any_of)))

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Column:
        if isinstance(op, ast.Eq | ast.NotEq) and isinstance(left, ast.Constant):
            left, right = right, left
        second = self(right)
        # Against a word, a column is text, so that `x != "<5"` can leave out a stray cell.
        word = (
            isinstance(right, ast.Constant)
            and second.kind == "label"
            and not second.levels[0].replace(".", "").isdigit()
        )
        first = self.column(left.id, True) if word and isinstance(left, ast.Name) else self(left)
        if word and first.kind != "label":
            raise TermError(f"it compares numbers with the text '{second.levels[0]}'.")
        for date, number in ((first, second), (second, first)):
            if (date.kind, number.kind) == ("date", "number") and (
                np.abs(number.values) * self.days_per_unit > 1e5
            ).all():
                raise TermError("a number beside a date is a time since the origin. Write a date as 2020-01-31.")
        if first.kind == "label" and isinstance(op, ast.Eq | ast.NotEq):
            if isinstance(right, ast.Constant):
                second = Column(np.full(self.size, float(level_of(first, right.value, strict=self.strict))))
            elif second.kind == "label":
                shared = {fold(level): i for i, level in enumerate(first.levels)}
                second = Column(spread([shared.get(fold(level), -1) for level in second.levels], second.codes))
            else:
                first = Column(self.number(first))
            first = Column(first.values)
        return self._apply(type(op), first, second)

    def _call(self, function: str, arguments: dict[str, ast.expr]) -> Column:
        if function == "C":
            x = arguments["x"]
            return _as_labels(self.column(x.id, True) if isinstance(x, ast.Name) else self(x))
        if function in HISTORY:
            past = self._history(function, arguments)
            return self._fill(past, arguments["first"]) if "first" in arguments else past
        column = (self.unfilled if self.unfilled and function in ("is_missing", "fill") else self)(arguments["x"])
        if function == "I":
            return column
        if function == "is_missing":
            return Column(np.isnan(column.values).astype(float))
        if function == "fill":
            return self._fill(column, arguments["y"])
        return self._apply(function, column, *([self(arguments["y"])] if "y" in arguments else []))

    def _history(self, function: str, arguments: dict[str, ast.expr], *, after: bool = False) -> Column:
        """At each visit or just `after` it, when its own value has become the lagged one."""
        if self.held:
            visits, rows, later = self.held
            at, since = (visits._history(function, arguments, after=x).take(rows) for x in (False, True))
            return at._replace(values=np.where(later, since.values, at.values))
        if self.timeline is None:
            raise TermError(f"{function}() can be used in covariates only.")
        if function == "visit_count":
            return Column(self.timeline.visit_count(ast.literal_eval(arguments["window"])))
        if function == "previous_gap":
            return Column(self.timeline.gap_before)
        column = self(arguments["x"])
        if function == "ever":
            return Column(self.timeline.ever(self.number(column)))
        return column._replace(values=self.timeline.lag(column.values, average=column.kind != "label", after=after))

    def _fill(self, column: Column, node: ast.expr) -> Column:
        empty = np.isnan(column.values)
        if column.kind == "label":
            if not isinstance(node, ast.Constant):
                raise TermError("a category can only be filled with quoted text.")
            if fold(as_text(node.value)) not in map(fold, column.levels):
                column = column._replace(levels=(*column.levels, as_text(node.value)))
            return column._replace(values=np.where(empty, level_of(column, node.value), column.values))
        filling = self(node)
        if filling.kind == column.kind:
            return column._replace(values=np.where(empty, filling.values, column.values))
        return Column(np.where(empty, self.number(filling), self.number(column)))


def level_of(column: Column, value: object, *, strict: bool = True) -> int:
    """The position of `value` among a category's levels. Unless `strict`, −1 if it is not there."""
    levels = [fold(level) for level in column.levels]
    if fold(text := as_text(value).removesuffix(".0")) not in levels:
        if not strict:
            return -1
        raise TermError(f"no row has the level '{text}'. {suggest(text, column.levels[:1000])}")
    return levels.index(fold(text))


def _as_labels(column: Column) -> Column:
    if column.kind == "label":
        return column
    codes, uniques = pd.factorize(column.to_pandas(), sort=True)
    return Column(np.where(codes < 0, np.nan, codes), "label", tuple(map(as_text, uniques)))
