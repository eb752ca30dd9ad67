"""Forecasts for held-out subjects from a landmark time, against what was then measured."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from tfp_joint.analysis.posterior import Posterior
from tfp_joint.data.panel import Moments
from tfp_joint.errors import DataError, JointModelError, counted, printable
from tfp_joint.prediction.engine import Wanted, forecast
from tfp_joint.prediction.history import Data
from tfp_joint.prediction.request import Overrides, Request
from tfp_joint.results.tables import format_table

BANDS = 4


class Validation(pd.DataFrame):  # type: ignore[misc]
    """Scores for each band of time after the landmark, up to `horizon`, and last for them all.

    Attributes:
        rows: Each measurement, with its forecast.
        warnings: What may mislead.
    """

    _metadata: ClassVar[list[str]] = ["rows", "warnings"]
    rows: pd.DataFrame
    warnings: list[str]

    def __str__(self) -> str:
        return printable("\n".join([format_table(self), *(f"Warning: {x}" for x in self.warnings)]))


def validate(
    posterior: Posterior, data: Data, landmark: float, horizons: float | Sequence[float] | None, overrides: Overrides
) -> Validation:
    """See `Fit.validate`."""
    edges = np.unique(np.atleast_1d(math.inf if horizons is None else horizons)).astype(float)
    if not (len(edges) and edges.min() > 0 and math.isfinite(landmark)):
        raise JointModelError("The landmark must be a time, and each horizon must be above zero.")
    request, gap = Request.of(posterior, overrides), posterior.spec.data.min_gap
    whole = request.history(data, None, ended=False)
    subject, time, measured = whole.panel.timeline.subject, whole.panel.timeline.time, ~np.isnan(whole.outcome)
    before = time <= landmark + whole.panel.timeline.rounding
    later = ~before & measured & (time <= landmark + edges[-1]) & np.isin(subject, subject[before])
    if not later.any():
        raise DataError(
            f"No subject has both a visit by the landmark, {landmark:g}, and a measurement to forecast after it."
        )
    kept = np.unique(subject[later])
    history = whole.take(np.flatnonzero(np.isin(subject, kept)), gap).as_known_at(
        np.full(len(kept), float(landmark)), gap
    )
    moments = Moments(np.searchsorted(kept, subject[later]), time[later])
    request.check(history, moments)
    rows, _ = forecast(posterior, history, moments, Wanted(), whole.outcome[later])
    latest = pd.Series(history.outcome).groupby(history.panel.timeline.subject).last().to_numpy()
    about = {"subject": request.label(history, moments.subject), "time": moments.time, "outcome": whole.outcome[later]}
    rows = pd.concat([pd.DataFrame(about | {"last_value": latest[moments.subject]}), rows], axis=1)

    ahead = moments.time - landmark
    if len(edges) == 1:
        edges = np.linspace(0, ahead.max() if horizons is None else edges[0], BANDS + 1)[1:]
    band = np.minimum(np.searchsorted(edges, ahead), len(edges) - 1)
    scores = [{"after": np.r_[0, edges][i], "horizon": edges[i]} | _scores(x) for i, x in rows.groupby(band)]
    result = Validation([*scores, {"after": 0.0, "horizon": edges[-1]} | _scores(rows)])
    result.rows, result.warnings = rows.sort_values(["subject", "time"], ignore_index=True), request.warnings
    if fitted := np.isin(history.ids, posterior.cohort.ids).sum():
        result.warnings.append(
            f"The fit has the ids of {counted(fitted, 'subject')} here. If it saw them, the scores flatter it."
        )
    return result


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    outcome, low, high = rows["outcome"], rows["q2.5"], rows["q97.5"]
    missed = np.maximum(low - outcome, 0) + np.maximum(outcome - high, 0)
    return {
        "subjects": rows["subject"].nunique(),
        "measurements": len(rows),
        "rmse": math.sqrt(((outcome - rows["mean"]) ** 2).mean()),
        "bias": (rows["mean"] - outcome).mean(),
        "coverage": (missed == 0).mean(),
        "log_score": rows["log_score"].mean(),
        "interval_score": (high - low + 2 / 0.05 * missed).mean(),
        "rmse_last_value": math.sqrt(((outcome - rows["last_value"]) ** 2).mean()),
    }
