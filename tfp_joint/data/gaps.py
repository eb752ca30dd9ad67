"""The gaps of the visit model: completed by the next visit, or censored at the end of follow-up."""

import ast
import re

import numpy as np
import pandas as pd

from tfp_joint.data.column import as_text
from tfp_joint.data.dates import COMPACT_DATE, is_placeholder
from tfp_joint.data.plan import END, ORIGIN, TIME
from tfp_joint.data.rows import Rows
from tfp_joint.errors import DataError


def find_gaps(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The gap that starts at each row, and whether it was completed."""
    timeline, spec = rows.timeline, rows.plan.spec
    completed = timeline.opens & ~np.isnan(timeline.gap_after)
    if not completed.any():
        wide = f" by more than `min_gap: {spec.data.min_gap:g}`" if spec.data.min_gap else ""
        raise DataError(
            f"{spec.locate(*TIME)}: '{spec.data.time}' never changes within any subject{wide}. "
            "Are `data.time` and `data.subject` the right columns?"
        )
    _check_time_scale(rows)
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
    rows.refuse(
        late < -100 * np.ptp(timeline.time),
        f"{label} is over 100 times further off than all the visits span",
        "If it stands for 'none yet', or is in other units, give the time at which recording stopped.",
    )
    # A visit that `where` left out may lie after the end of follow-up, which then censors the gap before it.
    left = end - timeline.visit_time
    is_own = np.isin(timeline.visit + 1, timeline.visit)
    completed &= is_own | (gap <= left + rounding)
    return np.where(completed, gap, np.where(timeline.opens & (left > rounding), left, 0)), completed


def _check_time_scale(rows: Rows) -> None:
    """Refuse dates that have lost their format, and an origin that would have no effect."""
    plan, time = rows.plan, rows.timeline.time
    columns = {key: rows.evaluate(plan.expressions[key].node) for key in (TIME, END, ORIGIN) if key in plan.expressions}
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
