"""A column of numbers, dates or labels."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tfp_joint.data.reading import tidy


class Column(NamedTuple):
    """Floats, with NaN for an empty cell: numbers, days since 1970, or positions in `levels`."""

    values: np.ndarray
    kind: Literal["number", "date", "label"] = "number"
    levels: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> "Column":
        """The same column at other rows."""
        return self._replace(values=self.values[rows])

    @property
    def codes(self) -> np.ndarray:
        """Of labels: each row's position in `levels`, or −1."""
        return np.asarray(np.nan_to_num(self.values, nan=-1), int)

    def to_pandas(self) -> object:
        """The values as pandas would hold them."""
        if self.kind == "label":
            return pd.Categorical.from_codes(self.codes, self.levels)
        return pd.to_datetime(np.round(self.values * 86_400), unit="s") if self.kind == "date" else self.values


def as_text(value: object) -> str:
    """A cell as a label. A spreadsheet's 7.0 is 7."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else tidy(value)


def days_of(dates: object) -> np.ndarray:
    """Days since 1970, by the clock on the wall."""
    index = pd.DatetimeIndex(dates).tz_localize(None).as_unit("us")
    return np.asarray((index - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1), float)


def spread(by_code: object, codes: np.ndarray) -> np.ndarray:
    """The number for each code, and NaN for the code −1."""
    return np.asarray(np.append(np.asarray(by_code, float), np.nan)[codes])
