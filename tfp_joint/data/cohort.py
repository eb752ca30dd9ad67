"""From the user's tables to the arrays that a model is fitted to, with an account of every row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.components import MarkovProcess, Scales
from tfp_joint.data import advice
from tfp_joint.data.column import Column
from tfp_joint.data.design import Design, at_rows, build_design, build_groups, check_rank
from tfp_joint.data.ending import Ending, describe_ending
from tfp_joint.data.gaps import find_gaps
from tfp_joint.data.panel import ColumnKey, Panel
from tfp_joint.data.plan import FIXED, OUTCOME, SLOPES, TIME, VISITS, Plan
from tfp_joint.data.recipe import Encoding, Recipe, learn_encodings
from tfp_joint.data.rows import Rows
from tfp_joint.data.selection import choose_rows
from tfp_joint.data.source import Source
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import DataError, SpecError, counted, listing
from tfp_joint.spec import Spec
from tfp_joint.spec.schema import PROCESS, Key


@dataclass(frozen=True)
class Cohort:
    """The data as the model sees them. Rows are sorted by subject and time.

    Attributes:
        ids: Each subject's id.
        subject: For each row, its subject's place in `ids`.
        time, outcome: For each row. An outcome that was not measured is NaN.
        opens_visit: Whether the row is the first of its visit.
        gap: The gap that starts at the row, or 0 if none does.
        completed: Whether that gap ended in a visit, rather than with follow-up.
        ending: For each subject, if the model has a terminal event.
        designs: The covariates of the outcome, its random slopes, the visit hazard and each component, by their
            key in the spec.
        encodings: The levels and knots behind those.
        in_association: For each association, which columns of `visits` it sees.
        columns: The columns of the user's tables that the model reads.
        origin: For each row, the date at which time is zero; NaN if the model reads no dates.
        other_visits: Visits that `where` left out, each as subject + time·i.
        outcome_column: The column behind the outcome.
        notes: What was counted once, filled, left out or assumed.
        warnings: What will fit cleanly and may mislead.
    """

    ids: np.ndarray
    subject: np.ndarray
    time: np.ndarray
    outcome: np.ndarray
    opens_visit: np.ndarray
    gap: np.ndarray
    completed: np.ndarray
    ending: Ending | None
    designs: dict[Key, Design]
    encodings: dict[str, Encoding]
    in_association: tuple[np.ndarray, ...]
    scales: Scales
    columns: dict[ColumnKey, Column]
    origin: np.ndarray
    other_visits: np.ndarray
    outcome_column: str | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def measured(self) -> np.ndarray:
        """Whether each row has an outcome."""
        return np.asarray(~np.isnan(self.outcome))

    @property
    def fixed(self) -> Design:
        """The outcome's covariates."""
        return self.designs[FIXED]

    @property
    def slopes(self) -> Design:
        """The covariates of the random slopes."""
        return self.designs[SLOPES]

    @property
    def visits(self) -> Design:
        """The visit hazard's covariates."""
        return self.designs[VISITS]

    @property
    def outcome_drives_visits(self) -> bool:
        """Whether any other part of the model reads the outcome, now or at earlier visits."""
        return any(self.outcome_column in reads for design in self.designs.values() for reads in design.reads)

    def panel(self, min_gap: float, rows: Any = slice(None)) -> Panel:
        """The columns at `rows`, which are whole subjects in order."""
        timeline = Timeline(self.subject[rows], self.time[rows], min_gap, self.other_visits)
        return Panel({key: x.take(rows) for key, x in self.columns.items()}, timeline, lambda: self.origin[rows])

    def rates(self, min_gap: float) -> dict[ColumnKey, float]:
        """See `Panel.rates`."""
        return {key: x for key, x in self.panel(min_gap).rates().items() if key[0] != self.outcome_column}

    def recipe(self, spec: Spec) -> Recipe:
        """How to make these designs for other rows."""
        return Recipe(spec, [name for name, _ in self.columns], self.encodings, self.designs)


