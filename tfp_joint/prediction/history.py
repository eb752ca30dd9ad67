"""What is known of the subjects to forecast, read as the fit read its own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_joint.data import Cohort
from tfp_joint.data.ending import find_ending
from tfp_joint.data.gaps import ROUNDING, censor, find_end
from tfp_joint.data.panel import Panel
from tfp_joint.data.plan import END, OUTCOME, Plan
from tfp_joint.data.reading import Sheet, from_frame, read_sheet
from tfp_joint.data.selection import choose_rows
from tfp_joint.data.source import Source
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import counted
from tfp_joint.spec import Spec
from tfp_joint.spec.schema import Key

type Data = pd.DataFrame | str | os.PathLike[str]


@dataclass(frozen=True)
class History:
    """Subjects' rows, in order.

    Attributes:
        outcome: At each row.
        now: For each subject, until when all its visits are known. Forecasts start there.
        exit, cause: Until when it was free of a terminal event, and which it had then; as in `Ending`.
    """

    ids: np.ndarray
    panel: Panel
    outcome: np.ndarray
    now: np.ndarray
    exit: np.ndarray
    cause: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, spec: Spec) -> "History":
        """Of the fitted subjects."""
        panel = cohort.panel(spec.data.min_gap)
        last = _last_rows(panel.timeline)
        now = np.maximum(
            np.maximum.reduceat(panel.timeline.visit_time + cohort.gap, np.r_[0, last[:-1] + 1]), cohort.time[last]
        )
        _, exit_, cause = cohort.ending or (None, now, np.zeros(len(now), int))
        return cls(cohort.ids, panel, cohort.outcome, now if spec.visits else np.maximum(now, exit_), exit_, cause)

    @property
    def last_rows(self) -> np.ndarray:
        """Of each subject."""
        return _last_rows(self.panel.timeline)

    def gaps(self, typical: float) -> tuple[np.ndarray, np.ndarray]:
        """As `Cohort.gap` and `Cohort.completed`, for a fit with this `typical` gap."""
        return censor(self.panel.timeline, self.now[self.panel.timeline.subject], ROUNDING * typical)

    def take(self, rows: np.ndarray, min_gap: float) -> "History":
        """Only these rows, and so only their subjects."""
        timeline, origin = self.panel.timeline, self.panel.origin
        kept, subject = np.unique(timeline.subject[rows], return_inverse=True)
        others = timeline.other_visits[np.isin(timeline.other_visits.real, kept)]
        others = np.searchsorted(kept, others.real) + 1j * others.imag
        columns = {key: x.take(rows) for key, x in self.panel.columns.items()}
        panel = Panel(columns, Timeline(subject, timeline.time[rows], min_gap, others), lambda: origin()[rows])
        return History(self.ids[kept], panel, self.outcome[rows], self.now[kept], self.exit[kept], self.cause[kept])

    def as_known_at(self, now: np.ndarray, min_gap: float) -> "History":
        """Without anything later than each subject's `now`. Some subject must have been seen by then."""
        timeline, happened = self.panel.timeline, (self.cause > 0) & (self.exit <= now)
        exit_ = np.where(happened, self.exit, now)
        known = replace(self, now=exit_, exit=exit_, cause=self.cause * happened)
        return known.take(np.flatnonzero(timeline.time <= now[timeline.subject] + timeline.rounding), min_gap)


def _last_rows(timeline: Timeline) -> np.ndarray:
    return np.flatnonzero(np.r_[np.diff(timeline.subject) != 0, True])


def open_sheet(data: Data, spec: Spec, name: str = "the frame") -> Sheet:
    """A frame or a file."""
    if isinstance(data, pd.DataFrame):
        return from_frame(data, name)
    return read_sheet(Path(data), spec.data.subject, spec.data.encoding, spec.data.sheet)


def open_source(sheet: Sheet, spec: Spec, cohort: Cohort) -> Source:
    """The table of subjects is joined only if the sheet lacks a column."""
    whole = all(sheet.find(name) for name, _ in cohort.columns)
    return Source(spec.with_data(subjects=None) if whole else spec, sheet, cohort.columns)


def read_history(
    sheet: Sheet, spec: Spec, cohort: Cohort, notes: list[str], *, ended: bool, measured: bool
) -> tuple[History, Mapping[str, object]]:
    """The history, and each id as the sheet has it. Unless `ended`, it need not say when follow-up ends.

    Unless `measured`, it has no outcomes, and any in it are ignored.
    """
    if not measured:
        empty = {sheet.find(name) or name: np.nan for name in [cohort.outcome_column] if name}
        sheet = replace(sheet, cells=sheet.cells.assign(**empty))
    source = open_source(sheet, spec, cohort)
    optional: list[Key | str] = ["terminal", *[END] * (not ended or spec.visits is None), *[OUTCOME] * (not measured)]
    plan = Plan(spec, source, optional)
    rows, _ = choose_rows(plan, source, notes)
    timeline, rounding = rows.timeline, ROUNDING * cohort.scales.gap
    last = _last_rows(timeline)
    now, cause = timeline.time[last], np.zeros(len(last), int)
    if ended and END in plan.expressions and plan.expressions[END].columns():
        end = find_end(rows, rounding, may_be_empty=True)[last]
        now = np.fmax(end, now)
        if empty := np.isnan(end).sum():
            notes.append(f"{counted(empty, 'subject')} with no end of follow-up: forecast from the last visit.")
    elif ended:
        notes.append("Forecasts start at each subject's last visit. If time has passed since then, give `now`.")
    exit_ = now
    if spec.terminal and all(("terminal", 0, x) in plan.expressions for x in ("time", "event")):
        _, time, cause = find_ending(rows, rounding, may_be_empty=True)
        exit_ = np.where(cause > 0, time, np.fmax(time, timeline.time[last]))
        now = np.where(cause > 0, np.minimum(now, exit_), now) if spec.visits else np.maximum(now, exit_)
        exit_ = np.maximum(exit_, now)
    elif spec.terminal:
        notes.append("The data do not have the terminal time and event, so everyone is taken as free of it so far.")
    outcome = rows.numbers(OUTCOME) if OUTCOME in plan.expressions else np.full(len(rows.subject), np.nan)
    given = sheet.cells[source.subject_column].to_numpy()[rows.positions[last]]
    history = History(rows.ids, Panel(rows.columns, timeline, rows.evaluate.origin), outcome, now, exit_, cause)
    return history, dict(zip(rows.ids, given, strict=True))
