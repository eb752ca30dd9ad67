"""What the covariates and the visit process do to the outcome, in the population."""

import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from tfp_joint.analysis.population import DRAWS, POINTS, Change, Population
from tfp_joint.analysis.posterior import Posterior, interval
from tfp_joint.backend import tf
from tfp_joint.data import Cohort
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.reading import fold
from tfp_joint.errors import JointModelError, printable, suggest
from tfp_joint.model.terms import Terms
from tfp_joint.results.tables import format_table, write_csv

TIMES = 13  # at which trajectories are given
MAX_GROUPS = 8
FREQUENT = NormalDist().inv_cdf(0.9)


@dataclass(frozen=True)
class Effects:
    """Tables with `mean`, `sd`, `q2.5` and `q97.5`.

    Attributes:
        covariates: The direct, indirect and total effect of each covariate on the outcome.
        trajectories, rates: The population's mean and its rate of change, by group and time.
        visits: Hazard ratios, the median gap, and frequent against infrequent attenders. Empty without a visit model.
        terminal: Hazard ratios of each cause, for its covariates and links. Empty without a terminal event.
    """

    covariates: pd.DataFrame
    trajectories: pd.DataFrame
    rates: pd.DataFrame
    visits: pd.DataFrame
    terminal: pd.DataFrame

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write each table as `effects_<name>.csv`."""
        for field in fields(self) if len(self.terminal) else fields(self)[:-1]:
            write_csv(getattr(self, field.name), Path(folder, f"effects_{field.name}.csv"))

    def __str__(self) -> str:
        shown = self.trajectories["time"].unique()[:: (TIMES - 1) // 3]
        parts = {
            (
                "Effects on the outcome, averaged over the cohort. The indirect one acts through the visit hazard"
            ): self.covariates,
            "Population mean": self.trajectories[self.trajectories["time"].isin(shown)],
            "Rate of change, per unit of time": self.rates[self.rates["time"].isin(shown)],
            "Visits": self.visits,
            "Terminal event, each with the others held still": self.terminal,
        }
        return printable("\n\n".join(f"{title}:\n{format_table(x)}" for title, x in parts.items() if len(x)))

    __repr__ = __str__


def _table(draws: dict[tuple[object, ...], np.ndarray], *names: str) -> pd.DataFrame:
    rows = [[*key, *interval(x).values()] for key, x in draws.items()]
    return pd.DataFrame(rows, columns=[*names, "mean", "sd", "q2.5", "q97.5"])


def _average(rows: object, units: np.ndarray | float = 1) -> np.ndarray:
    return np.asarray((np.asarray(rows) / units).mean(1))


def covariate_effects(population: Population) -> pd.DataFrame:
    """Average slopes and contrasts, so splines and interactions need no special case."""
    found: dict[tuple[object, ...], np.ndarray] = {}
    for label, meaning, *changes, units in population.contrasts():
        low, high = map(population.terms, changes)
        direct = _average(high.mean() - low.mean(), units)
        indirect = _average(high.expected_association() - low.expected_association(), units)
        kinds = {"direct": direct, "indirect": indirect} if low.structure.associations else {}
        found |= {(label, meaning, kind): x for kind, x in (kinds | {"total": direct + indirect}).items()}
    return _table(found, "covariate", "contrast", "effect")


def total_effects(posterior: Posterior, points: int = POINTS, cohort: Cohort | None = None) -> pd.DataFrame:
    """As rows of a summary, named `total[age]`. See `Population` for the rest."""
    table = covariate_effects(Population(posterior, points, cohort))
    table = table[table["effect"] == "total"]
    return table.set_axis([f"total[{name}]" for name in table["covariate"]]).iloc[:, 3:].astype(float)


def _groups(population: Population, by: str | None) -> dict[str, Change]:
    """By default, the levels of the first covariate that has a few and is fixed for each subject."""
    levels = {key: x for key in population.covariates if len(x := population.levels(key)) > 1}
    subject = population.panel.timeline.subject
    for key, changes in levels.items():
        fixed = not (np.diff(population.panel.columns[key].values) != 0)[np.diff(subject) == 0].any()
        if fold(key[0]) == fold(by) if by else fixed and len(changes) <= MAX_GROUPS:
            return {f"{key[0]} = {level}": change for level, change in changes.items()}
    if by:
        raise JointModelError(f"'{by}' is not a covariate that has groups. {suggest(by, [name for name, _ in levels])}")
    return {"everyone": {}}


def _trajectories(population: Population, by: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    cohort = population.posterior.cohort
    times = np.linspace(cohort.time.min(), np.quantile(cohort.time, 0.99), TIMES)
    means, rates, step = (
        dict[tuple[object, ...], np.ndarray](),
        dict[tuple[object, ...], np.ndarray](),
        np.ptp(times) / 1e4,
    )

    def mean(terms: Terms) -> np.ndarray:
        return _average(terms.mean() + terms.expected_association())

    for group, change in _groups(population, by).items():
        for time in times:
            now, later = (mean(population.terms(change, time + x, 1000)) for x in (0, step))
            means[group, time], rates[group, time] = now, (later - now) / step
    return _table(means, "group", "time"), _table(rates, "group", "time")


def _hazard_ratios(
    population: Population, columns: list[ColumnKey], time: float, cause: int | None, name: str
) -> dict[tuple[object, ...], np.ndarray]:
    found: dict[tuple[object, ...], np.ndarray] = {}
    times = tf.constant(np.full(len(population.time), time))
    for label, meaning, *changes, units in population.contrasts(columns):
        hazards = (population.terms(change).hazard(cause) for change in changes)
        low, high = (x.log_hazard(own, times, *rest) for x, own, *rest in hazards)
        if (log_ratio := _average(high - low, units)).any():
            found[f"{name}hazard ratio of {label}", meaning] = np.exp(log_ratio)
    return found


def _terminal(population: Population) -> pd.DataFrame:
    found: dict[tuple[object, ...], np.ndarray] = {}
    blueprint, values = population.posterior.blueprint, population.posterior.values(DRAWS)
    for index, (given, cause) in enumerate(zip(blueprint.spec.terminal, blueprint.structure.causes, strict=True)):
        name, time = f"{given.name}: " if given.name else "", blueprint.scales["terminal", index, "hazard"].gap
        found |= _hazard_ratios(population, population.read_by("terminal"), time, index, name)
        if cause.current_value:
            label = f"{name}hazard ratio of the current {blueprint.spec.longitudinal.outcome}"
            found[label, "per unit"] = np.exp(values[cause.current_value])
        if cause.frailty:
            found[f"{name}hazard ratio of the visit frailty", "per SD"] = np.exp(
                values[cause.frailty] * values["frailty_sd"]
            )
    return _table(found, "quantity", "contrast")


def _visits(population: Population) -> pd.DataFrame:
    found: dict[tuple[object, ...], np.ndarray] = {}
    if population.posterior.spec.visits is not None:
        terms = population.terms({})
        cohort = population.posterior.cohort
        outcome = [key for key in cohort.columns if key[0] == cohort.outcome_column and cohort.outcome_drives_visits]
        found |= _hazard_ratios(population, [*population.covariates, *outcome], cohort.scales.gap, None, "")
        hazard, own, eta, design = terms.hazard()
        at_mean = (
            tf.reduce_mean(eta, 1, keepdims=True),
            type(design)(*(tf.reduce_mean(x, 0, keepdims=True) for x in design)),
        )
        median = hazard.inverse_cumulative_hazard(own, math.log(2) + 0 * at_mean[0], *at_mean)
        found["median gap", "at average covariates and frailty"] = _average(median)
        if terms.structure.associations:
            u = FREQUENT * terms.values["frailty_sd"][:, None]
            difference = _average(terms.association(u) - terms.association(-u))
            found["outcome of frequent attenders", "90th against 10th percentile of frailty"] = difference
    return _table(found, "quantity", "contrast")


def effects(posterior: Posterior, by: str | None = None) -> Effects:
    """All the tables. `by` names the covariate whose levels are the trajectories' groups."""
    population = Population(posterior)
    return Effects(
        covariate_effects(population),
        *_trajectories(Population(posterior, 200), by),
        _visits(population),
        _terminal(population),
    )