def prepare_cohort(spec: Spec, frame: pd.DataFrame | None = None) -> Cohort:
    """Read, check and arrange the data of `spec`, or `frame` in place of its visit table."""
    source = Source(spec, frame)
    plan = Plan(spec, source)
    notes: list[str] = []
    rows, factors = choose_rows(plan, source, notes)
    outcome = rows.numbers(OUTCOME)
    measured = ~np.isnan(outcome)
    if len(np.unique(outcome[measured])) < 2:
        state = "has the same value in every row" if measured.any() else "is empty in every row"
        raise DataError(f"{spec.locate(*OUTCOME)}: '{spec.longitudinal.outcome}' {state}.")
    if not measured.all():
        notes.append(f"{counted((~measured).sum(), 'row')} with no outcome: kept as visits.")
    gap, completed, ending = find_gaps(rows)
    notes += describe_ending(rows, ending) if ending else []
    if spec.longitudinal.residual == "none":
        tied = np.zeros(len(gap), bool)
        tied[measured] = np.r_[False, np.diff((rows.subject + 1j * rows.timeline.time)[measured]) == 0]
        rows.refuse(
            tied,
            "A subject has two measurements at one time",
            "Only an error can explain that: use `residual: normal`.",
        )

    own = _outcome_column(rows)
    for key, expression in plan.factors():
        if key[0] == "terminal" and own in expression.columns():
            raise SpecError(
                f"{spec.locate(*key)}: '{expression.label}' uses the outcome. Link the event to it with "
                "`association: current_value`."
            )
        if key[0] != "visits" and own in expression.columns(lagged=False):
            raise SpecError(f"{spec.locate(*key)}: '{expression.label}' uses the outcome, which cannot predict itself.")
    designs = {}
    for key in plan.terms:
        design = (build_groups if key[-1] == "groups" else build_design)(rows, key, factors)
        designs[key] = replace(design, matrix=at_rows(key, design.matrix, rows.timeline))
    fixed, slopes, visits = (designs[key] for key in (FIXED, SLOPES, VISITS))
    intercept = spec.longitudinal.random_effects.intercept
    if len(slopes.labels) + intercept > limits.RANDOM_EFFECTS:
        raise SpecError(f"{spec.locate(*SLOPES)}: past the limit of {limits.RANDOM_EFFECTS} random effects.")
    check_rank(fixed, measured, spec.locate(*FIXED), "the rows with an outcome")
    check_rank(slopes, measured, spec.locate(*SLOPES), "the rows with an outcome", centre=intercept)
    check_rank(visits, gap > 0, spec.locate(*VISITS), "the visits that open a gap")
    for key, design in designs.items():
        if key not in (FIXED, SLOPES, VISITS) and key[-1] != "groups":
            check_rank(design, rows.timeline.opens, spec.locate(*key), "the rows used")
    late = ending and ending.entry.any() and spec.follows_current_value
    if late and len(slopes.labels) + intercept > limits.RANDOM_EFFECTS_AT_ENTRY:
        raise SpecError(
            f"{spec.locate(*SLOPES)}: with delayed entry and a link to the current value, the limit is "
            f"{limits.RANDOM_EFFECTS_AT_ENTRY} random effects."
        )
    process, longest = spec.longitudinal.random_effects.process, np.bincount(rows.subject).max()
    if process and not isinstance(process, MarkovProcess) and longest > limits.DENSE_VISITS:
        raise DataError(
            f"{spec.locate(*PROCESS)}: a subject has {longest:,} rows, past the limit of {limits.DENSE_VISITS:,} for a "
            "process with no state-space form. Choose one that has, such as a Matérn."
        )

    in_association = tuple(
        np.array(
            [
                own not in reads and not entries & set(part.exclude)
                for reads, entries in zip(visits.reads, visits.entries, strict=True)
            ],
            bool,
        )
        for part in spec.association
    )
    if in_association and (apart := [x for x, reads in zip(visits.labels, visits.reads, strict=True) if own in reads]):
        notes.append(f"Left out of the association, because they use the outcome: {listing(apart)}.")
    contrasted = {factor.label for key, factor in plan.factors() if "groups" not in key}
    for label, factor in factors.items():
        if factor.column.kind == "label" and label in contrasted:
            sizes = zip(factor.column.levels, np.bincount(factor.column.codes), strict=True)
            levels = listing((f"{level} {size:,}" for level, size in sizes), 8)
            notes.append(f"{label}: the reference level is '{factor.column.levels[0]}'. Rows: {levels}.")
        if factor.no_history.any():
            notes.append(f"{label} has no history in {counted(factor.no_history.sum(), 'row')}: they get an indicator.")
    scales = find_scales(rows.subject, rows.timeline.time, outcome, gap, completed)
    dated = rows.evaluate(plan.expressions[TIME].node).kind == "date" or spec.data.time_origin
    return Cohort(
        ids=rows.ids,
        subject=rows.subject,
        time=rows.timeline.time,
        outcome=outcome,
        opens_visit=rows.timeline.opens,
        gap=gap,
        completed=completed,
        ending=ending,
        designs=designs,
        encodings=learn_encodings(factors),
        in_association=in_association,
        scales=scales,
        columns=rows.columns,
        origin=rows.evaluate.origin() if dated else np.full(len(gap), np.nan),
        other_visits=rows.other_visits,
        outcome_column=own,
        notes=tuple(notes),
        warnings=tuple(advice.warnings(rows, gap, completed, fixed, slopes, scales)),
    )


def _outcome_column(rows: Rows) -> str | None:
    """The column behind the outcome. In fev1 / height², it is the one that changes most within subjects."""
    changes = {}
    for name in rows.plan.expressions[OUTCOME].columns():
        values = next(column.values for key, column in rows.columns.items() if key[0] == name)
        changes[name] = ((np.abs(np.diff(values)) > 0) & (np.diff(rows.subject) == 0)).sum()
    times = rows.plan.expressions[TIME].columns()
    return max(changes, key=lambda name: (name not in times, changes[name]), default=None)


def find_scales(
    subject: np.ndarray, time: np.ndarray, outcome: np.ndarray, gap: np.ndarray, completed: np.ndarray
) -> Scales:
    """The typical sizes in a cohort's arrays."""
    spans, outcome = np.bincount(subject, gap * completed), outcome[~np.isnan(outcome)]
    return Scales(
        outcome_mean=float(outcome.mean()),
        outcome_sd=float(outcome.std()),
        gap=float(np.median(gap[completed])),
        span=float(np.median(spans[spans > 0])),
        visit_rate=float(completed.sum() / gap.sum()),
        gaps=gap[completed],
        times=time - time[np.searchsorted(subject, subject)],
    )
