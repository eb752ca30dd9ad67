"""Dates written as text. Day and month are told apart by the data or by the spec, never by a guess."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from tfp_joint.data.column import days_of
from tfp_joint.errors import DataError

_CLOCK = r"(?:[ t,:]+\d{1,2}:\d\d.*)"
DATE = (
    r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-/. ]*[a-z]{3,9}[-/., ]*\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{2,4})"
    rf"{_CLOCK}?"
)
COMPACT_DATE = r"(?:1[89]|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"


def looks_numeric(form: str) -> bool:
    """Whether dates in this format could be taken for numbers."""
    return bool(re.fullmatch(r"(%[YymdjHMS])+(\.(%[YymdjHMS])+)?", form))


def fit_format(text: pd.Series, form: str) -> pd.Series:
    """The cells that are dates in this format, with a lost leading zero put back; the others are empty."""
    if looks_numeric(form):
        width = len(pd.Timestamp(0).strftime(form))
        text = text.where(text.str.len().isin([width, width - (not form.startswith("%Y"))])).str.pad(
            width, fillchar="0"
        )
    return text.where(pd.to_datetime(text, format=form, errors="coerce", utc=True).notna())


def is_placeholder(days: np.ndarray) -> np.ndarray:
    """Whether each date is one that databases write for none: around 1900-01-01, or from 2200 on."""
    first, last, far = days_of(["1899-12-30", "1900-01-01", "2200-01-01"])
    return np.asarray((days >= first) & (days <= last) | (days >= far))


def read_dates(
    name: str,
    text: pd.Series,
    present: np.ndarray,
    given: str | None,
    sample: pd.Series,
    cite: Callable[[np.ndarray], str],
) -> np.ndarray:
    """Days since 1970.

    Args:
        name: The column.
        text: Its distinct cells.
        present: Those that must be read.
        given: The spec's `date_format`.
        sample: Cells from the whole sheet, whose dates may show the order where this column's do not.
        cite: Quotes some of `text`, with the rows that hold them.
    """
    readings = {day_first: _read(text, given, day_first) for day_first in (True, False)}
    orders = [order for order, days in readings.items() if not np.isnan(days[present]).any()]
    if not orders:
        unread = min((np.isnan(days) & present for days in readings.values()), key=np.sum)
        raise DataError(
            f"The column '{name}' has dates that cannot be read {f'as {given}' if given else 'like the rest'}: "
            f'{cite(unread)}. Correct them, write years in full, or set `data.date_format`, such as "%d/%m/%y".'
        )
    if len(orders) == 2 and (differ := (readings[True] != readings[False]) & present).any():
        others = sample[sample.str.lower().str.fullmatch(DATE)]
        failed = {order: np.isnan(_read(others, None, order)) for order in orders}
        orders = [order for order in orders if not (failed[order] & ~failed[not order]).any()]
        if len(orders) != 1:
            raise DataError(
                f"The column '{name}' has ambiguous dates, such as {cite(differ)}: the day or the month could be "
                'first. Set `data.date_format`, such as "%d/%m/%Y" or "%m/%d/%Y".'
            )
    days = readings[orders[0]]
    # A spreadsheet set to the other order converts the dates that it can, swapped, and leaves the rest as text.
    iso = text.str.match(r"\d{4}-\d\d-\d\d").to_numpy(bool)
    late = np.asarray(pd.to_datetime(days[present], unit="D").day > 12)
    if (
        late.any()
        and not late.all()
        and (late != iso[present]).all()
        and not text[present].str.contains("[A-Za-z]{3}").any()
    ):
        raise DataError(
            f"The column '{name}' looks half converted by a spreadsheet: days after the 12th are text, and the others "
            f"are dates, whose day and month are probably swapped: {cite(present & iso)}. Import the column as text."
        )
    if "%y" in (given or "") and (future := present & (days > days_of([pd.Timestamp.now()])[0])).any():
        raise DataError(
            f"The column '{name}' has two-digit years that would be in the future: {cite(future)}. Write years in full."
        )
    return days


def _read(text: pd.Series, given: str | None, day_first: bool) -> np.ndarray:
    """Days since 1970, or NaN. ISO dates are always understood; others follow `given`, or else `day_first`."""
    text = text.str.replace(r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$", r"\1", regex=True)
    iso = text.str.match(r"\d{4}-\d\d-\d\d").to_numpy(bool) & ("%Y-%d" not in (given or ""))
    days = days_of(pd.to_datetime(text.where(iso), format="ISO8601", errors="coerce")).copy()
    others = text[~iso]
    if given:
        days[~iso] = days_of(pd.to_datetime(others, format=given, errors="coerce"))
        return days
    # pandas would infer the order for each cell alone, and so swap day and month wherever it could.
    date = others.str.replace(_CLOCK + "$", "", regex=True, case=False)
    date = date.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True).str.replace(r"[-/., ]+", " ", regex=True)
    found = np.full(len(others), np.nan)
    for form in ("%Y %m %d", "%d %m %Y" if day_first else "%m %d %Y", "%d %b %Y", "%b %d %Y"):
        found = np.fmax(found, days_of(pd.to_datetime(date.str.strip(), format=form, errors="coerce")))
    clock = others.str.replace(r"^.*?(?:[ Tt,:]+(\d{1,2}:\d\d.*))?$", r"1970-01-01 \1", regex=True)
    days[~iso] = found + days_of(pd.to_datetime(clock, format="mixed", errors="coerce"))
    return days
