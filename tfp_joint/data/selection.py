"""Which rows are used. Every row that is left out, filled or merged is counted in a note."""

import numpy as np

from tfp_joint.data.design import Factor, evaluate_factors
from tfp_joint.data.plan import TIME, WHERE, Plan
from tfp_joint.data.rows import Rows, evaluator_on
from tfp_joint.data.source import Source
from tfp_joint.errors import DataError, TermError, counted, listing, raise_all


def choose_rows(plan: Plan, source: Source, notes: list[str]) -> tuple[Rows, dict[str, Factor]]:
    """Apply `where`, the join and `missing`, and note what each left out."""
    data = plan.spec.data
    verdict = _verdict(plan, source)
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
            listed = f"{counted(len(absent), 'subject')} of {source.subjects.name}"
            notes.append(f"{listed} with no visit: not used: {listing(absent)}.")
        unmatched = np.flatnonzero((verdict != 0) & (source.subject_row < 0) & ~np.isnan(source.ids.values))
        if len(unmatched) and data.missing != "drop_subject":
            names = [source.ids.levels[int(level)] for level in np.unique(source.ids.values[unmatched])]
            spare = f" Unmatched there: {listing(source.ids_without_visits)}." if source.ids_without_visits else ""
            raise DataError(
                f"{counted(len(names), 'id')} of {source.visits.name} not in {source.subjects.name}: "
                f"{listing(names)}.{spare} Ids are text, so 007 is not 7. Correct them, or set "
                "`data.missing: drop_subject`."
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

    notes += source.notes
    if len(excluded) and data.time_origin is None and rows.evaluate(plan.expressions[TIME].node).kind == "date":
        first = "first row that `where` keeps" if source.origin is None else "first row, kept by `where` or not"
        notes.append(f"Time counts from each subject's {first}. To choose, set `data.time_origin`.")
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


def _verdict(plan: Plan, source: Source) -> np.ndarray:
    """For each row of the visit table, what `where` says of it: 1, 0, or NaN if it rests on an empty cell."""
    everything = np.arange(len(source.visits.cells))
    if WHERE not in plan.expressions:
        return np.ones(len(everything))
    evaluator = evaluator_on(plan, source, everything, everything, {})
    find_origin = evaluator.origin

    def keep_origin() -> np.ndarray:
        """`date >= 1` must mean the same time in the filter as in the model, though it drops first visits."""
        source.origin = find_origin()
        return source.origin

    evaluator.origin = keep_origin
    with plan.about(WHERE, plan.expressions[WHERE].label):
        verdict = evaluator.number(evaluator(plan.expressions[WHERE].node))
        if not np.isin(verdict[~np.isnan(verdict)], (0, 1)).all():
            raise TermError("the result is not true or false. Write a comparison, such as `age >= 6`.")
        if not (verdict == 1).any():
            raise TermError(f"no row of {source.visits.name} is selected.")
    return verdict
