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


class Panel(NamedTuple):
    """Columns, with the visits behind their rows."""

    columns: Mapping[ColumnKey, Column]
    timeline: Timeline
    origin: Callable[[], np.ndarray]  # for each row, the date at which time is zero

    def evaluator(self, data: Data) -> Evaluator:
        """For covariates, which may look back and may be carried forward."""

        def over(columns: Mapping[ColumnKey, Column]) -> Evaluator:
            def column(name: str, labels: bool) -> Column:
                return columns.get((name, labels)) or columns[name, not labels]

            return Evaluator(len(self.timeline.time), column, DAYS[data.time_unit], self.origin, self.timeline)

        if data.missing != "carry_forward":
            return over(self.columns)
        filled = {key: x._replace(values=self.timeline.carry_forward(x.values)) for key, x in self.columns.items()}
        return replace(over(filled), unfilled=over(self.columns))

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
