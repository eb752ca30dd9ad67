"""Hazards that are a baseline distribution with covariates acting on it, in any of the usual ways."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.contracts import Design, Hazard, TermList, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior

MAX_POINTS = 20


def _increasing(times: tuple[float, ...]) -> tuple[float, ...]:
    if any(f"{a:.6g}" == f"{b:.6g}" or a > b for a, b in pairwise(times)):
        raise ValueError("the times must increase.")
    return times


Points = (
    Annotated[int, Field(ge=1, le=MAX_POINTS)]
    | Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=MAX_POINTS), AfterValidator(_increasing)]
)
"""Times since the last visit, or how many of them to place at quantiles of the completed gaps."""


def place(points: int | tuple[float, ...], gaps: np.ndarray, outer: float | None = None) -> tuple[float, ...]:
    """The times that `points` asks for: evenly spaced quantiles, the first and last `outer` from the ends.

    Each lies midway between two distinct gaps, so that rounding cannot move a gap from one side to the other.
    """
    if not isinstance(points, int):
        return points
    gaps = np.sort(gaps)
    breaks = np.flatnonzero(np.diff(gaps) > 1e-4 * gaps[1:])
    outer = 1 / (points + 1) if outer is None else outer
    ranks = np.linspace(outer, 1 - outer, points) * len(gaps)
    chosen = np.unique(breaks[np.abs(breaks + 0.9 - ranks[:, None]).argmin(1)]) if len(breaks) else breaks
    if not len(chosen):
        raise ValueError("all completed gaps are equal, so they show no change in the hazard. Use `exponential`.")
    return tuple(((gaps[chosen] + gaps[chosen + 1]) / 2).tolist())


def after(times: int | tuple[float, ...]) -> list[tuple[float, str]]:
    """Each placed time, with the label of the interval that it opens."""
    assert not isinstance(times, int), "prepare() places the times"
    return [(time, f"after {time:.6g}") for time in times]


class BaselineHazard(Hazard):
    """A hazard from a baseline h0 and its integral H0. With η the linear predictor,

    proportional:  H(s) = H0(s)·exp(η)          accelerated:  H(s) = H0(s·exp(η))

    and from each of `changes_at` on, the `time_varying` covariates multiply the hazard by a further factor.
    """

    effects: Literal["proportional", "accelerated"] = "proportional"
    """Whether covariates multiply the hazard, or speed up time."""
    time_varying: TermList = ()
    """Terms whose effect changes with the time since the last visit."""
    changes_at: Points = 1
    """When those effects change: times, or a number of quantiles of the gaps."""

    log_rate_acts: ClassVar[tuple[str, ...]] = ("proportional",)
    """The kinds of `effects` that are the same as adding η to the baseline's `log_rate`."""

    @abstractmethod
    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        """The parameters of h0."""

    @abstractmethod
    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        """log h0: [..., rows]."""

    @abstractmethod
    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        """H0: [..., rows]."""

    def log_rate(self, scales: Scales, anchor: Mapping[str, float | Sequence[float]] | None = None) -> Parameter:
        """The usual `log_rate`: plus `anchor`, the log of H0 at the median gap; without, the log of a rate."""
        centre = -math.log(scales.gap) if anchor is None else 0
        return Parameter(
            "log_rate",
            Prior.of("Normal", loc=centre, scale=5),
            start=centre + math.log(scales.visit_rate * scales.gap),
            anchor=anchor or {},
            centring="subtract" if self.effects in self.log_rate_acts else "keep",
        )

    def breaks(self) -> tuple[float, ...]:
        return tuple(time for time, _ in self._changes())

    def is_proportional(self) -> bool:
        return self.effects == "proportional"

    def terms(self) -> tuple[str, ...]:
        return self.time_varying

    def prepare(self, scales: Scales) -> Self:
        if not self.time_varying:
            if self.changes_at != 1:
                raise ValueError("`changes_at` needs the terms whose effect changes, in `time_varying`.")
            return self
        return self.model_copy(update={"changes_at": place(self.changes_at, scales.gaps)})

    def parameters(self, scales: Scales) -> list[Parameter]:
        found = self.baseline_parameters(scales)
        labels = [label for _, label in self._changes()]
        # The hazard at mean covariates may step too, or the model would depend on where covariates are zero.
        found += [Parameter("step", Prior.of("Normal", loc=0, scale=1), label=x, centring="keep") for x in labels]
        found += [
            Parameter("change", Prior.of("Normal", loc=0, scale=1 / sd), unit=1 / sd, label=f"{name}, {label}")
            for label in labels
            for name, _, sd in scales.covariates
        ]
        return found

    def _changes(self) -> list[tuple[float, str]]:
        return after(self.changes_at) if self.time_varying else []

    def _log_factors(self, values: Values, design: Design) -> list[tuple[float, Tensor]]:
        """Each time of change, and the log of the further factor from then until the next."""
        size = design.centred.shape[-1]
        return [
            (time, values["step"][..., k] + combine(values["change"][..., k * size : (k + 1) * size], design.centred))
            for k, (time, _) in enumerate(self._changes())
        ]

    def log_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor, design: Design) -> Tensor:
        clock = time * tf.exp(linear_predictor) if self.effects == "accelerated" else time
        total = constant = self.baseline_log_hazard(values, clock) + linear_predictor
        for change, log_factor in self._log_factors(values, design):
            total = tf.where(time > change, constant + log_factor, total)
        return total

    def cumulative_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor, design: Design) -> Tensor:
        ratio = tf.exp(linear_predictor)

        def until(end: Tensor) -> Tensor:
            if self.effects == "accelerated":
                return self.baseline_cumulative_hazard(values, end * ratio)
            return self.baseline_cumulative_hazard(values, end) * ratio

        whole = until(time)
        total, done, last, factor = whole, 0.0, 0.0, 1.0
        for change, log_factor in self._log_factors(values, design):
            reached = until(tf.constant([change], tf.float64))
            done, last, factor = done + factor * (reached - last), reached, tf.exp(log_factor)
            total = tf.where(time > change, done + factor * (whole - reached), total)
        return total


def combine(coefficients: Tensor, covariates: Tensor) -> Tensor:
    """Σ coefficient·covariate, from [..., 1, columns] and [rows, columns]: [..., rows]."""
    return sum(a * x for a, x in zip(tf.unstack(coefficients, axis=-1), tf.unstack(covariates, axis=-1), strict=True))
