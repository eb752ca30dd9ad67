"""A table of forecasts, and the call that makes it."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from tfp_joint.analysis.posterior import Posterior
from tfp_joint.data.panel import Moments
from tfp_joint.data.transform import Transform
from tfp_joint.errors import JointModelError, printable, suggest
from tfp_joint.prediction.engine import Wanted, forecast
from tfp_joint.prediction.history import Data, History
from tfp_joint.prediction.request import Overrides, Request
from tfp_joint.results.tables import write_csv, write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tfp_joint.report.charts import Chart

PLOT_TIMES = 80


class Forecast(pd.DataFrame):  # type: ignore[misc]
    """A row for each subject and time. `mean`, `sd`, `q2.5` and `q97.5` are of a future measurement.

    Attributes:
        subjects: A row for each subject: `now`, where its forecast starts, and quantiles of its next visit's time.
        notes: Which covariates move and which are held, and what was assumed of the data.
        warnings: What may mislead.
    """

    _metadata: ClassVar[list[str]] = ["subjects", "notes", "warnings", "_sources"]
    subjects: pd.DataFrame
    notes: list[str]
    warnings: list[str]
    _sources: tuple[Posterior, Wanted, list[tuple[History, Moments]]]

    def remarks(self) -> str:
        """The notes and warnings, as text."""
        return printable("\n".join([*(f"- {x}" for x in self.notes), *(f"Warning: {x}" for x in self.warnings)]))

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write this table as CSV and, beside it with `_subjects` in its name, that of the subjects."""
        return [write_csv(x, file) for x, file in zip((pd.DataFrame(self), self.subjects), files_of(path), strict=True)]

    def figure(self, subject: object) -> "Figure":
        """One subject's measurements, fitted trajectory and forecast."""
        return self._chart(str(subject)).figure()

    def save_figures(self, folder: str | os.PathLike[str]) -> None:
        """Write each subject's figure as PNG, named by its row in `subjects` and its id."""
        for number, subject in enumerate(map(str, self.subjects["subject"]), 1):
            name = re.sub(r"[^\w.-]", "_", subject, flags=re.ASCII)[:60]
            write_file(self._chart(subject).image(), Path(folder, f"{number}_{name}.png"))

    def _chart(self, subject: str) -> "Chart":
        from tfp_joint.report import charts

        posterior, wanted, parts = self._sources
        name = dict(zip(map(str, self.subjects["subject"]), self.subjects.index, strict=True)).get(subject)
        if name is None:
            raise JointModelError(
                f"No subject '{subject}' was forecast. {suggest(subject, map(str, self.subjects['subject']))}"
            )
        history, moments = next(x for x in parts if name in x[0].ids)
        index = list(history.ids).index(name)
        own = np.flatnonzero(moments.subject == index)
        own = own[np.argsort(moments.time[own], kind="stable")]
        history = history.take(np.flatnonzero(history.panel.timeline.subject == index), posterior.spec.data.min_gap)
        seen, now = history.panel.timeline.time, history.now[0]
        between = np.linspace(seen[0], now, PLOT_TIMES)
        given = {key: np.r_[between * np.nan, x[own]] for key, x in moments.given.items()}
        time = np.r_[between, moments.time[own]]
        curve, _ = forecast(posterior, history, Moments(np.zeros(len(time), int), time, given), wanted)
        measured = pd.DataFrame({"time": seen, "outcome": wanted.transform.inverse(history.outcome)})
        table = pd.concat([curve.assign(time=time).sort_values("time"), measured], ignore_index=True)
        outcome = wanted.transform.column or posterior.spec.longitudinal.outcome
        draw = charts.forecast(f"Subject {subject}", posterior.time_label, outcome, now, wanted.threshold)
        return charts.Chart(subject, "", "", table, draw, 4.6 if {"p_visit", "survival"} & {*curve} else 3.6)


def files_of(path: str | os.PathLike[str]) -> Iterable[Path]:
    """What `Forecast.save` writes."""
    path = Path(path)
    return path, path.with_name(f"{path.stem}_subjects{path.suffix}")


def predict(
    posterior: Posterior,
    data: Data | None,
    where: float | Data,
    now: float | str | None,
    wanted: Wanted,
    overrides: Overrides,
) -> Forecast:
    """See `Fit.predict`. `where` is the horizon, or the rows to predict."""
    if not all(x is None or math.isfinite(x) for x in (wanted.threshold, wanted.decline)):
        raise JointModelError("The threshold and the rate of decline must be finite numbers.")
    request = Request.of(posterior, overrides)
    history = request.history(data, now)
    if isinstance(where, float):
        moments = request.grid(history, where)
        parts = [(history, moments, np.arange(len(moments.time)))]
    else:
        parts = request.rows_at(history, where)
    for history, moments, _ in parts:
        request.check(history, moments)
    request.describe_covariates(parts[0][1])
    tables, subjects = [], []
    for history, moments, places in parts:
        rows, each = forecast(posterior, history, moments, wanted)
        who = {"subject": request.label(history, moments.subject), "time": moments.time}
        first = ["mean", "q2.5", "q97.5"]
        rows = pd.concat([pd.DataFrame(who), rows[first], rows.drop(columns=first)], axis=1)
        tables.append(rows.assign(**request.dates(history, moments)).set_axis(places))
        each.insert(0, "subject", request.label(history, np.arange(len(history.ids))))
        subjects.append(each.set_axis(history.ids))
    result = Forecast(pd.concat(tables).sort_index())
    result.subjects, result.notes, result.warnings = pd.concat(subjects).sort_index(), request.notes, request.warnings
    result._sources = posterior, wanted, [part[:2] for part in parts]
    return result


def wanted_of(posterior: Posterior, threshold: float | None, decline: float | None, original_scale: bool) -> Wanted:
    """See `Fit.predict`."""
    transform = Transform.of(posterior.spec, "to undo its transform") if original_scale else Transform("")
    return Wanted(transform, threshold, decline)
