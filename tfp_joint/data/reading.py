"""A file or a frame, as a sheet of named columns whose cells are not yet interpreted."""

import io
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.errors import DataError, JointModelError, counted, listing, suggest

_HEAD_ROWS = 100  # the header is looked for in these
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TYPED_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".parquet": pd.read_parquet,
    ".pq": pd.read_parquet,
    ".dta": pd.read_stata,
    ".sas7bdat": partial(pd.read_sas, encoding="infer"),
    ".xpt": lambda path: _read_xport(path),
    ".sav": pd.read_spss,
    ".zsav": pd.read_spss,
}


def fold(text: str) -> str:
    """The form in which names and labels are compared: letter case and spacing do not count."""
    return tidy(text).casefold()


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
            return _read_text(path, subject, encoding)
    except JointModelError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # each reader has its own errors for a damaged file
        raise DataError(f"Cannot read {path} as a {suffix or 'text'} table: {tidy(error)}") from None


def _read_xport(path: Path) -> pd.DataFrame:
    import pyreadstat  # pandas's own reader turns zeros into 5e-79, and leaves dates as numbers

    return pyreadstat.read_xport(path)[0]


def _read_text(path: Path, subject: str | None, encoding: str | None) -> Sheet:
    import charset_normalizer
    import clevercsv

    content = path.read_bytes()
    if content.count(b"\n") > limits.ROWS + _HEAD_ROWS:
        raise DataError(f"{path.name} is past the limit of {limits.ROWS:,} rows.")
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=10).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(f"{path.name} is not text in {listing(encodings)}. Set `data.encoding`, or save it as UTF-8.")
    head = [line for line in text[:200_000].splitlines()[:_HEAD_ROWS] if line.strip()]
    if not head:
        raise DataError(f"{path.name} is empty.")
    dialect = clevercsv.Detector().detect("\n".join(head), delimiters=[",", ";", "\t", "|"], method="consistency")
    separator = (dialect and dialect.delimiter) or ","
    # Wide enough for any row near the top, so that a short title does not set the table's width.
    width = max(line.count(separator) for line in head) + 2
    grid = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        header=None,
        names=range(width),
        index_col=False,
        dtype=str,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return _below_header(path.name, grid, subject, separator)


def _read_workbook(path: Path, subject: str | None, worksheet: str | None) -> Sheet:
    with pd.ExcelFile(path, engine="calamine") as book:
        grid_of = partial(book.parse, header=None, dtype=object, keep_default_na=False, na_values=[""])
        names = [str(name) for name in book.sheet_names]
        if worksheet is not None:
            if not (chosen := [name for name in names if fold(name) == fold(worksheet)]):
                raise DataError(f"{path.name} has no worksheet '{worksheet}'. {suggest(worksheet, names)}")
        elif len(chosen := names) > 1:
            heads = {name: head for name in names if not (head := grid_of(name, nrows=_HEAD_ROWS)).empty}
            chosen = [name for name, head in heads.items() if _rows_naming(head, subject).any()] or [*heads] or names
            if len(chosen) > 1:
                raise DataError(
                    f"{path.name} has several worksheets that could be the table: {listing(chosen)}. "
                    "Name one in `data.sheet`, or in `data.subjects_sheet` for the table of subjects."
                )
        name = path.name if len(names) == 1 else f"{path.name} ({chosen[0]})"
        return _below_header(name, grid_of(chosen[0]), subject)


def _rows_naming(head: pd.DataFrame, subject: str | None) -> np.ndarray:
    named = head.map(lambda cell: subject is not None and fold(cell) == fold(subject)).any(axis=1)
    return np.asarray(named & (head.notna().sum(axis=1) > 1), bool)


def _below_header(name: str, grid: pd.DataFrame, subject: str | None, separator: str | None = None) -> Sheet:
    if grid.empty:
        raise DataError(f"{name} is empty.")
    head = grid.head(_HEAD_ROWS)
    filled, naming = head.notna().sum(axis=1).to_numpy(), _rows_naming(head, subject)
    wide = filled > filled.max() / 2
    row = int(np.argmax(naming & wide if (naming & wide).any() else wide))
    header = grid.iloc[row]
    body = grid.set_axis(range(1, len(grid) + 1)).iloc[row + 1 :]
    last = np.flatnonzero(header.notna())[-1]
    if separator:
        spilt = np.flatnonzero(body.iloc[:, last + 1 :].notna().any(axis=1))
        if len(spilt):
            raise DataError(
                f"{Sheet(name, body).rows(spilt)}: more cells than the header has names, so the columns may be "
                f"shifted. Name every column, and put quotes around a cell that holds {separator!r}."
            )
    named = header.notna().to_numpy()
    body, header = body.loc[:, named], header[named]
    alike = body[body.iloc[:, -1] == header.iloc[-1]]  # exports that were pasted together repeat their header
    if len(repeats := alike.index[(alike == header).all(axis=1)]):
        body.loc[repeats] = None
    return _sheet(name, body.set_axis(header, axis=1), separator)


def _sheet(name: str, cells: pd.DataFrame, separator: str | None = None) -> Sheet:
    if len(cells) > limits.ROWS:
        raise DataError(f"{name} has {counted(len(cells), 'row')}, past the limit of {limits.ROWS:,}.")
    filled = cells.notna().any(axis=1).to_numpy()
    if not filled.any():
        raise DataError(f"{name} has no rows of data.")
    cells = cells.set_axis([tidy(header) for header in cells.columns], axis=1)
    return Sheet(name, cells if filled.all() else cells[filled], separator)
