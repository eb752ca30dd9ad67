"""How a component declares its parameters. There are no tensors here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tfp_joint.components.priors import Prior


@dataclass(frozen=True)
class Scales:
    """Typical sizes in the data, in the user's units, for setting default priors."""

    outcome_mean: float
    outcome_sd: float
    gap: float  # the median time between visits
    span: float  # the median time from first to last visit, among subjects seen twice or more
    visit_rate: float  # completed gaps per unit of follow-up


@dataclass(frozen=True)
class Parameter:
    """One scalar parameter, in the user's units, with the visit covariates at their means.

    Attributes:
        name: Its key in `values`. It is reported with the component's place in front, as `visits_shape`.
        prior: The default prior, for the value plus its `anchor`.
        support: `real`; `positive`, sampled as a logarithm; or `sd`, positive but possibly near zero.
        start: A plausible value, also including the `anchor`. The search for the mode begins there.
        unit: A plausible distance from `start`. A `positive` parameter moves by factors and ignores it.
        anchor: Multiples of earlier parameters of the component, whose sum with this one does not depend
            on the units. A Weibull's log rate does; log rate + shape·log(median gap) does not.
        centring: How the reported value undoes the centring of the visit covariates, which takes m off
            the linear predictor: by subtracting m, or by dividing by exp(m).
    """

    name: str
    prior: Prior
    support: Literal["real", "positive", "sd"] = "real"
    start: float = 0.0
    unit: float = 1.0
    anchor: Mapping[str, float] = field(default_factory=dict)
    centring: Literal["subtract", "divide"] | None = None

    def __post_init__(self) -> None:
        if self.support != "real" and (self.start <= 0 or self.anchor or self.centring):
            raise ValueError(f"The positive parameter '{self.name}' needs start > 0, and no anchor or centring.")

    @classmethod
    def sd(cls, name: str, typical: float) -> "Parameter":
        """A standard deviation that is unlikely to be more than a few times `typical`."""
        return cls(name, Prior.of("HalfNormal", scale=2.5 * typical), "sd", start=typical / 2, unit=typical / 20)
