"""Built-in hazards whose shape comes from the data."""

import math
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.baseline import BaselineHazard, Points, after, place
from tfp_joint.components.contracts import Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register


@register("piecewise")
class Piecewise(BaselineHazard):
    """A hazard that is constant between cuts: exp(log_rate) at first, and then times exp(log_ratio)."""

    effects: Literal["proportional"] = "proportional"
    """Only proportional: speeding up time would move gaps across the cuts, and the density would jump."""
    cuts: Points = 4
    """Where the hazard changes: times, or a number of quantiles of the gaps."""

    def prepare(self, scales: Scales) -> Self:
        return super().prepare(scales).model_copy(update={"cuts": place(self.cuts, scales.gaps)})

    def breaks(self) -> tuple[float, ...]:
        return (*super().breaks(), *(cut for cut, _ in after(self.cuts)))

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        prior = Prior.of("Normal", loc=0, scale=2.5)
        return [self.log_rate(scales), *(Parameter("log_ratio", prior, label=x) for _, x in after(self.cuts))]

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        total = tf.zeros_like(time)
        for k, (cut, _) in enumerate(after(self.cuts)):
            total = tf.where(time > cut, values["log_ratio"][..., k], total)
        return values["log_rate"] + total

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        cuts, ratios = [cut for cut, _ in after(self.cuts)], tf.exp(values["log_ratio"])
        total = tf.minimum(time, cuts[0])
        for k, (low, high) in enumerate(pairwise([*cuts, math.inf])):
            total += ratios[..., k] * tf.maximum(tf.minimum(time, high) - low, 0)
        return tf.exp(values["log_rate"]) * total


@register("spline")
class Spline(BaselineHazard):
    """A Weibull whose shape varies smoothly: log H0 is a rising cubic spline in log s, straight beyond its knots.

    The local shape d log H0 / d log s is a quadratic B-spline with positive coefficients, `shape`, so the
    hazard is positive for any parameters. As for the Weibull, log_rate is log H0(1).
    """

    knots: Points = 4
    """Times, or a number of quantiles of the gaps from the 5th to the 95th. At least two."""

    def prepare(self, scales: Scales) -> Self:
        knots = place(self.knots, scales.gaps, outer=0.05)
        if len(knots) < 2:
            raise ValueError("a spline needs two knots or more, and gaps that vary enough to place them.")
        return super().prepare(scales).model_copy(update={"knots": knots})

    def _basis(self) -> tuple[np.ndarray, Any]:
        """The logs of the knots, and the B-splines on them."""
        from scipy.interpolate import BSpline

        knots = np.log([knot for knot, _ in after(self.knots)])
        return knots, BSpline(np.pad(knots, 2, "edge"), np.eye(len(knots) + 1), 2)

    def _integrals(self, x: float) -> np.ndarray:
        """Each B-spline's integral from the first knot to x, held level beyond the knots."""
        knots, basis = self._basis()
        inside = np.clip(x, knots[0], knots[-1])
        return np.asarray(basis.integrate(knots[0], inside) + basis(inside) * (x - inside))

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        anchor = self._integrals(math.log(scales.gap)) - self._integrals(0)
        shapes = [Parameter.positive("shape", label=str(j + 1)) for j in range(len(anchor))]
        return [*shapes, self.log_rate(scales, {"shape": anchor.tolist()})]

    def _curve(self, values: Values, time: Tensor) -> tuple[Tensor, Tensor]:
        """log H0 and the local shape. Each interval adds its Taylor series, as far as x has come through it."""
        (knots, basis), x, shapes = self._basis(), tf.math.log(time), values["shape"]

        def of_shapes(weights: np.ndarray) -> Tensor:
            return tf.reduce_sum(shapes * weights, -1)

        shape = shapes[..., 0]
        total = values["log_rate"] - of_shapes(self._integrals(0)) + shape * (x - knots[0])
        for low, high in pairwise(knots):
            slope, bend = of_shapes(basis(low, 1)), of_shapes(basis(low, 2) / 2)
            past = tf.maximum(x - low, 0)
            within = tf.minimum(past, high - low)
            rise = within * (slope + bend * within)
            shape += rise
            total += within * within * (slope / 2 + bend / 3 * within) + rise * (past - within)
        return total, shape

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        log_cumulative, shape = self._curve(values, time)
        return log_cumulative + tf.math.log(shape) - tf.math.log(time)

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return tf.exp(self._curve(values, time)[0])
