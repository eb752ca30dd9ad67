"""Design matrices. Formulaic expands interactions, contrasts and splines from factors evaluated here."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint import limits, linalg
from tfp_joint.data.column import Column
from tfp_joint.data.expressions import Evaluator, level_of
from tfp_joint.data.panel import Panel
from tfp_joint.data.plan import FIXED, SLOPES
from tfp_joint.data.rows import Rows
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import DataError, TermError, counted, listing
from tfp_joint.spec.schema import Key
from tfp_joint.spec.terms import BASES, Expression, arguments_of, function_of

_WITH_UNIT = re.compile(r"[^\w\s]{0,2} ?\d[\d.,]* ?[^\d]{0,12}")


Product = Sequence[tuple[str, int]]
"""Factors by label, each with a level or a column of its basis, or else NO_HISTORY for its indicator."""
NO_HISTORY = -1


@dataclass(frozen=True)
class Design:
    """The covariates of one submodel, without an intercept."""

    matrix: np.ndarray  # [rows, columns]
    labels: tuple[str, ...]
    entries: tuple[frozenset[str], ...]  # for each column, the entries of the spec that ask for it
    reads: tuple[frozenset[str], ...]  # for each column, the columns of the data that it rests on
    products: tuple[Product, ...]  # for each column, what to multiply to get it


@dataclass(frozen=True)
class Factor:
    """An expression's values. Its reference level, if it has levels, is the first."""

    expression: Expression
    column: Column
    no_history: np.ndarray  # rows where it looks back at nothing, and holds zero instead


def evaluate_factor(expression: Expression, evaluate: Evaluator) -> Factor:
    """Its values before any basis is applied, with its levels in their own order."""
    node = expression.node
    column = evaluate(arguments_of(node)["x"] if isinstance(node, ast.Call) and function_of(node) in BASES else node)
    if column.kind == "date" or function_of(node) in BASES:
        column = Column(evaluate.number(column))
    no_history = np.zeros(evaluate.size, bool)
    for call in expression.calls("lag", "previous_gap"):
        no_history |= np.isnan(evaluate(call).values) & np.isnan(column.values)
    return Factor(expression, column, no_history)


def evaluate_factors(rows: Rows) -> dict[str, Factor]:
    """Every factor of every covariate, by label. Empty values stay NaN, unless they are carried forward."""
    panel = Panel(rows.columns, rows.timeline, rows.evaluate.origin)
    evaluate = panel.evaluator(rows.plan.spec.data, strict=rows.evaluate.strict)
    factors, references = {}, dict[str, object]()
    for key, expression in rows.plan.factors():
        with rows.plan.about(key, expression.label):
            node, factor = expression.node, evaluate_factor(expression, evaluate)
            arguments, column = arguments_of(node) if isinstance(node, ast.Call) else {}, factor.column
            reference = ast.literal_eval(arguments["reference"]) if "reference" in arguments else None
            if reference is not None and references.setdefault(expression.label, reference) != reference:
                raise TermError("another term gives it a different reference level. Use one, in `data.reference`.")
            if len(names := expression.columns()) == 1 and reference is None:
                reference = rows.plan.references.get(names[0])
            if rows.source.fitted:  # their levels and references are settled
                pass
            elif column.kind == "label":
                column = _with_reference(column, reference, explicit=function_of(node) == "C")
            elif reference is not None and isinstance(node, ast.Name):
                raise TermError(f"a column of numbers has no reference level. Write C({expression.label}).")
        rows.refuse(np.isinf(column.values), f"The covariate '{expression.label}' is infinite or undefined")
        if expression.label not in factors or "reference" in arguments:
            column = column._replace(values=np.where(factor.no_history, 0, column.values))
            factors[expression.label] = replace(factor, column=column)
    return factors


def _with_reference(column: Column, reference: object, *, explicit: bool) -> Column:
    """The levels that occur, with the reference first."""
    known = ~np.isnan(column.values)
    present = list(np.unique(column.values[known]).astype(int))
    examples = listing((repr(column.levels[i]) for i in present[:3]), 3)
    if not explicit and len(present) > limits.IMPLICIT_LEVELS:
        raise TermError(
            f"the column has {len(present):,} labels ({examples}…). If it really is a category, put it in C()."
        )
    if not explicit and len(present) > 2 and all(_WITH_UNIT.fullmatch(column.levels[i]) for i in present):
        raise TermError(f"the column holds numbers with units or signs ({examples}). Remove those, or put it in C().")
    if reference is not None:
        first = level_of(column, reference)
        present.sort(key=lambda level: level != first)
    position = np.full(len(column.levels) + 1, np.nan)
    position[present] = np.arange(len(present))
    values = position[column.codes]
    return Column(values, "label", tuple(column.levels[i] for i in present))


