"""From a blueprint to a `JointDistributionCoroutine`. Importing this module loads TensorFlow."""

import math
from collections.abc import Generator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_joint.backend import Tensor, as_tensors, tf, tfp
from tfp_joint.model.blueprint import Blueprint, Structure
from tfp_joint.model.follow_up import fitted_table
from tfp_joint.model.frailty import RULES, Rule
from tfp_joint.model.layout import Block, arrange
from tfp_joint.model.observations import OutcomesAndGaps
from tfp_joint.model.prior_distribution import Coordinates, VariablePrior
from tfp_joint.model.terms import EFFECT_NOISE, LOG_PRECISION, Terms
from tfp_joint.model.variables import Variable


class Inputs(NamedTuple):
    """All that defines a posterior. Its arrays are arguments of the compiled program, never constants."""

    variables: tuple[Variable, ...]
    structure: Structure
    blocks: Block
    observed: Tensor
    rule: Rule

    def latent_sizes(self) -> dict[str, int]:
        """The subjects' and rows' variables that cannot be integrated out, with an entry for each place in a block."""
        effects = Terms(self.structure, {}, self.blocks).sampled_effects()
        heavy = any(x.name == "residual_df" for x in self.variables)
        sizes = {EFFECT_NOISE: (effects, *self.blocks.present.shape), LOG_PRECISION: (heavy, *self.blocks.real.shape)}
        return {name: math.prod(shape) for name, shape in sizes.items() if shape[0]}

    def observations(self, values: Mapping[str, Tensor]) -> OutcomesAndGaps:
        """The distribution of the data given all the variables."""
        vectors = frozenset(variable.name for variable in self.variables if not variable.scalar).union(
            self.latent_sizes()
        )
        return OutcomesAndGaps(self.structure, values, vectors, self.blocks, self.rule, "observations")

    def joint_distribution(self) -> Any:
        """The priors in turn, then any latent variables, then the observations."""
        family = tfp.distributions

        def model() -> Generator[Any, Tensor, None]:
            values: dict[str, Tensor] = {}
            for variable in self.variables:
                prior = VariablePrior(Coordinates(variable, values), variable.name)
                values[variable.name] = (
                    yield prior if variable.parents() else family.JointDistributionCoroutine.Root(prior)
                )
            for name, size in self.latent_sizes().items():
                if name == EFFECT_NOISE:
                    normal = family.Independent(family.Normal(tf.zeros([size], tf.float64), 1), 1, name=name)
                    values[name] = yield family.JointDistributionCoroutine.Root(normal)
                else:
                    half = values["residual_df"] / 2
                    values[name] = yield family.Sample(family.ExpGamma(half, half), size, name=name)
            yield self.observations(values)

        return family.JointDistributionCoroutine(model, name="joint_model")

    def constrain(self, z: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The variables at the sampler's coordinates, [..., dimension], and the log determinant of that map.

        The latent variables' coordinates come last, and may be left off.
        """
        values: dict[str, Tensor] = {}
        total = used = 0
        for variable in self.variables:
            entries, used = z[..., used : used + variable.size], used + variable.size
            values[variable.name], log_determinant = Coordinates(variable, values).constrain(entries)
            total += log_determinant
        for name, size in self.latent_sizes().items() if used < z.shape[-1] else ():
            values[name], used = z[..., used : used + size], used + size
            if name == LOG_PRECISION:  # by its prior's mean and SD, to order 1/df²
                inverse = 1 / values["residual_df"][..., None]
                sd = tf.sqrt(2 * inverse * (1 + inverse))
                values[name] = sd * values[name] - inverse * (1 + inverse / 3)
                total += size * tf.math.log(sd[..., 0])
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
        latent: The number of latent variables that are sampled with them.
    """

    def __init__(self, blueprint: Blueprint, *, roomy: bool = False, wide: bool = False) -> None:
        """For `roomy` and `wide`, see `arrange`."""
        self.blueprint, self._arrange = blueprint, partial(arrange, blueprint, roomy=roomy, wide=wide)
        rule = RULES[blueprint.spec.sampler.quadrature or "fast"]
        self.layout = layout = self._arrange(fitted_table(blueprint, rule.refinement))
        inputs = Inputs(tuple(blueprint.variables), blueprint.structure, layout.blocks, layout.observed, rule)
        self.inputs: Inputs = as_tensors(inputs)
        self.observed = self.inputs.observed
        self.dimension = sum(variable.size for variable in blueprint.variables)
        self.latent = sum(inputs.latent_sizes().values())

    def with_rule(self, rule: Rule) -> Inputs:
        """`inputs`, for another rule of quadrature."""
        if rule == self.inputs.rule or not self.blueprint.spec.follows_current_value:
            return self.inputs._replace(rule=rule)
        layout = self._arrange(fitted_table(self.blueprint, rule.refinement))
        return self.inputs._replace(rule=rule, blocks=as_tensors(layout.blocks))

    @cached_property
    def joint_distribution(self) -> Any:
        """A `JointDistributionCoroutine` over the parameters, on the centred scale, and `observations`."""
        return self.inputs.joint_distribution()

    def report(self, draws: Any) -> dict[str, np.ndarray]:
        """The parameters as a fit reports them, from a mapping or named tuple of the variables."""
        return self.blueprint.report({name: np.asarray(x) for name, x in self._values(draws).items()})

    def log_likelihood(self, draws: Any) -> np.ndarray:
        """Each subject's log likelihood, [..., subjects], in the order of `subjects`."""
        by_block = self.inputs.observations(self._values(draws)).log_prob_by_subject(self.observed)
        return np.asarray(np.asarray(by_block)[(..., *self.layout.subject_places)])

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
        names = [*(x.name for x in self.inputs.variables), *(x for x in self.inputs.latent_sizes() if x in named)]
        return {name: tf.convert_to_tensor(named[name], tf.float64) for name in names}
