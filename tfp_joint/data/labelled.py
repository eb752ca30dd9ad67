"""Files of Stata, SAS and SPSS, whose numbers may carry labels."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

READERS = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}


def read_labelled(path: Path) -> pd.DataFrame:
    """The table as its own program shows it."""
    import pyreadstat

    table, about = getattr(pyreadstat, READERS[path.suffix.lower()])(path)
    table = table.astype(
        {
            name: "float32"
            for name, kind in about.readstat_variable_types.items()
            if kind == "float" and table[name].dtype == float
        }
    )
    for name, labels in about.variable_value_labels.items():
        table[name] = _with_labels(table[name], labels)
    return table


def _with_labels(values: pd.Series, labels: Mapping[object, str]) -> pd.Series:
    """A category in the order of its codes, if any code that occurs has a label. Otherwise the plain values."""
    codes = pd.Index(values.dropna().unique()).sort_values()
    if not codes.isin(list(labels)).any():
        return values
    shown = {code: labels.get(code, code) for code in codes}
    return values.map(shown).astype(pd.CategoricalDtype(list(dict.fromkeys(shown.values()))))
