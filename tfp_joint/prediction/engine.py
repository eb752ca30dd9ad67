"""Forecasts for given subjects and times, a few hundred subjects at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tfp_joint.analysis.asking import Asker
from tfp_joint.analysis.posterior import Posterior
from tfp_joint.backend import as_tensors
from tfp_joint.data.panel import Moments
from tfp_joint.data.transform import Transform
from tfp_joint.errors import DataError
from tfp_joint.inference.target import run_compiled
from tfp_joint.model.conditioning import STRIDES
from tfp_joint.model.follow_up import FollowUp
from tfp_joint.model.forecasting import Outlook, look_ahead
from tfp_joint.model.layout import Table, arrange_in_line
from tfp_joint.prediction import events
from tfp_joint.prediction.history import History
from tfp_joint.prediction.mixture import Mixture
from tfp_joint.spec.schema import PROCESS
from tfp_joint.workers import in_threads

DRAWS = 256
BATCH_ROWS = 10_000
STEPS = 20  # times on the grid up to a horizon


class Wanted(NamedTuple):
    """What to work out, on the scale of the column behind `transform`."""

    transform: Transform = Transform("")
    threshold: float | None = None
    decline: float | None = None


def forecast(
    posterior: Posterior, history: History, moments: Moments, wanted: Wanted, observed: np.ndarray | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each of the moments, with the log density of any `observed` outcome; and a row for each subject."""
    timeline, size = history.panel.timeline, len(history.ids)
    order = np.argsort(moments.subject, kind="stable")
    batch = np.cumsum(np.bincount(timeline.subject) + np.bincount(moments.subject, minlength=size)) // BATCH_ROWS
    firsts = np.unique(np.r_[0, np.searchsorted(batch, batch), size])

    def of_batch(index: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        bounds = firsts[index : index + 2]
        rows, own = (
            np.arange(*np.searchsorted(timeline.subject, bounds)),
            order[slice(*np.searchsorted(moments.subject[order], bounds))],
        )
        some = history.take(rows, posterior.spec.data.min_gap) if len(firsts) > 2 else history
        times = Moments(
            moments.subject[own] - bounds[0], moments.time[own], {key: x[own] for key, x in moments.given.items()}
        )
        table, subjects = _Batch(posterior, some, times).tables(wanted, None if observed is None else observed[own])
        return table.set_axis(own), subjects

    rows, subjects = zip(*in_threads(of_batch, range(len(firsts) - 1)), strict=True)
    return pd.concat(rows).sort_index(), pd.concat(subjects, ignore_index=True)


def _spread_evenly(count: int, draws: int) -> np.ndarray:
    """Uniform numbers with one in each stratum, in orders unrelated to each other and to the draws': [count, draws]."""
    ranks = np.argsort(np.argsort(np.arange(draws) * STRIDES[::-1][:count, None] % 1))
    return np.asarray((ranks + 0.5) / draws)


class _Batch:
    """Subjects whose rows are laid out together: history, then the moments, and an anchor at each one's `now`."""

    def __init__(self, posterior: Posterior, history: History, moments: Moments) -> None:
        self.posterior, self.history, self.moments, self.blueprint = posterior, history, moments, posterior.blueprint
        chosen = np.linspace(0, posterior.size - 1, DRAWS).round().astype(int)
        self.values = {name: x[chosen] for name, x in posterior.values(posterior.size).items()}
        self.follow_up = FollowUp(self.blueprint, posterior.recipe, history.panel, posterior.rates)
        timeline, everyone = history.panel.timeline, np.arange(len(history.ids))
        first = timeline.time[np.searchsorted(timeline.subject, timeline.subject)]
        gaps = history.gaps(posterior.cohort.scales.gap)
        designs = posterior.recipe.designs(history.panel)
        self.past = Table(timeline.subject, timeline.time, timeline.time - first, history.outcome, *gaps, designs)
        given = {key: np.r_[x, everyone * np.nan] for key, x in moments.given.items()}
        ahead = Moments(np.r_[moments.subject, everyone], np.r_[moments.time, history.now], given)
        self.outlook = self._look(self.follow_up.table(ahead)._replace(subject=ahead.subject))

    def _look(self, ahead: Table) -> Outlook:
        """At each row `ahead`, as [rows, draws], with the features as one array."""
        blueprint, history, past = self.blueprint, self.history, self.past
        self._check(ahead)
        order = np.lexsort((np.r_[past.time, ahead.time], np.r_[past.subject, ahead.subject]))
        designs = {key: np.r_[x, ahead.designs[key]][order] for key, x in past.designs.items()}
        table = Table._make([*(np.r_[a, b][order] for a, b in zip(past[:6], ahead[:6], strict=True)), designs, ()])
        if blueprint.spec.terminal:
            everyone, exit_ = np.arange(len(history.ids)), np.maximum(history.exit, 0)
            table = table._replace(stretches=(self.follow_up.stretch(everyone, 0 * exit_, exit_, history.cause),))
        layout = arrange_in_line(blueprint, table, STEPS + 1)
        block, row = (x[np.argsort(order)[len(past.time) :]] for x in layout.row_places)
        anchors = np.zeros(layout.blocks.real.shape)
        anchors[block[-len(history.ids) :], row[-len(history.ids) :]] = 1

        found, features = np.empty((len(Outlook._fields) - 1, len(block), DRAWS)), []
        for index, anchor in enumerate(anchors):
            question = Asker(blueprint, layout, index, [blueprint.spec.sampler.seed], tied=True).question(self.values)
            even = _spread_evenly(question.uniforms.shape[0], DRAWS)[..., None] + np.zeros(question.uniforms.shape)
            *by_row, picked = run_compiled(
                look_ahead, (question._replace(uniforms=as_tensors(even)), as_tensors(anchor))
            )
            found[:, block == index] = [x[:, row[block == index]].T for x in by_row]
            features.append(np.array(picked)[..., layout.blocks.present[index] > 0])
        return Outlook(*found, np.concatenate(features, -1))  # type: ignore[call-arg]

    def _check(self, ahead: Table) -> None:
        spec, cohort = self.blueprint.spec, self.blueprint.cohort
        for key, matrix in ahead.designs.items():
            for row, column in np.argwhere(~np.isfinite(matrix))[:1]:
                raise DataError(
                    f"The covariate '{cohort.designs[key].labels[column]}' is undefined for subject "
                    f"'{self.history.ids[ahead.subject[row]]}' at time {ahead.time[row]:g}."
                )
        if process := spec.longitudinal.random_effects.process:
            origin = process.time_origin()
            times = ahead.elapsed if origin is None else np.r_[ahead.time, self.past.time] - origin
            with spec.blame(PROCESS):
                process.prepare(replace(self.blueprint.scales[PROCESS], times=times))

    def tables(self, wanted: Wanted, observed: np.ndarray | None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """See `forecast`."""
        history, spec, (subject, time, _) = self.history, self.blueprint.spec, self.moments
        wait, features, values = time - history.now[subject], np.asarray(self.outlook.features), as_tensors(self.values)
        rows, subjects = self._outcomes(wanted, wait, observed), {"now": history.now}
        if spec.visits:
            last = history.last_rows
            designs = {key: x[last] for key, x in self.past.designs.items()}
            opening = Table.apart(history.panel.timeline.visit_time[last], self.past.elapsed[last], designs)
            visit, living = (
                events.NextVisit(self.follow_up, values, opening, history.now, features[0]),
                history.cause == 0,
            )
            rows["p_visit"] = visit.probability(subject, wait) * living[subject]
            subjects |= {name: np.where(living, x, np.nan) for name, x in visit.quantiles().items()}
        if spec.terminal and len(subject):
            found = events.survival(self.follow_up, values, subject, history.exit[subject], time, features)
            rows["survival"] = np.where((history.cause[subject] > 0) & (time >= history.exit[subject]), 0, found)
        return pd.DataFrame(rows), pd.DataFrame(subjects)

    def _outcomes(self, wanted: Wanted, wait: np.ndarray, observed: np.ndarray | None) -> dict[str, np.ndarray]:
        outlook, size, (transform, threshold, decline) = self.outlook, len(wait), wanted
        mean, tiny = outlook.mean.mean(1), 1e-8 * self.blueprint.cohort.scales.outcome_sd
        variance = (outlook.variance.mean(1) + outlook.mean.var(1))[:size]
        # The picks are moved to the exact mean, which takes out most of their Monte Carlo error.
        means = outlook.picked_mean + (mean - outlook.picked_mean.mean(1))[:, None]
        sds = np.sqrt(outlook.picked_variance) + tiny
        noise, average = _error_variances(self.values)
        trajectory, measurement = (
            Mixture(means[:size], sds[:size]),
            Mixture(means[:size], np.sqrt(sds[:size] ** 2 + noise)),
        )
        rises, found = transform.rises(self.blueprint.cohort.scales.outcome_mean), dict[str, np.ndarray]()
        for prefix, mixture, extra in (("", measurement, average), ("trajectory_", trajectory, 0)):
            moments = mixture.moments_of(transform) if transform.steps else (mean[:size], np.sqrt(variance + extra))
            if transform.steps and extra and "residual_df" in self.values:  # the exponential of a t has no mean
                moments = mean[:size] * np.nan, mean[:size] * np.nan
            found |= {f"{prefix}mean": moments[0], f"{prefix}sd": moments[1]}
            for level in (2.5, 97.5, *[50] * bool(transform.steps)):
                found[f"{prefix}q{level}"] = transform.inverse(
                    mixture.quantile(level / 100 if rises else 1 - level / 100)
                )
            if threshold is not None:
                below = mixture.below(transform.forward(np.full((1, 1), float(threshold))))
                found[f"{prefix}p_below"] = below if rises else 1 - below
        if decline is not None:
            start = Mixture(*(x[size:][self.moments.subject] for x in (means, sds)))
            falls = trajectory.falls(start, outlook.picked_covariance[:size], decline * wait, transform, rises)
            found["p_decline"] = np.where(wait > 0, falls, np.nan)
        return found if observed is None else found | {"log_score": measurement.log_density(observed)}


def _error_variances(values: Mapping[str, np.ndarray]) -> tuple[np.ndarray, float]:
    """Of a new measurement: one for each draw, given its precision; and their expectation."""
    variance = values.get("residual_sd", np.zeros(DRAWS)) ** 2
    if "residual_df" not in values:
        return variance, float(variance.mean())
    half = values["residual_df"] / 2
    precision = special.gammaincinv(half, _spread_evenly(len(STRIDES), DRAWS)[-1]) / half
    return variance / precision, float(np.mean(variance * half / (half - 1)) if half.min() > 1 else np.inf)
