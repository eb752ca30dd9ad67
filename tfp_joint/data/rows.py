"""The rows that the model uses: chosen, put in order, counted once, and grouped into visits."""

from functools import cache

import numpy as np
import pandas as pd

from tfp_joint.data.cells import DAYS, Column
from tfp_joint.data.expressions import Evaluator
from tfp_joint.data.plan import ORIGIN, OUTCOME, TIME, WHERE, Plan
from tfp_joint.data.source import Source
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import DataError, TermError, counted
from tfp_joint.spec.schema import Key

Columns = dict[tuple[str, bool], Column]


def selected_rows(plan: Plan, source: Source) -> np.ndarray:
    """For each row of the visit table, what `where` says of it: 1, 0, or NaN if it rests on an empty cell."""
    everything = np.arange(len(source.visits.cells))
    if WHERE not in plan.expressions:
        return np.ones(len(everything))
    evaluator = _evaluator(plan, source, everything, everything, {})
    with plan.about(WHERE, plan.expressions[WHERE].label):
        verdict = evaluator.number(evaluator(plan.expressions[WHERE].node))
        if not np.isin(verdict[~np.isnan(verdict)], (0, 1)).all():
            raise TermError("the result is not true or false. Write a comparison, such as `age >= 6`.")
        if not (verdict == 1).any():
            raise TermError(f"no row of {source.visits.name} is selected.")
    return verdict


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
        self.positions, self.evaluate = both, _evaluator(plan, source, both, used, whole)
        time = self.numbers(TIME, check=False)
        self.positions = used
        self.refuse(
            ~np.isfinite(time[: len(used)]), f"The time '{plan.expressions[TIME].label}' is empty or not finite"
        )
        other_time, time = time[len(used) :], time[: len(used)]

        level = source.ids.values[used].astype(int)
        table = pd.DataFrame({i: column.values[used] + 0.0 for i, column in enumerate(whole.values())})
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
        self.evaluate = _evaluator(plan, source, self.positions, used, whole)
        self.subject = rank[level[order]]

        others = rank[np.nan_to_num(source.ids.values[excluded], nan=-1).astype(int)] + 1j * np.nan_to_num(other_time)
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


def _evaluator(plan: Plan, source: Source, rows: np.ndarray, used: np.ndarray, known: Columns) -> Evaluator:
    """An evaluator on `rows` of the visit table, in which only the cells at `used` must make sense."""

    @cache
    def column(name: str, labels: bool) -> Column:
        return (known.get((name, labels)) or source.column(name, used, labels=labels)).take(rows)

    @cache
    def origin() -> np.ndarray:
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

    evaluator = Evaluator(len(rows), column, DAYS[plan.spec.data.time_unit], origin)
    return evaluator
