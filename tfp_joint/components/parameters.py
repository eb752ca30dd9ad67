"""How a component declares its parameters. There are no tensors here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tfp_joint.components.priors import Prior


class Covariate(NamedTuple):
    """One design column of the terms that a component asked for."""

    label: str
    mean: float
    sd: float


@dataclass(frozen=True)
class Scales:
    """Typical sizes in the data, in the user's units, for setting constants and default priors."""

    outcome_mean: float
    outcome_sd: float
    gap: float  # the median time between visits
    span: float  # the median time from first to last visit, among subjects seen twice or more
    visit_rate: float  # completed gaps per unit of follow-up
    gaps: np.ndarray = field(repr=False)  # every completed gap
    times: np.ndarray = field(repr=False)  # every row's time, from the component's origin
    covariates: tuple[Covariate, ...] = ()


@dataclass(frozen=True)
class Parameter:
    """One number, in the user's units, with the visit covariates at their means.

    Attributes:
        name: Its key in `values`. It is reported with the component's place in front, as `visits_shape`.
        prior: The default prior, for the value plus its `anchor`.
        support: `real`; `positive`, sampled as a logarithm; or `sd`, positive but possibly near zero.
        start: A plausible value, also including the `anchor`. The search for the mode begins there.
        unit: A plausible distance from `start`. A `positive` parameter moves by factors and ignores it.
        label: Makes it an entry of a vector, with the other parameters of its name.
        anchor: Multiples of earlier parameters of the component, whose sum with this one does not depend
            on the units. A Weibull's log rate does; log rate + shape·log(median gap) does not.
        centring: Centring the visit covariates takes m off the linear predictor. To undo that, the report
            will `subtract` m from this parameter, `divide` it by exp(m), or take m times it off the
            `intercept`. With `keep` it cannot be undone, and the name ends in `_at_mean`.
    """

    name: str
    prior: Prior
    support: Literal["real", "positive", "sd"] = "real"
    start: float = 0.0
    unit: float = 1.0
    label: str | None = None
    anchor: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    centring: Literal["subtract", "divide", "intercept", "keep"] | None = None

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise ValueError(f"the parameter name '{self.name}' must be an identifier.")
        if self.support != "real" and (self.start <= 0 or self.anchor or self.centring not in (None, "keep")):
            raise ValueError(f"the positive parameter '{self.name}' needs start > 0, and no anchor or centring.")
        if self.label is not None and (self.anchor or self.centring in ("subtract", "intercept")):
            raise ValueError(f"the entries of the vector '{self.name}' can have no anchor, and no such centring.")

    @classmethod
    def sd(cls, name: str, typical: float) -> "Parameter":
        """A standard deviation that is unlikely to be more than a few times `typical`."""
        return cls(name, Prior.of("HalfNormal", scale=2.5 * typical), "sd", start=typical / 2, unit=typical / 20)

    @classmethod
    def positive(cls, name: str, typical: float = 1, spread: float = 1, label: str | None = None) -> "Parameter":
        """A shape or a length, within a factor of about exp(2·spread) of `typical`."""
        return cls(name, Prior.of("LogNormal", loc=np.log(typical), scale=spread), "positive", typical, label=label)
