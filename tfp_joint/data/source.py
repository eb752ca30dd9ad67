"""The user's tables, as one set of columns over the rows of the visit table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfp_joint.data.cells import Cells, label_key
from tfp_joint.data.column import Column, spread
from tfp_joint.data.reading import Sheet, fold, from_frame, is_empty, read_sheet
from tfp_joint.errors import DataError, SpecError, TermError, listing, suggest
from tfp_joint.spec import Spec


class Source:
    """The visit table, with the table of subjects joined to it.

    Attributes:
        fitted: For new data, the columns that a fit read, by name and whether as labels. They set kinds and levels.
    """

    def __init__(
        self, spec: Spec, frame: pd.DataFrame | Sheet | None, fitted: Mapping[tuple[str, bool], Column] | None = None
    ) -> None:
        data, self.fitted = spec.data, fitted or {}
        if isinstance(frame, Sheet):
            self.visits = frame
        elif frame is not None:
            self.visits = from_frame(frame)
        elif data.path is not None:
            self.visits = read_sheet(data.path, data.subject, data.encoding, data.sheet)
        else:
            raise SpecError(f"{spec.locate('data', 'path')}: there are no data. Set this key, or give --data.")
        self._cells = [Cells(self.visits, data)]
        self.subjects: Sheet | None = None
        self.origin: np.ndarray | None = None  # each row's time origin, once `where` has relied on one
        if data.subjects is not None:
            self.subjects = read_sheet(data.subjects, data.subject, data.encoding, data.subjects_sheet)
            self._cells.append(Cells(self.subjects, data))
        self.problems = [
            f"{spec.locate('data', 'subject')}: {sheet.name} has no column '{data.subject}'. "
            + suggest(data.subject, sheet.cells.columns)
            for sheet in (cells.sheet for cells in self._cells)
            if not sheet.find(data.subject)
        ]
        if self.problems:  # the plan reports them with its own
            return
        self.subject_column = str(self.visits.find(data.subject))
        self.ids = self._cells[0].ids(self.subject_column)
        if self.subjects is not None:
            self._listed = self._cells[1].ids(str(self.subjects.find(data.subject)))
            # For each row of either table, the first row of the table of subjects with its id; or -1.
            listed = pd.Series(self._listed.to_pandas(), dtype=object)
            first = pd.Series(listed.index, listed)[~listed.duplicated().to_numpy() & listed.notna().to_numpy()]
            self._first_listing = listed.map(first).fillna(-1).to_numpy(int)
            by_level = first.reindex(list(self.ids.levels), fill_value=-1).to_numpy(int)
            self.subject_row = np.append(by_level, -1)[self.ids.codes]
            self.ids_without_visits = sorted(set(self._listed.levels) - set(self.ids.levels))

    def trust(self, names: list[str]) -> None:
        """Let these columns show how each table writes its numbers and dates."""
        for cells in self._cells:
            cells.witnesses = [x for name in names if name != self.subject_column and (x := cells.sheet.find(name))]

    @property
    def notes(self) -> list[str]:
        """What was assumed in reading the columns so far."""
        return [note for cells in self._cells for note in cells.notes.values()]

    def find(self, name: str) -> str | None:
        """The column that `name` means, in either table. One that a fit read keeps the fit's spelling."""
        found = next((found for cells in self._cells if (found := cells.sheet.find(name))), None)
        if found is None or any(found == x for x, _ in self.fitted):
            return found
        return next((x for x, _ in self.fitted if fold(x) == fold(found)), found)

    def resolve(self, name: str) -> str:
        """`find`, where there must be such a column."""
        if found := self.find(name):
            return found
        headers = [header for cells in self._cells for header in cells.sheet.cells.columns]
        sheets = " or ".join(cells.sheet.name for cells in self._cells)
        raise TermError(f"there is no column '{name}' in {sheets}. {suggest(name, headers)}")

    def column(self, name: str, used: np.ndarray, *, labels: bool = False) -> Column:
        """A column for every row of the visit table. Only the cells at `used` have to make sense."""
        if (like := self.fitted.get((name, labels))) is None:
            return self._column(name, used, labels)
        column = self._column(name, used, like.kind == "label")
        if column.kind != like.kind and not np.isnan(column.values[used]).all():
            kinds = {"number": "numbers", "date": "dates", "label": "text"}
            raise DataError(
                f"The column '{name}' holds {kinds[column.kind]} in {self.visits.name}, but held {kinds[like.kind]} "
                "in the fit."
            )
        if like.kind != "label":
            return like._replace(values=column.values)
        known = {label_key(level): i for i, level in enumerate(like.levels)}
        values = spread([known.get(label_key(level), np.inf) for level in column.levels], column.codes)
        if len(unseen := used[np.isinf(values[used])]):
            names = listing(repr(column.levels[i]) for i in np.unique(column.codes[unseen]))
            raise DataError(
                f"The column '{name}' has the level {names}, which the fit has not seen, in "
                f"{self.visits.rows(unseen)}. It knows: {listing(like.levels, 20)}."
            )
        return like._replace(values=np.where(np.isinf(values), np.nan, values))

    def _column(self, name: str, used: np.ndarray, labels: bool) -> Column:
        if name == self.subject_column:
            return self.ids
        own = self.visits.find(name)
        column = self._cells[0].column(own, used, labels=labels) if own else None
        if self.subjects is None or not (listed := self.subjects.find(name)):
            assert column is not None
            return column
        joined = self._join(self.subjects, listed, used, labels)
        if column is None:
            return joined
        ours, theirs = (
            pd.Series(x._replace(levels=tuple(map(fold, x.levels))).take(used).to_pandas(), dtype=object)
            for x in (column, joined)
        )
        if (differ := (ours.ne(theirs) & ours.notna() & theirs.notna()).to_numpy()).any():
            raise DataError(
                f"Both tables have a column '{name}', and they disagree in {self.visits.rows(used[differ])}. "
                "Rename one of them."
            )
        return column if (ours.notna() & theirs.isna()).any() else joined

    def filled(self, name: str) -> np.ndarray:
        """Whether each row of the visit table has anything in this column."""
        if (own := self.visits.find(name)) is None:
            return np.ones(len(self.visits.cells), bool)
        return ~is_empty(self.visits.cells[own])

    def _join(self, subjects: Sheet, name: str, used: np.ndarray, labels: bool) -> Column:
        needed = np.flatnonzero(np.isin(self._first_listing, self.subject_row[used]) & (self._first_listing >= 0))
        column = self._cells[1].column(name, needed, labels=labels)
        here, first = column.values[needed], column.values[self._first_listing[needed]]
        if (differ := (here != first) & ~(np.isnan(here) & np.isnan(first))).any():
            row = needed[differ][0]
            raise DataError(
                f"Subject '{self._listed.levels[int(self._listed.values[row])]}' is listed more than once, with "
                f"different '{name}', in {subjects.rows(np.array([self._first_listing[row], row]))}."
            )
        return column._replace(values=spread(column.values, self.subject_row))
