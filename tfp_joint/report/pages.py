"""The report of a fit, and that of a comparison."""

import json
from functools import partial
from pathlib import Path

import pandas as pd

from tfp_joint.analysis.comparison import Comparison
from tfp_joint.errors import JointModelError
from tfp_joint.report import charts, findings
from tfp_joint.report.figures import SECTIONS, Gallery
from tfp_joint.report.html import Item, image, table, write_page
from tfp_joint.results.fit import Fit
from tfp_joint.spec import dump_spec

_CRITERIA = (
    "Higher is better for lpml and elpd_loo, and lower for the rest. elpd_loo "
    "measures how well a new subject's outcomes "
    "are predicted from their visit times. RMSE and MAD are in-sample, so they reward a process for joining the dots."
)


def _names_subjects(fit: Fit) -> bool:
    return any(fit.spec.data.subject.casefold() == name.casefold() for name, _ in fit.posterior.cohort.columns)


def write_report(fit: Fit, path: Path, *, figures: bool, identify: bool) -> Path:
    """See `Fit.report`."""
    if _names_subjects(fit) and not identify:
        raise JointModelError(
            "The model's terms use the subject ids, so a report would show them. Allow that with --identify."
        )
    gallery, spec = Gallery(fit, identify), fit.spec
    drawn = {heading: [x for name in names if (x := gallery.find(name))] for heading, names in SECTIONS.items()}
    effects, versions = gallery.effects, json.loads(fit.datatree.attrs["library_versions"])
    tables = {
        "The cohort": [table(findings.cohort_table(gallery)), *[Item("list", fit.notes)] * bool(fit.notes)],
        "Estimates": [
            table(x, *about)
            for x, *about in (
                (
                    effects.covariates,
                    "Effects on the outcome",
                    "Averaged over the cohort. The total is what to report; none is causal.",
                ),
                (
                    effects.visits,
                    "Visits",
                    "Hazard ratios are at the median gap. Above one, the next visit comes sooner.",
                ),
                (
                    effects.terminal,
                    "Terminal event",
                    "Each with the others held still. Above one, the event comes sooner.",
                ),
                (
                    fit.summary().reset_index(),
                    "Parameters",
                    "Posterior mean, SD and 95% interval, and the sampler's diagnostics.",
                ),
            )
            if len(x)
        ],
        "Does the model fit?": [table(fit.criteria().iloc[:8].to_frame().T, "Criteria", _CRITERIA)],
        "Did the sampler work?": [Item("list", str(fit.diagnostics).splitlines())],
    }
    sections = {
        "Findings": [
            Item("list", list(findings.findings(gallery))),
            *(Item("caution", x) for x in findings.cautions(gallery)),
        ],
        **{heading: [*tables[heading], *map(image, drawn[heading])] for heading in SECTIONS},
        "How it was fitted": [
            Item("code", dump_spec(spec) if identify else findings.shareable_spec(spec), "Spec"),
            table(pd.DataFrame(fit.priors.items(), columns=["parameter", "prior"]), "Priors"),
            Item(
                "code",
                ", ".join(f"{name} {x}" for name, x in versions.items()).replace(", numpy", ",\nnumpy"),
                "Versions",
            ),
        ],
    }
    if not fit.diagnostics.passed:  # before anything that it casts doubt on
        sections["Findings"].insert(0, sections["Findings"].pop(1))
    others = " and visit times" * bool(spec.visits) + " and a terminal event" * bool(spec.terminal)
    title = f"{'Joint' if others else 'Mixed'} model of {gallery.outcome}{others}"
    written = write_page(title, sections, path, str if identify else partial(findings.without_identifiers, spec=spec))
    for chart in [x for found in drawn.values() for x in found] if figures else ():
        chart.save(path.parent / "figures")
    return written


def write_comparison(comparison: Comparison, path: Path) -> Path:
    """See `Comparison.save`."""
    fit, ranked = next(iter(comparison.fits.values())), comparison.dropna(subset="elpd_diff")
    margin, joint = (
        2 * ranked["elpd_diff_se"],
        {name: int(bool(x.spec.association)) for name, x in comparison.fits.items()},
    )
    behind = {"mean": ranked["elpd_diff"], "q2.5": ranked["elpd_diff"] - margin, "q97.5": ranked["elpd_diff"] + margin}
    ranking = (
        pd.DataFrame(behind).reset_index(names="label").assign(panel="Difference in elpd_loo from the best", null=0)
    )
    totals = comparison.with_gee().loc[lambda x: x["parameter"].str.startswith("total[")]
    totals = totals[totals["parameter"].isin(totals["parameter"].unique()[:12])].rename(
        columns={"parameter": "panel", "model": "label"}
    )
    height = 0.9 + 0.28 * len(comparison)
    rows = -(-totals["panel"].nunique() // 2)
    drawn = [
        image(
            charts.Chart(
                name,
                title,
                caption,
                x.assign(colour=x["label"].map(lambda name: joint.get(name, 2))),
                charts.forest(),
                size,
            )
        )
        for name, title, caption, x, size in (
            (
                "ranking",
                "Prediction",
                "With two standard errors each way. Joint models are in orange.",
                ranking,
                height,
            ),
            ("totals", "Total effects", "Posterior means and 95% intervals.", totals, height * rows),
        )
        if len(x)
    ]
    sections = {
        "Findings": [Item("list", comparison.findings)],
        "Side by side": [
            table(comparison.brief(), "Criteria", _CRITERIA),
            *drawn,
            table(comparison.side_by_side(), "Estimates", "Posterior means, with SDs in brackets."),
        ],
    }
    if any(map(_names_subjects, comparison.fits.values())):
        sections["Side by side"] = sections["Side by side"][:1]
    return write_page(
        f"Models of {fit.spec.longitudinal.outcome} compared",
        sections,
        path,
        partial(findings.without_identifiers, spec=fit.spec),
    )
