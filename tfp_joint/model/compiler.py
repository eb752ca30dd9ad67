"""From a blueprint to a `JointDistributionCoroutine`. Importing this module loads TensorFlow."""

from collections.abc import Generator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_joint.backend import Tensor, as_tensors, tf, tfp
from tfp_joint.model.blueprint import Blueprint, Structure
from tfp_joint.model.frailty import RULES, Rule
from tfp_joint.model.layout import Block, arrange
from tfp_joint.model.observations import OutcomesAndGaps
from tfp_joint.model.prior_distribution import Coordinates, VariablePrior
from tfp_joint.model.variables import Variable


class Inputs(NamedTuple):
    """All that defines a posterior. Its arrays are arguments of the compiled program, never constants."""

    variables: tuple[Variable, ...]
    structure: Structure
    blocks: Block
    observed: Tensor
    rule: Rule

    def observations(self, values: Mapping[str, Tensor]) -> OutcomesAndGaps:
        """The distribution of the data given all the variables."""
        vectors = frozenset(variable.name for variable in self.variables if not variable.scalar)
        return OutcomesAndGaps(self.structure, values, vectors, self.blocks, self.rule, "observations")

    def joint_distribution(self) -> Any:
        """The priors in turn, then the observations."""

        def model() -> Generator[Any, Tensor, None]:
            values: dict[str, Tensor] = {}
            for variable in self.variables:
                prior = VariablePrior(Coordinates(variable, values), variable.name)
                root = not any(variable.to_prior)
                values[variable.name] = (
                    yield tfp.distributions.JointDistributionCoroutine.Root(prior) if root else prior
                )
            yield self.observations(values)

        return tfp.distributions.JointDistributionCoroutine(model, name="joint_model")

    def constrain(self, z: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The variables at the sampler's coordinates, [..., dimension], and the log determinant of that map."""
        values: dict[str, Tensor] = {}
        total = 0
        for variable, entries in zip(self.variables, tf.split(z, [x.size for x in self.variables], -1), strict=True):
            values[variable.name], log_determinant = Coordinates(variable, values).constrain(entries)
            total += log_determinant
        return values, total


def log_posterior(z: Tensor, inputs: Inputs) -> Tensor:
    """The density that NUTS samples: the joint distribution's, at the data, in unconstrained coordinates."""
    values, log_determinant = inputs.constrain(z)
    # `log_prob` is this after checking its argument, for which it traces two draws of the whole cohort.
    return inputs.joint_distribution()._log_prob([*values.values(), inputs.observed]) + log_determinant


class Model:
    """A spec and its data, compiled.

    Attributes:
        observed: The data as an event of the joint distribution's last variable, `observations`.
        dimension: The number of free parameters.
    """

    def __init__(self, blueprint: Blueprint, *, roomy: bool = False) -> None:
        """For `roomy`, see `arrange`."""
        self.blueprint, self.layout = blueprint, arrange(blueprint, roomy=roomy)
        rule = RULES[blueprint.spec.sampler.quadrature or "fast"]
        inputs = Inputs(tuple(blueprint.variables), blueprint.structure, self.layout.blocks, self.layout.observed, rule)
        self.inputs: Inputs = as_tensors(inputs)
        self.observed = self.inputs.observed
        self.dimension = sum(variable.size for variable in blueprint.variables)

    @cached_property
    def joint_distribution(self) -> Any:
        """A `JointDistributionCoroutine` over the parameters, on the centred scale, and `observations`."""
        return self.inputs.joint_distribution()

    def report(self, draws: Any) -> dict[str, np.ndarray]:
        """The parameters as a fit reports them, from a mapping or named tuple of the variables."""
        return self.blueprint.report({name: x.numpy() for name, x in self._values(draws).items()})

    def log_likelihood(self, draws: Any) -> np.ndarray:
        """Each subject's log likelihood, [..., subjects], in the order of `subjects`."""
        by_block = self.inputs.observations(self._values(draws)).log_prob_by_subject(self.observed)
        return np.asarray(by_block.numpy()[(..., *self.layout.subject_places)])

    @property
    def subjects(self) -> list[str]:
        """The subjects' ids, in the model's order."""
        return list(self.blueprint.cohort.ids)

    def as_frame(self, observations: Tensor) -> pd.DataFrame:
        """One draw of `observations`, with a row for each row of the data."""
        cohort, (block, row) = self.blueprint.cohort, self.layout.row_places
        outcome, gap = np.asarray(observations)[block, :, row].T
        at_risk = self.layout.blocks.at_risk[block, row] > 0
        return pd.DataFrame(
            {
                "subject": cohort.ids[cohort.subject],
                "time": cohort.time,
                "outcome": np.where(cohort.measured, outcome, np.nan),
                "gap": np.where(at_risk, gap, np.nan),
                "completed": at_risk & (gap < self.layout.blocks.censoring[block, row]),
            }
        )

    def _values(self, draws: Any) -> dict[str, Tensor]:
        named = draws if isinstance(draws, Mapping) else draws._asdict()
        return {x.name: tf.convert_to_tensor(named[x.name], tf.float64) for x in self.inputs.variables}
