"""The fitted model's expectations for a sample of the cohort, with its covariates as they were or altered."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfp_joint.analysis.posterior import Posterior
from tfp_joint.data import Cohort
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.reading import fold
from tfp_joint.model.layout import Table
from tfp_joint.model.terms import Terms
from tfp_joint.spec.schema import Key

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

    def __init__(self, posterior: Posterior, points: int = POINTS, cohort: Cohort | None = None) -> None:
        """The rows are from the fitted cohort, or from another with the same columns and levels."""
        self.posterior, cohort = posterior, cohort or posterior.cohort
        step = np.diff(cohort.time) * (np.diff(cohort.subject) == 0)
        share = np.r_[step, 0] + np.r_[0, step] + 1e-9 * cohort.scales.gap
        share /= np.bincount(cohort.subject, share)[cohort.subject]
        chosen = np.searchsorted(np.cumsum(share), (np.arange(points) + 0.5) / points * len(cohort.ids))
        rows = np.flatnonzero(np.isin(cohort.subject, cohort.subject[chosen]))
        self.panel, self._points = cohort.panel(posterior.spec.data.min_gap, rows), np.searchsorted(rows, chosen)
        self.time, self._elapsed, self.rates = cohort.time[chosen], cohort.scales.times[chosen], self.panel.rates()
        self.covariates = self.read_by("longitudinal", "visits", "association")

    def read_by(self, *sections: str) -> list[ColumnKey]:
        """The columns behind the covariates of these sections of the spec, other than the outcome's and groups."""
        factors = [x for key, x in self.posterior.recipe.plan.factors() if key[0] in sections and "groups" not in key]
        read = {name for x in factors for name in x.columns()} - {self.posterior.cohort.outcome_column}
        return [key for key in self.panel.columns if key[0] in read]

    def designs(self, change: Change, at: float | None = None) -> dict[Key, np.ndarray]:
        """With some columns changed and, perhaps, everyone moved to the time `at`. History stays as it was."""
        panel = self.panel
        if at is not None:
            shift = at - panel.timeline.time
            panel = panel.with_values({key: panel.columns[key].values + x * shift for key, x in self.rates.items()})
        return self.posterior.recipe.designs(panel.with_values(change), self._points)

    def terms(self, change: Change, at: float | None = None, draws: int = DRAWS) -> Terms:
        """The model at those `designs`."""
        time = self.time if at is None else np.full(len(self.time), at)
        return self.posterior.terms(
            Table.apart(time, self._elapsed + time - self.time, self.designs(change, at)), draws
        )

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

    def contrasts(self, columns: list[ColumnKey] | None = None) -> Iterator[Contrast]:
        """For each covariate: its levels against the reference, or a small step each way."""
        for key in self.covariates if columns is None else columns:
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
