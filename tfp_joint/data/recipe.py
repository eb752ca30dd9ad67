"""How a cohort's design matrices were made, so that other rows get the same levels, knots and centring."""

import copy
import json
from collections.abc import Mapping
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_joint.data.column import spread
from tfp_joint.data.design import Design, Factor, at_rows, basis_options, evaluate_factor
from tfp_joint.data.expressions import Evaluator
from tfp_joint.data.panel import ColumnKey, Moments, Panel
from tfp_joint.data.plan import Plan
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
        found = self._designs(panel.evaluator(self.plan.spec.data))
        return {key: at_rows(key, matrix, panel.timeline)[rows] for key, matrix in found.items()}

    def designs_at(self, panel: Panel, moments: Moments, rates: Mapping[ColumnKey, float]) -> dict[Key, np.ndarray]:
        """The same at other times; see `Panel.evaluator_at`."""
        found = self._designs(panel.evaluator_at(self.plan.spec.data, moments, rates))
        if baseline := [key for key in found if key[0] == "terminal"]:
            first = self.designs(panel, np.searchsorted(panel.timeline.subject, moments.subject))
            found |= {key: first[key] for key in baseline}
        return found

    def _designs(self, evaluate: Evaluator) -> dict[Key, np.ndarray]:
        factors = {label: evaluate_factor(x, evaluate) for label, x in self.factors.items()}
        values = {label: self._values(x, evaluate) for label, x in factors.items()}
        encoded = cache(lambda label: self._encode(factors[label], values[label]))
        found = {}
        for key, products in self._products.items():
            columns = [
                values[x[0][0]]
                if key[-1] == "groups"
                else reduce(np.multiply, [encoded(label)[:, i] for label, i in x])
                for x in products
            ]
            found[key] = np.column_stack(columns) if columns else np.zeros((evaluate.size, 0))
        return found

    def _values(self, factor: Factor, evaluate: Evaluator) -> np.ndarray:
        """Numbers, or positions among the fit's levels."""
        label, column = factor.expression.label, factor.column
        if not (levels := self.encodings[label].levels):
            values = evaluate.number(column)
        else:
            known = {fold(level): i for i, level in enumerate(levels)}
            values = spread([known.get(fold(level), np.inf) for level in column.levels], column.codes)
            if len(unseen := np.unique(column.codes[np.isinf(values)])):
                names = listing(repr(column.levels[i]) for i in unseen)
                raise DataError(
                    f"'{label}' has the level {names}, which the fit has not seen. It knows: {listing(levels, 20)}."
                )
        return np.where(factor.no_history, 0, values)

    def _encode(self, factor: Factor, values: np.ndarray) -> np.ndarray:
        """Its levels' indicators or its basis, and last the indicator of no history."""
        levels, state = self.encodings[factor.expression.label]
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
