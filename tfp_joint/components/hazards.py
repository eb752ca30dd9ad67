"""Built-in parametric distributions of the gap between visits."""

import math

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.baseline import BaselineHazard
from tfp_joint.components.contracts import Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register
from tfp_joint.components.special import exprel, gamma_log_survival, normal_log_survival


@register("exponential")
class Exponential(BaselineHazard):
    """A constant hazard, h0 = exp(log_rate)."""

    log_rate_acts = ("proportional", "accelerated")

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        return [self.log_rate(scales)]

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        return values["log_rate"] + tf.zeros_like(time)

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return tf.exp(values["log_rate"]) * time


@register("weibull")
class Weibull(BaselineHazard):
    """The paper's hazard, H0(s) = exp(log_rate)·s^shape."""

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        return [Parameter.positive("shape"), self.log_rate(scales, {"shape": math.log(scales.gap)})]

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        return values["log_rate"] + tf.math.log(values["shape"]) + (values["shape"] - 1) * tf.math.log(time)

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return tf.exp(values["log_rate"] + values["shape"] * tf.math.log(time))


@register("gompertz")
class Gompertz(BaselineHazard):
    """h0(s) = exp(log_rate + shape·s). With a negative shape, some subjects never come back."""

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        prior = Prior.of("Normal", loc=0, scale=2 / scales.gap)
        return [Parameter("shape", prior, unit=1 / float(np.max(scales.gaps))), self.log_rate(scales)]

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        return values["log_rate"] + values["shape"] * time

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        # Past e⁵⁰⁰ the gap is impossible anyway, and infinity would make the gradient NaN.
        return tf.exp(values["log_rate"]) * time * exprel(tf.minimum(values["shape"] * time, 500))


class _TimeScaled(BaselineHazard):
    """A distribution of exp(log_rate)·s with one shape."""

    log_rate_acts = ("accelerated",)

    def baseline_parameters(self, scales: Scales) -> list[Parameter]:
        return [Parameter.positive("shape"), self.log_rate(scales)]


@register("lognormal")
class LogNormal(_TimeScaled):
    """log s is normal, with mean −log_rate and SD shape."""

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        z = (tf.math.log(time) + values["log_rate"]) / values["shape"]
        log_density = -z * z / 2 - tf.math.log(time) - tf.math.log(values["shape"] * math.sqrt(2 * math.pi))
        return log_density - normal_log_survival(z)

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return -normal_log_survival((tf.math.log(time) + values["log_rate"]) / values["shape"])


@register("loglogistic")
class LogLogistic(_TimeScaled):
    """H0(s) = log(1 + (exp(log_rate)·s)^shape)."""

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        z = values["shape"] * (tf.math.log(time) + values["log_rate"])
        return tf.math.log(values["shape"]) - tf.math.log(time) + z - tf.math.softplus(z)

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return tf.math.softplus(values["shape"] * (tf.math.log(time) + values["log_rate"]))


@register("gamma")
class Gamma(_TimeScaled):
    """Gamma gaps, with rate exp(log_rate)."""

    def baseline_log_hazard(self, values: Values, time: Tensor) -> Tensor:
        shape, x = values["shape"], tf.exp(values["log_rate"]) * time
        log_density = shape * values["log_rate"] + (shape - 1) * tf.math.log(time) - x - tf.math.lgamma(shape)
        return log_density - gamma_log_survival(shape, x)

    def baseline_cumulative_hazard(self, values: Values, time: Tensor) -> Tensor:
        return -gamma_log_survival(values["shape"], tf.exp(values["log_rate"]) * time)
