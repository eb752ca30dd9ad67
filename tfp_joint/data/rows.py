"""The rows that the model uses: chosen, put in order, counted once, and grouped into visits."""

from functools import cache

import numpy as np
import pandas as pd

from tfp_joint.data.cells import DAYS
from tfp_joint.data.column import Column
from tfp_joint.data.expressions import Evaluator
from tfp_joint.data.plan import ORIGIN, OUTCOME, TIME, Plan
from tfp_joint.data.source import Source
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import DataError, TermError, counted
from tfp_joint.spec.schema import Key

Columns = dict[tuple[str, bool], Column]


class Rows:
    """Rows of the visit table in the model's order, which depends on their content alone.

    Attributes:
        positions: Where each row is in the visit table.
        ids: Each subject's id.
        columns: The columns that the model reads.
        copies: How many rows were left out as copies of others.
        other_visits: The rows that `where` left out but that were still visits, as subject + time·i.
    """

    def __init__(self, plan: Plan, source: Source, used: np.ndarray, excluded: np.ndarray) -> None:
        self.plan, self.source = plan, source
        if (unnamed := np.isnan(source.ids.values[used])).any():
            raise DataError(
                f"The subject id '{source.subject_column}' is empty in {source.visits.rows(used[unnamed])}."
            )
        whole = {key: source.column(key[0], used, labels=key[1]) for key in plan.model_columns()}
        # Times are found for the excluded rows too, where their cells allow it.
        both = np.concatenate([used, excluded])
        self.positions, self.evaluate = both, evaluator_on(plan, source, both, used, whole)
        time = self.numbers(TIME, check=False)
        self.positions = used
        self.refuse(
            ~np.isfinite(time[: len(used)]), f"The time '{plan.expressions[TIME].label}' is empty or not finite"
        )
        other_time, time = time[len(used) :], time[: len(used)]

        level = source.ids.codes[used]
        table = pd.DataFrame({i: column.values[used] for i, column in enumerate(whole.values())})
        table = table.fillna(np.inf) + 0.0  # one bit pattern for NaN, and one for zero
        content = pd.util.hash_pandas_object(table, index=False).to_numpy()
        order = np.lexsort((content, time, level))
        tied = np.r_[False, (np.diff(level[order]) == 0) & (np.diff(content[order]) == 0)]
        self.copies = int(tied.sum())
        order = order[~tied]
        # Subjects are ordered by their data, so that renaming them changes nothing.
        starts = np.flatnonzero(np.r_[True, np.diff(level[order]) != 0])
        levels = level[order][starts][np.argsort(np.add.reduceat(content[order], starts), kind="stable")]
        rank = np.full(len(source.ids.levels) + 1, -1)
        rank[levels] = np.arange(len(levels))
        order = order[np.argsort(rank[level[order]], kind="stable")]

        self.positions, self.ids = used[order], np.array(source.ids.levels, object)[levels]
        self.columns = {key: column.take(self.positions) for key, column in whole.items()}
        self.evaluate = evaluator_on(plan, source, self.positions, used, whole)
        self.subject = rank[level[order]]

        others = rank[source.ids.codes[excluded]] + 1j * np.nan_to_num(other_time)
        placed = np.isfinite(other_time) & (others.real >= 0)
        visits = placed & self._were_visits(excluded)
        self.timeline = Timeline(self.subject, time[order], plan.spec.data.min_gap, others[visits])
        self.other_visits, self._not_visits = others[visits], others[placed & ~visits]

    def _were_visits(self, excluded: np.ndarray) -> np.ndarray:
        rule = self.plan.spec.data.excluded_visits
        result = np.full(len(excluded), rule != "none")
        if rule == "measured" and len(excluded):
            for name in self.plan.expressions[OUTCOME].columns():
                result &= self.source.filled(name)[excluded]
        return result

    def gaps_over_excluded_rows(self, gap: np.ndarray) -> int:
        """How many of the gaps that start at each row run across a row that was left out as no visit."""
        skipped, start = np.sort(self._not_visits), self.subject + 1j * self.timeline.visit_time
        return int((np.searchsorted(skipped, start + 1j * gap) > np.searchsorted(skipped, start, "right")).sum())

    def numbers(self, key: Key, *, check: bool = True) -> np.ndarray:
        """One of the spec's expressions as numbers, which may be empty but not infinite."""
        expression = self.plan.expressions[key]
        with self.plan.about(key, expression.label):
            values = self.evaluate.number(self.evaluate(expression.node))
        if check:
            self.refuse(np.isinf(values), f"'{expression.label}' is infinite or undefined")
        return values

    def of_subject(self, key: Key, label: str, rounding: float, *, may_be_empty: bool = False) -> np.ndarray:
        """An expression with one value for each subject, which any of its rows may hold: at every row."""
        by_subject = pd.Series(self.numbers(key)).groupby(self.subject)
        value = by_subject.transform("max").to_numpy()
        if not may_be_empty:
            self.refuse(np.isnan(value), f"{label} is empty")
        changes = value - by_subject.transform("min").to_numpy() > rounding
        self.refuse(changes, f"{label} changes within a subject", "It must have one value for each subject.")
        return np.asarray(value)

    def lateness(self, key: Key, end: np.ndarray, rounding: float) -> np.ndarray:
        """How far each row is past `end`, the value of an expression, and any rounding. A date lasts until midnight."""
        if (dates := self.evaluate(self.plan.expressions[key].node)).kind == "date" and not np.nansum(dates.values % 1):
            rounding = (1 - 1e-6) / self.evaluate.days_per_unit
        return np.asarray(self.timeline.time - end - rounding)

    def refuse(self, faulty: np.ndarray, problem: str, advice: str = "") -> None:
        """Raise a `DataError` that names the `faulty` rows, if there are any."""
        if faulty.any():
            raise DataError(self.describe(faulty, problem, advice))

    def describe(self, faulty: np.ndarray, problem: str, advice: str = "") -> str:
        """The problem, how many rows have it and which, and the advice."""
        rows = self.positions[faulty]
        first = self.source.ids.levels[int(self.source.ids.values[rows.min()])]
        return (
            f"{problem} in {counted(len(rows), 'row')}: {self.source.visits.rows(rows)} "
            f"({'first ' * (len(rows) > 1)}for subject '{first}'). {advice}".rstrip()
        )


