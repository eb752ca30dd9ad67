"""Fits side by side."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from tfp_joint.analysis.criteria import DIRECTIONS, MAX_PARETO_K, standard_error
from tfp_joint.analysis.weighting import NAME, WeightedGee, weighted_gee
from tfp_joint.data import Cohort
from tfp_joint.errors import DataError, listing, printable
from tfp_joint.results.fit import Fit
from tfp_joint.results.tables import format_table, precision, write_csv

CLEAR, SMALL = 2, 4  # a difference is clear if it is this many standard errors, and this many units of elpd


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """The criteria, indexed by `model`, with the best `elpd_loo` first.

    Attributes:
        estimates: Every model's parameters and total effects, a row for each.
        findings: What can be concluded, in sentences.
        fits: By name.
        gee: The cross-check by weighting, with the covariates of the best model that has visits; or None.
    """

    _metadata: ClassVar[list[str]] = ["estimates", "findings", "fits", "gee"]
    estimates: pd.DataFrame
    findings: list[str]
    fits: dict[str, Fit]
    gee: WeightedGee | None

    def with_gee(self) -> pd.DataFrame:
        """`estimates`, and the total effects of the cross-check."""
        totals = (
            self.gee.estimates.filter(regex=r"^total\[", axis=0).reset_index().assign(model=NAME) if self.gee else None
        )
        return pd.concat([self.estimates, totals], ignore_index=True)

    def side_by_side(self) -> pd.DataFrame:
        """`estimates` as text, with a column for each model."""
        rows = self.with_gee()
        text = [
            f"{x:{precision(x, 10 * sd)}} ({sd:{precision(x, 10 * sd)}})"
            for x, sd in zip(rows["mean"], rows["sd"], strict=True)
        ]
        wide = rows.assign(text=text).pivot(index="parameter", columns="model", values="text")
        order = sorted(rows["parameter"].unique(), key=lambda name: not name.startswith("total["))
        return wide.loc[order, [*self.index, *wide.columns.difference(self.index)]].fillna("").reset_index()

    def brief(self) -> pd.DataFrame:
        """The columns that are printed."""
        return self[[*DIRECTIONS, "elpd_diff", "elpd_diff_se", "high_k", "converged"]].reset_index()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write `comparison.csv`, `estimates.csv`, any `weighted_gee.csv`, and `comparison.html`."""
        from tfp_joint.report.pages import write_comparison

        write_csv(self.reset_index(), Path(folder, "comparison.csv"))
        write_csv(self.estimates, Path(folder, "estimates.csv"))
        if self.gee:
            write_csv(self.gee.estimates.reset_index(), Path(folder, f"{NAME}.csv"))
        return write_comparison(self, Path(folder, "comparison.html"))

    def __str__(self) -> str:
        estimates = f"Posterior means (SDs):\n{format_table(self.side_by_side())}"
        return printable("\n\n".join([format_table(self.brief()), estimates, "\n".join(self.findings)]))


def check_comparable(cohorts: Mapping[str, Cohort]) -> None:
    """Refuse cohorts whose measurements differ."""

    def measurements(cohort: Cohort) -> pd.DataFrame:
        rows = pd.DataFrame({"id": cohort.ids[cohort.subject].astype(str), "outcome": cohort.outcome})
        return rows.dropna().sort_values(["id", "outcome"], ignore_index=True)

    (first, ours), *others = ((name, measurements(x)) for name, x in cohorts.items())
    for name, theirs in others:
        if not ours["id"].equals(theirs["id"]):
            raise DataError(
                f"'{first}' and '{name}' are fits to different rows ({len(ours):,} "
                f"measurements of {ours['id'].nunique():,} "
                f"subjects, and {len(theirs):,} of {theirs['id'].nunique():,}), so their criteria cannot be compared."
            )
        if not np.allclose(ours["outcome"], theirs["outcome"], rtol=1e-9, atol=0):
            raise DataError(
                f"'{first}' and '{name}' have different outcomes, or transforms of it, so they cannot be compared."
            )


