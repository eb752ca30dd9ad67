"""The figures of one fit."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special, stats

from tfp_joint.analysis import checks
from tfp_joint.analysis.effects import Effects
from tfp_joint.errors import JointModelError, suggest
from tfp_joint.report import charts
from tfp_joint.report.charts import Chart
from tfp_joint.results.fit import Fit
from tfp_joint.results.summary import as_scalars

SECTIONS = {
    "The cohort": ("trajectories", "gaps"),
    "Estimates": ("forest", "population", "subjects"),
    "Does the model fit?": (
        "residuals",
        "normality",
        "preceding_gap",
        "variogram",
        "gap_fit",
        "terminal_fit",
        "predictive",
    ),
    "Did the sampler work?": ("ranks", "priors"),
}
NAMES = [name for names in SECTIONS.values() for name in names]
LINES, PARAMETERS = 250, 24  # the most that one figure shows
_RANGE = "the band is the range over cohorts simulated from the fit"


class Gallery:
    """Makes each of `NAMES`. Unless asked to `identify` them, subjects are numbered examples."""

    def __init__(self, fit: Fit, identify: bool = False) -> None:
        self.fit, self.cohort, self.outcome = fit, fit.posterior.cohort, fit.spec.longitudinal.outcome
        self._names = self.cohort.ids
        if not identify:
            order = pd.unique(np.r_[self._six, np.arange(len(self._names))])
            self._names = np.array([f"example {i + 1}" for i in np.argsort(order)])
        self.time = fit.posterior.time_label

    def chart(self, name: str) -> Chart:
        """The figure of this name, which the fit must have."""
        if name not in NAMES or (found := self.find(name)) is None:
            raise JointModelError(f"This fit has no figure '{name}'. {suggest(name, set(NAMES) - {name})}")
        return found

    def find(self, name: str) -> Chart | None:
        """The figure of this name, if the fit has anything to show in it."""
        parts = getattr(self, f"_{name}")()
        return Chart(name, *parts) if parts and len(parts[2]) else None

    @cached_property
    def effects(self) -> Effects:
        """With the default groups."""
        return self.fit.effects()

    @cached_property
    def by_gap(self) -> tuple[pd.DataFrame, float]:
        """See `residual_by_gap`."""
        return checks.residual_by_gap(self.fit.assessment, self.cohort)

    @cached_property
    def _six(self) -> np.ndarray:
        """From few visits to many, among those with a few measurements."""
        counts = np.bincount(self.cohort.subject, self.cohort.measured)
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] >= min(4, counts.max())]
        return np.asarray(pd.unique(order[(np.linspace(0.1, 0.97, 6) * len(order)).astype(int)]))

    def _rows(self, subjects: np.ndarray) -> pd.DataFrame:
        cohort = self.cohort
        rows = pd.DataFrame({"subject": self._names[cohort.subject], "time": cohort.time, "outcome": cohort.outcome})
        return rows[np.isin(cohort.subject, subjects)]

    def _trajectories(self) -> tuple[object, ...]:
        table = self._rows(np.r_[self._six, np.arange(LINES)]).dropna()
        table["highlighted"] = table["subject"].isin(self._names[self._six])
        some = f"A sample of {table['subject'].nunique()} subjects" if len(self._names) > LINES else "Every subject"
        caption = f"{some}, with six highlighted, from few visits to many."
        return "Measured trajectories", caption, table, charts.spaghetti(self.time, self.outcome), 4

    def _gaps(self) -> tuple[object, ...]:
        gaps = self.cohort.scales.gaps
        counts, edges = np.histogram(gaps, 40, (0, np.quantile(gaps, 0.99) * 1.001))
        table = pd.DataFrame({"low": edges[:-1], "high": edges[1:], "count": counts})
        draw = charts.histogram(self.cohort.scales.gap, "Time from one visit to the next")
        return "Gaps between visits", "The longest 1% are not shown.", table, draw, 3

    def _forest(self) -> tuple[object, ...]:
        summary, rows = self.fit.summary()[["mean", "q2.5", "q97.5"]], []
        direct = f"{'Direct effect' if self.fit.spec.association else 'Effect'} on the outcome"
        for name, design in (("longitudinal", self.cohort.fixed), ("visits", self.cohort.visits)):
            for label, column in zip(design.labels, design.matrix.T, strict=True):
                unit = 1 if np.isin(column, (0, 1)).all() else float(column.std())
                scaled = summary.loc[f"{name}[{label}]"] * unit
                panel = direct if name == "longitudinal" else "Effect on the log visit rate"
                rows.append({"panel": panel, "label": label + " (per SD)" * (unit != 1), **scaled, "null": 0})
        height = 1.1 + 0.3 * max(len(self.cohort.fixed.labels), len(self.cohort.visits.labels))
        caption = "Posterior means and 95% intervals. Continuous covariates are shown for one standard deviation."
        return "Coefficients", caption, pd.DataFrame(rows), charts.forest(), min(height, 20)

    def _population(self) -> tuple[object, ...]:
        parts = {f"Mean {self.outcome}": self.effects.trajectories, "Rate of change": self.effects.rates}
        table = pd.concat(parts, names=["panel", None]).reset_index(0)
        caption = "What the whole cohort would show in each group, whether or not it came to clinic, with 95% bands."
        return "Population trajectories", caption, table, charts.bands(self.time, 2)

    def _subjects(self) -> tuple[object, ...]:
        table = pd.concat([self._rows(np.array([x])) for x in self._six])
        table = table.join(self.fit.assessment.rows[["mean", "q2.5", "q97.5"]])
        table.insert(0, "panel", [f"Subject: {x}" for x in table.pop("subject")])
        caption = "Measurements, and the underlying trajectory at each visit with its 95% band."
        return "Six subjects", caption, table, charts.bands(self.time, 3, self.outcome), 4.8

    def _residuals(self) -> tuple[object, ...]:
        caption = (
            "Each measurement against its prediction from the subject's others, averaged over time, with a 95% band. "
            "A bend away from zero calls for a more flexible trend."
        )
        draw = charts.envelope(self.time, "Mean standardised residual", (0, 0))
        return "Residuals over time", caption, checks.residual_by_time(self.fit.assessment, self.cohort), draw, 3

    def _normality(self) -> tuple[object, ...]:
        residuals = self.fit.assessment.rows["leave_out_residual"].dropna()
        normal = np.linspace(-1, 1, 41) * -special.ndtri(min(0.25, 2 / len(residuals)))
        table = pd.DataFrame({"normal": normal, "residual": np.quantile(residuals, special.ndtr(normal))})
        caption = "The same residuals. Ends that leave the line call for a transform, or for `residual: student_t`."
        if self.fit.spec.longitudinal.residual == "student_t":
            caption = "The same residuals, each scaled by its own precision, so normal if the t has the right tails."
        return "Are the errors normal?", caption, table, charts.envelope("Normal quantile", "Residual", (0, 1)), 3

    def _preceding_gap(self) -> tuple[object, ...]:
        caption = (
            "Departure from the subject's own level, with a 95% band. A trend means that visits respond to passing "
            "changes in the outcome, which a constant frailty cannot describe."
        )
        draw = charts.envelope("Time since the visit before", "Residual within subject", (0, 0), log=True)
        return "Residuals by the preceding gap", caption, self.by_gap[0], draw, 3

    def _variogram(self) -> tuple[object, ...]:
        caption = f"Points are the data; {_RANGE}. A mismatch calls for other random effects or another process."
        draw = charts.envelope("Time between two measurements of a subject", "Half the squared difference")
        return "Variogram", caption, checks.variogram(self.fit.assessment, self.cohort), draw, 3

    def _gap_fit(self) -> tuple[object, ...] | None:
        if self.fit.spec.visits is None:
            return None
        caption = "The points follow the line if the hazard has the right shape. If not, try the spline hazard."
        draw = charts.envelope("Cumulative hazard that the model gives a gap", "Observed cumulative hazard", (0, 1))
        at_risk = self.cohort.gap > 0
        table = checks.cox_snell(
            self.fit.assessment.kept["cumulative_hazard"][:, at_risk], self.cohort.completed[at_risk]
        )
        return "Distribution of the gaps", caption, table, draw, 3

    def _terminal_fit(self) -> tuple[object, ...] | None:
        if self.cohort.ending is None:
            return None
        caption = "The points follow the line if the terminal hazard has the right shape and links."
        draw = charts.envelope("Cumulative hazard that the model gives a subject", "Observed cumulative hazard", (0, 1))
        table = checks.cox_snell(self.fit.assessment.kept["terminal_hazard"], self.cohort.ending.cause > 0, 2)
        return "Distribution of the terminal times", caption, table, draw, 3

    def _predictive(self) -> tuple[object, ...]:
        table, draw = (
            checks.predictive(self.fit.assessment, self.cohort),
            charts.envelope(self.outcome, "Share of measurements"),
        )
        return "Posterior predictive check", f"Points are the data; {_RANGE}.", table, draw, 3

    def _small_plots(self, tables: dict[str, pd.DataFrame]) -> tuple[object, ...]:
        table = pd.concat(tables, names=["parameter", None]).reset_index(0)
        return table, charts.curves, 0.6 + 1.15 * math.ceil(len(tables) / 4)

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        """Of the parameters that mixed worst, in their own order. One with a twin at the mean gives way to it."""
        posterior, summary = self.fit.datatree["posterior"], self.fit.summary()
        draws = as_scalars(
            {str(k): x.to_numpy() for k, x in posterior.data_vars.items()}, self.fit.posterior.blueprint.labels
        )
        summary = summary[~(summary.index + "_at_mean").isin(summary.index)]
        worst = summary["ess_bulk"].nsmallest(PARAMETERS).index
        return {name: draws[name] for name in summary.index if name in worst and np.isfinite(draws[name]).all()}

    def _ranks(self) -> tuple[object, ...]:
        tables = {}
        for name, draws in self._draws.items():
            ranks = (stats.rankdata(draws).reshape(draws.shape) - 0.5) / draws.size
            shares = {f"chain {i}": np.histogram(x, 10, (0, 1), density=True)[0] for i, x in enumerate(ranks, 1)}
            tables[name] = pd.DataFrame({"x": np.linspace(0.05, 0.95, 10)} | shares)
        caption = (
            "Where each chain's draws rank among all of them. Lines that are "
            "level and alike mean that the chains agree."
        )
        return "Rank plots", caption, *self._small_plots(tables)

    def _priors(self) -> tuple[object, ...]:
        from tfp_joint.model.prior_distribution import sample_prior

        blueprint, tables = self.fit.posterior.blueprint, {}
        with np.errstate(all="ignore"):
            prior = as_scalars(blueprint.report(sample_prior(blueprint.variables, 50_000, 0)), blueprint.labels)
        for name, draws in self._draws.items():
            low, high = np.quantile(draws, [0.005, 0.995])
            edges = np.linspace(low - (high - low) / 2, high + (high - low) / 2, 33)
            shares = {
                key: np.histogram(x, edges)[0] / x.size for key, x in (("posterior", draws), ("prior", prior[name]))
            }
            tables[name] = pd.DataFrame({"x": (edges[1:] + edges[:-1]) / 2} | shares)
        caption = "On one scale. A prior that is low and flat beside the posterior has had little say."
        return "Prior and posterior", caption, *self._small_plots(tables)
