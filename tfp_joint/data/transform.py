"""The outcome as a function of its column, where that function can be undone."""

import ast
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tfp_joint.data.expressions import Evaluator
from tfp_joint.errors import SpecError, TermError
from tfp_joint.spec import Spec
from tfp_joint.spec.terms import Expression, arguments_of, function_of, parse_expression

Function = Callable[[np.ndarray], np.ndarray]


def _power(exponent: float) -> Function:
    return lambda x: np.maximum(x, 0) ** exponent


_FUNCTIONS: dict[str | None, tuple[Function, Function]] = {
    "I": (np.positive, np.positive),
    "log": (np.log, np.exp),
    "log2": (np.log2, np.exp2),
    "log10": (np.log10, partial(np.power, 10.0)),
    "log1p": (np.log1p, np.expm1),
    "sqrt": (np.sqrt, _power(2)),
}


class Transform(NamedTuple):
    """Monotone steps, each with its inverse, from the outermost in."""

    column: str
    steps: tuple[tuple[Function, Function], ...] = ()

    @classmethod
    def of(cls, spec: Spec, purpose: str) -> "Transform":
        """The `purpose` starts the message for an outcome that has no inverse."""
        try:
            node = parse_expression(spec.longitudinal.outcome, str).node
        except TermError:  # a column whose name is no term
            return cls(spec.longitudinal.outcome)
        steps = []
        while not isinstance(node, ast.Name):
            if (found := _peel(node)) is None:
                raise SpecError(
                    f"{spec.locate('longitudinal', 'outcome')}: {purpose}, it must be a column, or made from one by "
                    "logs, roots and arithmetic with numbers."
                )
            node, step = found
            steps.append(step)
        return cls(node.id, tuple(steps))

    def forward(self, values: np.ndarray) -> np.ndarray:
        """From the column to the outcome; −∞ or ∞ beyond the function's domain."""
        with np.errstate(all="ignore"):
            for function, _ in reversed(self.steps):
                values = np.where(np.isnan(found := function(values)) & ~np.isnan(values), -np.inf, found)
        return values

    def inverse(self, outcome: np.ndarray) -> np.ndarray:
        """From the outcome to the column."""
        with np.errstate(all="ignore"):
            return reduce(lambda x, step: step[1](x), self.steps, outcome)

    def rises(self, outcome: float) -> bool:
        """Whether the column rises with the outcome, judged near this one."""
        low, high = self.inverse(outcome + np.array([0, 1e-6 * (abs(outcome) + 1)]))
        return bool(high > low)


def _peel(node: ast.expr) -> tuple[ast.expr, tuple[Function, Function]] | None:
    """What is inside the outermost step, and that step."""
    if isinstance(node, ast.Call) and function_of(node) in _FUNCTIONS:
        return arguments_of(node)["x"], _FUNCTIONS[function_of(node)]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return node.operand, (np.negative, np.negative)
    if not isinstance(node, ast.BinOp):
        return None
    left, right = (bool(Expression(x, "").columns()) for x in (node.left, node.right))
    if left == right:
        return None
    inner, constant = (node.left, node.right) if left else (node.right, node.left)
    c = float(Evaluator(1, None, 1, None)(constant).values[0])  # type: ignore[arg-type]
    steps: dict[tuple[type, bool], tuple[Function, Function]] = {
        (ast.Add, left): (lambda x: x + c, lambda y: y - c),
        (ast.Sub, True): (lambda x: x - c, lambda y: y + c),
        (ast.Sub, False): (lambda x: c - x, lambda y: c - y),
        (ast.Mult, left): (lambda x: x * c, lambda y: y / c),
        (ast.Div, True): (lambda x: x / c, lambda y: y * c),
    }
    if 0 < c < 1:
        steps[ast.Pow, True] = _power(c), _power(1 / c)
    return (inner, steps[type(node.op), left]) if (type(node.op), left) in steps else None