def compare_fits(fits: Mapping[str, Fit], totals: Mapping[str, pd.DataFrame], *, gee: bool) -> Comparison:
    """`totals` are each fit's total effects, as rows of its summary."""
    table = pd.DataFrame({name: fit.criteria() for name, fit in fits.items()}).T.rename_axis("model")
    table["converged"] = [fit.diagnostics.passed for fit in fits.values()]
    table = table.sort_values("elpd_loo", ascending=False, kind="stable")
    pointwise: dict[str, tuple[str, Callable[[Fit], pd.Series]]] = {
        "elpd": ("elpd_loo", lambda fit: fit.assessment.subjects["elpd_loo"]),
        "elpd_visit": ("elpd_loo_visit", _visits_by_subject),
        "elpd_gaps": ("elpd_loo_gaps", lambda fit: fit.assessment.subjects["elpd_loo_gaps"]),
    }
    for prefix, (column, of) in pointwise.items():
        ranked = table.dropna(subset=column).sort_values(["converged", column], ascending=False).index
        if prefix == "elpd_gaps" and len(ranked):  # gaps in other units, or cut off elsewhere, are other data
            gaps = {name: np.sort(fits[name].posterior.cohort.gap) for name in ranked}
            ranked = ranked[[np.array_equal(x, gaps[ranked[0]]) for x in gaps.values()]]
        differences = {name: of(fits[name]) - of(fits[ranked[0]]) for name in ranked}
        table[f"{prefix}_diff"] = pd.Series({name: x.sum() for name, x in differences.items()}, dtype=float)
        table[f"{prefix}_diff_se"] = pd.Series(
            {name: standard_error(x) for name, x in differences.items()}, dtype=float
        )

    result = Comparison(table)
    estimates = {name: pd.concat([totals[name], fit.summary().iloc[:, :4]]) for name, fit in fits.items()}
    result.estimates, result.fits = pd.concat(estimates, names=["model", "parameter"]).reset_index(), dict(fits)
    result.gee, result.findings = None, [*_ranking(table), *_distortion(result), *_doubts(table, fits)]
    if gee and NAME not in fits and (best := next((name for name in table.index if fits[name].spec.visits), None)):
        try:
            result.gee = weighted_gee(fits[best].posterior.blueprint)
            result.findings.append(f"With the covariates of {best}, {result.gee.remark()}")
        except DataError as error:
            result.findings.append(f"There is no cross-check by weighting. {error}")
    return result


def _visits_by_subject(fit: Fit) -> pd.Series:
    """Summed by subject, because a subject's visits are not independent."""
    cohort = fit.posterior.cohort
    return fit.assessment.rows["elpd_loo"].groupby(cohort.ids[cohort.subject]).sum()


def _ranking(table: pd.DataFrame) -> list[str]:
    ranked = table[table["converged"] & table["elpd_loo"].notna()]
    if len(ranked) < 2:
        return ["Fewer than two models converged and have `elpd_loo`, so they are not ranked."]
    close = ranked.index[-ranked["elpd_diff"] <= np.maximum(CLEAR * ranked["elpd_diff_se"], SMALL)]
    if len(close) > 1:
        return [f"No clear winner: {listing(close, 20)} predict a new subject's outcomes about equally well."]
    runner_up = ranked.iloc[1]
    return [
        f"{close[0]} predicts a new subject's outcomes best, by {-runner_up['elpd_diff']:.1f} in elpd_loo "
        f"(standard error {runner_up['elpd_diff_se']:.1f}) over {runner_up.name}."
    ]


def _distortion(comparison: Comparison) -> list[str]:
    """The best joint model's total effects against those of the best model that ignores the visits."""
    usable = list(comparison.index[comparison["converged"]])
    counts = {
        name
        for name in usable
        if any(x.calls("visit_count") for x in comparison.fits[name].posterior.recipe.factors.values())
    }
    joint = [name for name in usable if comparison.fits[name].spec.association]
    plain = [name for name in usable if name not in joint and name not in counts]
    if not joint or not plain:
        return []
    totals = comparison.estimates[comparison.estimates["parameter"].str.startswith("total[")].set_index("parameter")
    ours, theirs = (totals[totals["model"] == name] for name in (joint[0], plain[0]))
    shifts = ((theirs["mean"] - ours["mean"]) / ours["sd"]).replace([np.inf, -np.inf], np.nan).dropna()
    if shifts.empty:
        return []
    if (large := shifts[shifts.abs() > 0.5]).empty:
        return [
            (
                f"Ignoring the visits moves no total effect by more than half a "
                f"posterior SD ({plain[0]} against {joint[0]})."
            )
        ]
    return [
        f"Ignoring the visits moves {name} by {abs(shift):.1f} posterior SDs: "
        f"{theirs.loc[name, 'mean']:.3g} in {plain[0]}, "
        f"against {ours.loc[name, 'mean']:.3g} in {joint[0]}."
        for name, shift in large.items()
    ]


def _doubts(table: pd.DataFrame, fits: Mapping[str, Fit]) -> list[str]:
    doubts = {
        "Did NOT converge, so do not rely on them": ~table["converged"],
        f"Some subjects have Pareto k above {MAX_PARETO_K}, so elpd_loo may be too high": table["high_k"] > 0,
        "The outcome is a covariate, so only RMSE and MAD are given": table["elpd_loo"].isna(),
        "Has warnings, which its summary shows": pd.Series({name: bool(x.warnings) for name, x in fits.items()}),
    }
    found = [f"{text}: {listing(marked.index[marked], 20)}." for text, marked in doubts.items() if marked.any()]
    if len({bool(fit.spec.terminal) for fit in fits.values()}) > 1:
        found.append(
            "Models with a terminal event predict the outcomes knowing how follow-up ended, and others do not."
        )
    if any(fit.spec.association for fit in fits.values()):
        found.append("Compare total effects: a joint model's longitudinal[…] coefficient is only the direct part.")
    return found
