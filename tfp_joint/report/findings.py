"""A fit's findings and its cohort, in words that are safe to pass around."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint.data import Cohort
from tfp_joint.report.figures import Gallery
from tfp_joint.results.tables import precision
from tfp_joint.spec import Spec, dump_spec

ACUTE = 3.3  # the z score past which residuals are said to follow the preceding gap
WITHHELD = "(withheld)"


def _estimate(row: Any) -> str:
    form = precision(row["mean"], 10 * row["sd"])
    return f"{row['mean']:{form}} (95% interval {row['q2.5']:{form}} to {row['q97.5']:{form}})"


def _clear(row: Any) -> bool:
    return bool(row["q2.5"] * row["q97.5"] > 0)


def findings(gallery: Gallery) -> Iterator[str]:
    """The answer, a sentence or two at a time."""
    outcome, effects, visits = gallery.outcome, gallery.effects.covariates, gallery.effects.visits.set_index("quantity")
    if "outcome of frequent attenders" in visits.index:
        row = visits.loc["outcome of frequent attenders"]
        verdict = (
            "How often subjects come is linked to"
            if _clear(row)
            else "There is no clear link between how often subjects come and"
        )
        yield (
            f"{verdict} their {outcome}. Frequent attenders (90th percentile) "
            f"differ from infrequent ones (10th) with the "
            f"same covariates by {_estimate(row)}. The estimates here allow for such a link."
        )
    else:
        yield (
            "This model takes the timing of visits to say nothing about the "
            "outcome. If sicker subjects come more often, "
            "its estimates may be biased: compare it with a joint model."
        )
    for (name, contrast), rows in effects.groupby(["covariate", "contrast"], sort=False):
        kinds = rows.set_index("effect")
        total, parts = kinds.loc["total"], ""
        if "indirect" in kinds.index and _clear(kinds.loc["indirect"]):
            direct, indirect = (
                format(kinds.loc[x, "mean"], precision(total["mean"], 10 * total["sd"])) for x in ("direct", "indirect")
            )
            parts = (
                f" That is the total: {direct} directly, which is what its coefficient "
                f"shows, and {indirect} through the visit rate."
            )
        doubt = "" if _clear(total) else ", which is compatible with no effect"
        yield (
            f"{name.partition('[T.')[0]}, {contrast}: {outcome} differs on average by {_estimate(total)}{doubt}.{parts}"
        )
    if "median gap" in visits.index:
        yield f"A typical subject's median time between visits is {_estimate(visits.loc['median gap'])}."
    for _, row in gallery.effects.terminal.iterrows():
        yield f"Terminal event, {row['quantity']}, {row['contrast']}: {_estimate(row)}."


def cautions(gallery: Gallery) -> Iterator[str]:
    """What may mislead."""
    fit, (by_gap, score) = gallery.fit, gallery.by_gap
    if not fit.diagnostics.passed:
        yield str(fit.diagnostics)
    yield from fit.warnings
    if abs(score) > ACUTE:
        yield (
            f"Visits seem to respond to passing changes: after the shortest gaps (about {by_gap['gap'].iloc[0]:.2g}), "
            f"{gallery.outcome} differs from the subject's own level by "
            f"{by_gap['mean'].iloc[0]:.2g}, and after the longest by "
            f"{by_gap['mean'].iloc[-1]:.2g} (z = {score:.1f}). A constant frailty "
            f"does not correct for that, whatever the "
            "association shows. Check that the trend over time is flexible "
            "enough, and consider merging clustered visits "
            "with `data.min_gap`."
        )


def cohort_table(gallery: Gallery) -> pd.DataFrame:
    """Counts, and medians with quartiles. Covariates are at the first visit; dates are left out."""
    cohort: Cohort = gallery.cohort
    first = np.searchsorted(cohort.subject, np.arange(len(cohort.ids)))

    def quartiles(values: np.ndarray) -> str:
        return "{1:,.4g} ({0:,.4g} to {2:,.4g})".format(*np.nanquantile(values, [0.25, 0.5, 0.75]))

    rows = {
        "Subjects": f"{len(cohort.ids):,}",
        "Visits": f"{cohort.opens_visit.sum():,}",
        "Measurements": f"{cohort.measured.sum():,}",
        "Visits per subject": quartiles(np.bincount(cohort.subject, cohort.opens_visit)),
        "Follow-up per subject": quartiles(np.bincount(cohort.subject, cohort.gap)),
        "Gap between visits": quartiles(cohort.scales.gaps),
        gallery.outcome: quartiles(cohort.outcome),
    }
    for index, cause in enumerate(gallery.fit.spec.terminal, 1):
        assert cohort.ending is not None
        rows[f"Subjects with {cause.name or 'the terminal event'}"] = f"{(cohort.ending.cause == index).sum():,}"
    read = {name for x in gallery.fit.posterior.recipe.factors.values() for name in x.columns()}
    for (name, _), column in cohort.columns.items():
        counts = pd.Series(column.take(first).to_pandas()).value_counts(sort=False).sort_index()
        if name not in read or column.kind == "date" or len(counts) < 2:
            continue
        if column.kind == "label" or len(counts) == 2:
            shown = {x if isinstance(x, str) else f"{x:g}": n for x, n in counts.head(20).items() if n}
            rows |= {f"{name} = {x}": f"{n:,} ({n / len(first):.0%})" for x, n in shown.items()}
        else:
            rows[f"{name} at the first visit"] = quartiles(column.values[first])
    return pd.DataFrame({"": list(rows), "Count, or median (quartiles)": list(rows.values())})


def without_identifiers(text: str, spec: Spec) -> str:
    """Our own text, less the ids that notes list, a filter that may name some, and calendar dates."""
    if spec.data.where and spec.data.subject.casefold() in spec.data.where.casefold():
        text = text.replace(spec.data.where, WITHHELD)
    text = re.sub(r"(?s)^(.*?(?:: not used|: dropped [^:]*|are different subjects)): .*", rf"\1: {WITHHELD}.", text)
    return re.sub(r"\d{4}-\d\d-\d\d", WITHHELD, text)


def shareable_spec(spec: Spec) -> str:
    """The spec without its paths, which may name people, and without ids or dates."""
    where = spec.data.where and without_identifiers(spec.data.where, spec)
    return without_identifiers(dump_spec(spec.with_data(path=None, subjects=None, where=where)), spec)
