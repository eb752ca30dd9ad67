"""Which rows are one visit, the gaps between visits, and what came before each."""

import numpy as np
import pandas as pd


class Timeline:
    """The visits behind a set of rows, which are sorted by subject and time.

    Attributes:
        subject, time: For each row.
        visit: For each row, its place among all visits, those in `other_visits` included.
        opens: For each row, whether it is the first of its visit.
        visit_time, gap_before, gap_after: For each row, of its visit. NaN where there is no such gap.
    """

    def __init__(self, subject: np.ndarray, time: np.ndarray, min_gap: float, other_visits: np.ndarray) -> None:
        """`other_visits` are visits that happened but have no row here, each as subject + time·i."""
        self.subject, self.time = subject, time
        # Times this close differ by floating-point error only.
        self.rounding = 1e-12 * float(np.abs(time).max())
        own = subject + 1j * time  # complex numbers sort by subject, then time
        other_visits = other_visits[np.isin(other_visits.real, subject)] if len(other_visits) else other_visits
        self.other_visits = other_visits
        every = np.sort(np.concatenate([own, other_visits])) if len(other_visits) else own
        starts = np.r_[True, np.diff(every.real) != 0]
        starts[1:] |= np.diff(every.imag) > max(self.rounding, min_gap - self.rounding)
        self._visits = every[starts]
        self.visit = np.searchsorted(self._visits, own, "right") - 1
        self.opens = np.r_[True, np.diff(self.visit) != 0]
        gaps = np.where(np.diff(self._visits.real) == 0, np.diff(self._visits.imag), np.nan)
        self.visit_time = self._visits.imag[self.visit]
        self.gap_before, self.gap_after = np.r_[np.nan, gaps][self.visit], np.r_[gaps, np.nan][self.visit]
        self._last_at_time = np.searchsorted(own, own, "right") - 1

    def latest(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """For each of these subjects and times, its last row by then; before any, its first."""
        rows = np.searchsorted(self.subject + 1j * self.time, subject + 1j * (time + self.rounding), "right") - 1
        return np.asarray(np.maximum(rows, np.searchsorted(self.subject, subject)))

    def visit_count(self, window: float) -> np.ndarray:
        """The number of earlier visits in [t − window, t)."""
        since = self.subject + 1j * (self.visit_time - window - self.rounding - 1e-12 * window)
        return np.asarray(self.visit - np.searchsorted(self._visits, since), float)

    def carry_forward(self, values: np.ndarray) -> np.ndarray:
        """Each empty value replaced by the subject's latest one, up to and including that time."""
        latest = pd.Series(values).groupby(self.subject).ffill().to_numpy()
        return np.where(np.isnan(values), latest[self._last_at_time], values)

    def ever(self, values: np.ndarray) -> np.ndarray:
        """1 from the first time that `values` is not zero; NaN until it is first known."""
        so_far = pd.Series(np.where(np.isnan(values), -1, values != 0)).groupby(self.subject).cummax()
        result = so_far.to_numpy(float)[self._last_at_time]
        return np.where(result < 0, np.nan, result)

    def lag(self, values: np.ndarray, *, average: bool, after: bool = False) -> np.ndarray:
        """The value at the latest earlier visit that has one: the mean of its rows, or else the last.

        Seen from just `after` a visit, that visit is an earlier one.
        """
        by_visit = pd.Series(values).groupby(self.visit)
        subject = self.subject[self.opens]
        latest = (by_visit.mean() if average else by_visit.last()).groupby(subject).ffill()
        earlier = latest if after else latest.groupby(subject).shift()
        return np.asarray(earlier.to_numpy()[np.cumsum(self.opens) - 1])

    def visit_mean(self, matrix: np.ndarray) -> np.ndarray:
        """Each row replaced by the mean over the rows of its visit."""
        if self.opens.all() or not matrix.size:
            return matrix
        return np.asarray(pd.DataFrame(matrix).groupby(self.visit).transform("mean").to_numpy())
