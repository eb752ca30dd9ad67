"""A file or a frame, as a sheet of named columns whose cells are not yet interpreted."""

import unicodedata
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.data import labelled
from tfp_joint.data.delimited import HEAD_ROWS, Delimited, read_delimited
from tfp_joint.errors import DataError, JointModelError, counted, listing, suggest

MISSING = ("", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null")

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TYPED_READERS = dict.fromkeys((".parquet", ".pq"), pd.read_parquet) | dict.fromkeys(
    labelled.READERS, labelled.read_labelled
)


def is_empty(cells: pd.Series) -> np.ndarray:
    """Whether each cell is blank, or says that it is missing."""
    if pd.api.types.is_numeric_dtype(cells):
        return np.asarray(cells.isna())
    return np.asarray(cells.isna() | cells.astype("str").str.strip().str.lower().isin(MISSING))


def fold(text: str) -> str:
    """The form in which names and labels are compared: letter case, width and spacing do not count."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def tidy(text: object) -> str:
    """`text` with single spaces, and accents in one Unicode form."""
    return " ".join(unicodedata.normalize("NFC", str(text)).replace("\ufeff", "").split())


@dataclass(frozen=True)
class Sheet:
    """A table. Its index numbers the rows as the user would: by line for a file, by label for a frame."""

    name: str
    cells: pd.DataFrame
    separator: str | None = None  # of a text file

    def find(self, name: str) -> str | None:
        """The header that `name` means: the same text, or else the only one that is alike."""
        for same in (tidy, fold):
            found = [header for header in self.cells.columns if same(header) == same(name)]
            if len(found) > 1:
                raise DataError(f"{self.name} has {len(found)} columns called '{name}'. Rename or remove one.")
            if found:
                return str(found[0])
        return None

    def rows(self, positions: np.ndarray) -> str:
        """`rows 7, 12 and 3 more of visits.csv`."""
        positions = np.unique(positions)
        rest = f" and {len(positions) - 5:,} more" if len(positions) > 5 else ""
        return f"row{'s' * (len(positions) > 1)} {listing(self.cells.index[positions[:5]])}{rest} of {self.name}"


def from_frame(frame: pd.DataFrame, name: str = "the frame") -> Sheet:
    """A pandas frame, with the named levels of its index as columns too."""
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"The data must be a pandas DataFrame or a path, not {type(frame).__name__}.")
    levels = {str(x): frame.index.get_level_values(x) for x in frame.index.names if x is not None and x not in frame}
    return _sheet(name, frame.assign(**levels))


def read_sheet(path: Path, subject: str | None, encoding: str | None = None, worksheet: str | None = None) -> Sheet:
    """Read a file by its extension. The header is the first row that has the column `subject`."""
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise DataError(f"{path} is past the limit of {limits.FILE_BYTES:,} bytes.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if suffix in _TYPED_READERS:
                table = from_frame(_TYPED_READERS[suffix](path), path.name).cells
                return _sheet(path.name, table.set_axis(range(1, len(table) + 1)))
            if suffix in _WORKBOOKS:
                return _read_workbook(path, subject, worksheet)
            text = read_delimited(path, encoding)
            return _below_header(path.name, text.grid, subject, text)
    except JointModelError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # each reader has its own errors for a damaged file
        raise DataError(f"Cannot read {path} as a {suffix or 'text'} table: {tidy(error)}") from None


def _read_workbook(path: Path, subject: str | None, worksheet: str | None) -> Sheet:
    with pd.ExcelFile(path, engine="calamine") as book:
        grid_of = partial(book.parse, header=None, dtype=object, keep_default_na=False, na_values=[""])
        names = [str(name) for name in book.sheet_names]
        if worksheet is not None:
            if not (chosen := [name for name in names if fold(name) == fold(worksheet)]):
                raise DataError(f"{path.name} has no worksheet '{worksheet}'. {suggest(worksheet, names)}")
        elif len(chosen := names) > 1:
            heads = {name: head for name in names if not (head := grid_of(name, nrows=HEAD_ROWS)).empty}
            chosen = [name for name, head in heads.items() if _rows_naming(head, subject).any()] or [*heads] or names
            if len(chosen) > 1:
                raise DataError(
                    f"{path.name} has several worksheets that could be the table: {listing(chosen)}. "
                    "Name one in `data.sheet` (`data.subjects_sheet` for the subjects), or with `init --sheet`."
                )
        name = path.name if len(names) == 1 else f"{path.name} ({chosen[0]})"
        return _below_header(name, grid_of(chosen[0]), subject)


def _rows_naming(head: pd.DataFrame, subject: str | None) -> np.ndarray:
    named = head.map(lambda cell: subject is not None and fold(cell) == fold(subject)).any(axis=1)
    return np.asarray(named & (head.notna().sum(axis=1) > 1), bool)


def _below_header(name: str, grid: pd.DataFrame, subject: str | None, text: Delimited | None = None) -> Sheet:
    if grid.empty:
        raise DataError(f"{name} is empty.")
    head = grid.head(HEAD_ROWS)
    filled, naming = head.notna().sum(axis=1).to_numpy(), _rows_naming(head, subject)
    wide = filled > filled.max() / 2
    row = int(np.argmax(filled * naming if (naming & wide).any() else wide))
    header = grid.iloc[row]
    body = grid.set_axis(range(1, len(grid) + 1)).iloc[row + 1 :]
    if text and filled.max() == 1:
        raise DataError(f"{name} has one column. Separate its cells with commas, semicolons, tabs or bars.")
    if text and (fault := text.fault(row, np.flatnonzero(header.notna())[-1] + 1)):
        raise DataError(f"{Sheet(name, body).rows(fault[0])}: {fault[1]}")
    named = header.notna().to_numpy()
    body, header = body.loc[:, named], header[named]

    # Exports that were pasted together repeat their header.
    names = header.map(fold)
    alike = body[body.iloc[:, 0].astype("str").str.strip().str.casefold().isin(names)].map(fold)
    repeats = alike[2 * alike.isin(list(names)).sum(axis=1) > len(names)]
    if len(other := repeats.index[(repeats != names).any(axis=1)]):
        raise DataError(
            f"Row {other[0]} of {name} is a second header, with other columns or another order. Make them alike."
        )
    return _sheet(name, body.drop(repeats.index).set_axis(header, axis=1), text.separator if text else None)


def _sheet(name: str, cells: pd.DataFrame, separator: str | None = None) -> Sheet:
    if len(cells) > limits.ROWS:
        raise DataError(f"{name} has {counted(len(cells), 'row')}, past the limit of {limits.ROWS:,}.")
    empty = np.ones(len(cells), bool)
    for _, column in cells.items():
        empty[empty] = is_empty(column[empty])
    if empty.all():
        raise DataError(f"{name} has no rows of data.")
    cells = cells.set_axis([tidy(header) for header in cells.columns], axis=1)
    return Sheet(name, cells[~empty] if empty.any() else cells, separator)
