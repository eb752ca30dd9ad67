"""What the cells of a column mean: numbers, dates or labels. Nothing ambiguous is guessed."""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tfp_joint.data.reading import Sheet, fold, tidy
from tfp_joint.errors import DataError, listing
from tfp_joint.spec import Data

DAYS = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0, "hours": 1 / 24}
MISSING = ("", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null")

_SAMPLE = 2_000  # rows of each column that show how the sheet writes numbers and dates
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:MARK\d{3})+"
_DATE = (
    r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-/. ]*[a-z]{3,9}[-/., ]*\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{2,4})"
    r"(?:[ t,:]+\d{1,2}:\d\d.*)?"
)


class Column(NamedTuple):
    """Floats, with NaN for an empty cell: numbers, days since 1970, or positions in `levels`."""

    values: np.ndarray
    kind: Literal["number", "date", "label"] = "number"
    levels: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> "Column":
        """The same column at other rows."""
        return self._replace(values=self.values[rows])

    def to_pandas(self) -> object:
        """The values as pandas would hold them."""
        if self.kind == "label":
            return pd.Categorical.from_codes(np.nan_to_num(self.values, nan=-1).astype(int), self.levels)
        return pd.to_datetime(np.round(self.values * 86_400), unit="s") if self.kind == "date" else self.values


