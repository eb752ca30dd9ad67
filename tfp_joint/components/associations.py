"""Links from the visit process to the outcome that have one coefficient, γ."""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.baseline import combine
from tfp_joint.components.contracts import Association, Design, TermList, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register


class LinearAssociation(Association):
    """(γ + δ'x)·Σ feature·weight, where x are the covariates that the association differs `by`."""

    by: TermList = ()
    """Terms by which the association differs."""

    centring: ClassVar[Literal["divide", "intercept"] | None] = None
    """What centring the linear predictor does to γ; see `Parameter`."""

    @abstractmethod
    def features(self, linear_predictor: Tensor, design: Design) -> Tensor:
        """The columns without their coefficient: [..., rows, k]."""

    def size(self, scales: Scales) -> float:
        """The typical size of feature × weight, which sets the scale of γ's default prior."""
        return 1

    def terms(self) -> tuple[str, ...]:
        return self.by

    def parameters(self, scales: Scales) -> list[Parameter]:
        unit, divide = scales.outcome_sd / self.size(scales), "divide" if self.centring == "divide" else None
        differences = [
            Parameter("by", Prior.of("Normal", loc=0, scale=unit / sd), unit=unit / sd, label=label, centring=divide)  # type: ignore[arg-type]
            for label, _, sd in scales.covariates
        ]
        anchor = {"by": [covariate.mean for covariate in scales.covariates]} if self.by else {}
        prior = Prior.of("Normal", loc=0, scale=2.5 * unit)
        return [*differences, Parameter("association", prior, unit=unit, anchor=anchor, centring=self.centring)]

    def columns(self, values: Values, linear_predictor: Tensor, design: Design) -> Tensor:
        coefficient = values["association"] + (combine(values["by"], design.covariates) if self.by else 0)
        return coefficient[..., None] * self.features(linear_predictor, design)


@register("hazard_ratio")
class HazardRatio(LinearAssociation):
    """The paper's: the visit hazard ratio enters the outcome's mean, as γ·exp(η + u)."""

    centring = "divide"

    def features(self, linear_predictor: Tensor, design: Design) -> Tensor:
        return tf.exp(linear_predictor)[..., None]

    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        return tf.exp(frailty)[..., None]


@register("log_hazard_ratio")
class LogHazardRatio(LinearAssociation):
    """The log of the visit hazard ratio, γ·(η + u)."""

    centring = "intercept"

    def features(self, linear_predictor: Tensor, design: Design) -> Tensor:
        return tf.stack([linear_predictor, tf.ones_like(linear_predictor)], -1)

    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        return tf.stack([tf.ones_like(frailty), frailty], -1)


@register("frailty")
class Frailty(LinearAssociation):
    """The frailty itself, γ·u, as in Gasparini et al. (2020)."""

    def features(self, linear_predictor: Tensor, design: Design) -> Tensor:
        return tf.ones_like(linear_predictor)[..., None]

    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        return frailty[..., None]


@register("exp_frailty")
class ExpFrailty(Frailty):
    """The frailty's own hazard ratio, γ·exp(u)."""

    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        return tf.exp(frailty)[..., None]


@register("frailty_slope")
class FrailtySlope(Frailty):
    """The frailty moves the rate of change, γ·u·t."""

    origin: float | None = None
    """The time at which t is zero. By default, each subject's first visit."""

    def time_origin(self) -> float | None:
        return self.origin

    def size(self, scales: Scales) -> float:
        return float(np.sqrt(np.mean(scales.times**2)))

    def features(self, linear_predictor: Tensor, design: Design) -> Tensor:
        return (design.time + tf.zeros_like(linear_predictor))[..., None]
