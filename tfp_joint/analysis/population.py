"""The fitted model's expectations for a sample of the cohort, with its covariates as they were or altered."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfp_joint.analysis.posterior import Posterior
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.reading import fold
from tfp_joint.model.layout import Table
from tfp_joint.model.likelihood import Terms

POINTS, DRAWS = 600, 4000

Change = Mapping[ColumnKey, np.ndarray]


class Contrast(NamedTuple):
    """Two settings of one column, and how many units apart they are at each point."""

    label: str
    meaning: str
    low: Change
    high: Change
    units: np.ndarray | float


class Population:
    """Rows that give each subject the same weight, spread evenly over its follow-up.

    An average over all rows would be an average over frequent attenders.
    """

    def __init__(self, posterior: Posterior, points: int = POINTS) -> None:
        self.posterior, cohort = posterior, posterior.cohort
        step = np.diff(cohort.time) * (np.diff(cohort.subject) == 0)
        share = np.r_[step, 0] + np.r_[0, step] + 1e-9 * cohort.scales.gap
        share /= np.bincount(cohort.subject, share)[cohort.subject]
        chosen = np.searchsorted(np.cumsum(share), (np.arange(points) + 0.5) / points * len(cohort.ids))
        rows = np.flatnonzero(np.isin(cohort.subject, cohort.subject[chosen]))
        self.panel, self._points = cohort.panel(posterior.spec.data.min_gap, rows), np.searchsorted(rows, chosen)
        self.time, self._elapsed, self.rates = cohort.time[chosen], cohort.scales.times[chosen], self.panel.rates()
        read = {name for x in posterior.recipe.factors.values() for name in x.columns()} - {cohort.outcome_column}
        self.covariates = [key for key in self.panel.columns if key[0] in read]

    def terms(self, change: Change, at: float | None = None, draws: int = DRAWS) -> Terms:
        """With some columns changed and, perhaps, everyone moved to the time `at`. History stays as it was."""
        panel, time = self.panel, self.time
        if at is not None:
            shift, time = at - panel.timeline.time, np.full(len(time), at)
            panel = panel.with_values({key: panel.columns[key].values + x * shift for key, x in self.rates.items()})
        designs = self.posterior.recipe.designs(panel.with_values(change), self._points)
        return self.posterior.terms(Table.apart(time, self._elapsed + time - self.time, designs), draws)

    def levels(self, key: ColumnKey) -> dict[str, Change]:
        """Everyone at each level of a category or of a column with two values, the reference first; else nothing."""
        column = self.posterior.cohort.columns[key]
        values = np.unique(column.values[~np.isnan(column.values)])
        if column.kind != "label" and len(values) != 2:
            return {}
        named = {column.levels[int(x)] if column.kind == "label" else f"{x:g}": x for x in values}
        recipe = self.posterior.recipe
        order = [recipe.encodings[label].levels for label, x in recipe.factors.items() if x.columns() == [key[0]]]
        references = [fold(levels[0]) for levels in order if levels]
        size = len(self.panel.timeline.time)
        return {
            name: {key: np.full(size, named[name])} for name in sorted(named, key=lambda x: fold(x) not in references)
        }

    def contrasts(self) -> Iterator[Contrast]:
        """For each covariate: its levels against the reference, or a small step each way."""
        for key in self.covariates:
            name, column = key[0], self.panel.columns[key]
            if levels := self.levels(key):
                reference, *others = levels
                for level in others:
                    label = f"{name}[T.{level}]" if column.kind == "label" else name
                    yield Contrast(label, f"{level} against {reference}", levels[reference], levels[level], 1)
                continue
            everyone = self.posterior.cohort.columns[key].values
            step, limits = 0.05 * np.nanstd(everyone), (np.nanmin(everyone), np.nanmax(everyone))
            low, high = (np.clip(column.values + x, *limits) for x in (-step, step))
            days = self.panel.evaluator(self.posterior.spec.data).days_per_unit if column.kind == "date" else 1
            unit = self.posterior.spec.data.time_unit.removesuffix("s") if column.kind == "date" else "unit"
            units = np.nan_to_num((high - low)[self._points], nan=2 * step) / days
            if step > 0:
                yield Contrast(name, f"per {unit}", {key: low}, {key: high}, units)
