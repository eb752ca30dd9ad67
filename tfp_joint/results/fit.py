"""A fitted model."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from tfp_joint.components.registry import registered
from tfp_joint.errors import PluginError, printable, raise_all
from tfp_joint.results.diagnostics import Diagnostics
from tfp_joint.results.storage import read_tree, write_folder
from tfp_joint.results.summary import COLUMNS, format_summary
from tfp_joint.spec import Spec, parse_spec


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
        return printable("\n".join([*head, "", format_summary(self.summary()), "", str(self.diagnostics), *warnings]))

    __repr__ = __str__


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit. TensorFlow is not needed."""
    return Fit(read_tree(path))
