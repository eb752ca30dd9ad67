"""The terminal event of simulated subjects, and the columns that record it."""

import ast
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import as_tensors
from tfp_joint.data.cells import DAYS
from tfp_joint.data.column import Column
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.plan import EXIT
from tfp_joint.errors import SpecError, TermError
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.follow_up import FollowUp
from tfp_joint.model.layout import side_by_side
from tfp_joint.model.risk import along
from tfp_joint.model.terminal import risk_over
from tfp_joint.model.terms import Terms
from tfp_joint.spec import Spec
from tfp_joint.spec.terms import arguments_of, function_of, parse_expression

FINE = 64  # times as many panels, to place an event; the hazard is taken as constant in each
CHUNK = 2**18  # nodes at a time


def _node(text: str) -> ast.expr:
    try:
        node = parse_expression(text, str).node
    except TermError:  # a column whose name is no term
        return ast.Name(text)
    return arguments_of(node)["x"] if isinstance(node, ast.Call) and function_of(node) == "I" else node


def column_of(spec: Spec, key: str) -> str | None:
    """The column that the terminal `time` or `entry` is, if it is given."""
    if (text := getattr(spec.terminal[0], key)) is None:
        return None
    if not isinstance(node := _node(text), ast.Name):
        raise SpecError(f"{spec.locate('terminal', 0, key)}: to simulate, it must be a column.")
    return node.id


def event_columns(spec: Spec) -> dict[str, Column]:
    """Columns that give the spec's events, with a row for no event and then one for each cause."""
    cells: dict[str, list[object]] = {}
    for index, cause in enumerate(spec.terminal, 1):
        match _node(cause.event):
            case ast.Name(id=name):
                value: object = 1
            case ast.Compare(left=ast.Name(id=name), ops=[ast.Eq()], comparators=[ast.Constant(value=value)]):
                pass
            case _:
                place = spec.locate("terminal", index - 1, "event")
                raise SpecError(f'{place}: to simulate, it must be a column, or a term such as I(status == "dead").')
        none = "none" if isinstance(value, str) else int(value == 0)
        cells.setdefault(name, [none] * (len(spec.terminal) + 1))[index] = value
    found = {}
    for name, values in cells.items():
        levels = tuple(dict.fromkeys(map(str, values))) if isinstance(values[0], str) else ()
        codes = np.array([levels.index(str(x)) for x in values] if levels else values, float)
        found[name] = Column(codes, "label" if levels else "number", levels)
    return found


def recorded(
    blueprint: Blueprint, time: np.ndarray, cause: np.ndarray, origin: np.ndarray
) -> dict[ColumnKey, np.ndarray]:
    """Each subject's terminal columns. An event's cells are those of the cohort's first subject who had it."""
    spec, cohort = blueprint.spec, blueprint.cohort
    column_of(spec, "time")
    expressions = cohort.recipe(spec).plan.expressions
    assert cohort.ending is not None
    examples = [np.argmax(cohort.ending.cause == i) for i in range(len(spec.terminal) + 1)]
    rows = (np.searchsorted(cohort.subject, examples, "right") - 1)[cause]
    events = {x for key, expression in expressions.items() if key[-1] == "event" for x in expression.columns()}
    found = {key: column.values[rows] for key, column in cohort.columns.items() if key[0] in events}
    key = expressions[EXIT].columns()[0], False
    dated = cohort.columns[key].kind == "date"
    return found | {key: origin + time * DAYS[spec.data.time_unit] if dated else time}


class Mortality(NamedTuple):
    """Some subjects' terminal hazards."""

    follow_up: FollowUp
    values: Mapping[str, np.ndarray]
    features: Callable[[Terms], list[np.ndarray]]  # see `Risk`: each is [1, subjects]

    def _by_panel(self, who: np.ndarray, start: np.ndarray, stop: np.ndarray, refinement: int) -> list[np.ndarray]:
        """The panels' edges, and their cumulative hazards: [subjects, panels + 1] and [subjects, panels, causes]."""
        blueprint, stretch = self.follow_up.blueprint, self.follow_up.stretch(who, start, stop, 0 * who, refinement)
        lanes, parts = min(len(who), max(1, CHUNK // stretch.log_weight.shape[1])), []
        for first, span in side_by_side(blueprint, stretch, lanes):
            terms = Terms(blueprint.structure, self.values, span.nodes)
            features = [x[:, who.take(range(first, first + lanes), mode="clip")] for x in self.features(terms)]
            lines = risk_over(terms, span).exposures
            parts.append(np.exp(np.minimum([along(x, as_tensors(features))[0] for x in lines], 300)).T)
        masses = np.concatenate(parts)[: len(who)]
        return [stretch.edges, masses.reshape(len(who), stretch.edges.shape[1] - 1, -1, masses.shape[-1]).sum(2)]

    def survive(self, until: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Whether each subject lasts from time zero `until` then."""
        cumulative = self._by_panel(np.arange(len(until)), 0 * until, until, 1)[1].sum((1, 2))
        return np.asarray(random.exponential(size=len(until)) > cumulative)

    def draw(self, start: np.ndarray, stop: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """When each subject's time from `start` to `stop` ends, and by which cause, as in `Ending`."""
        who, time, cause = np.arange(len(start)), stop.copy(), np.zeros(len(start), int)
        share = random.exponential(size=len(who)) / self._by_panel(who, start, stop, 1)[1].sum((1, 2))
        if len(who := who[share < 1]):
            edges, masses = self._by_panel(who, start[who], stop[who], FINE)
            reached, each = np.cumsum(masses.sum(2), 1), np.arange(len(who))
            target = share[who] * reached[:, -1]
            panel = (reached < target[:, None]).sum(1)
            by_cause = np.cumsum(masses[each, panel], 1)
            time[who] = (
                edges[each, panel + 1] - np.diff(edges)[each, panel] * (reached[each, panel] - target) / by_cause[:, -1]
            )
            cause[who] = 1 + (by_cause < random.random((len(who), 1)) * by_cause[:, -1:]).sum(1)
        return time, cause
