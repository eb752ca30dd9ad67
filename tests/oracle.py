"""The likelihood by dense algebra and brute force, straight from the table and the reported parameters.

It shares no code with the package.
"""

import numpy as np
import pandas as pd
from scipy import linalg, special, stats


def integrate_frailty(log_likelihood, sd):
    """log ∫ exp(log_likelihood(u))·N(u; 0, sd²) du, on a fine grid that closes in on the mass."""
    u = np.linspace(-min(40, 300 * sd), min(25, 300 * sd), 30_001)
    u = np.r_[np.arange(-300 * sd, u[0], 0.1), u]
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(2):
            heights = np.nan_to_num(log_likelihood(u) + stats.norm.logpdf(u, 0, sd), nan=-np.inf)
            kept = np.flatnonzero(heights > heights.max() - 60)
            u = np.linspace(u[max(kept[0] - 1, 0)], u[min(kept[-1] + 1, len(u) - 1)], 4_001)
        return special.logsumexp(log_likelihood(u) + stats.norm.logpdf(u, 0, sd)) + np.log(u[1] - u[0])


def _matern(p, s, t, order, polynomial):
    x = np.sqrt(order) * np.abs(s - t) / p["process_length_scale"]
    return np.polyval(polynomial, x) * np.exp(-x)


# For an SD of one. Times count from the subject's first visit.
KERNELS = {
    "exponential": lambda p, s, t: _matern(p, s, t, 1, [1]),
    "matern32": lambda p, s, t: _matern(p, s, t, 3, [1, 1]),
    "matern52": lambda p, s, t: _matern(p, s, t, 5, [1 / 3, 1, 1]),
    "squared_exponential": lambda p, s, t: np.exp(-(((s - t) / p["process_length_scale"]) ** 2) / 2),
    "brownian": lambda p, s, t: np.minimum(s, t),
    "integrated_brownian": lambda p, s, t: np.minimum(s, t) ** 3 / 3 + np.minimum(s, t) ** 2 * np.abs(s - t) / 2,
}
# What γ multiplies, as multiples of 1, u and eᵘ, from the linear predictor and the time since the first visit.
LINKS = {
    "hazard_ratio": lambda eta, t: [0, 0, np.exp(eta)],
    "log_hazard_ratio": lambda eta, t: [eta, 1, 0],
    "frailty": lambda eta, t: [0, 1, 0],
    "exp_frailty": lambda eta, t: [0, 0, 1],
    "frailty_slope": lambda eta, t: [0, t, 0],
}


def powers(u):
    return np.column_stack([np.ones_like(u), u, np.exp(u)])


def outcome_covariance(rows, p, slopes=(), intercept=True, process="exponential", origin=0):
    time = rows["time"].to_numpy() - origin
    covariance = p["residual_sd"] ** 2 * np.eye(len(rows))
    if "random_sd" in p:
        z = np.column_stack([np.ones(len(rows))] * intercept + [rows[name] for name in slopes])
        correlation = np.eye(z.shape[1])
        correlation[np.triu_indices(z.shape[1], 1)] = p.get("random_corr", [])
        covariance += (
            z @ (np.outer(p["random_sd"], p["random_sd"]) * np.where(correlation, correlation, correlation.T)) @ z.T
        )
    if "process_sd" in p:
        covariance += p["process_sd"] ** 2 * KERNELS[process](p, time[:, None], time)
    return covariance


