"""Tables as text and as files."""

import math
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tfp_joint.errors import StorageError

_ESTIMATES = ("mean", "sd", "q2.5", "q97.5")
_FORMS = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}


def precision(mean: float, sd: float) -> str:
    """The format that shows an estimate to three digits of its SD."""
    digits = 2 - math.floor(math.log10(sd)) if 1e-9 * abs(mean) < sd < math.inf else None
    if digits is None:
        return ".4g"
    return f".{max(digits, 0)}f" if -5 <= digits <= 7 and abs(mean) < 1e9 else ".3e"


def as_cells(table: pd.DataFrame) -> list[list[str]]:
    """The header, then each row, with numbers to the precision that they deserve."""
    lines = [list(map(str, table.columns))]
    for row in table.to_dict("records"):
        forms = _FORMS | (dict.fromkeys(_ESTIMATES, precision(row["mean"], row["sd"])) if "sd" in row else {})
        lines.append([_cell(x, forms.get(name)) for name, x in row.items()])
    return lines


def _cell(value: object, form: str | None) -> str:
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "" if form is None else "nan"
    return format(value, form or (".1f" if 100 <= abs(value) < 1e9 and value % 1 else ".4g"))


def format_table(table: pd.DataFrame) -> str:
    """Aligned columns: text to the left, numbers to the right."""
    lines = as_cells(table)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.rjust if pd.api.types.is_numeric_dtype(x) else str.ljust for x in table.dtypes]
    return "\n".join(
        "  ".join(f(x, n) for f, x, n in zip(aligners, line, widths, strict=True)).rstrip() for line in lines
    )


def write_file(content: str | bytes, path: str | os.PathLike[str]) -> Path:
    """Put a whole file in place, or none."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft", dir=path.parent) as folder:
            (draft := Path(folder, path.name)).write_bytes(content.encode() if isinstance(content, str) else content)
            return draft.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None


def as_csv(table: pd.DataFrame) -> str:
    """CSV in which no text is a formula to a spreadsheet: such a cell gets an apostrophe in front."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = {name: x.map(inert) for name, x in table.items() if not pd.api.types.is_numeric_dtype(x)}
    return str(table.assign(**text).rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def check_csv(path: str | os.PathLike[str], *, force: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now a name that is not for CSV, or a file that must not be replaced."""
    path = Path(path)
    if path.suffix.lower() != ".csv":
        raise StorageError(f"The table is written as CSV, so end {path} in .csv.")
    if path.exists() and any(x and x.exists() and path.samefile(x) for x in inputs):
        raise StorageError(f"{path} is an input. Choose another name.")
    if path.exists() and not force:
        raise StorageError(f"{path} exists. Choose another name, or replace it with --force.")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
    """`as_csv`, to a file."""
    return write_file(as_csv(table), path)
