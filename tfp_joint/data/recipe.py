"""How a cohort's design matrices were made, so that other rows get the same levels, knots and centring."""

import copy
import json
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_joint.data.column import spread
from tfp_joint.data.design import Design, Factor, basis_options, evaluate_factor
from tfp_joint.data.expressions import Evaluator
from tfp_joint.data.panel import Panel
from tfp_joint.data.plan import FIXED, SLOPES, Plan
from tfp_joint.data.reading import fold
from tfp_joint.data.source import Source
from tfp_joint.errors import DataError, listing
from tfp_joint.spec import Spec
from tfp_joint.spec.schema import Key
from tfp_joint.spec.terms import BASES, Expression, function_of


class Encoding(NamedTuple):
    """What one factor learnt from the data, as JSON values."""

    levels: list[str]
    state: dict[str, Any]  # of formulaic's function, for a basis


def learn_encodings(factors: Mapping[str, Factor]) -> dict[str, Encoding]:
    """Each factor's encoding, by label."""
    found = {}
    for label, factor in factors.items():
        state: dict[str, Any] = {}
        _basis(factor.expression, factor.column.values, state)
        found[label] = Encoding(list(factor.column.levels), json.loads(json.dumps(state, default=np.ndarray.tolist)))
    return found


def _basis(expression: Expression, x: np.ndarray, state: dict[str, Any]) -> np.ndarray:
    """[rows, columns]. An empty `state` is filled from x."""
    if (function := function_of(expression.node)) not in BASES:
        return x[:, None]
    from formulaic.transforms import TRANSFORMS

    found = TRANSFORMS[function](x, **basis_options(expression), _state=state)
    return np.column_stack([*found.values()]) if isinstance(found, dict) else np.asarray(found).reshape(len(x), -1)


class Recipe:
    """Makes the design matrices of a cohort again, for any panel."""

    def __init__(
        self, spec: Spec, names: list[str], encodings: Mapping[str, Encoding], designs: Mapping[Key, Design]
    ) -> None:
        """`names` are the columns that the cohort read."""
        spec = spec.with_data(subjects=None, where=None, reference={})
        self.plan = Plan(spec, Source(spec, pd.DataFrame(dict.fromkeys([*names, spec.data.subject], ("1",)))))
        self.encodings, self._products = encodings, {key: design.products for key, design in designs.items()}
        self.factors = {expression.label: expression for _, expression in self.plan.factors()}

    def designs(self, panel: Panel, rows: Any = slice(None)) -> dict[Key, np.ndarray]:
        """Each design matrix at `rows` of the panel, not centred."""
        evaluate, timeline = panel.evaluator(self.plan.spec.data), panel.timeline
        parts = {label: self._encode(evaluate_factor(x, evaluate), evaluate) for label, x in self.factors.items()}
        found = {}
        for key, products in self._products.items():
            columns = [reduce(np.multiply, [parts[label][:, index] for label, index in x]) for x in products]
            matrix = np.column_stack(columns) if columns else np.zeros((evaluate.size, 0))
            found[key] = (matrix if key in (FIXED, SLOPES) else timeline.visit_mean(matrix))[rows]
        return found

    def _encode(self, factor: Factor, evaluate: Evaluator) -> np.ndarray:
        """Its levels' indicators or its basis, and last the indicator of no history."""
        label, column = factor.expression.label, factor.column
        levels, state = self.encodings[label]
        if not levels:
            values = evaluate.number(column)
        else:
            known = {fold(level): i for i, level in enumerate(levels)}
            values = spread([known.get(fold(level), np.inf) for level in column.levels], column.codes)
            if len(unseen := np.unique(column.codes[np.isinf(values)])):
                names = listing(repr(column.levels[i]) for i in unseen)
                raise DataError(
                    f"'{label}' has the level {names}, which the fit has not seen. It knows: {listing(levels, 20)}."
                )
        values = np.where(factor.no_history, 0, values)
        if levels:
            return np.column_stack(
                [np.where(np.isnan(values), np.nan, values == i) for i in range(len(levels))] + [factor.no_history]
            )
        # JSON has made the integer keys of a polynomial's state into text.
        state = {
            key: {int(i): y for i, y in x.items()} if isinstance(x, dict) else copy.copy(x) for key, x in state.items()
        }
        if "constraints" in state:
            state["constraints"] = np.array(state["constraints"])
        return np.column_stack([_basis(factor.expression, values, state), factor.no_history])
