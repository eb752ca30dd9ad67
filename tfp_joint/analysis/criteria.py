"""The criteria of one fit. All but `elpd_loo_gaps` are about the outcome, given the visits and any event."""

import math

import numpy as np
import pandas as pd

from tfp_joint.analysis.assessment import Assessment
from tfp_joint.data import Cohort

# The sign that makes larger better.
DIRECTIONS = {"lpml": 1, "dic": -1, "waic": -1, "rmse": -1, "mad": -1, "elpd_loo": 1}
MAX_PARETO_K = 0.7


def standard_error(terms: pd.Series) -> float:
    """Of the sum of independent terms."""
    return float(math.sqrt(len(terms)) * terms.std())


def criteria(assessment: Assessment, cohort: Cohort) -> pd.Series:
    """Where the outcome is a covariate, other rows reveal a left-out one, so only RMSE and MAD are given."""
    rows, subjects = assessment.rows[cohort.measured], assessment.subjects
    total, residual = rows.sum(min_count=1), cohort.outcome[cohort.measured] - rows["mean"]
    p_dic = 2 * (total["log_density_at_mean"] - total["mean_log_density"])
    found = {
        "lpml": total["log_cpo"],
        "dic": p_dic - 2 * total["mean_log_density"],
        "waic": -2 * (total["lppd"] - total["p_waic"]),
        "rmse": math.sqrt((residual**2).mean()),
        "mad": residual.abs().mean(),
        "elpd_loo": subjects["elpd_loo"].sum(),
        "elpd_loo_se": standard_error(subjects["elpd_loo"]),
        "high_k": (subjects["pareto_k"] > MAX_PARETO_K).sum(),
        "elpd_loo_visit": total.get("elpd_loo", np.nan),
        "high_k_visit": (rows["pareto_k"] > MAX_PARETO_K).sum() if "pareto_k" in rows else np.nan,
        "elpd_loo_gaps": subjects["elpd_loo_gaps"].sum() if "elpd_loo_gaps" in subjects else np.nan,
        "p_dic": p_dic,
        "p_waic": total["p_waic"],
    }
    declined = found.keys() - {"rmse", "mad"} if cohort.outcome_drives_visits else ()
    return pd.Series(found | dict.fromkeys(declined, np.nan), dtype=float)
