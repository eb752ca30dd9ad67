"""What the cells of a column mean: numbers, dates or labels. Nothing ambiguous is guessed."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from tfp_joint.data.column import Column, as_text, days_of, spread
from tfp_joint.data.dates import DATE, fit_format, looks_numeric, read_dates
from tfp_joint.data.reading import MISSING, Sheet, fold, tidy
from tfp_joint.errors import DataError, listing
from tfp_joint.spec import Data

DAYS = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0, "hours": 1 / 24}

_SAMPLE = 2_000  # rows of each column that show how the sheet writes numbers and dates
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:MARK\d{3})+"


@dataclass
class Cells:
    """Interprets the columns of one sheet.

    Attributes:
        witnesses: The columns that may show how another writes its numbers and dates. Only those that the
            model uses can be trusted to: elsewhere `1,2` may be a list, and `2.1` a version.
        notes: Spellings that were taken as one label, by column.
    """

    sheet: Sheet
    settings: Data
    witnesses: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)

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
        return Column(spread(np.where(merged < 0, np.nan, merged), codes), "label", tuple(levels))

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

        def cite(faulty: np.ndarray) -> str:
            rows = used[spread(faulty, codes[used]) == 1]
            return f"{listing(map(repr, text[faulty]), 3)}, in {self.sheet.rows(rows)}"

        if not labels:
            form = self.settings.date_format
            if form and looks_numeric(form):
                dates = fit_format(text, form)
                if 2 * counts[dates.notna()].sum() > counts.sum():
                    return Column(
                        spread(read_dates(name, dates.fillna(text), present, form, self._sample, cite), codes), "date"
                    )
            numbers = _stored_numbers(uniques)
            written = np.isnan(numbers)
            numbers[written] = self._numbers(name, text[written], present[written])
            is_number = ~np.isnan(numbers)
            if not is_number[present].all():
                is_date = lower.str.fullmatch(DATE).to_numpy(bool)
                if form:
                    is_date = is_date | fit_format(text, form).notna().to_numpy()
                if is_date[present].all():
                    days = read_dates(name, text.where(is_date), present, form, self._sample, cite)
                    return Column(spread(days, codes), "date")
                readable, what = max((is_number, "numbers"), (is_date, "dates"), key=lambda x: counts[x[0]].sum())
                if readable[present].any():
                    raise DataError(
                        f"The column '{name}' holds {what}, but also {cite(present & ~readable)}. Correct or empty "
                        f"those cells; or, if the column is a category, write C({name})."
                    )
            elif not categorical or present.sum() <= 2:  # as a category, two numbers would give the same model
                return Column(spread(numbers, codes))
        positions, levels = _levels(text.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True), counts, order)
        if others := [
            repr(x) for x in text[present & ~text.isin(levels)] if tidy(x) not in levels and not x[:1].isdigit()
        ]:
            self.notes[name] = f"{name}: taken as other spellings of a commoner label: {listing(others)}."
        return Column(spread(positions, codes), "label", levels)

    def _typed(self, cells: pd.Series) -> Column | None:
        if pd.api.types.is_datetime64_any_dtype(cells):
            return Column(days_of(cells), "date")
        if pd.api.types.is_timedelta64_dtype(cells):
            return Column((cells / pd.Timedelta(days=DAYS[self.settings.time_unit])).to_numpy(float))
        if pd.api.types.is_numeric_dtype(cells) and not looks_numeric(self.settings.date_format or ""):
            if cells.dtype.kind == "f" and cells.dtype.itemsize < 8:  # so that a stored 6.1 is not below 6.1
                return Column(cells.to_numpy("float32", na_value=np.nan).astype(str).astype(float))
            return Column(cells.to_numpy(float, na_value=np.nan))
        return None

    @cached_property
    def _sample(self) -> pd.Series:
        """Text cells from all over the witnesses."""
        some = self.sheet.cells[self.witnesses].iloc[:: max(1, len(self.sheet.cells) // _SAMPLE)]
        return pd.Series(sorted({x.strip() for x in some.to_numpy(object).ravel() if isinstance(x, str)}), dtype="str")

    def _numbers(self, name: str, text: pd.Series, present: np.ndarray) -> np.ndarray:
        """NaN where a cell is not a number."""
        plain = text.str.lower().replace({"true": "1", "false": "0"}).str.replace("−", "-")
        plain = plain.str.replace("[\u00a0\u2009\u202f]", " ", regex=True)  # the spaces that group digits
        mark = self.settings.decimal or self._decimal_mark(name, plain[present])
        grouped = plain.str.fullmatch(_GROUPED.replace("MARK", f"[ '’{_other(mark)}]") + rf"(?:\{mark}\d*)?")
        unclear = plain.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}\{_other(mark)}\d{{3}}").to_numpy(bool) & present
        if grouped.any():
            plain = plain.mask(grouped, plain[grouped].str.replace(f"[ '’{_other(mark)}]", "", regex=True))
        valid = plain.str.fullmatch(rf"[-+]?(?:(?:\d+\{mark}?\d*|\{mark}\d+)(?:e[-+]?\d+)?|inf)")
        plain = plain.where(valid).str.replace(mark, ".").str.removeprefix("+")
        numbers = np.asarray(plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))
        rest = np.abs(numbers[present & ~unclear & ~np.isnan(numbers)])
        if (
            unclear.any()
            and len(rest)
            and not self.settings.decimal
            and np.abs(numbers[unclear]).min() > 5 * rest.max()
        ):
            raise self._ambiguous(name, text[unclear].iloc[0])
        return numbers

    def _ambiguous(self, name: str, cell: str) -> DataError:
        return DataError(
            f"In the column '{name}' of {self.sheet.name}, '{cell}' could have decimals or thousands. Set "
            '`data.decimal` to the decimal mark, "." or ",", and write every cell with that mark.'
        )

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
                raise self._ambiguous(name, unclear.iloc[0])
        return max(shown, key=lambda mark: shown[mark])


def _stored_numbers(uniques: pd.Index) -> np.ndarray:
    """The cells that the file holds as numbers, to which no decimal mark applies; NaN for the rest."""
    if isinstance(uniques.dtype, pd.StringDtype):
        return np.full(len(uniques), np.nan)
    return np.array(
        [float(str(x) if isinstance(x, np.float32) else x) if isinstance(x, Real) else np.nan for x in uniques], float
    )


def _texts(uniques: pd.Index) -> pd.Series:
    if pd.api.types.is_integer_dtype(uniques):
        return pd.Series(uniques).astype("str")
    if not pd.api.types.is_string_dtype(uniques) or isinstance(uniques, pd.CategoricalIndex):
        uniques = pd.Index([as_text(x.decode() if isinstance(x, bytes) else x) for x in uniques], dtype="str")
    return pd.Series(uniques, dtype="str").str.strip()


def id_keys(ids: np.ndarray) -> pd.Series:
    """What ids that may be one subject's share, such as `007` and `7.0`, or `p1` and `P1`."""
    return pd.Series(ids, dtype="str").str.lower().str.replace(r"^0*(\d+?)(?:\.0+)?$", r"\1", regex=True)


def label_key(label: str) -> str:
    """What two spellings of one label share."""
    return fold(label).removesuffix(".")


def _levels(text: pd.Series, counts: np.ndarray, order: list[str] | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each text's position among the levels. Spellings that differ in case, spaces or a full stop are one level."""
    table = pd.DataFrame({"text": text, "count": counts})[counts > 0].sort_values(
        ["count", "text"], ascending=[False, True]
    )
    spelling = {label_key(x): tidy(x) for x in table["text"][::-1]}
    rank = {label_key(x): position for position, x in enumerate(order or ())}

    def natural(key: str) -> list[object]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", key))]

    keys = sorted(spelling, key=lambda key: (rank.get(key, 0), natural(key), key))
    position = {key: i for i, key in enumerate(keys)}
    return np.array([position.get(label_key(x), np.nan) for x in text], float), tuple(spelling[key] for key in keys)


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
