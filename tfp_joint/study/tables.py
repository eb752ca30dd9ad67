"""A study's results, with their Monte Carlo errors as in Morris, White and Crowther (2019)."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint.analysis.criteria import DIRECTIONS
from tfp_joint.errors import printable
from tfp_joint.results.tables import format_table, write_csv

STATUSES = ["converged", "not converged", "failed"]
_FIT = ["scenario", "replicate", "model"]
_RECOVERY = ["truth", "coverage", "bias", "rmse", "coverage_mcse", "bias_mcse", "rmse_mcse", "width"]


@dataclass(frozen=True)
class Study:
    """Tables, each saved under its own name. The first two use the fits that converged, and count the rest.

    Attributes:
        recovery: Coverage of 95% intervals, bias and RMSE, by scenario, model and parameter.
        selection: How often each model is best by each criterion.
        convergence: How many fits converged, did not, failed, or gave a warning.
        fits, estimates: A row for each fit, and for each of its parameters.
    """

    recovery: pd.DataFrame
    selection: pd.DataFrame
    convergence: pd.DataFrame
    fits: pd.DataFrame
    estimates: pd.DataFrame

    @property
    def complete(self) -> bool:
        """Whether every fit converged."""
        return bool((self.fits["status"] == "converged").all())

    @property
    def tally(self) -> str:
        """A sentence on how the fits went."""
        counts = self.convergence[["converged", "not_converged", "failed"]].sum()
        return "Of {:,} fits, {:,} converged, {:,} did not and {:,} failed.".format(counts.sum(), *counts) + (
            ""
            if self.complete
            else " The others are left out of coverage, bias, RMSE and wins; fits.csv says what went wrong."
        )

    def wins(self) -> pd.DataFrame:
        """`selection`, with a column for each criterion."""
        return self.selection.pivot_table("wins", ["scenario", "model"], "criterion", "sum", sort=False).reset_index()

    def save(self, folder: Path) -> None:
        """Write each table as CSV, and `study.html`."""
        from tfp_joint.study.page import write_study

        for field in fields(self):
            write_csv(getattr(self, field.name), folder / f"{field.name}.csv")
        write_study(self, folder / "study.html")

    def __str__(self) -> str:
        main = self.recovery[self.recovery["parameter"].str.match(r"longitudinal|total|association")].iloc[:, :7]
        return printable("\n\n".join([format_table(main), f"Wins:\n{format_table(self.wins())}", self.tally]))


def _recovery(rows: pd.DataFrame) -> pd.Series:
    truth, size = rows["truth"].iloc[0], len(rows)
    error, coverage = rows["mean"] - truth, ((rows["q2.5"] <= truth) & (truth <= rows["q97.5"])).mean()
    rmse = np.sqrt((error**2).mean())
    errors = np.sqrt(coverage * (1 - coverage) / size), error.sem(), (error**2).sem() / (2 * rmse or 1)
    return pd.Series([truth, coverage, error.mean(), rmse, *errors, (rows["q97.5"] - rows["q2.5"]).mean()], _RECOVERY)


def tabulate(truths: Mapping[Any, Mapping[str, float]], results: Mapping[Any, Mapping[str, Any]]) -> Study:
    """From each scenario's truths, and the result of each (scenario, replicate, model)."""
    columns = [*_FIT, "status", "warned", "ess_bulk", *DIRECTIONS, "message"]
    fits = pd.DataFrame([dict(zip(_FIT, key, strict=True)) | dict(x) for key, x in results.items()], columns=columns)
    estimates = pd.DataFrame(
        [
            (*key, x["status"], name, truths[key[0]].get(name, np.nan), *row.values())
            for key, x in results.items()
            for name, row in x["estimates"].items()
        ],
        columns=[*_FIT, "status", "parameter", "truth", "mean", "sd", "q2.5", "q97.5"],
    )
    counts = {status.replace(" ", "_"): fits["status"] == status for status in STATUSES} | {
        "warned": fits["warned"].eq(True)
    }
    convergence = fits.assign(**counts).groupby(["scenario", "model"], sort=False)[list(counts)].sum().reset_index()

    usable = estimates[(estimates["status"] == "converged") & estimates["truth"].notna()]
    groups = usable.groupby(["scenario", "model", "parameter"], sort=False)
    recovery = pd.DataFrame(
        [[*key, *_recovery(x)] for key, x in groups], columns=["scenario", "model", "parameter", *_RECOVERY]
    )
    recovery = convergence.iloc[:, :2].merge(recovery).merge(convergence.iloc[:, :5])

    selection = []
    for criterion, sign in DIRECTIONS.items():
        score = (sign * fits[criterion]).where(fits["status"] == "converged")
        best = score == score.groupby([fits["scenario"], fits["replicate"]]).transform("max")
        wins = best.groupby([fits["scenario"], fits["model"]], sort=False).sum().rename("wins").reset_index()
        decided = wins.groupby("scenario")["wins"].transform("sum")
        share = wins["wins"] / decided.where(decided > 0)
        selection.append(wins.assign(share=share, share_mcse=np.sqrt(share * (1 - share) / decided)))
        selection[-1].insert(2, "criterion", criterion)
    return Study(recovery, pd.concat(selection).merge(convergence.iloc[:, :5]), convergence, fits, estimates)
