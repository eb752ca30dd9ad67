"""Built-in Gaussian processes over time."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.contracts import MarkovProcess, Process, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.registry import register


def matrix(rows: Sequence[Sequence[Tensor]]) -> Tensor:
    """[..., d, d], from entries that all have one shape."""
    return tf.stack([tf.stack(row, -1) for row in rows], -2)


class Stationary(Process):
    """A process with an `sd` and a `length_scale`."""

    def parameters(self, scales: Scales) -> list[Parameter]:
        # Between the median gap and the median span. Far below the gap, the process would pose as noise.
        middle, spread = math.sqrt(scales.gap * scales.span), max(1.0, math.log(scales.span / scales.gap) / 4)
        return [Parameter.sd("sd", scales.outcome_sd), Parameter.positive("length_scale", middle, spread)]


class _Matern(Stationary, MarkovProcess):
    """The Matérn process whose state is the value and its first d − 1 derivatives in x = √(2d − 1)·t/length_scale.

    Its drift matrix is N − I with Nᵈ = 0, so the transition is e⁻ˣ·Σ (Nx)ᵏ/k!, a finite sum.
    """

    correlation: ClassVar[tuple[float, ...]]  # the polynomial in x that multiplies e⁻ˣ
    stationary: ClassVar[np.ndarray]  # the state's covariance, for an SD of 1

    def _scaled(self, values: Values, distance: Tensor) -> Tensor:
        return distance * (math.sqrt(2 * len(self.correlation) - 1) / values["length_scale"])

    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        x = self._scaled(values, tf.abs(times - other_times))
        return tf.square(values["sd"]) * tf.exp(-x) * _polynomial(self.correlation, x)

    def state_covariance(self, values: Values, times: Tensor) -> Tensor:
        return (tf.square(values["sd"]) * tf.ones_like(times))[..., None, None] * self.stationary

    def transition(self, values: Values, step: Tensor) -> tuple[Tensor, Tensor]:
        size = len(self.correlation)
        nilpotent = np.eye(size) + np.eye(size, k=1)
        nilpotent[-1] -= [math.comb(size, k) for k in range(size)]
        moves = [np.linalg.matrix_power(nilpotent, k) / math.factorial(k) for k in range(size)]
        kept = [np.zeros((size, size)) for _ in range(2 * size - 1)]  # of the covariance, by power of x
        for (j, left), (k, right) in ((a, b) for a in enumerate(moves) for b in enumerate(moves)):
            kept[j + k] += left @ self.stationary @ right.T
        x = self._scaled(values, step)[..., None, None]
        decay, variance = tf.exp(-x), tf.square(values["sd"])[..., None, None]
        return decay * _polynomial(moves, x), variance * (self.stationary - decay * decay * _polynomial(kept, x))


def _polynomial(coefficients: Sequence[Tensor], x: Tensor) -> Tensor:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


@register("exponential")
class Exponential(_Matern):
    """The Ornstein–Uhlenbeck process, with covariance sd²·exp(−|t − t'| / length_scale)."""

    correlation = (1.0,)
    stationary = np.eye(1)


@register("matern32")
class Matern32(_Matern):
    """Matérn 3/2, with one derivative: sd²·(1 + x)·exp(−x), where x = √3·|t − t'| / length_scale."""

    correlation = (1.0, 1.0)
    stationary = np.eye(2)


@register("matern52")
class Matern52(_Matern):
    """Matérn 5/2, with two derivatives: sd²·(1 + x + x²/3)·exp(−x), where x = √5·|t − t'| / length_scale."""

    correlation = (1.0, 1.0, 1 / 3)
    stationary = np.array([[3, 0, -1], [0, 1, 0], [-1, 0, 3]]) / 3


@register("squared_exponential")
class SquaredExponential(Stationary):
    """Covariance sd²·exp(−½·(t − t')² / length_scale²). Its cost is cubic in a subject's visits."""

    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        return tf.square(values["sd"]) * tf.exp(-0.5 * tf.square((times - other_times) / values["length_scale"]))


class _FromZero(MarkovProcess):
    """A process whose state is zero at its origin."""

    origin: float | None = None
    """The time at which the process starts from zero. By default, each subject's first visit."""

    def time_origin(self) -> float | None:
        return self.origin

    def prepare(self, scales: Scales) -> Self:
        if scales.times.min() < 0:
            raise ValueError("some visits are before `origin`, where the process starts.")
        return self

    def state_covariance(self, values: Values, times: Tensor) -> Tensor:
        return self.transition(values, times)[1]


@register("brownian")
class Brownian(_FromZero):
    """Brownian motion, with covariance sd²·min(t, t')."""

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [Parameter.sd("sd", scales.outcome_sd / math.sqrt(scales.span))]

    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        return tf.square(values["sd"]) * tf.minimum(times, other_times)

    def transition(self, values: Values, step: Tensor) -> tuple[Tensor, Tensor]:
        gained = matrix([[tf.square(values["sd"]) * step]])
        return tf.ones_like(gained), gained


@register("integrated_brownian")
class IntegratedBrownian(_FromZero):
    """The rate of change is Brownian motion: covariance sd²·s²·(3t − s)/6, for s ≤ t."""

    def parameters(self, scales: Scales) -> list[Parameter]:
        # Wide, because closely spaced visits can show a rate that changes much faster than over the whole span.
        typical = scales.outcome_sd * math.sqrt(3 / (scales.span * scales.gap) ** 1.5)
        return [Parameter.positive("sd", typical, max(1.5, math.log(scales.span / scales.gap) / 2))]

    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        early, late = tf.minimum(times, other_times), tf.maximum(times, other_times)
        return tf.square(values["sd"]) * early * early * (3 * late - early) / 6

    def transition(self, values: Values, step: Tensor) -> tuple[Tensor, Tensor]:
        step, variance = step[..., None, None], tf.square(values["sd"])[..., None, None]
        gained = _polynomial([np.diag([0, 1.0]), (1 - np.eye(2)) / 2, np.diag([1 / 3, 0])], step) * step
        return (step * np.eye(2, k=1) + np.eye(2)) * tf.ones_like(variance), variance * gained