def as_text(value: object) -> str:
    """A cell as a label. A spreadsheet's 7.0 is 7."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else tidy(value)


def days_of(dates: object) -> np.ndarray:
    """Days since 1970, by the clock on the wall."""
    index = pd.DatetimeIndex(dates).tz_localize(None).as_unit("us")
    return np.asarray((index - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1), float)


@dataclass
class Cells:
    """Interprets the columns of one sheet."""

    sheet: Sheet
    settings: Data

    def ids(self, name: str) -> Column:
        """Subject ids, which are always text: `007` is not `7`."""
        codes, uniques = pd.factorize(self.sheet.cells[name])
        text = _texts(uniques)
        merged, levels = pd.factorize(text.where(~text.str.lower().isin(MISSING)), sort=True)
        alike = levels[levels.str.lower().duplicated(keep=False)]
        if len(alike):
            raise DataError(
                f"{self.sheet.name} has ids that differ only in letter case: {listing(sorted(alike, key=fold), 4)}. "
                "Spell each subject's id in one way, and give different subjects different ids."
            )
        return Column(_spread(np.where(merged < 0, np.nan, merged), codes), "label", tuple(levels))

    def column(self, name: str, used: np.ndarray, *, labels: bool = False) -> Column:
        """A column over all rows, of the kind that the cells at `used` show. Other cells may be anything."""
        cells = self.sheet.cells[name]
        if not labels and (typed := self._typed(cells)) is not None:
            return typed
        codes, uniques = pd.factorize(cells)
        text = _texts(uniques)
        lower = text.str.lower()
        counts = np.bincount(codes[used] + 1, minlength=len(text) + 1)[1:] * ~lower.isin(MISSING).to_numpy()
        present = counts > 0
        categorical = isinstance(cells.dtype, pd.CategoricalDtype)
        order = list(_texts(cells.cat.categories)) if categorical else None

        if not labels:
            numbers = self._numbers(name, text, present) if not self._dates_are_digits(lower) else text.map({})
            is_number = ~np.isnan(np.asarray(numbers, float))
            if is_number[present].all():
                if not categorical or present.sum() <= 2:
                    return Column(_spread(np.asarray(numbers, float), codes))
            else:
                is_date = lower.str.fullmatch(_DATE).to_numpy(bool) | self._dates_are_digits(lower)
                if is_date[present].all():
                    return Column(_spread(self._dates(name, text.where(is_date), present, codes), codes), "date")
                readable, what = max((is_number, "numbers"), (is_date, "dates"), key=lambda x: counts[x[0]].sum())
                if readable[present].any():
                    stray = present & ~readable
                    raise DataError(
                        f"The column '{name}' holds {what}, but also {listing(map(repr, text[stray]), 3)}, in "
                        f"{self.sheet.rows(used[stray[codes[used]] & (codes[used] >= 0)])}. Correct or empty "
                        f"those cells; or, if the column is a category, write C({name})."
                    )
        positions, levels = _levels(text, counts, order)
        return Column(_spread(positions, codes), "label", levels)

    def _typed(self, cells: pd.Series) -> Column | None:
        if pd.api.types.is_datetime64_any_dtype(cells):
            return Column(days_of(cells), "date")
        if pd.api.types.is_timedelta64_dtype(cells):
            return Column((cells / pd.Timedelta(days=DAYS[self.settings.time_unit])).to_numpy(float))
        if pd.api.types.is_numeric_dtype(cells) and self.settings.date_format != "%Y%m%d":
            return Column(cells.to_numpy(float, na_value=np.nan))
        return None

    def _dates_are_digits(self, text: pd.Series) -> bool:
        if self.settings.date_format != "%Y%m%d":
            return False
        return bool(text[~text.isin(MISSING)].str.fullmatch(r"(?:1[89]|20)\d\d[01]\d[0-3]\d").all())

    @cached_property
    def _sample(self) -> pd.Series:
        """Text cells from all over the sheet."""
        some = self.sheet.cells.iloc[:: max(1, len(self.sheet.cells) // _SAMPLE)].select_dtypes(["object", "str"])
        return pd.Series([x.strip() for x in pd.unique(some.to_numpy().ravel()) if isinstance(x, str)], dtype="str")

    def _numbers(self, name: str, text: pd.Series, present: np.ndarray) -> np.ndarray:
        """NaN where a cell is not a number."""
        plain = text.str.lower().replace({"true": "1", "false": "0"}).str.replace("−", "-")
        mark = self.settings.decimal or self._decimal_mark(name, plain[present])
        grouped = plain.str.fullmatch(_GROUPED.replace("MARK", f"[ '’{_other(mark)}]") + rf"(?:\{mark}\d*)?")
        if grouped.any():
            plain = plain.mask(grouped, plain[grouped].str.replace(f"[ '’{_other(mark)}]", "", regex=True))
        valid = plain.str.fullmatch(rf"[-+]?(?:(?:\d+\{mark}?\d*|\{mark}\d+)(?:e[-+]?\d+)?|inf)")
        plain = plain.where(valid).str.replace(mark, ".").str.removeprefix("+")
        return np.asarray(plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))

    def _decimal_mark(self, name: str, text: pd.Series) -> str:
        """The mark that the column shows or, where it has only the likes of 1,234, that the sheet shows."""
        shown = _marks_shown(text)
        if not any(shown.values()):
            unclear = text[text.str.fullmatch(_GROUPED.replace("MARK", "[.,]"))]
            if unclear.empty:
                return "."
            shown = _marks_shown(self._sample)
            if not shown[","] and not unclear.str.contains(",").any() and self.sheet.separator != ";":
                return "."
            if all(shown.values()) or not any(shown.values()):
                raise DataError(
                    f"In the column '{name}' of {self.sheet.name}, '{unclear.iloc[0]}' could have decimals or "
                    'thousands. Set `data.decimal` to the decimal mark: "." or ",".'
                )
        return max(shown, key=lambda mark: shown[mark])

    def _dates(self, name: str, text: pd.Series, present: np.ndarray, codes: np.ndarray) -> np.ndarray:
        given = self.settings.date_format
        readings = {order: _read_dates(text, given, order) for order in (True, False)}
        complete = {order: days for order, days in readings.items() if not np.isnan(days[present]).any()}
        if not complete:
            unread = min((np.isnan(days) & present for days in readings.values()), key=np.sum)
            raise DataError(
                f"The column '{name}' has dates that cannot be read {f'as {given}' if given else 'like the rest'}: "
                f"{listing(map(repr, text[unread]), 3)}, in {self.sheet.rows(np.flatnonzero(_spread(unread, codes) == 1))}"
                '. Correct them, write years in full, or set `data.date_format`, such as "%d/%m/%y".'
            )
        differ = (readings[True] != readings[False]) & present
        if len(complete) == 2 and differ.any():
            others = self._sample[self._sample.str.lower().str.fullmatch(_DATE)]
            unread_elsewhere = {order: np.isnan(_read_dates(others, None, order)) for order in complete}
            complete = {k: v for k, v in complete.items() if not (unread_elsewhere[k] & ~unread_elsewhere[not k]).any()}
            if len(complete) != 1:
                raise DataError(
                    f"In the column '{name}' of {self.sheet.name}, dates such as '{text[differ].iloc[0]}' are ambiguous: "
                    'the day or the month could be first. Set `data.date_format`, such as "%d/%m/%Y" or "%m/%d/%Y".'
                )
        return next(iter(complete.values()))


def _texts(uniques: pd.Index) -> pd.Series:
    if pd.api.types.is_integer_dtype(uniques):
        return pd.Series(uniques).astype("str")
    if not pd.api.types.is_string_dtype(uniques) or isinstance(uniques, pd.CategoricalIndex):
        uniques = pd.Index([as_text(x.decode() if isinstance(x, bytes) else x) for x in uniques], dtype="str")
    return pd.Series(uniques, dtype="str").str.strip()


def _spread(by_unique: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.append(np.asarray(by_unique, float), np.nan)[codes]


def _levels(text: pd.Series, counts: np.ndarray, order: list[str] | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each text's position among the levels. Spellings that differ in case or spacing take the commonest."""
    table = pd.DataFrame({"text": text, "count": counts})[counts > 0].sort_values(
        ["count", "text"], ascending=[False, True]
    )
    spelling = {fold(x): tidy(x) for x in table["text"][::-1]}
    rank = {fold(x): position for position, x in enumerate(order or ())}

    def natural(key: str) -> list[object]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", key))]

    keys = sorted(spelling, key=lambda key: (rank.get(key, 0), natural(key), key))
    position = {key: i for i, key in enumerate(keys)}
    return np.array([position.get(fold(x), np.nan) for x in text], float), tuple(spelling[key] for key in keys)


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _marks_shown(text: pd.Series) -> dict[str, int]:
    """How many cells can only be read with each decimal mark."""
    shown = {".": 0, ",": 0}
    for mark in shown:
        some = text[text.str.contains(mark, regex=False)]
        decimal = some.str.fullmatch(
            rf"[-+]?(?:\d*|\d{{1,3}}(?:[ '’{_other(mark)}]\d{{3}})+)\{mark}\d+(?:[eE][-+]?\d+)?"
        )
        thousands = some.str.fullmatch(_GROUPED.replace("MARK", rf"\{mark}"))
        shown[mark] += int((decimal & ~thousands).sum())
        shown[_other(mark)] += int((thousands & ~decimal).sum())
    return shown


