"""How each subject's follow-up ends, for a model with a terminal event."""

from typing import NamedTuple

import numpy as np

from tfp_joint.data.plan import ENTRY, EXIT
from tfp_joint.data.rows import Rows
from tfp_joint.errors import DataError, counted


class Ending(NamedTuple):
    """For each subject: at risk from `entry` until `time`."""

    entry: np.ndarray
    time: np.ndarray
    cause: np.ndarray  # from 1, in the spec's order; 0 for no event


def find_entry(rows: Rows, rounding: float) -> np.ndarray:
    """From when each subject is at risk. Nobody is in the table without having lived to a first visit."""
    first = np.searchsorted(rows.subject, rows.subject)
    entry = rows.timeline.time[first]
    if ENTRY in rows.plan.expressions:
        label = f"The entry time, '{rows.plan.expressions[ENTRY].label}',"
        entry = rows.of_subject(ENTRY, label, rounding)
    return np.asarray(np.maximum(entry[np.unique(first)], 0))


def find_ending(rows: Rows, rounding: float, *, may_be_empty: bool = False) -> Ending:
    """Read and check the terminal times and events. Where it `may_be_empty`, an empty time is NaN with no event."""
    expressions, first = rows.plan.expressions, np.unique(np.searchsorted(rows.subject, rows.subject))
    label = f"The terminal time, '{expressions[EXIT].label}',"
    time, entry = rows.of_subject(EXIT, label, rounding, may_be_empty=may_be_empty), find_entry(rows, rounding)
    advice = "Correct it, or leave such rows out with `data.where`."
    rows.refuse(rows.lateness(EXIT, time, rounding) > 0, f"{label} is before the visit", advice)
    rows.refuse(time < entry[rows.subject] - rounding, f"{label} is before entry, or before time zero,", advice)

    cause = np.zeros(len(time), int)
    for index in range(len(rows.plan.spec.terminal)):
        if (key := ("terminal", index, "event")) not in expressions:
            continue
        label, values = f"The event '{expressions[key].label}'", rows.numbers(key)
        advice = 'Write a term such as I(status == "dead").'
        rows.refuse(~np.isin(values, (0, 1)) & ~np.isnan(values), f"{label} is not 0 or 1", advice)
        # A table may mark the event in each of the subject's rows, or in the last alone.
        event = np.fmax.reduceat(values, first)
        since = np.minimum.reduceat(np.where(values == 1, rows.timeline.time, np.inf), first)
        rows.refuse((values == 0) & (rows.timeline.time > since[rows.subject]), f"{label} goes back from 1 to 0")
        if not may_be_empty:
            rows.refuse(np.isnan(event[rows.subject]), f"{label} is empty")
        happened = (event[rows.subject] == 1) & ~np.isnan(time)
        rows.refuse(happened & (cause > 0), f"{label} and an earlier cause both happen", "Only one can end follow-up.")
        rows.refuse(happened & (time <= 0), f"{label} is at time zero, where no hazard has begun,", "Correct the time.")
        cause[happened] = index + 1
    return Ending(entry, np.maximum(time[first], entry), cause[first])


def describe_ending(rows: Rows, ending: Ending) -> list[str]:
    """Notes on the events. A cause that nobody has is an error."""
    spec, notes = rows.plan.spec, []
    for index, cause in enumerate(spec.terminal):
        if not (count := (ending.cause == index + 1).sum()):
            raise DataError(f"{spec.locate('terminal', index, 'event')}: no subject has the event '{cause.event}'.")
        notes.append(f"{counted(count, 'subject')} with the terminal event '{cause.event}'.")
    if not (ending.time > ending.entry).any():
        raise DataError(f"{spec.locate(*EXIT)}: it equals the entry time for every subject, so nobody is ever at risk.")
    if late := (ending.entry > 0).sum():
        when = f"at '{spec.terminal[0].entry}'" if spec.terminal[0].entry else "at the first visit"
        notes.append(f"{counted(late, 'subject')} entering after time zero, {when}: conditioned on surviving to then.")
    return notes
