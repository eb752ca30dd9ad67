"""The data against what the model expects of them, as tables."""

import numpy as np
import pandas as pd

from tfp_joint.analysis.assessment import Assessment
from tfp_joint.data import Cohort

BINS = 8


def _bins(values: np.ndarray, count: int = BINS) -> np.ndarray:
    """Each value's quantile group. Tied values stay together."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1]))
    return np.asarray(np.unique(np.searchsorted(edges, values), return_inverse=True)[1])


def _clustered_mean(values: pd.Series, subject: np.ndarray) -> dict[str, float]:
    """A mean with a 95% interval that allows for each subject's rows being alike."""
    error = np.sqrt(((values - values.mean()).groupby(subject).sum() ** 2).sum()) / len(values)
    return {"mean": values.mean(), "low": values.mean() - 1.96 * error, "high": values.mean() + 1.96 * error}


def residual_by_gap(assessment: Assessment, cohort: Cohort) -> tuple[pd.DataFrame, float]:
    """Residuals about each subject's own level, by the gap before the visit; and the z score of their trend.

    If a constant frailty is all that links the visits to the outcome, the two are unrelated.
    """
    before = np.r_[0, np.diff(cohort.time) * (np.diff(cohort.subject) == 0)]
    used = cohort.measured & cohort.opens_visit & (before > 0)
    subject, gap = cohort.subject[used], before[used]
    if not used.any():
        return pd.DataFrame(columns=["gap", "mean", "low", "high"]), 0
    pair = pd.DataFrame(
        {"residual": (cohort.outcome - assessment.kept["population"].mean(0))[used], "gap": np.log(gap)}
    )
    pair -= pair.groupby(subject).transform("mean")
    scores = (pair["residual"] * pair["gap"]).groupby(subject).sum()
    spread, groups = np.sqrt(((scores - scores.mean()) ** 2).sum()), _bins(gap)
    rows = [
        {"gap": np.median(gap[groups == i])} | _clustered_mean(x, subject[groups == i])
        for i, x in pair["residual"].groupby(groups)
    ]
    return pd.DataFrame(rows), float(scores.sum() / spread) if spread > 0 and pair["gap"].std() > 1e-6 else 0


def residual_by_time(assessment: Assessment, cohort: Cohort) -> pd.DataFrame:
    """The mean leave-one-out residual, which should be zero at all times."""
    rows = pd.DataFrame(
        {"time": cohort.time, "subject": cohort.subject, "z": assessment.rows["leave_out_residual"]}
    ).dropna()
    groups = rows.groupby(_bins(rows["time"].to_numpy(), 12))
    return pd.DataFrame(
        [{"time": x["time"].median()} | _clustered_mean(x["z"], x["subject"].to_numpy()) for _, x in groups]
    )


def _against_replicates(observed: np.ndarray, replicated: np.ndarray) -> dict[str, np.ndarray]:
    return {"observed": observed, "low": replicated.min(0), "high": replicated.max(0)}


def variogram(assessment: Assessment, cohort: Cohort) -> pd.DataFrame:
    """Half the squared difference of two of a subject's residuals, by their distance in time."""
    rows = np.flatnonzero(cohort.measured)[:50_000]
    first, second = np.concatenate([[rows[:-k], rows[k:]] for k in (1, 2, 3, 5, 8, 13, 21, 34, 55)], 1)
    first, second = (x[cohort.subject[first] == cohort.subject[second]] for x in (first, second))
    if not len(first):
        return pd.DataFrame(columns=["lag", "observed", "low", "high"])
    lag = cohort.time[second] - cohort.time[first]
    groups = _bins(lag, 12)

    def curves(outcomes: np.ndarray) -> np.ndarray:
        residuals = outcomes - assessment.kept["population"]
        sums = [np.bincount(groups, (x[first] - x[second]) ** 2 / 2) for x in residuals]
        return np.asarray(sums / np.bincount(groups))

    found = _against_replicates(curves(cohort.outcome).mean(0), curves(assessment.kept["replicate"]))
    return pd.DataFrame({"lag": np.bincount(groups, lag) / np.bincount(groups)} | found)


def predictive(assessment: Assessment, cohort: Cohort) -> pd.DataFrame:
    """The outcome's histogram, and the range of those of replicated cohorts."""
    outcome, replicates = cohort.outcome[cohort.measured], assessment.kept["replicate"][:, cohort.measured]
    low, high = np.quantile(np.r_[outcome, replicates[0]], [0.001, 0.999])
    edges = np.linspace(low, high, 26)
    shares = np.array([np.histogram(x, edges)[0] for x in (outcome, *replicates)]) / len(outcome)
    return pd.DataFrame({"outcome": (edges[1:] + edges[:-1]) / 2} | _against_replicates(shares[0], shares[1:]))


def cox_snell(cumulative_hazards: np.ndarray, events: np.ndarray, reach: float = 4) -> pd.DataFrame:
    """The Nelson–Aalen curve of cumulative hazards, which are [draws, times at risk]. It should be the diagonal."""
    expected, curves = np.linspace(0, reach, 41), []
    for residuals in cumulative_hazards:
        order = np.argsort(residuals)
        estimate = np.cumsum(events[order] / np.arange(len(order), 0, -1))
        curves.append(np.interp(expected, residuals[order], estimate, left=0, right=np.nan))
    return pd.DataFrame({"expected": expected} | _against_replicates(np.mean(curves, 0), np.array(curves))).dropna()
