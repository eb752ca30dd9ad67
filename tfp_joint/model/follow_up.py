"""Where a terminal hazard is evaluated: panels of time, and Gauss–Legendre nodes in each.

The nodes are in √t, which tames a hazard that is infinite at zero. A panel ends wherever the hazard or a
covariate jumps.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfp_joint import limits
from tfp_joint.data.panel import ColumnKey, Moments, Panel
from tfp_joint.data.plan import FIXED, SLOPES
from tfp_joint.data.recipe import Recipe
from tfp_joint.errors import DataError
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.layout import Stretch, Table
from tfp_joint.spec.terms import BASES

NODES, PANELS = 4, 3
SMALLEST_JUMP = 0.02  # of a design column's SD; less is rounding


class FollowUp(NamedTuple):
    """Subjects' covariates at any time."""

    blueprint: Blueprint
    recipe: Recipe
    panel: Panel
    rates: Mapping[ColumnKey, float]

    @classmethod
    def of(cls, blueprint: Blueprint) -> "FollowUp":
        """Of the fitted subjects."""
        cohort, gap = blueprint.cohort, blueprint.spec.data.min_gap
        return cls(blueprint, cohort.recipe(blueprint.spec), cohort.panel(gap), cohort.rates(gap))

    def table(self, moments: Moments) -> Table:
        """A row for each moment, as `Table.apart` has them."""
        timeline = self.panel.timeline
        first = timeline.time[np.searchsorted(timeline.subject, moments.subject)]
        return Table.apart(moments.time, moments.time - first, self.recipe.designs_at(self.panel, moments, self.rates))

    def stretch(
        self, subject: np.ndarray, start: np.ndarray, stop: np.ndarray, cause: np.ndarray, refinement: int = 1
    ) -> Stretch:
        """From each `start` to each `stop`, where the `cause` happens, as in `Ending`."""
        spec, size = self.blueprint.spec, len(subject)
        if spec.follows_current_value:
            curved = any(x.calls(*BASES) for x in self.recipe.factors.values())
            even = np.linspace(np.sqrt(start), np.sqrt(stop), PANELS * (1 + curved) * refinement + 1, axis=1) ** 2
            breaks = np.tile(sorted({x for part in spec.terminal for x in part.hazard.breaks()}), (size, 1))
            cuts = np.c_[even[:, 1:-1], breaks, self._jumps(subject, start, stop)]
            edges, order = np.c_[start, np.sort(np.clip(cuts, start[:, None], stop[:, None])), stop], NODES
        else:  # the integral is the cumulative hazard itself
            edges, order = np.linspace(start, stop, refinement + 1, axis=1), 1
        if edges.size * order > limits.HAZARD_NODES:
            raise DataError(
                f"{spec.locate('terminal', 0, 'association')}: the outcome's covariates change so often that the "
                f"hazard needs {edges.size * order:,} points in time, past the limit of {limits.HAZARD_NODES:,}."
            )
        x, weight = np.polynomial.legendre.leggauss(order)
        roots = np.sqrt(edges)
        nodes = (roots[:, :-1, None] + np.diff(roots)[..., None] * (x + 1) / 2).reshape(size, -1)
        time = np.c_[nodes**2, stop]
        table = self.table(Moments(np.repeat(subject, time.shape[1]), time.ravel()))
        if spec.follows_current_value and not all(np.isfinite(table.designs[key]).all() for key in (FIXED, SLOPES)):
            raise DataError(
                f"{spec.locate('terminal', 0, 'association')}: the outcome's covariates must be defined from time "
                "zero to the terminal time, and one is not. Shift its term, or the time."
            )
        table = table._replace(
            subject=np.repeat(np.arange(size), time.shape[1]),
            designs={key: np.where(np.isfinite(x), x, 0) for key, x in table.designs.items()},
        )
        log_weight = np.log(np.tile(weight, edges.shape[1] - 1) * np.where(nodes > 0, nodes, 1))
        return Stretch(subject, edges, log_weight, cause[:, None] == np.arange(len(spec.terminal)) + 1, table)

    def _jumps(self, subject: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The visits in each stretch at which a covariate jumps, padded with infinity: [stretches, most]."""

        def between(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.searchsorted(times, subject + 1j * start, "right"), np.searchsorted(times, subject + 1j * stop)

        timeline, designs = self.panel.timeline, self.blueprint.cohort.designs
        visits = np.unique(timeline.subject + 1j * timeline.time)
        low, high = between(visits)
        if not (high > low).any():
            return np.zeros((len(subject), 0))
        before, after = (
            self.recipe.designs_at(self.panel, Moments(visits.real.astype(int), visits.imag + x), self.rates)
            for x in (-100 * timeline.rounding, 100 * timeline.rounding)
        )
        seen = [key for key in before if key[0] in ("longitudinal", "association") or key[-1] == "covariates"]
        seen = [key for key in seen if key[0] != "visits" or self.blueprint.spec.association]
        changes = [np.abs(after[key] - before[key]) > SMALLEST_JUMP * designs[key].matrix.std(0) for key in seen]
        jumps = np.append(visits[np.hstack(changes).any(1)], np.inf)
        low, high = between(jumps)
        places = low[:, None] + np.arange(max((high - low).max(), 0))
        return np.where(places < high[:, None], jumps.imag.take(places, mode="clip"), np.inf)


def fitted_table(blueprint: Blueprint, refinement: int = 1) -> Table:
    """All the rows of the cohort, with each subject's time at risk, and the part of it before a late entry."""
    table, ending = Table.of(blueprint.cohort), blueprint.cohort.ending
    if ending is None:
        return table
    follow_up, subjects, late = FollowUp.of(blueprint), np.arange(len(ending.time)), np.flatnonzero(ending.entry)
    stretches = [follow_up.stretch(subjects, 0 * ending.time, ending.time, ending.cause, refinement)]
    if len(late):
        stretches.append(follow_up.stretch(late, 0.0 * late, ending.entry[late], 0 * late, refinement))
    return table._replace(stretches=tuple(stretches))
