"""One pass over the subjects, which reduces their draws to a table of rows and a table of subjects."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaln, logsumexp

from tfp_joint.analysis.posterior import Posterior, interval
from tfp_joint.model.drawing import Answer
from tfp_joint.model.follow_up import fitted_table
from tfp_joint.model.layout import arrange_in_line

DRAWS, DRAWS_IF_COSTLY, LARGE_ROWS = 1000, 400, 20_000
KEPT = 20  # draws of each row that the model checks look at
_KEPT = ("replicate", "population", "cumulative_hazard", "terminal_hazard")


@dataclass(frozen=True)
class Assessment:
    """Pointwise results, in the cohort's order.

    Attributes:
        rows: The trajectory's `mean`, `sd`, `q2.5` and `q97.5`, and each outcome's share of the criteria.
        subjects: Each subject's share of the criteria.
        effects: A row for each random effect and frailty of each subject.
        kept: A few draws of some fields of `Answer`: [draws, rows] or [draws, subjects].
        draws: How many draws all this rests on.
    """

    rows: pd.DataFrame
    subjects: pd.DataFrame
    effects: pd.DataFrame
    kept: dict[str, np.ndarray]
    draws: int


def psis(left_out: np.ndarray, predicted: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The log density of what is `predicted` (by default, all that is left out), and Pareto k: from [draws, n]."""
    from arviz_stats.base import array_stats

    weights, k = np.full(left_out.T.shape, -math.log(len(left_out))), np.full(left_out.shape[1], np.nan)
    # There is no tail to fit for a subject with no outcome.
    varies = (np.ptp(left_out, 0) > 1e-6) & (np.quantile(left_out, 0.04, 0) > left_out.min(0) + 1e-12)
    if varies.any() and len(left_out) >= 25:
        with warnings.catch_warnings(action="ignore"):
            weights[varies], k[varies] = array_stats.psislw(np.ascontiguousarray(left_out.T[varies]), axis=-1)
    return logsumexp(weights.T + (left_out if predicted is None else predicted), 0) - logsumexp(weights, 1), k


def pointwise(
    outcome: np.ndarray, trajectory: np.ndarray, values: Mapping[str, np.ndarray], leave_out: np.ndarray
) -> dict[str, np.ndarray]:
    """Each outcome's share of the paper's criteria, from draws of [draws, rows] and of the error's parameters."""

    def log_density(mean: np.ndarray, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        sd = of(values["residual_sd"]) if "residual_sd" in values else np.nan
        square = ((outcome - mean) / sd) ** 2
        if "residual_df" not in values:
            return np.asarray(-0.5 * square - np.log(sd * math.sqrt(2 * math.pi)))
        df = of(values["residual_df"])
        return np.asarray(-(df + 1) / 2 * np.log1p(square / df) - np.log(sd * np.sqrt(df)) - betaln(0.5, df / 2))

    each, log_draws = log_density(trajectory, lambda x: x[:, None]), math.log(len(trajectory))
    return {
        "log_cpo": log_draws - logsumexp(-leave_out, 0),
        "mean_log_density": each.mean(0),
        "log_density_at_mean": log_density(trajectory.mean(0), np.mean),
        "lppd": logsumexp(each, 0) - log_draws,
        "p_waic": each.var(0),
    }


def assess(posterior: Posterior, *, by_visit: bool = True, draws: int | None = None) -> Assessment:
    """Condition on each subject's data. Without `by_visit`, PSIS is done for subjects only, which is quicker."""
    cohort, blueprint = posterior.cohort, posterior.blueprint
    costly = len(cohort.time) >= LARGE_ROWS or posterior.spec.follows_current_value
    draws = draws or (DRAWS_IF_COSTLY if costly else DRAWS)
    layout, values = arrange_in_line(blueprint, fitted_table(blueprint)), posterior.values(draws)
    draws = min(draws, posterior.size)
    names = [f"random[{x}]" for x in blueprint.labels.get("random_sd", [])] + ["frailty"] * bool(posterior.spec.visits)

    def reduce(index: int, answer: Answer) -> tuple[dict[str, np.ndarray], ...]:
        real, present = layout.blocks.real[index] > 0, layout.blocks.present[index] > 0
        trajectory, leave_out = answer.trajectory[:, real], answer.leave_out[:, real]
        rows = interval(trajectory) | pointwise(layout.observed[index, 0, real], trajectory, values, leave_out)
        rows["leave_out_residual"] = answer.leave_out_residual[:, real].mean(0)
        if by_visit:
            rows["elpd_loo"], rows["pareto_k"] = psis(leave_out * layout.blocks.measured[index, real])
        outcomes, gaps = answer.log_outcomes[:, present], answer.log_gaps[:, present]
        subjects = dict(zip(("elpd_loo", "pareto_k"), psis(outcomes), strict=True))
        if posterior.spec.visits and not posterior.spec.terminal:
            subjects["elpd_loo_gaps"] = psis(outcomes + gaps, gaps)[0]
        latent = list(answer.random_effects)
        if blueprint.structure.random_intercept:  # at covariates of zero, as its SD is reported
            latent[0] = latent[0] - sum(mean * x for mean, x in zip(blueprint.slope_mean, latent[1:], strict=True))
        effects = np.stack([*latent, answer.frailty], -1)[:, present, : len(names)]
        kept = {
            name: getattr(answer, name)[:: max(1, draws // KEPT)][:KEPT, present if name == _KEPT[-1] else real].T
            for name in _KEPT
        }
        return rows, subjects, interval(effects), kept

    rows, subjects, effects, kept = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in zip(*posterior.condition(layout, draws, reduce), strict=True)
    )
    by_row = pd.DataFrame(rows)
    by_row.loc[~cohort.measured, by_row.columns[4:]] = np.nan
    who = {"subject": np.repeat(cohort.ids, len(names)), "effect": np.tile(names, len(cohort.ids))}
    return Assessment(
        rows=by_row,
        subjects=pd.DataFrame(subjects, pd.Index(cohort.ids, name="subject")),
        effects=pd.DataFrame(who | {name: x.ravel() for name, x in effects.items()}),
        kept={name: x.T for name, x in kept.items()},
        draws=draws,
    )
