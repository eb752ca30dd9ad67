"""Built-in distributions of the gap between visits."""

import math

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.contracts import Hazard, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register


@register("weibull")
class Weibull(Hazard):
    """Proportional hazards with H0(s) = exp(log_rate)·s^shape."""

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [
            Parameter("shape", Prior.of("LogNormal", loc=0, scale=1), "positive", start=1),
            Parameter(
                "log_rate",
                Prior.of("Normal", loc=0, scale=5),
                start=math.log(scales.visit_rate * scales.gap),
                anchor={"shape": math.log(scales.gap)},
                centring="subtract",
            ),
        ]

    def log_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor) -> Tensor:
        shape = values["shape"]
        return values["log_rate"] + tf.math.log(shape) + (shape - 1) * tf.math.log(time) + linear_predictor

    def cumulative_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor) -> Tensor:
        return tf.exp(values["log_rate"] + values["shape"] * tf.math.log(time) + linear_predictor)

    def inverse_cumulative_hazard(self, values: Values, target: Tensor, linear_predictor: Tensor) -> Tensor:
        return tf.exp((tf.math.log(target) - values["log_rate"] - linear_predictor) / values["shape"])
