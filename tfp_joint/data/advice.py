"""Mistakes that fit cleanly and mislead."""

import ast
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tfp_joint.components import Scales
from tfp_joint.data.cells import id_keys
from tfp_joint.data.design import Design
from tfp_joint.data.plan import END
from tfp_joint.data.rows import Rows
from tfp_joint.errors import counted, listing
from tfp_joint.spec.terms import arguments_of


def warnings(
    rows: Rows, gap: np.ndarray, completed: np.ndarray, fixed: Design, slopes: Design, scales: Scales
) -> Iterator[str]:
    """A sentence or two for each, with what to change."""
    if rows.plan.spec.visits is not None:
        yield from _last_gaps(rows, gap, completed)
        if joined := rows.gaps_over_excluded_rows(gap):
            yield (
                f"{counted(joined, 'gap')} joined across rows that `where` left out, which are taken not to be "
                "visits. If they were visits, set `data.excluded_visits: all`, or the gaps are too long."
            )
    looking_back = [factor.label for _, factor in rows.plan.factors() if factor.calls("ever", "lag")]
    if looking_back and len(rows.other_visits):
        yield (
            f"{listing(dict.fromkeys(looking_back))} cannot see the values in the "
            f"{counted(len(rows.other_visits), 'row')} that `where` left out. To use those too, keep the rows and "
            "empty their outcome, or add the history to the table as a column."
        )
    numbers = id_keys(rows.ids)
    if len(alike := numbers[numbers.duplicated(keep=False)].sort_values()):
        yield f"Ids are text, so these are different subjects: {listing(rows.ids[alike.index], 6)}. Is that right?"
    yield from _slopes_without_means(fixed, slopes)
    yield from _windows(rows, scales)


def _last_gaps(rows: Rows, gap: np.ndarray, completed: np.ndarray) -> Iterator[str]:
    """If the gaps of a subject are alike, the last is the longest of n + 1 at most once in n + 1 times."""
    censored = (gap > 0) & ~completed
    count = np.bincount(rows.subject, completed)[rows.subject[censored]]
    longest = pd.Series(gap * completed).groupby(rows.subject).max().to_numpy()[rows.subject[censored]]
    last, chance = gap[censored][count >= 3], 1 / (count[count >= 3] + 1)
    longer = last > longest[count >= 3]
    if longer.sum() >= 10 and longer.mean() > max(0.25, 2 * chance.mean()):
        yield (
            f"The last gap, up to the end of follow-up, is longer than every completed one for {longer.mean():.0%} of "
            f"subjects with four visits or more (median {np.median(last):.3g}, against "
            f"{np.median(gap[completed]):.3g} for completed gaps). If visits stopped being recorded before "
            f"'{rows.plan.expressions[END].label}', the visit model is biased: set `data.follow_up_end` to "
            "when recording stopped."
        )


def _slopes_without_means(fixed: Design, slopes: Design) -> Iterator[str]:
    every = slice(None, None, max(1, len(fixed.matrix) // 20_000))
    means = fixed.matrix[every] - fixed.matrix[every].mean(0)
    for label, slope in zip(slopes.labels, slopes.matrix[every].T, strict=True):
        left = slope - slope.mean()
        if means.size:
            scaled = means / np.maximum(np.abs(means).max(0), 1e-300)
            left = left - scaled @ np.linalg.lstsq(scaled, left)[0]
        if left.std() > 0.01 * slope.std():
            yield (
                f"'{label}' has a random slope but no fixed effect, which forces the mean slope to zero. "
                "Add it to `longitudinal.covariates`."
            )


def _windows(rows: Rows, scales: Scales) -> Iterator[str]:
    calls = [call for _, factor in rows.plan.factors() for call in factor.calls("visit_count")]
    for window in sorted({ast.literal_eval(arguments_of(call)["window"]) for call in calls}):
        if window < scales.gap / 10:
            fault = f"far shorter than the median gap ({scales.gap:.3g}), so the count is nearly always zero"
        elif window > np.bincount(rows.subject, np.nan_to_num(rows.timeline.gap_after) * rows.timeline.opens).max():
            fault = "longer than any subject's follow-up, so it counts all earlier visits"
        else:
            continue
        yield f"The window of visit_count({window:g}) is {fault}. It is in the units of time: is that what you meant?"
