"""The pieces of one block's model. Density, simulation and prediction are all built from these.

`values` holds the joint distribution's variables for a batch of draws: [draws] or [draws, size]. Of a sampled latent
variable it holds this block's part.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, segment_sum, tf
from tfp_joint.components import Association, Design, Hazard, Process
from tfp_joint.model.blueprint import Part, Structure
from tfp_joint.model.layout import Block
from tfp_joint.model.process import Normal, ProcessOnBlock
from tfp_joint.model.variables import correlation_factor

EFFECT_NOISE, LOG_PRECISION = LATENT = "effect_noise", "error_log_precision"

Gram = list[list[Tensor]]
"""The lower triangle of a symmetric matrix, by rows."""


class Terms(NamedTuple):
    """One block's model for a batch of draws."""

    structure: Structure
    values: Mapping[str, Tensor]
    block: Block

    def of(self, part: Part) -> dict[str, Tensor]:
        """A component's own parameters, shaped to broadcast against rows."""
        return {key: self.values[name][:, None] for key, name in part.variables.items()}

    def zeros(self) -> Tensor:
        """[draws, rows]."""
        return tf.zeros_like(self.values["intercept_at_mean"][:, None] * self.block.measured)

    def mean(self) -> Tensor:
        """The fixed part of the outcome, with the effects of any groups: [draws, rows]."""
        slopes = self.values["longitudinal"] @ self.block.fixed if "longitudinal" in self.values else self.zeros()
        return self.values["intercept_at_mean"][:, None] + slopes + self._group_effects("longitudinal")

    def _group_effects(self, submodel: str) -> Tensor:
        groups = zip(self.structure.groups, self.block.groups, strict=True)
        return sum(tf.gather(self.values[name], level, axis=1) for (own, name), level in groups if own == submodel)

    def noise(self) -> Tensor:
        """The variance of each row's error, given its precision if the tails are heavy: [draws, rows]."""
        sd = self.values["residual_sd"][:, None] if "residual_sd" in self.values else self.structure.jitter
        return sd * sd * (tf.exp(-self.values[LOG_PRECISION]) if LOG_PRECISION in self.values else 1) + self.zeros()

    def linear_predictor(self, seen: Tensor | None = None) -> Tensor:
        """η, from all the visit covariates or those `seen`: [draws, rows]."""
        if "visits" not in self.values:
            return self.zeros()
        return (self.values["visits"] if seen is None else self.values["visits"] * seen) @ self.block.visits

    def association_columns(self) -> list[Tensor]:
        """Each [draws, rows]."""
        columns = []
        for part, seen in zip(self.structure.associations, self.structure.in_association, strict=True):
            assert isinstance(part.component, Association)
            found = part.component.columns(self.of(part), self.linear_predictor(seen), self.block.designs[part.design])
            columns += tf.unstack(found, axis=-1)
        return columns

    def association_weights(self, values: Mapping[str, Tensor], u: Tensor) -> list[Tensor]:
        """The weight of each of those columns, shaped as `u`, against which `values` broadcast."""
        weights = []
        for part in self.structure.associations:
            assert isinstance(part.component, Association)
            own = {key: values[name] for key, name in part.variables.items()}
            weights += tf.unstack(part.component.weights(own, u), axis=-1)
        return weights

    def weights_at(self, u: Tensor) -> list[Tensor]:
        """The same for these draws, where `u` is [..., draws, n]."""
        return self.association_weights({name: x[:, None] for name, x in self.values.items()}, u)

    def random_columns(self) -> list[Tensor]:
        """Z, by column: each [rows]."""
        return [*[self.block.real] * self.structure.random_intercept, *tf.unstack(self.block.slopes)]

    def random_factor(self) -> list[list[Tensor]]:
        """The rows of the Cholesky factor of the random effects' covariance: each entry [draws, 1]."""
        if self.structure.random_sd is None:
            return []
        sds = tf.unstack(self.values[self.structure.random_sd][:, None], axis=-1)
        name = self.structure.random_corr
        partials = tf.unstack(self.values[name][:, None], axis=-1) if name else []
        return [[sd * x for x in row] for sd, row in zip(sds, correlation_factor(partials, len(sds)), strict=True)]

    def loadings(self) -> list[Tensor]:
        """Z·L by column, with L that factor: what each standardised random effect adds to each row."""
        columns, factor = self.random_columns(), self.random_factor()
        return [sum(columns[i] * factor[i][j] for i in range(j, len(factor))) for j in range(len(factor))]

    def sampled_effects(self) -> int:
        """How many random effects a terminal hazard sees, which are therefore not integrated out."""
        count = self.structure.random_intercept + self.block.slopes.shape[-2]
        return int(count * self.structure.follows_current_value)

    def process(self) -> ProcessOnBlock | None:
        """The Gaussian process, if there is one."""
        if (part := self.structure.process) is None:
            return None
        assert isinstance(part.component, Process)
        return ProcessOnBlock(part.component, self.of(part), self.block)

    def association(self, u: Tensor) -> Tensor:
        """What the associations add to the outcome, given the frailty at each row: [draws, rows]."""
        weights = self.weights_at(u)
        return sum((x * weight for x, weight in zip(self.association_columns(), weights, strict=True)), self.zeros())

    def expected_association(self) -> Tensor:
        """The same, averaged over the population's frailties."""
        if not self.structure.associations:
            return self.zeros()
        nodes, masses = np.polynomial.hermite_e.hermegauss(48)
        weights = self.weights_at(self.values["frailty_sd"][:, None] * nodes)
        means = [tf.reduce_sum(x * (masses / masses.sum()), 1, keepdims=True) for x in weights]
        return sum(x * mean for x, mean in zip(self.association_columns(), means, strict=True))

    def hazard(self, cause: int | None = None) -> tuple[Hazard, dict[str, Tensor], Tensor, Design]:
        """The visit hazard or that of a terminal `cause`, with its parameters, linear predictor and design."""
        if cause is None:
            part, eta = self.structure.hazard, self.linear_predictor() + self._group_effects("visits")
        else:
            part, name = self.structure.causes[cause][:2]
            eta = self.values[name] @ self.block.terminal[cause] if name else self.zeros()
        assert part is not None and isinstance(part.component, Hazard)
        return part.component, self.of(part), eta, self.block.designs[part.design]

    def draw_latent(self, for_subjects: Normal, for_rows: Normal) -> tuple[list[Tensor], Tensor]:
        """From their priors: each standardised random effect, and all that they and the process add to each row."""
        standard = [for_subjects() for _ in self.random_columns()]
        total = sum((x * self.by_row(s) for x, s in zip(self.loadings(), standard, strict=True)), self.zeros())
        return standard, total + process.draw(for_rows) if (process := self.process()) else total

    def by_row(self, subjects: Tensor) -> Tensor:
        """[draws, subjects] at each subject's rows."""
        return tf.gather(subjects, self.block.subject, axis=1)

    def by_subject(self, rows: Tensor, subject: Tensor | None = None) -> Tensor:
        """The sum of [draws, rows] over each subject, by default that of the block's rows: [draws, subjects]."""
        subject = self.block.subject if subject is None else subject
        return tf.transpose(segment_sum(tf.transpose(rows), subject, self.block.present.shape[0]))
