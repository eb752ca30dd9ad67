"""The paper's likelihood by dense algebra and brute force, straight from the table and the reported parameters.

It shares no code with the package.
"""

import numpy as np
from scipy import linalg, special, stats


def integrate_frailty(log_likelihood, sd):
    """log ∫ exp(log_likelihood(u))·N(u; 0, sd²) du, on a fine grid that closes in on the mass."""
    u = np.linspace(-min(40, 300 * sd), min(25, 300 * sd), 30_001)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(2):
            heights = np.nan_to_num(log_likelihood(u) + stats.norm.logpdf(u, 0, sd), nan=-np.inf)
            kept = np.flatnonzero(heights > heights.max() - 60)
            u = np.linspace(u[max(kept[0] - 1, 0)], u[min(kept[-1] + 1, len(u) - 1)], 4_001)
        return special.logsumexp(log_likelihood(u) + stats.norm.logpdf(u, 0, sd)) + np.log(u[1] - u[0])


def outcome_covariance(rows, p, slopes=(), intercept=True):
    time = rows["time"].to_numpy()
    covariance = p["residual_sd"] ** 2 * np.eye(len(rows))
    if "random_sd" in p:
        z = np.column_stack([np.ones(len(rows))] * intercept + [rows[name] for name in slopes])
        correlation = np.eye(z.shape[1])
        correlation[np.triu_indices(z.shape[1], 1)] = p.get("random_corr", [])
        covariance += (
            z @ (np.outer(p["random_sd"], p["random_sd"]) * np.where(correlation, correlation, correlation.T)) @ z.T
        )
    if "process_sd" in p:
        covariance += p["process_sd"] ** 2 * np.exp(-np.abs(time[:, None] - time) / p["process_length_scale"])
    return covariance


def subject_log_likelihood(rows, p, x, w, slopes=(), intercept=True, apart=()):
    """One subject's rows, with columns `time`, `end` and `y`. The visit covariates `apart` stay out of the mean."""
    rows = rows.sort_values("time")
    seen = rows[rows["y"].notna()]
    root = np.linalg.cholesky(outcome_covariance(seen, p, slopes, intercept))
    residual = seen["y"].to_numpy() - p["longitudinal"][0] - seen[list(x)].to_numpy() @ p["longitudinal"][1:]
    constant = -np.log(np.diag(root)).sum() - len(seen) / 2 * np.log(2 * np.pi)

    def whiten(column):
        return linalg.solve_triangular(root, column, lower=True) if len(seen) else column

    white = whiten(residual)
    if w is None:
        return constant - white @ white / 2

    beta = p.get("visits", np.zeros(0))
    visits = rows[list(w)].groupby(rows["time"]).mean().reindex(rows["time"].unique())
    gaps = np.diff(np.r_[visits.index, rows["end"].iloc[0]])
    completed, eta = np.arange(len(gaps)) < len(gaps) - 1, visits.to_numpy() @ beta
    gaps, completed, eta = gaps[gaps > 0], completed[gaps > 0], eta[gaps > 0]
    cumulative = np.exp(p["visits_log_rate"] + eta) * gaps ** p["visits_shape"]
    constant += np.log(cumulative * p["visits_shape"] / gaps)[completed].sum()
    shared = visits.loc[seen["time"]].to_numpy() @ (beta * [name not in apart for name in w])
    shift = whiten(p.get("association", 0) * np.exp(shared))

    def given_frailty(u):
        squares = white @ white - 2 * np.exp(u) * (white @ shift) + np.exp(2 * u) * (shift @ shift)
        return completed.sum() * u - cumulative.sum() * np.exp(u) - squares / 2

    return constant + integrate_frailty(given_frailty, p["frailty_sd"])