def evaluator_on(plan: Plan, source: Source, rows: np.ndarray, used: np.ndarray, known: Columns) -> Evaluator:
    """An evaluator on `rows` of the visit table, in which only the cells at `used` must make sense."""

    @cache
    def column(name: str, labels: bool) -> Column:
        return (known.get((name, labels)) or source.column(name, used, labels=labels)).take(rows)

    @cache
    def origin() -> np.ndarray:
        if source.origin is not None:
            return np.asarray(source.origin[rows])
        key = ORIGIN if ORIGIN in plan.expressions else TIME
        with plan.about(key, plan.expressions[key].label):
            dates = evaluator(plan.expressions[key].node)
            if key == ORIGIN and dates.kind != "date":
                raise TermError("the origin must be a column of dates, or one date such as 2010-01-31.")
        if dates.kind != "date":
            raise TermError("dates need `data.time_origin`, the date at which the numeric time is zero.")
        in_use = np.zeros(len(source.ids.values), bool)
        in_use[used] = True
        by_subject = pd.Series(np.where(in_use[rows], dates.values, np.nan)).groupby(source.ids.values[rows])
        first = by_subject.transform("min").to_numpy()
        if key == ORIGIN and (faulty := in_use[rows] & (first != by_subject.transform("max").to_numpy())).any():
            raise DataError(
                f"The time origin '{plan.expressions[key].label}' is empty, or changes within a subject, in "
                f"{source.visits.rows(rows[faulty])}. It must be one date for each subject."
            )
        return np.asarray(first)

    evaluator = Evaluator(len(rows), column, DAYS[plan.spec.data.time_unit], origin, strict=not source.fitted)
    return evaluator
