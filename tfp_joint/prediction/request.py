"""From a user's request to the subjects and times to forecast."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.analysis.posterior import Posterior
from tfp_joint.data.cells import DAYS, id_keys
from tfp_joint.data.panel import Moments
from tfp_joint.data.plan import END, TIME
from tfp_joint.data.reading import Sheet
from tfp_joint.data.rows import evaluator_on
from tfp_joint.data.source import Source
from tfp_joint.errors import DataError, JointModelError, SpecError, TermError, counted, listing, suggest
from tfp_joint.prediction.engine import STEPS
from tfp_joint.prediction.history import Data, History, open_sheet, read_history
from tfp_joint.spec import Spec, dump_spec, parse_spec
from tfp_joint.spec.terms import HISTORY, Expression, parse_expression

Overrides = Iterable[str] | Mapping[str, Any]

FAR, TOO_FAR = 0.5, 10  # outside the fitted times, in lengths of their range
_ABOUT_FILES = {"subjects", "subjects_sheet", "sheet", "encoding", "decimal", "date_format", "where", "missing"}


@dataclass
class Request:
    """Reads tables as the fit would, and keeps what there is to say about them."""

    posterior: Posterior
    spec: Spec
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    as_given: dict[str, object] = field(default_factory=dict)  # each id, as a frame had it

    @classmethod
    def of(cls, posterior: Posterior, overrides: Overrides) -> "Request":
        """The `overrides` may say how the new files are written."""
        spec = posterior.spec.with_data(sheet=None)
        if overrides:
            changed = parse_spec(dump_spec(spec), "the saved spec", Path(), overrides)
            allowed = _ABOUT_FILES | {"follow_up_end"}
            if dump_spec(changed) != dump_spec(spec.with_data(**{key: getattr(changed.data, key) for key in allowed})):
                raise SpecError(
                    f"The model is fitted, so only these keys of `data` can be set: {listing(sorted(allowed), 20)}."
                )
            spec = spec.with_data(**dict(changed.data))
        return cls(posterior, spec)

    def history(self, data: Data | None, now: float | str | None, *, ended: bool = True) -> History:
        """The fitted subjects or those of the `data`, as they were known at `now`."""
        if data is None:
            history = History.of(self.posterior.cohort, self.spec)
        else:
            history = self._read(open_sheet(data, self.spec), data, ended=ended and now is None)
        if now is None:
            return history
        times = self._now(history, str(now))
        seen = history.panel.timeline.time[np.r_[0, history.last_rows[:-1] + 1]] <= times
        if not seen.any():
            raise DataError(f"No subject has a visit by {now}.")
        if not seen.all():
            self.notes.append(f"{counted((~seen).sum(), 'subject')} first seen after {now}: left out.")
        known = history.as_known_at(times, self.spec.data.min_gap)
        if later := len(history.outcome) - len(known.outcome):
            self.notes.append(f"{counted(later, 'row')} after {now}: not used.")
        return known

    def _read(self, sheet: Sheet, data: Data, *, ended: bool, spec: Spec | None = None) -> History:
        try:
            history, ids = read_history(
                sheet, spec or self.spec, self.posterior.cohort, self.notes, ended=ended, measured=spec is None
            )
        except SpecError as error:  # the spec was right for the fit, so the fault is in the data
            hint = " Give `now` in its place: a time, or last_visit." * (".".join(map(str, END)) in str(error))
            raise DataError(f"{error}{hint}") from None
        self.as_given |= ids if isinstance(data, pd.DataFrame) else {}
        return history

    def _now(self, history: History, text: str) -> np.ndarray:
        """A number, a date or `last_visit`, for each subject."""
        last = history.last_rows
        if text == "last_visit":
            return np.asarray(history.panel.timeline.time[last])

        def refuse(name: str) -> str:
            raise TermError(name)

        try:
            evaluate = history.panel.evaluator(self.spec.data)
            found = evaluate.number(evaluate(parse_expression(text, refuse).node))[last]
        except TermError:
            found = last * np.nan
        if not np.isfinite(found).all():
            raise JointModelError(
                f"`now` must be a time, last_visit or, if the times are dates, one like 2020-01-31; not '{text}'."
            )
        return np.asarray(found)

    def grid(self, history: History, horizon: float) -> Moments:
        """Evenly spaced times after each subject's now, in order of id."""
        if not 0 < horizon < math.inf:
            raise JointModelError(f"The horizon must be a number above zero, not {horizon}.")
        subject = np.repeat(np.argsort(history.ids.astype(str)), STEPS)
        return Moments(
            subject, history.now[subject] + np.tile(np.linspace(0, horizon, STEPS + 1)[1:], len(history.ids))
        )

    def rows_at(self, history: History, at: Data) -> list[tuple[History, Moments, np.ndarray]]:
        """The moments that a table asks for, with their places in it: of subjects with a history, then of others."""
        spec, cohort = self.spec.with_data(subjects=None, where=None), self.posterior.cohort
        sheet = open_sheet(at, spec, "the frame of rows to predict")
        if not sheet.find(spec.data.subject) and (header := sheet.find("subject")):
            sheet = replace(sheet, cells=sheet.cells.rename(columns={header: spec.data.subject}))
        source = Source(spec, sheet, cohort.columns)
        if source.problems:
            raise DataError(source.problems[0])
        if len(unnamed := np.flatnonzero(np.isnan(source.ids.values))):
            raise DataError(f"The subject id is empty in {sheet.rows(unnamed)}.")
        ids, found = np.array(source.ids.levels, object)[source.ids.codes], []
        known = pd.Index(history.ids).get_indexer(ids) >= 0
        if known.any():
            found.append(self._moments(history, source, ids, np.flatnonzero(known)))
        if not known.all():
            names = pd.unique(ids[~known])
            spelling = dict(zip(id_keys(history.ids), history.ids, strict=True))
            if alike := [
                f"'{x}' for '{spelling[key]}'" for x, key in zip(names, id_keys(names), strict=True) if key in spelling
            ]:
                raise DataError(
                    f"Ids are text, and {sheet.name} has {listing(alike, 3)} of the history. "
                    "Spell each subject's id in one way, and give a new subject an id of its own."
                )
            self.notes.append(
                f"{counted(len(names), 'subject')} with no history: forecast from covariates alone: {listing(names)}."
            )
            own = self._read(
                replace(sheet, cells=sheet.cells[~known]), at, ended=False, spec=self.spec.with_data(where=None)
            )
            first = np.r_[0, own.last_rows[:-1] + 1]
            own = own.as_known_at(own.panel.timeline.time[first], spec.data.min_gap)
            found.append(self._moments(own, source, ids, np.flatnonzero(~known)))
        return found

    def _moments(
        self, history: History, source: Source, ids: np.ndarray, rows: np.ndarray
    ) -> tuple[History, Moments, np.ndarray]:
        cohort, plan, sheet = self.posterior.cohort, self.posterior.recipe.plan, source.visits
        asked = np.isin(history.ids, ids[rows])[history.panel.timeline.subject]
        history = history.take(np.flatnonzero(asked), self.spec.data.min_gap)
        subject, expression = pd.Index(history.ids).get_indexer(ids[rows]), plan.expressions[TIME]
        if absent := [name for name in expression.columns() if not source.find(name)]:
            if not (header := sheet.find("time")):
                raise DataError(
                    f"{sheet.name} has no column '{absent[0]}' for the times. {suggest(absent[0], sheet.cells.columns)}"
                )
            expression = Expression.column(header, header)
        evaluate = evaluator_on(plan, source, rows, rows, {})
        evaluate.origin = lambda: history.panel.origin()[history.last_rows[subject]]
        with plan.about(TIME, expression.label):
            time = evaluate.number(evaluate(expression.node))
        if not np.isfinite(time).all():
            raise DataError(f"The time is empty or not finite in {sheet.rows(rows[~np.isfinite(time)])}.")
        read = {name for x in self.posterior.recipe.factors.values() for name in x.columns()} - {cohort.outcome_column}
        columns = {
            key: source.column(key[0], rows, labels=key[1])
            for key in cohort.columns
            if key[0] in read and source.find(key[0])
        }
        given = {(key[0], x.kind == "label"): x.values[rows] for key, x in columns.items()}
        return history, Moments(subject, time, given), rows

    def check(self, history: History, moments: Moments) -> None:
        """Refuse times that must be a mistake, and warn of those that the fit knows little about."""
        counts, fitted = np.bincount(moments.subject), self.posterior.cohort.time
        if counts.sum() > limits.FORECAST_ROWS or counts.max() > limits.FORECAST_TIMES:
            raise DataError(
                f"Past the limits of {limits.FORECAST_ROWS:,} rows to predict, "
                f"and {limits.FORECAST_TIMES:,} for a subject."
            )
        timeline, low, high = history.panel.timeline, fitted.min(), fitted.max()
        subject, time = np.r_[timeline.subject, moments.subject], np.r_[timeline.time, moments.time]
        outside = np.maximum(low - time, time - high) / (high - low)
        worst = outside.argmax()
        text = (
            f"The time {time[worst]:g} ({self.spec.data.time}) of subject '{history.ids[subject[worst]]}' is far "
            f"outside the fitted range, {low:g} to {high:g}."
        )
        if outside[worst] > TOO_FAR:
            raise DataError(f"{text} Are the units and the origin those of the fit?")
        if outside[worst] > FAR:
            self.warnings.append(
                f"{text} Forecasts at {counted((outside > FAR).sum(), 'such time')} rest on the model's form alone."
            )

    def describe_covariates(self, moments: Moments) -> None:
        """Note which covariates move, which are held, and which were given."""
        factors = self.posterior.recipe.factors.values()
        given = {name for name, _ in moments.given}
        names = [x for x in dict.fromkeys(name for factor in factors for name in factor.columns()) if x not in given]
        moving = [x for x in names if x in {name for name, _ in self.posterior.rates}]
        held = [x for x in names if x not in moving] + [x.label for x in factors if x.calls(*HISTORY)]
        kinds = {"Taken from the rows to predict": sorted(given), "Moving with time": moving, "Held as last seen": held}
        self.notes += [f"{kind}: {listing(found, 50)}." for kind, found in kinds.items() if found]

    def label(self, history: History, subject: np.ndarray) -> pd.Series:
        """These subjects' ids."""
        return pd.Series([self.as_given.get(x, x) for x in history.ids]).take(subject).reset_index(drop=True)

    def dates(self, history: History, moments: Moments) -> dict[str, pd.Series]:
        """A column of the moments' dates, if the times were dates."""
        if np.isnan(self.posterior.cohort.origin).all():
            return {}
        days = (
            history.panel.origin()[history.last_rows[moments.subject]] + moments.time * DAYS[self.spec.data.time_unit]
        )
        return {"date": pd.Series(pd.to_datetime(np.round(days * 86_400), unit="s"))}