def build_design(rows: Rows, key: Key, factors: dict[str, Factor]) -> Design:
    """The design matrix for the list of terms at `key`."""
    terms, size = rows.plan.terms[key], len(rows.subject)
    if not terms:
        return Design(np.zeros((size, 0)), (), (), (), ())
    from formulaic import Formula

    labels = list(dict.fromkeys(factor.label for term in terms for factor in term.factors))
    by_name = {f"f{i}": factors[label] for i, label in enumerate(labels)}
    code = {name: _code(name, factor.expression) for name, factor in by_name.items()}
    products: dict[frozenset[str], tuple[tuple[str, ...], set[str]]] = {}
    for term in terms:
        for product in Formula("0 + " + term.formula.format(*(f"f{labels.index(x.label)}" for x in term.factors))):
            names = tuple(factor.expr for factor in product.factors)
            products.setdefault(frozenset(names), (names, set()))[1].add(term.text)
    place = rows.plan.spec.locate(*key)
    for factor in by_name.values():
        if np.ptp(factor.column.values) == 0:
            window = " A window is in the units of time." * bool(factor.expression.calls("visit_count"))
            raise DataError(f"{place}: '{factor.expression.label}' is constant in the rows used. Remove it.{window}")
    width = sum(math.prod(_width(by_name[name]) for name in names) for names, _ in products.values())
    if width > limits.DESIGN_COLUMNS or width * size > limits.DESIGN_CELLS:
        raise DataError(
            f"{place}: these terms make about {width:,} design columns for {size:,} rows. The limits are "
            f"{limits.DESIGN_COLUMNS} columns and {limits.DESIGN_CELLS:,} cells."
        )

    # Lower orders first, as contrasts are chosen in the light of the terms before them.
    ordered = sorted(products.values(), key=lambda product: len(product[0]))
    formula = Formula(
        " + ".join(["1", *(":".join(code[name] for name in names) for names, _ in ordered)]), _ordering="none"
    )
    frame = pd.DataFrame({name: _for_formulaic(factor.column) for name, factor in by_name.items()})
    try:
        built = formula.get_model_matrix(frame, context={}, na_action="ignore", output="numpy")
    except Exception as error:  # its own errors, and SciPy's, for options that a spline cannot have
        cause = str(error.__cause__ or error).rstrip(".")
        raise DataError(f"{place}: a spline or polynomial cannot be built: {cause}.") from None

    columns: list[tuple[np.ndarray, str, frozenset[str], frozenset[str], Product]] = []
    for (names, entries), where in zip(ordered, list(built.model_spec.term_slices.values())[1:], strict=True):
        reads = frozenset(column for name in names for column in by_name[name].expression.columns())
        for index in range(where.start, where.stop):
            label, parts = _label(built.model_spec.column_names[index], by_name)
            columns.append((np.asarray(built)[:, index], label, frozenset(entries), reads, parts))
    # An indicator for the rows with no history, so that the zero which stands in has no effect.
    for factor in by_name.values():
        indicator = factor.no_history.astype(float)
        if indicator.any() and not any(np.array_equal(indicator, column[0]) for column in columns):
            asking = frozenset(
                term.text for term in terms if factor.expression.label in [x.label for x in term.factors]
            )
            label = f"is_missing({factor.expression.label})"
            reads = frozenset(factor.expression.columns())
            columns.append((indicator, label, asking, reads, [(factor.expression.label, NO_HISTORY)]))
    values, names, entries_of, reads_of, products_of = zip(*columns, strict=True)
    return Design(np.column_stack(values).astype(float, copy=False), names, entries_of, reads_of, products_of)


def at_rows(key: Key, matrix: np.ndarray, timeline: Timeline) -> np.ndarray:
    """A design as its submodel sees it: the visits' by visit, and a terminal event's at the first visit."""
    if key in (FIXED, SLOPES) or key[-1] == "groups":
        return matrix
    matrix = timeline.visit_mean(matrix)
    return matrix[np.searchsorted(timeline.subject, timeline.subject)] if key[0] == "terminal" else matrix