def _read_dates(text: pd.Series, given: str | None, day_first: bool) -> np.ndarray:
    """Days since 1970, or NaN. ISO dates are always understood; others follow `given`, or `day_first`."""
    text = text.str.replace(r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$", r"\1", regex=True)
    iso = text.str.match(r"\d{4}-\d\d-\d\d").to_numpy(bool) & (given is None or not given.startswith("%Y-%d"))
    days = days_of(pd.to_datetime(text.where(iso), format="ISO8601", errors="coerce")).copy()
    others = text.where(~iso).dropna()
    # One format for each pattern of digits and punctuation, so that a time of day may come and go.
    for _, group in others.groupby(
        others.str.replace(r"\d+", "0", regex=True).str.replace(r"\p{L}{3,}", "a", regex=True)
    ):
        formats = [given] if given else _formats(group, day_first)
        for form in formats:
            found = days_of(pd.to_datetime(group, format=form, errors="coerce"))
            where = text.index.get_indexer(group.index)
            days[where] = np.where(np.isnan(days[where]), found, days[where])
    return days


def _formats(text: pd.Series, day_first: bool) -> list[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = {guess_datetime_format(x, dayfirst=day_first and not x[:4].isdigit()) for x in text[:20]}
    wrong_order = r"^%m.%d" if day_first else r"^%d.%m"
    forms = {form for form in guesses if form and "%Y" in form and "%d" in form and not re.match(wrong_order, form)}
    return sorted(forms | {f.replace("%b", "%B") for f in forms} | {f.replace("%B", "%b") for f in forms})
