"""What a hazard, an association and a process must provide.

A component is a frozen Pydantic model whose fields are its options in the spec. It never sees masks,
padding or chains. `values` maps its parameters' names to float64 tensors of shape [..., 1], or [..., 1, size]
for a vector, which broadcast against rows; `...` is any batch of draws. The linear predictor is that of the
centred visit covariates.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from tfp_joint.backend import Tensor, tf
from tfp_joint.components.parameters import Parameter, Scales

Values = Mapping[str, Tensor]
TermList = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda x: [x] if isinstance(x, str) else x, json_schema_input_type=str | tuple[str, ...]),
]
"""The type of an option that lists terms. One term may stand for a list."""


class Design(NamedTuple):
    """What a component may know of each row."""

    time: Tensor  # [rows], from the component's `time_origin`
    covariates: Tensor  # [rows, columns], of its `terms`
    centred: Tensor  # the same, less their means


class Component(BaseModel):
    """A named part of the model, with options and parameters."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    kind: ClassVar[str]
    name: ClassVar[str] = "unregistered"  # set by `register`

    def terms(self) -> tuple[str, ...]:
        """The covariates that it wants in its `Design` and `Scales`."""
        return ()

    def time_origin(self) -> float | None:
        """The time from which it counts; None for each subject's first visit."""
        return None

    def prepare(self, scales: Scales) -> Self:
        """A copy with the options that come from the data, such as knots, filled in. The fit saves this copy.

        Raise `ValueError` for data or options that cannot work.
        """
        return self

    @abstractmethod
    def parameters(self, scales: Scales) -> list[Parameter]:
        """Its parameters, with default priors scaled to the data."""

    def __reduce__(self) -> Any:
        """Pickle by name, so that a worker process loads the plug-in for itself."""
        from tfp_joint.components.registry import reduce

        return reduce(self)


class Hazard(Component):
    """The distribution of a gap between visits, or of a terminal time. Latent effects multiply the hazard outside."""

    kind = "hazard"

    def breaks(self) -> tuple[float, ...]:
        """The times at which it jumps. Integrals of a terminal hazard are split there."""
        return ()

    def is_proportional(self) -> bool:
        """Whether the linear predictor η only multiplies the hazard by exp(η)."""
        return False

    @abstractmethod
    def log_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor, design: Design) -> Tensor:
        """The log hazard at a positive `time` since the last visit: [..., rows]."""

    @abstractmethod
    def cumulative_hazard(self, values: Values, time: Tensor, linear_predictor: Tensor, design: Design) -> Tensor:
        """The hazard's integral from zero to `time`: [..., rows]."""

    def inverse_cumulative_hazard(
        self, values: Values, target: Tensor, linear_predictor: Tensor, design: Design
    ) -> Tensor:
        """The time at which the cumulative hazard reaches `target`, by bisection: [..., rows].

        It is astronomically large if the cumulative hazard never gets there.
        """

        def halve(log_time: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
            early = self.cumulative_hazard(values, tf.exp(log_time), linear_predictor, design) < target
            return log_time + tf.where(early, step, -step), step / 2

        start = tf.zeros_like(target + self.cumulative_hazard(values, tf.ones_like(target), linear_predictor, design))
        return tf.exp(tf.while_loop(lambda _, step: step > 1e-14, halve, (start, tf.constant(128, tf.float64)))[0])


class Association(Component):
    """How the visit process moves the outcome's mean: by the sum over k of column × weight."""

    kind = "association"

    exclude: TermList = ()
    """Visit covariates to leave out of the linear predictor that this association sees."""

    @abstractmethod
    def columns(self, values: Values, linear_predictor: Tensor, design: Design) -> Tensor:
        """The factors that change from visit to visit: [..., rows, k]."""

    @abstractmethod
    def weights(self, values: Values, frailty: Tensor) -> Tensor:
        """The factors that depend on the frailty u, which is [..., subjects]: [..., subjects, k]."""


class Process(Component):
    """A Gaussian process over time. With only a covariance, its cost is cubic in a subject's visits."""

    kind = "process"

    @abstractmethod
    def covariance(self, values: Values, times: Tensor, other_times: Tensor) -> Tensor:
        """The covariance of each pair of times, elementwise: [..., rows]."""


class MarkovProcess(Process):
    """A process that is the first entry of a Markov state of dimension d. Its cost is linear in the visits."""

    @abstractmethod
    def state_covariance(self, values: Values, times: Tensor) -> Tensor:
        """The covariance of the state at each time: [..., rows, d, d]."""

    @abstractmethod
    def transition(self, values: Values, step: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix that moves the state over `step`, and the covariance gained: each [..., rows, d, d]."""
