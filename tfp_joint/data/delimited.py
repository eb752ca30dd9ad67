"""A text file as a grid of cells, with the faults of structure that would shift or hide some of them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.errors import DataError, listing

HEAD_ROWS = 100  # the header is looked for in these


class Delimited(NamedTuple):
    """Every row of a file, titles and header included."""

    grid: pd.DataFrame
    separator: str
    widths: np.ndarray  # how many cells each row has

    def fault(self, header: int, columns: int) -> tuple[np.ndarray, str] | None:
        """Rows below the `header` row that do not fit its `columns`, counted from there, and what is wrong."""
        body, widths, mark = self.grid.iloc[header + 1 :], self.widths[header + 1 :], self.separator
        # A quote that was not meant as one runs on to the next quote, and takes whole rows with it.
        for _, cells in body.items():
            if (broken := cells.str.contains("\n", regex=False).to_numpy(bool)).any():
                marks = cells[broken].str.count(re.escape(mark) + "[^ ]").to_numpy()
                if len(rows := np.flatnonzero(broken)[marks >= max(columns - 2, 2)]):
                    return rows, 'a quotation mark (") opens a cell that takes in the rows below it. Remove that mark.'
        filled = body.notna().to_numpy()
        if len(rows := np.flatnonzero(filled[:, columns:].any(1))):
            return rows, (
                "more cells than the header has names, so the columns may be shifted. Name every column, and put "
                f"quotes around a cell that holds {mark!r}."
            )
        # Some programs end a row at its last filled cell. That is believed of columns that are mostly empty.
        used = filled.sum(1) > 1
        usual = np.flatnonzero(2 * filled[used, :columns].sum(0) > used.sum())
        if len(rows := np.flatnonzero(used & (widths <= usual.max(initial=0)))):
            return rows, (
                "fewer cells than the header has names, so the columns may be shifted or the row cut short. Write a "
                f"{mark!r} for each empty cell."
            )
        return None


def read_delimited(path: Path, encoding: str | None) -> Delimited:
    """Read a file whose cells are separated by commas, semicolons, tabs or bars."""
    import charset_normalizer
    import clevercsv

    content = path.read_bytes()
    if content.count(b"\n") > limits.ROWS + HEAD_ROWS:
        raise DataError(f"{path.name} is past the limit of {limits.ROWS:,} rows.")
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=10).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(
            f"{path.name} is not text in {listing(encodings)}. Unpack it if it is compressed; otherwise set "
            "`data.encoding`, or save it as UTF-8."
        )
    head = [line for line in text[:200_000].splitlines()[:HEAD_ROWS] if line.strip()]
    if not head:
        raise DataError(f"{path.name} is empty.")
    dialect = clevercsv.Detector().detect("\n".join(head), delimiters=[",", ";", "\t", "|"], method="consistency")
    separator, stream = (dialect and dialect.delimiter) or ",", io.BytesIO(text.encode())
    lines = io.TextIOWrapper(stream, "utf-8", newline="")
    widths = np.fromiter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)), int)
    if widths.max() * len(widths) > limits.TABLE_CELLS:
        raise DataError(
            f"{path.name} is past the limit of {limits.TABLE_CELLS:,} cells: row {widths.argmax() + 1} has "
            f"{widths.max():,} columns."
        )
    stream.seek(0)
    grid = pd.read_csv(
        stream,
        sep=separator,
        header=None,
        names=range(widths.max()),
        index_col=False,
        dtype=str,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return Delimited(grid, separator, widths)
