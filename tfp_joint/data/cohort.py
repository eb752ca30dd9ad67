"""From the user's tables to the arrays that a model is fitted to, with an account of every row."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.components import Scales
from tfp_joint.data import advice
from tfp_joint.data.design import Design, Factor, build_design, check_rank, evaluate_factors
from tfp_joint.data.plan import END, FIXED, OUTCOME, SLOPES, TIME, VISITS, Plan
from tfp_joint.data.rows import Rows, selected_rows
from tfp_joint.data.source import Source
from tfp_joint.errors import DataError, SpecError, counted, listing, raise_all
from tfp_joint.spec import Spec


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
    rows, factors = _choose_rows(plan, source, notes)
    outcome = rows.numbers(OUTCOME)
    measured = ~np.isnan(outcome)
    if len(np.unique(outcome[measured][: limits.ROWS])) < 2:
        state = "has the same value in every row" if measured.any() else "is empty in every row"
        raise DataError(f"{spec.locate(*OUTCOME)}: '{spec.longitudinal.outcome}' {state}.")
    if not measured.all():
        notes.append(f"{counted((~measured).sum(), 'row')} with no outcome: kept as visits.")
    gap, completed = _gaps(rows)

    own = _outcome_column(rows)
    for key, expression in plan.factors():
        if key[0] == "longitudinal" and own in expression.columns(lagged=False):
            raise SpecError(f"{spec.locate(*key)}: '{expression.label}' uses the outcome, which cannot predict itself.")
    fixed, slopes, visits = (build_design(rows, key, factors) for key in (FIXED, SLOPES, VISITS))
    visits = replace(visits, matrix=rows.timeline.visit_mean(visits.matrix))
    intercept = spec.longitudinal.random_effects.intercept
    if len(slopes.labels) + intercept > limits.RANDOM_EFFECTS:
        raise SpecError(f"{spec.locate(*SLOPES)}: past the limit of {limits.RANDOM_EFFECTS} random effects.")
    check_rank(fixed, measured, spec.locate(*FIXED), "the rows with an outcome")
    check_rank(slopes, measured, spec.locate(*SLOPES), "the rows with an outcome", centre=intercept)
    check_rank(visits, gap > 0, spec.locate(*VISITS), "the visits that open a gap")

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
            notes.append(f"{label}: the reference level is '{factor.column.levels[0]}'.")
        if factor.no_history.any():
            notes.append(
                f"{label} has nothing to look back at in {counted(factor.no_history.sum(), 'row')}: these get an indicator of their own."
            )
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
        in_association=in_association,
        scales=scales,
        columns=pd.DataFrame({name: column.to_pandas() for (name, _), column in rows.columns.items()}),
        notes=tuple(notes),
        warnings=tuple(advice.warnings(rows, gap, completed, fixed, slopes, scales)),
    )


def _choose_rows(plan: Plan, source: Source, notes: list[str]) -> tuple[Rows, dict[str, Factor]]:
    """Apply `where`, the join and `missing`, and note what each left out."""
    data = plan.spec.data
    if source.visits.empty_rows:
        notes.append(f"{counted(source.visits.empty_rows, 'empty row')}: skipped.")
    verdict = selected_rows(plan, source)
    used, excluded = np.flatnonzero(verdict == 1), np.flatnonzero(verdict != 1)
    if len(excluded):
        empty = np.isnan(verdict).sum()
        detail = f" ({empty:,} of them because a cell that it needs is empty)" if empty else ""
        notes.append(f"{counted(len(excluded), 'row')}: left out by `where: {data.where}`{detail}.")

    def without(faulty: np.ndarray, reason: str) -> np.ndarray:
        levels = np.unique(source.ids.values[faulty])
        gone = np.isin(source.ids.values[used], levels)
        names = listing(source.ids.levels[int(level)] for level in levels)
        if gone.all():
            raise DataError(f"No subject is left: every one is dropped {reason}.")
        notes.append(f"{counted(len(levels), 'subject')} ({counted(gone.sum(), 'row')}): dropped {reason}: {names}.")
        return np.asarray(used[~gone])

    if source.subjects is not None:
        if source.ids_without_visits:
            absent = source.ids_without_visits
            notes.append(
                f"{counted(len(absent), 'subject')} of {source.subjects.name} with no visit: not used: {listing(absent)}."
            )
        unmatched = used[(source.subject_row[used] < 0) & ~np.isnan(source.ids.values[used])]
        if len(unmatched) and data.missing != "drop_subject":
            names = [source.ids.levels[int(level)] for level in np.unique(source.ids.values[unmatched])]
            spare = f" Unmatched there: {listing(source.ids_without_visits)}." if source.ids_without_visits else ""
            raise DataError(
                f"{counted(len(names), 'id')} of {source.visits.name} not in {source.subjects.name}: {listing(names)}.{spare} "
                "Ids are text, so 007 is not 7. Correct them, or set `data.missing: drop_subject`."
            )
        if len(unmatched):
            used = without(unmatched, f"as not in {source.subjects.name}")

    rows = Rows(plan, source, used, excluded)
    factors = evaluate_factors(rows)
    empties = {label: np.isnan(x.column.values) for label, x in factors.items() if np.isnan(x.column.values).any()}
    if empties and data.missing == "drop_subject":
        used = without(rows.positions[np.any(list(empties.values()), 0)], f"for an empty {listing(empties)}")
        rows = Rows(plan, source, used, excluded)
        factors = evaluate_factors(rows)
    elif empties:
        remedy = "Fill those cells, or set `data.missing` to carry_forward or drop_subject."
        if data.missing == "carry_forward":
            remedy = (
                "There is no earlier value to carry forward. Fill those cells, or set `data.missing: drop_subject`."
            )
        raise_all(
            DataError, [rows.describe(faulty, f"The covariate '{x}' is empty", remedy) for x, faulty in empties.items()]
        )
    if data.missing == "carry_forward":
        for name in dict.fromkeys(name for _, factor in plan.factors() for name in factor.columns()):
            column = next(column for key, column in rows.columns.items() if key[0] == name)
            if filled := (np.isnan(column.values) & ~np.isnan(rows.timeline.carry_forward(column.values))).sum():
                notes.append(f"{counted(filled, 'empty value')} of the covariate '{name}': carried forward.")

    if rows.copies:
        notes.append(f"{counted(rows.copies, 'row')} that copied another in every column the model uses: counted once.")
    if shared := (~rows.timeline.opens).sum():
        rule = f"within `min_gap: {data.min_gap:g}` of" if data.min_gap else "at the same time as"
        notes.append(f"{counted(shared, 'row')} {rule} another: kept as further measurements of the same visit.")
    if len(rows.other_visits):
        notes.append(
            f"{counted(len(rows.other_visits), 'row')} left out by `where` still count as visits, so no two gaps are "
            "joined. If they were not visits, set `data.excluded_visits: none`."
        )
    return rows, factors


def _gaps(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The gap that starts at each row, and whether it was completed."""
    timeline, spec = rows.timeline, rows.plan.spec
    completed = timeline.opens & ~np.isnan(timeline.gap_after)
    if not completed.any():
        wide = f" by more than `min_gap: {spec.data.min_gap:g}`" if spec.data.min_gap else ""
        raise DataError(
            f"{spec.locate(*TIME)}: '{spec.data.time}' never changes within any subject{wide}. "
            "Are `data.time` and `data.subject` the right columns?"
        )
    if (
        ~np.isnan(
            pd.to_datetime(pd.Series(timeline.time[:1000]).astype(str), format="%Y%m%d.0", errors="coerce").dt.year
        )
    ).all() and timeline.time.min() > 1.8e7:
        raise DataError(
            f"{spec.locate(*TIME)}: '{spec.data.time}' looks like dates such as 20200131. If so, set `data.date_format: \"%Y%m%d\"`."
        )
    gap = np.where(completed, timeline.gap_after, 0)
    if END not in rows.plan.expressions:
        return gap, completed

    label = f"The end of follow-up, '{spec.data.follow_up_end}',"
    by_subject = pd.Series(rows.numbers(END)).groupby(rows.subject)
    end = by_subject.transform("max").to_numpy()
    rounding = 1e-3 * float(np.median(gap[completed]))
    rows.refuse(np.isnan(end), f"{label} is empty")
    rows.refuse(
        end - by_subject.transform("min").to_numpy() > rounding,
        f"{label} changes within a subject",
        "It must be one time for each subject.",
    )
    late = timeline.time - end - rounding
    if (dates := rows.evaluate(rows.plan.expressions[END].node)).kind == "date" and not np.nansum(dates.values % 1):
        late = timeline.time - end - (1 - 1e-6) / rows.evaluate.days_per_unit  # a date lasts until midnight
    rows.refuse(late > 0, f"{label} is before the visit", "Correct it, or leave such rows out with `data.where`.")
    # A visit that `where` left out may lie after the end of follow-up, which then censors the gap before it.
    left = end - timeline.visit_time
    is_own = np.isin(timeline.visit + 1, timeline.visit)
    completed &= is_own | (gap <= left + rounding)
    return np.where(completed, gap, np.where(timeline.opens & (left > rounding), left, 0)), completed


def _outcome_column(rows: Rows) -> str | None:
    """The column behind the outcome. In fev1 / height², it is the one that changes most within subjects."""
    changes = {}
    for name in rows.plan.expressions[OUTCOME].columns():
        values = next(column.values for key, column in rows.columns.items() if key[0] == name)
        changes[name] = ((np.abs(np.diff(values)) > 0) & (np.diff(rows.subject) == 0)).sum()
    times = rows.plan.expressions[TIME].columns()
    return max(changes, key=lambda name: (name not in times, changes[name]), default=None)


def _scales(rows: Rows, outcome: np.ndarray, gap: np.ndarray, completed: np.ndarray) -> Scales:
    spans = np.bincount(rows.subject, gap * completed)
    return Scales(
        outcome_mean=float(outcome.mean()),
        outcome_sd=float(outcome.std()),
        gap=float(np.median(gap[completed])),
        span=float(np.median(spans[spans > 0])),
        visit_rate=float(completed.sum() / gap.sum()),
    )