class Subject:
    """One subject's rows, with columns `time`, `end` and `y`, under parameters `p`.

    `x` and `w` are the columns in the outcome and in the Weibull hazard; `w` is None without a visit model. Those
    `apart` stay out of the mean. `links` maps each association to its γ, as a function of p and the rows.
    """

    def __init__(self, rows, p, x, w, slopes=(), intercept=True, apart=(), process="exponential", links=None):
        self.rows, self.p, self.x, self.w, self.apart = rows.sort_values("time"), p, list(x), w, apart
        self.origin, self.seen = rows["time"].min(), self.rows[self.rows["y"].notna()]
        self.links = links or {"hazard_ratio": lambda p, _: p.get("association", 0)}
        self.covariance = lambda rows: outcome_covariance(rows, p, slopes, intercept, process, self.origin)

    def linear_predictor(self, rows, apart=()):
        """The rows of a visit share the mean of their covariates."""
        beta = self.p.get("visits", np.zeros(0)) * [name not in apart for name in self.w]
        visit = rows["time"].to_numpy()[:, None] == self.rows["time"].to_numpy()
        shared = visit @ (self.rows[list(self.w)].to_numpy() @ beta) / np.maximum(visit.sum(1), 1)
        return np.where(visit.any(1), shared, rows[list(self.w)].to_numpy() @ beta)

    def mean(self, rows):
        """As multiples of `powers`: [3, rows]."""
        total = np.zeros((3, len(rows)))
        total[0] = self.p["longitudinal"][0] + rows[self.x].to_numpy() @ self.p["longitudinal"][1:]
        for name, gamma in self.links.items() if self.w is not None else ():
            parts = LINKS[name](self.linear_predictor(rows, self.apart), rows["time"].to_numpy() - self.origin)
            total += [gamma(self.p, rows) * part * np.ones(len(rows)) for part in parts]
        return total

    def log_outcomes(self, rows):
        """The density of these rows, as a function of u."""
        root = np.linalg.cholesky(self.covariance(rows))
        residual = np.outer([1, 0, 0], rows["y"]) - self.mean(rows)
        white = linalg.solve_triangular(root, residual.T, lower=True) if len(rows) else residual.T
        constant = -np.log(np.diag(root)).sum() - len(rows) / 2 * np.log(2 * np.pi)
        return lambda u: constant - (powers(u) @ (white.T @ white) * powers(u)).sum(1) / 2

    def log_gaps(self):
        """The density of the gaps, as a function of u."""
        visits = ~self.rows["time"].duplicated().to_numpy()
        gaps = np.diff(np.r_[self.rows["time"][visits], self.rows["end"].iloc[0]])
        completed, eta = np.arange(len(gaps)) < len(gaps) - 1, self.linear_predictor(self.rows)[visits]
        gaps, completed, eta = gaps[gaps > 0], completed[gaps > 0], eta[gaps > 0]
        cumulative = np.exp(self.p["visits_log_rate"] + eta) * gaps ** self.p["visits_shape"]
        constant = np.log(cumulative * self.p["visits_shape"] / gaps)[completed].sum()
        return lambda u: constant + completed.sum() * u - cumulative.sum() * np.exp(u)

    def log_likelihood(self, rows=None):
        """Of the gaps, and of the measured rows or of `rows`."""
        outcomes = self.log_outcomes(self.seen if rows is None else rows)
        if self.w is None:
            return outcomes(np.zeros(1))[0]
        gaps = self.log_gaps()
        return integrate_frailty(lambda u: gaps(u) + outcomes(u), self.p["frailty_sd"])


def subject_log_likelihood(*arguments, **options):
    return Subject(*arguments, **options).log_likelihood()


def conditional_moments(subject, rows):
    """The mean and variance of the trajectory at `rows`, given the subject's data; and the same of its frailty."""
    seen, size = subject.seen, len(subject.seen)
    joint = subject.covariance(pd.concat([seen, rows]))
    gain = np.linalg.solve(joint[:size, :size], joint[:size, size:]) if size else np.zeros((0, len(rows)))
    variance = np.diag(joint[size:, size:] - joint[size:, :size] @ gain) - subject.p["residual_sd"] ** 2
    u = np.linspace(-8, 8, 8001) * subject.p.get("frailty_sd", 0)
    mass = (
        special.softmax(subject.log_gaps()(u) + subject.log_outcomes(seen)(u) - np.linspace(-8, 8, 8001) ** 2 / 2)
        if u.any()
        else 0 * u + 1 / len(u)
    )
    means = powers(u) @ (subject.mean(rows) + (np.outer([1, 0, 0], seen["y"]) - subject.mean(seen)) @ gain)
    return mass @ means, variance + mass @ (means - mass @ means) ** 2, mass @ u, mass @ (u - mass @ u) ** 2
