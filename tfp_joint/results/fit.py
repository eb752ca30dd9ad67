"""A fitted model."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from tfp_joint.components.registry import registered
from tfp_joint.errors import JointModelError, PluginError, printable, raise_all
from tfp_joint.results.diagnostics import Diagnostics
from tfp_joint.results.storage import read_tree, write_folder
from tfp_joint.results.summary import COLUMNS
from tfp_joint.results.tables import format_table, write_csv
from tfp_joint.spec import Spec, load_spec, parse_spec

if TYPE_CHECKING:  # these are imported when first used, so that reading a fit stays quick
    from matplotlib.figure import Figure

    from tfp_joint.analysis.assessment import Assessment
    from tfp_joint.analysis.effects import Effects
    from tfp_joint.analysis.posterior import Posterior
    from tfp_joint.prediction.forecast import Forecast
    from tfp_joint.prediction.history import Data
    from tfp_joint.prediction.request import Overrides
    from tfp_joint.prediction.validation import Validation


class Fit:
    """Posterior draws, with the spec and data that gave them.

    Attributes:
        datatree: Everything, in ArviZ's layout.
    """

    def __init__(self, datatree: xr.DataTree) -> None:
        self.datatree = datatree

    def _attribute(self, name: str) -> Any:
        return json.loads(self.datatree.attrs[name])

    @cached_property
    def spec(self) -> Spec:
        """The spec, with every default resolved."""
        raise_all(PluginError, self.missing_plugins)
        return parse_spec(self._attribute("spec"), "the saved spec", Path())

    @property
    def missing_plugins(self) -> list[str]:
        """What to install before the model can be used again. The estimates can be read without it."""
        return [
            f"This fit uses the {kind} '{name}' from {provider}, which is not loaded. To use the model again, "
            + ("install it." if provider.startswith("the package") else "give it with --plugin, or import it.")
            for kind, name, provider in self._attribute("plugins")
            if name not in registered(kind)
        ]

    @property
    def priors(self) -> dict[str, str]:
        """Each parameter's prior, in words."""
        return dict(self._attribute("priors"))

    @property
    def notes(self) -> list[str]:
        """Which rows were counted once, filled or left out."""
        return list(self._attribute("notes"))

    @property
    def warnings(self) -> list[str]:
        """What may mislead, although it fits."""
        return list(self._attribute("warnings"))

    def summary(self) -> pd.DataFrame:
        """Mean, SD, 95% interval, effective sample sizes and R-hat, indexed by `parameter`."""
        return self.datatree["summary"].to_dataset().to_dataframe()[list(COLUMNS)]

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Whether the draws can be trusted: see its `passed` and `problems`, or print it."""
        stats = self.datatree["sample_stats"]
        counts = (int(stats[name].sum()) for name in ("diverging", "reached_max_treedepth"))
        return Diagnostics(self.summary(), stats["diverging"].size, *counts, self._attribute("quadrature_error"))  # type: ignore[call-arg]

    @cached_property
    def posterior(self) -> "Posterior":
        """The model rebuilt, with its draws."""
        from tfp_joint.analysis.posterior import Posterior

        return Posterior.from_tree(self.spec, self.datatree)

    @cached_property
    def assessment(self) -> "Assessment":
        """The pointwise results behind the criteria and the subjects' tables."""
        from tfp_joint.analysis.assessment import assess

        return assess(self.posterior)

    def criteria(self) -> pd.Series:
        """LPML, DIC, WAIC, RMSE, MAD, and PSIS-LOO by subject and by visit."""
        from tfp_joint.analysis.criteria import criteria

        return criteria(self.assessment, self.posterior.cohort)

    def effects(self, by: str | None = None) -> "Effects":
        """Direct, indirect and total effects, trajectories for each level of the covariate `by`, and visit rates."""
        from tfp_joint.analysis.effects import effects

        return effects(self.posterior, by)

    def predict(
        self,
        frame: "Data | None" = None,
        horizon: float | None = None,
        *,
        at: "Data | None" = None,
        now: float | str | None = None,
        threshold: float | None = None,
        decline: float | None = None,
        original_scale: bool = False,
        overrides: "Overrides" = (),
    ) -> "Forecast":
        """Forecast each subject's trajectory, measurements, next visit and survival.

        Args:
            frame: The subjects' histories, as a frame or a file like the fitted one. By default, the fitted subjects.
            horizon: How far ahead to forecast, in the units of time.
            at: In place of a horizon, a table of the subjects and times to predict, and any covariates then.
            now: Until when the history is known: a time, a date or `last_visit`. By default, the end of follow-up.
            threshold: Adds the probability of being below it.
            decline: Adds the probability that the trajectory falls faster than this, from now to each time.
            original_scale: Whether to undo the outcome's transform, for the results and for those two numbers.
            overrides: Keys of `data` that differ for these files, as for `load_spec`.
        """
        from tfp_joint.prediction.forecast import predict, wanted_of

        if (horizon is None) == (at is None):
            raise JointModelError("Give either a horizon, or the rows to predict with `at`.")
        wanted = wanted_of(self.posterior, threshold, decline, original_scale)
        found = predict(self.posterior, frame, float(horizon or 0) if at is None else at, now, wanted, overrides)
        found.warnings += self._doubts
        return found

    def validate(
        self,
        frame: "Data",
        landmark: float,
        horizon: float | Sequence[float] | None = None,
        *,
        overrides: "Overrides" = (),
    ) -> "Validation":
        """Score forecasts for held-out subjects, from what was known of them at the `landmark` time.

        Several horizons end the bands of time that are scored. One, or none, is cut into four.
        """
        from tfp_joint.prediction.validation import validate

        found = validate(self.posterior, frame, landmark, horizon, overrides)
        found.warnings += self._doubts
        return found

    @cached_property
    def _doubts(self) -> list[str]:
        return [] if self.diagnostics.passed else ["The fit failed its diagnostics, so do not rely on its forecasts."]

    def subject_effects(self) -> pd.DataFrame:
        """Each subject's random effects and frailty, a row for each."""
        return self.assessment.effects.sort_values("subject", kind="stable", ignore_index=True)

    def subject_trajectories(self) -> pd.DataFrame:
        """The outcome without its error, and its 95% band, at each row of the data."""
        cohort = self.posterior.cohort
        rows = pd.DataFrame({"subject": cohort.ids[cohort.subject], "time": cohort.time, "outcome": cohort.outcome})
        return rows.join(self.assessment.rows[list(COLUMNS[:4])]).sort_values(["subject", "time"], ignore_index=True)

    def save_subjects(self, folder: str | os.PathLike[str]) -> None:
        """Write `subject_effects.csv` and `subject_trajectories.csv`, which hold ids."""
        write_csv(self.subject_effects(), Path(folder, "subject_effects.csv"))
        write_csv(self.subject_trajectories(), Path(folder, "subject_trajectories.csv"))

    def figure(self, name: str, *, identify: bool = False) -> "Figure":
        """One of the report's figures."""
        from tfp_joint.report.figures import Gallery

        return Gallery(self, identify).chart(name).figure()

    def report(
        self, path: str | os.PathLike[str] = "report.html", *, figures: bool = False, identify: bool = False
    ) -> Path:
        """Write one self-contained page.

        Args:
            path: The page.
            figures: Also write each figure as PNG, PDF and CSV, in a folder `figures` beside it.
            identify: Show subject ids, calendar dates and paths, which are otherwise withheld.
        """
        from tfp_joint.report.pages import write_report

        return write_report(self, Path(path), figures=figures, identify=identify)

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `summary.csv`, `fit.nc` and `spec.yaml` to a new folder or, with `force`, over an earlier fit."""

        def write(draft: Path) -> None:
            priors = "".join(f"#   {printable(name)}: {printable(prior)}\n" for name, prior in self.priors.items())
            (draft / "spec.yaml").write_text(
                f"{self._attribute('spec')}\n# The priors that this gave:\n{priors}", "utf-8"
            )
            self.summary().to_csv(draft / "summary.csv")
            self.datatree.to_netcdf(draft / "fit.nc", engine="h5netcdf")

        write_folder(folder, write, force=force)

    def __str__(self) -> str:
        sizes = self.datatree["posterior"].sizes
        head = [
            self._attribute("data"),
            *(f"- {note}" for note in self.notes),
            f"Draws: {sizes['chain']} × {sizes['draw']:,}.",
        ]
        warnings = [f"Warning: {warning}" for warning in (*self.warnings, *self.missing_plugins)]
        return printable(
            "\n".join([*head, "", format_table(self.summary().reset_index()), "", str(self.diagnostics), *warnings])
        )

    __repr__ = __str__


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit. TensorFlow is not needed."""
    return Fit(read_tree(path))


def open_model(model: Fit | Spec | str | os.PathLike[str], overrides: Iterable[str] = ()) -> Fit | Spec:
    """A fit or a spec, or whichever a path holds. `overrides` are for a spec that is read here."""
    if isinstance(model, Fit | Spec):
        return model
    return load_fit(model) if Path(model).is_dir() or Path(model).suffix == ".nc" else load_spec(model, overrides)
