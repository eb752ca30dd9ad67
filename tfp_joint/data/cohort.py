"""From the user's tables to the arrays that a model is fitted to, with an account of every row."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.components import MarkovProcess, Scales
from tfp_joint.data import advice
from tfp_joint.data.design import Design, build_design, check_rank
from tfp_joint.data.gaps import find_gaps
from tfp_joint.data.plan import FIXED, OUTCOME, SLOPES, TIME, VISITS, Plan
from tfp_joint.data.rows import Rows
from tfp_joint.data.selection import choose_rows
from tfp_joint.data.source import Source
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
        fixed, slopes, visits: The covariates of the outcome, its random slopes and the visit hazard.
        component_designs: The covariates that each component asked for, by its key in the spec.
        in_association: For each association, which columns of `visits` it sees.
        columns: The columns of the user's tables that the model reads.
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
    fixed: Design
    slopes: Design
    visits: Design
    component_designs: dict[Key, Design]
    in_association: tuple[np.ndarray, ...]
    scales: Scales
    columns: pd.DataFrame
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def measured(self) -> np.ndarray:
        """Whether each row has an outcome."""
        return np.asarray(~np.isnan(self.outcome))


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
    gap, completed = find_gaps(rows)

    own = _outcome_column(rows)
    for key, expression in plan.factors():
        if key[0] != "visits" and own in expression.columns(lagged=False):
            raise SpecError(f"{spec.locate(*key)}: '{expression.label}' uses the outcome, which cannot predict itself.")
    fixed, slopes, visits = (build_design(rows, key, factors) for key in (FIXED, SLOPES, VISITS))
    visits = replace(visits, matrix=rows.timeline.visit_mean(visits.matrix))
    intercept = spec.longitudinal.random_effects.intercept
    if len(slopes.labels) + intercept > limits.RANDOM_EFFECTS:
        raise SpecError(f"{spec.locate(*SLOPES)}: past the limit of {limits.RANDOM_EFFECTS} random effects.")
    check_rank(fixed, measured, spec.locate(*FIXED), "the rows with an outcome")
    check_rank(slopes, measured, spec.locate(*SLOPES), "the rows with an outcome", centre=intercept)
    check_rank(visits, gap > 0, spec.locate(*VISITS), "the visits that open a gap")

    component_designs = {key: build_design(rows, key, factors) for key in spec.components()}
    for key, design in component_designs.items():
        component_designs[key] = replace(design, matrix=rows.timeline.visit_mean(design.matrix))
        check_rank(component_designs[key], rows.timeline.opens, spec.locate(*key), "the rows used")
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
    for label, factor in factors.items():
        if factor.column.kind == "label":
            sizes = zip(factor.column.levels, np.bincount(factor.column.codes), strict=True)
            levels = listing((f"{level} {size:,}" for level, size in sizes), 8)
            notes.append(f"{label}: the reference level is '{factor.column.levels[0]}'. Rows: {levels}.")
        if factor.no_history.any():
            notes.append(f"{label} has no history in {counted(factor.no_history.sum(), 'row')}: they get an indicator.")
    scales = _scales(rows, outcome[measured], gap, completed)
    return Cohort(
        ids=rows.ids,
        subject=rows.subject,
        time=rows.timeline.time,
        outcome=outcome,
        opens_visit=rows.timeline.opens,
        gap=gap,
        completed=completed,
        fixed=fixed,
        slopes=slopes,
        visits=visits,
        component_designs=component_designs,
        in_association=in_association,
        scales=scales,
        columns=pd.DataFrame({name: column.to_pandas() for (name, _), column in rows.columns.items()}),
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


def _scales(rows: Rows, outcome: np.ndarray, gap: np.ndarray, completed: np.ndarray) -> Scales:
    spans, time = np.bincount(rows.subject, gap * completed), rows.timeline.time
    return Scales(
        outcome_mean=float(outcome.mean()),
        outcome_sd=float(outcome.std()),
        gap=float(np.median(gap[completed])),
        span=float(np.median(spans[spans > 0])),
        visit_rate=float(completed.sum() / gap.sum()),
        gaps=gap[completed],
        times=time - time[np.searchsorted(rows.subject, rows.subject)],
    )
