"""Built-in links from the visit process to the outcome."""

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.contracts import Association, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register


@register("hazard_ratio")
class HazardRatio(Association):
    """The visit hazard ratio enters the outcome's mean, as γ·exp(η + u)."""

    def parameters(self, scales: Scales) -> list[Parameter]:
        prior = Prior.of("Normal", loc=0, scale=2.5 * scales.outcome_sd)
        return [Parameter("association", prior, unit=scales.outcome_sd, centring="divide")]

    def columns(self, values: Values, linear_predictor: Tensor) -> Tensor:
        return tf.exp(linear_predictor)[..., None]

    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        return (values["association"] * tf.exp(frailty))[..., None]
