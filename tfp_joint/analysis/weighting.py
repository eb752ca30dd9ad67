"""Inverse-intensity-weighted GEE: a frequentist cross-check that shares none of the joint model's latent effects."""

import warnings
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from tfp_joint.analysis.population import Population
from tfp_joint.analysis.posterior import Posterior
from tfp_joint.data.plan import FIXED
from tfp_joint.errors import DataError, SpecError, printable
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.results.tables import format_table

NAME = "weighted_gee"
TIMES = 5000  # past this many distinct ones, they are grouped, as the Cox model's cost grows with their number


@dataclass(frozen=True)
class WeightedGee:
    """Estimates with robust errors.

    Attributes:
        estimates: The total effects, `longitudinal[…]` and the Andersen–Gill `visits[…]`, as rows of a summary.
        weights: Of each measurement, in the cohort's order, with a mean of one.
    """

    estimates: pd.DataFrame
    weights: np.ndarray

    def remark(self) -> str:
        """How far it can be trusted."""
        names = [x[7:-1] for x in self.estimates.index if x.startswith("visits[")]
        share = 1 / np.mean(self.weights**2)
        return (
            f"{NAME} weights each measurement by the inverse of its visit rate, given {', '.join(names) or 'nothing'}. "
            f"The weights keep {share:.0%} of the effective sample size{', so it is unstable' * bool(share < 0.2)}. "
            "It corrects for what those covariates show, and not for a frailty or for dropout."
        )

    def __str__(self) -> str:
        return printable(f"{format_table(self.estimates.reset_index())}\n\n{self.remark()}")

    __repr__ = __str__


def weighted_gee(blueprint: Blueprint, *, last_outcome: bool = True) -> WeightedGee:
    """See `tfp_joint.weighted_gee`."""
    from statsmodels.regression.linear_model import WLS

    cohort, spec = blueprint.cohort, blueprint.spec
    if spec.visits is None:
        raise SpecError(f"{spec.locate('visits')}: weighting needs this submodel, for its covariates.")
    timeline, design, labels = cohort.panel(spec.data.min_gap).timeline, cohort.visits.matrix, [*cohort.visits.labels]
    if last_outcome and not any(cohort.outcome_column in reads for reads in cohort.visits.reads):
        latest = timeline.lag(cohort.outcome, average=True, after=True)
        design, labels = (
            np.c_[design, np.where(np.isnan(latest), cohort.scales.outcome_mean, latest)],
            [*labels, "last outcome"],
        )
    risk = cohort.gap > 0
    centred = design - design[risk].mean(0)
    start = timeline.visit_time[risk]
    rates, rate_errors = _andersen_gill(
        start, start + cohort.gap[risk], cohort.completed[risk], centred[risk], cohort.subject[risk]
    )

    # A visit's rate is that of the gap that it closed. A first visit has the weight of average covariates.
    opening = np.flatnonzero(cohort.opens_visit)
    follows = np.r_[False, np.diff(cohort.subject[opening]) == 0]
    weights = np.exp(-follows.astype(float) * np.roll(centred[opening] @ rates, 1))[np.cumsum(cohort.opens_visit) - 1][
        cohort.measured
    ]
    weights /= weights.mean()
    fixed = cohort.fixed.matrix[cohort.measured] - blueprint.fixed_mean
    spread = fixed.std(0)
    # With an identity link and working independence, GEE is weighted least squares with errors robust to clusters.
    found = WLS(cohort.outcome[cohort.measured], np.c_[np.ones(len(fixed)), fixed / spread], weights).fit(
        cov_type="cluster", cov_kwds={"groups": cohort.subject[cohort.measured], "use_correction": False}
    )

    population, contrasts = Population(Posterior(blueprint, {"intercept_at_mean": np.zeros(1)})), {}
    for label, _, *changes, units in population.contrasts():
        low, high = (population.designs(x)[FIXED].T for x in changes)
        if (contrast := ((high - low) / units).mean(1)).any():
            contrasts[f"total[{label}]"] = np.r_[0, contrast]
    contrasts["longitudinal[Intercept]"] = np.r_[1, -blueprint.fixed_mean]
    contrasts |= {
        f"longitudinal[{x}]": row for x, row in zip(cohort.fixed.labels, np.eye(len(spread) + 1)[1:], strict=True)
    }
    matrix = np.array(list(contrasts.values())) / np.r_[1, spread]
    mean, sd = (
        np.r_[matrix @ found.params, rates],
        np.r_[np.sqrt(((matrix @ found.cov_params()) * matrix).sum(1)), rate_errors],
    )
    names, margin = (
        pd.Index([*contrasts, *(f"visits[{x}]" for x in labels)], name="parameter"),
        NormalDist().inv_cdf(0.975) * sd,
    )
    return WeightedGee(
        pd.DataFrame({"mean": mean, "sd": sd, "q2.5": mean - margin, "q97.5": mean + margin}, names), weights
    )


def _andersen_gill(
    start: np.ndarray, stop: np.ndarray, event: np.ndarray, design: np.ndarray, subject: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log rate ratios and their robust errors, for visits at risk over (start, stop], with Efron's rule for ties."""
    from statsmodels.duration.hazard_regression import PHReg

    if not design.shape[1]:
        return np.zeros(0), np.zeros(0)
    # Only the order of times matters. A row is at risk at the event times numbered from `first` to `last`.
    rounding = 1e-9 * np.ptp(stop)
    times = np.unique(stop[event])
    times = times[np.r_[np.diff(times) > rounding, True]]
    if len(times) > TIMES:
        times = np.unique(np.quantile(times, np.linspace(0, 1, TIMES), method="higher"))
    first = np.searchsorted(times, start + rounding)
    last = np.where(event, np.searchsorted(times, stop - rounding), np.searchsorted(times, stop + rounding) - 1)
    first = np.where(event, np.minimum(first, last), first)
    used, spread = first <= last, design.std(0)
    first, last, event, x = first[used], last[used], event[used], design[used] / spread
    with warnings.catch_warnings(action="ignore"):
        try:
            found = PHReg(last + 1.0, x, event, entry=first + 0.5, ties="efron").fit()
        except np.linalg.LinAlgError:
            found = None
    if found is None or not (np.abs(found.params) < 50).all() or not (np.diag(found.cov_params()) < 1e4).all():
        raise DataError(
            "The Andersen–Gill model cannot be fitted: a visit covariate is a function of time alone, "
            "or separates the visits."
        )

    # Score residuals, from running sums. Those of statsmodels take a time quadratic in the rows.
    def over_risk_sets(values: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(first, values, len(times) + 1) - np.bincount(last + 1, values, len(times) + 1))[
            :-1
        ]

    def over_own_times(values: np.ndarray) -> np.ndarray:
        total = np.cumsum(np.r_[0 * values[:1], values], 0)
        return np.asarray(total[last + 1] - total[first])

    ratio = np.exp(x @ found.params)
    size = np.maximum(over_risk_sets(ratio), 1e-300)[:, None]
    mean = np.column_stack([over_risk_sets(ratio * column) for column in x.T]) / size
    hazard = np.bincount(last, event, len(times))[:, None] / size
    scores = event[:, None] * (x - mean[last]) - ratio[:, None] * (
        x * over_own_times(hazard) - over_own_times(hazard * mean)
    )
    influence = pd.DataFrame(scores).groupby(subject[used]).sum().to_numpy() @ found.cov_params()
    return found.params / spread, np.linalg.norm(influence, axis=0) / spread
