"""The gaps of the visit model: completed by the next visit, or censored at the end of follow-up."""

import ast
import re

import numpy as np

from tfp_joint.data.column import as_text
from tfp_joint.data.dates import COMPACT_DATE, is_placeholder
from tfp_joint.data.ending import Ending, find_ending
from tfp_joint.data.plan import END, ENTRY, EXIT, ORIGIN, TIME
from tfp_joint.data.rows import Rows
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import DataError

ROUNDING = 1e-3  # of the median gap: times this close to an end are at it


def find_gaps(rows: Rows) -> tuple[np.ndarray, np.ndarray, Ending | None]:
    """The gap that starts at each row, and whether it was completed; and any terminal event, which ends the last."""
    timeline, spec = rows.timeline, rows.plan.spec
    completed = timeline.opens & ~np.isnan(timeline.gap_after)
    if not completed.any():
        wide = f" by more than `min_gap: {spec.data.min_gap:g}`" if spec.data.min_gap else ""
        raise DataError(
            f"{spec.locate(*TIME)}: '{spec.data.time}' never changes within any subject{wide}. "
            "Are `data.time` and `data.subject` the right columns?"
        )
    _check_time_scale(rows)
    rounding = ROUNDING * float(np.median(timeline.gap_after[completed]))
    ending = find_ending(rows, rounding) if spec.terminal else None
    if END not in rows.plan.expressions:
        return np.where(completed, timeline.gap_after, 0), completed, ending
    end = find_end(rows, rounding)
    if ending:
        end = np.minimum(end, np.where(ending.cause > 0, ending.time, np.inf)[rows.subject])
    return *censor(timeline, end, rounding), ending


def find_end(rows: Rows, rounding: float, *, may_be_empty: bool = False) -> np.ndarray:
    """The end of follow-up, at each row."""
    label = f"The end of follow-up, '{rows.plan.expressions[END].label}',"
    end = rows.of_subject(END, label, rounding, may_be_empty=may_be_empty)
    late = rows.lateness(END, end, rounding)
    rows.refuse(late > 0, f"{label} is before the visit", "Correct it, or leave such rows out with `data.where`.")
    rows.refuse(
        late < -100 * (np.inf if rows.source.fitted else np.ptp(rows.timeline.time)),
        f"{label} is over 100 times further off than all the visits span",
        "If it stands for 'none yet', or is in other units, give the time at which recording stopped.",
    )
    return end


def censor(timeline: Timeline, end: np.ndarray, rounding: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's gap and whether it was completed, given the `end` of follow-up at each row."""
    completed = timeline.opens & ~np.isnan(timeline.gap_after)
    gap = np.where(completed, timeline.gap_after, 0)
    # A visit that `where` left out may lie after the end of follow-up, which then censors the gap before it.
    left = end - timeline.visit_time
    is_own = np.isin(timeline.visit + 1, timeline.visit)
    completed &= is_own | (gap <= left + rounding)
    return np.where(completed, gap, np.where(timeline.opens & (left > rounding), left, 0)), completed


def _check_time_scale(rows: Rows) -> None:
    """Refuse dates that have lost their format, and an origin that would have no effect."""
    plan, time = rows.plan, rows.timeline.time
    columns = {
        key: rows.evaluate(plan.expressions[key].node)
        for key in (TIME, END, ORIGIN, EXIT, ENTRY)
        if key in plan.expressions
    }
    for key, column in columns.items():
        if column.kind == "date" and plan.expressions[key].columns():
            rows.refuse(
                is_placeholder(column.values),
                f"'{plan.expressions[key].label}' is a date that stands for none, such as 1900-01-01 or 9999-12-31,",
                "Correct it, leave such rows out with `data.where`, or cap an end with minimum(end, 2020-12-31).",
            )
    kinds = {key: column.kind for key, column in columns.items() if key != ORIGIN}
    if plan.spec.data.time_origin and "date" not in kinds.values():
        raise DataError(
            f"{plan.spec.locate(*ORIGIN)}: an origin is for dates, and '{plan.spec.data.time}' holds numbers. Remove "
            "it, or shift the time with a term such as I(time - start)."
        )
    if kinds[TIME] == "date" or not isinstance(plan.expressions[TIME].node, ast.Name):
        return
    if (form := plan.spec.data.date_format) and all(column.kind != "date" for column in rows.columns.values()):
        likeness, remedy = f"numbers, and not like dates written as {form}", "remove `data.date_format`"
    elif all(re.fullmatch(COMPACT_DATE, as_text(x)) for x in time[:1000]):
        likeness, remedy = "dates such as 20200131", 'set `data.date_format: "%Y%m%d"`'
    elif time.min() > 29_000 and np.median(time) > 36_500 and time.max() < 55_000:  # 1979, 2000 and 2050
        likeness, remedy = "a spreadsheet's dates, as day numbers", "format the cells as dates and save the file again"
    else:
        return
    raise DataError(
        f"{plan.spec.locate(*TIME)}: '{plan.spec.data.time}' looks like {likeness}. If so, {remedy}. To use the "
        f"numbers as they are, write I({plan.spec.data.time})."
    )
