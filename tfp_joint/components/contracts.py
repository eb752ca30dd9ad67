"""What a hazard, an association and a process must provide.

A component is a frozen Pydantic model whose fields are its options in the spec. It never sees masks,
padding or chains. `values` maps its parameters' names to tensors of shape [..., 1], which broadcast against
rows; `...` is any batch of draws. The linear predictor is that of the centred visit covariates.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from tfp_joint.backend import Tensor
from tfp_joint.components.parameters import Parameter, Scales

Values = Mapping[str, Tensor]


class Component(BaseModel):
    """A named part of the model, with options and parameters."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    kind: ClassVar[str]
    name: ClassVar[str]  # set by `register`

    @abstractmethod
    def parameters(self, scales: Scales) -> list[Parameter]:
        """Its parameters, with default priors scaled to the data."""


class Hazard(Component):
    """The distribution of the gap to the next visit. The frailty multiplies the hazard outside."""

    kind = "hazard"

    @abstractmethod
    def log_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor) -> Tensor:
        """The log hazard at a positive `time` since the last visit: [..., rows]."""

    @abstractmethod
    def cumulative_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor) -> Tensor:
        """The hazard's integral from zero to `time`: [..., rows]."""

    @abstractmethod
    def inverse_cumulative_hazard(self, values: Values, target: Tensor, linear_predictor: Tensor) -> Tensor:
        """The time at which the cumulative hazard reaches `target`: [..., rows]."""


class Association(Component):
    """How the visit process moves the outcome's mean: by the sum over k of column × weight."""

    kind = "association"

    exclude: tuple[str, ...] = ()
    """Visit covariates to leave out of the linear predictor that this association sees."""

    @abstractmethod
    def columns(self, values: Values, linear_predictor: Tensor) -> Tensor:
        """The factors that change from visit to visit: [..., rows, k]."""

    @abstractmethod
    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        """The factors that depend on the frailty u, which is [..., subjects]: [..., subjects, k]."""


class Process(Component):
    """A Gaussian process over time: the first entry of a Markov state of dimension d."""

    kind = "process"

    @abstractmethod
    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        """The covariance of each pair of times, elementwise: [..., rows]."""

    @abstractmethod
    def state_covariance(self, values: Values, times: Tensor) -> Tensor:
        """The covariance of the state at each time: [..., rows, d, d]."""

    @abstractmethod
    def transition(self, values: Values, step: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix that moves the state over `step`, and the covariance gained: each [..., rows, d, d]."""
