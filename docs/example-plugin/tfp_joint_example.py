"""A hazard and an association, as a plug-in for tfp-joint."""

import math

from pydantic import PositiveFloat

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import BaselineHazard, Design, LinearAssociation, Parameter, Scales, Values, register


@register("weibull_plus_constant")
class WeibullPlusConstant(BaselineHazard):
    """Routine visits, and unplanned ones at a steady rate: H0(s) = exp(log_rate)·(s^shape + unplanned·s)."""

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        rate = self.log_rate(scales, {"shape": math.log(scales.gap)})
        return [Parameter.positive("shape", 2, 0.5), Parameter.sd("unplanned", scales.gap / 2), rate]

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        return values["log_rate"] + tf.math.log(values["shape"] * time ** (values["shape"] - 1) + values["unplanned"])

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return tf.exp(values["log_rate"]) * (time ** values["shape"] + values["unplanned"] * time)


@register("saturating")
class Saturating(LinearAssociation):
    """The frailty's effect levels off, as γ·width·tanh(u / width)."""

    width: PositiveFloat = 2
    """The frailty at which it begins to level off."""

    def features(self, linear_predictor: Tensor, design: Design) -> Tensor:
        return tf.ones_like(linear_predictor)[..., None]

    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        return self.width * tf.tanh(frailty / self.width)[..., None]
