"""Built-in Gaussian processes over time."""

import math

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.contracts import Process, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register


@register("exponential")
class Exponential(Process):
    """The Ornstein–Uhlenbeck process, with covariance sd²·exp(−|t − t'| / length_scale)."""

    def parameters(self, scales: Scales) -> list[Parameter]:
        # Between the median gap and the median span. Far below the gap, the process would pose as noise.
        middle = math.sqrt(scales.gap * scales.span)
        spread = max(1.0, math.log(scales.span / scales.gap) / 4)
        prior = Prior.of("LogNormal", loc=math.log(middle), scale=spread)
        return [Parameter.sd("sd", scales.outcome_sd), Parameter("length_scale", prior, "positive", middle)]

    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        return values["sd"] ** 2 * tf.exp(-tf.abs(times - other_times) / values["length_scale"])

    def state_covariance(self, values: Values, times: Tensor) -> Tensor:
        return (tf.square(values["sd"]) * tf.ones_like(times))[..., None, None]

    def transition(self, values: Values, step: Tensor) -> tuple[Tensor, Tensor]:
        decay = tf.exp(step * (-1 / values["length_scale"]))
        return decay[..., None, None], (tf.square(values["sd"]) * (1 - decay * decay))[..., None, None]