def build_groups(rows: Rows, key: Key, factors: dict[str, Factor]) -> Design:
    """For the groupings at `key`, each row's level as a number from zero."""
    terms, place = rows.plan.terms[key], rows.plan.spec.locate(*key)
    chosen = [factors[term.factors[0].label] for term in terms]
    for term, factor in zip(terms, chosen, strict=True):
        if not 2 <= len(factor.column.levels) <= limits.GROUP_LEVELS:
            raise DataError(
                f"{place}: '{term.text}' has {counted(len(factor.column.levels), 'level')} in the rows used, and "
                f"needs from 2 to {limits.GROUP_LEVELS:,}."
            )
        if pd.Series(rows.subject).groupby(factor.column.codes).nunique().max() == 1:
            raise DataError(f"{place}: each level of '{term.text}' is one subject, who has random effects already.")
    return Design(
        np.column_stack([x.column.values for x in chosen]),
        tuple(term.text for term in terms),
        tuple(frozenset([term.text]) for term in terms),
        tuple(frozenset(x.expression.columns()) for x in chosen),
        tuple([(x.expression.label, 0)] for x in chosen),
    )


def basis_options(expression: Expression) -> dict[str, Any]:
    """The keyword arguments of formulaic's function for a basis. None of the user's text is in them."""
    assert isinstance(expression.node, ast.Call)
    given = {key: ast.literal_eval(x) for key, x in arguments_of(expression.node).items() if key != "x"}
    own = {"cr": {"constraints": "center"}, "bs": {"extrapolation": "extend"}}.get(
        str(function_of(expression.node)), {}
    )
    return {key: sorted(x) if key == "knots" else int(x) for key, x in given.items()} | own


def _code(name: str, expression: Expression) -> str:
    """What formulaic evaluates for a factor."""
    if (function := function_of(expression.node)) not in BASES:
        return name
    return f"{function}({name}{''.join(f', {key}={x!r}' for key, x in basis_options(expression).items())})"


def _width(factor: Factor) -> int:
    if function_of(factor.expression.node) in BASES:
        sizes = [x for x in basis_options(factor.expression).values() if not isinstance(x, str)]
        return max(1, sum(x if isinstance(x, int) else len(x) for x in sizes))
    return max(1, len(factor.column.levels) - 1)


def _for_formulaic(column: Column) -> object:
    if column.kind == "label":
        return pd.Categorical.from_codes(column.values.astype(int), range(len(column.levels)))
    return column.values


def _label(generated: str, by_name: dict[str, Factor]) -> tuple[str, Product]:
    """`f0:f1[T.1]` as `age:sex[T.male]`, and as a product."""
    parts, product = [], []
    for part in generated.split(":"):
        found = re.search(r"(f\d+).*?(?:\[(T\.)?(\d+)\])?$", part)
        assert found is not None
        factor, index = by_name[found[1]], found[3]
        product.append((factor.expression.label, int(index or 1) - (factor.column.kind != "label")))
        if index is not None and factor.column.kind == "label":
            index = (found[2] or "") + factor.column.levels[int(index)]
        parts.append(factor.expression.label + ("" if index is None else f"[{index}]"))
    return ":".join(parts), product


def check_rank(design: Design, used: np.ndarray, place: str, rows_meant: str, *, centre: bool = True) -> None:
    """Refuse a column that is constant, or a combination of those before it, in the `used` rows."""
    matrix = design.matrix[used]
    if not matrix.size:
        return
    size = np.abs(matrix).max(0)
    if centre:
        matrix -= matrix.mean(0)
    spread = np.linalg.norm(matrix, axis=0)
    for index in np.flatnonzero(spread <= 1e-12 * size * len(matrix) ** 0.5):
        raise DataError(f"{place}: '{design.labels[index]}' is constant in {rows_meant}. Remove it.")
    triangle = linalg.triangle(matrix / spread)
    left = np.pad(np.diag(triangle), (0, matrix.shape[1] - len(triangle)))
    for index in np.flatnonzero(left < 1e-6):
        weights = np.linalg.solve(triangle[:index, :index], triangle[:index, index])
        partners = [f"'{design.labels[i]}'" for i in np.flatnonzero(np.abs(weights) > 1e-5)]
        raise DataError(
            f"{place}: '{design.labels[index]}' is collinear with {listing(partners)} in {rows_meant}, so "
            "their effects cannot be told apart. Remove one of them."
        )
