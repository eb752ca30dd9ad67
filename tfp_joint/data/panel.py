"""The columns that a model reads, over rows that are in order. They may be real, altered or simulated."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfp_joint.data.cells import DAYS
from tfp_joint.data.column import Column
from tfp_joint.data.expressions import Evaluator
from tfp_joint.data.timeline import Timeline
from tfp_joint.spec import Data

ColumnKey = tuple[str, bool]
"""A column's name, and whether C() reads it as labels."""


class Moments(NamedTuple):
    """Subjects and times that need not be visits."""

    subject: np.ndarray
    time: np.ndarray
    given: Mapping[ColumnKey, np.ndarray] = {}  # values then, where not NaN, by name and whether they are labels


class Panel(NamedTuple):
    """Columns, with the visits behind their rows."""

    columns: Mapping[ColumnKey, Column]
    timeline: Timeline
    origin: Callable[[], np.ndarray]  # for each row, the date at which time is zero

    def evaluator(self, data: Data, *, strict: bool = False) -> Evaluator:
        """For covariates, which may look back and may be carried forward."""

        def over(columns: Mapping[ColumnKey, Column]) -> Evaluator:
            def column(name: str, labels: bool) -> Column:
                return columns.get((name, labels)) or columns[name, not labels]

            size, days = len(self.timeline.time), DAYS[data.time_unit]
            return Evaluator(size, column, days, self.origin, self.timeline, strict=strict)

        if data.missing != "carry_forward":
            return over(self.columns)
        filled = {key: x._replace(values=self.timeline.carry_forward(x.values)) for key, x in self.columns.items()}
        return replace(over(filled), unfilled=over(self.columns))

    def evaluator_at(self, data: Data, moments: Moments, rates: Mapping[ColumnKey, float]) -> Evaluator:
        """For covariates at other times. Columns with `rates` move; the rest, and history, stay as last seen."""
        rows = self.timeline.latest(moments.subject, moments.time)
        elapsed = moments.time - self.timeline.time[rows]
        by_name = {name: rate for (name, _), rate in rates.items()}

        def moved(visits: Evaluator) -> Evaluator:
            def column(name: str, labels: bool) -> Column:
                found = visits.column(name, labels).take(rows)
                values = found.values + (0 if found.kind == "label" else by_name.get(name, 0) * elapsed)
                given = moments.given.get((name, found.kind == "label"), values)
                return found._replace(values=np.where(np.isnan(given), values, given))

            held, unfilled = (
                (visits, rows, elapsed > self.timeline.rounding),
                visits.unfilled and moved(visits.unfilled),
            )
            return replace(
                visits, size=len(rows), column=column, origin=lambda: self.origin()[rows], unfilled=unfilled, held=held
            )

        return moved(self.evaluator(data))

    def with_values(self, values: Mapping[ColumnKey, np.ndarray]) -> "Panel":
        """A copy with other values in some columns."""
        changed = {key: self.columns[key]._replace(values=x) for key, x in values.items()}
        return self._replace(columns={**self.columns, **changed})

    def rates(self) -> dict[ColumnKey, float]:
        """The columns that move in step with time, such as age, and by how much for each unit of it."""
        subject, found = self.timeline.subject, {}
        first = np.searchsorted(subject, subject)
        elapsed = self.timeline.time - self.timeline.time[first]
        for key, column in self.columns.items():
            if column.kind != "label" and not np.isnan(moved := column.values - column.values[first]).any():
                rate = float(np.sum(moved * elapsed) / np.sum(elapsed * elapsed))
                if rate and np.std(moved - rate * elapsed) < 0.25 * np.std(moved) and (moved * rate >= 0).all():
                    found[key] = rate
        return found
