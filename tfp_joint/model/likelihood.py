"""The likelihood of one block of subjects, with their process, random effects and frailty integrated out.

`values` holds the joint distribution's variables for a batch of draws: [draws] or [draws, size].
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import Association, Design, Hazard, Process
from tfp_joint.model import frailty
from tfp_joint.model.blueprint import Part, Structure
from tfp_joint.model.layout import Block
from tfp_joint.model.process import Normal, ProcessOnBlock
from tfp_joint.model.variables import correlation_factor


class Terms(NamedTuple):
    """One block's model for a batch of draws. Density and simulation are both built from these."""

    structure: Structure
    values: Mapping[str, Tensor]
    block: Block

    def of(self, part: Part) -> dict[str, Tensor]:
        """A component's own parameters, shaped to broadcast against rows."""
        return {key: self.values[name][:, None] for key, name in part.variables.items()}

    def zeros(self) -> Tensor:
        """[draws, rows]."""
        return tf.zeros_like(self.values["residual_sd"][:, None] * self.block.measured)

    def mean(self) -> Tensor:
        """The fixed part of the outcome: [draws, rows]."""
        slopes = self.values["longitudinal"] @ self.block.fixed if "longitudinal" in self.values else self.zeros()
        return self.values["intercept_at_mean"][:, None] + slopes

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

    def process(self) -> ProcessOnBlock | None:
        """The Gaussian process, if there is one."""
        if (part := self.structure.process) is None:
            return None
        assert isinstance(part.component, Process)
        return ProcessOnBlock(part.component, self.of(part), self.block)

    def association(self, u: Tensor) -> Tensor:
        """What the associations add to the outcome, given the frailty at each row: [draws, rows]."""
        weights = self.association_weights({name: x[:, None] for name, x in self.values.items()}, u)
        return sum((x * weight for x, weight in zip(self.association_columns(), weights, strict=True)), self.zeros())

    def expected_association(self) -> Tensor:
        """The same, averaged over the population's frailties."""
        if not self.structure.associations:
            return self.zeros()
        nodes, masses = np.polynomial.hermite_e.hermegauss(48)
        values = {name: x[:, None] for name, x in self.values.items()}
        weights = self.association_weights(values, values["frailty_sd"] * nodes)
        means = [tf.reduce_sum(x * (masses / masses.sum()), 1, keepdims=True) for x in weights]
        return sum(x * mean for x, mean in zip(self.association_columns(), means, strict=True))

    def hazard(self) -> tuple[Hazard, dict[str, Tensor], Tensor, Design]:
        """The visit hazard, with its parameters, linear predictor and design."""
        part = self.structure.hazard
        assert part is not None and isinstance(part.component, Hazard)
        return part.component, self.of(part), self.linear_predictor(), self.block.designs[part.design]

    def draw_latent(self, normal: Normal) -> tuple[list[Tensor], Tensor]:
        """From their priors: each random effect, [draws, subjects], and all they and the process add to each row."""
        factor, total = self.random_factor(), self.zeros()
        standard = normal([len(factor), total.shape[0], self.block.present.shape[0]])
        effects = [sum(x * standard[j] for j, x in enumerate(row)) for row in factor]
        total += sum(x * self.by_row(effect) for x, effect in zip(self.random_columns(), effects, strict=True))
        return effects, total + process.draw(normal) if (process := self.process()) else total

    def by_row(self, subjects: Tensor) -> Tensor:
        """[draws, subjects] at each subject's rows."""
        return tf.gather(subjects, self.block.subject, axis=1)

    def by_subject(self, rows: Tensor) -> Tensor:
        """The sum of [draws, rows] over each subject: [draws, subjects]."""
        return tf.transpose(
            tf.math.unsorted_segment_sum(tf.transpose(rows), self.block.subject, self.block.present.shape[0])
        )


def subject_log_likelihood(terms: Terms, observed: Tensor, rule: frailty.Rule) -> Tensor:
    """log p(outcomes, gaps) of each subject: [draws, subjects]. `observed` is [draws or 1, 2, rows]."""
    columns = [observed[:, 0] - terms.mean(), *terms.association_columns()]
    gram, log_determinant = outcome_summary(terms, columns, tf.square(terms.values["residual_sd"])[:, None])
    total = -0.5 * (gram[0][0] + log_determinant)
    if terms.structure.hazard is None:
        return total
    completed, log_hazard, cumulative = gap_terms(terms, observed[:, 1])
    integrand = frailty_integrand(terms, gram, terms.by_subject(completed), terms.by_subject(cumulative))
    integral = frailty.log_integral(integrand, terms.association_weights, rule)
    return total + terms.by_subject(log_hazard) + terms.block.present * integral


def gap_terms(terms: Terms, gaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row's gap, without the frailty: whether it was completed, its log hazard if so, and its integral."""
    block, (hazard, values, *arguments) = terms.block, terms.hazard()
    gap = tf.where(block.at_risk > 0, gaps, block.censoring)
    completed = tf.where(gap < block.censoring, block.at_risk, tf.zeros_like(block.at_risk))
    log_hazard = completed * hazard.log_hazard(values, gap, *arguments)
    return completed, log_hazard, block.at_risk * hazard.cumulative_hazard(values, gap, *arguments)


def frailty_integrand(terms: Terms, gram: list[list[Tensor]], events: Tensor, exposure: Tensor) -> frailty.Integrand:
    """From the Gram matrix of the residual and the association's columns, and the sums of `gap_terms`."""
    ones = tf.ones_like(exposure)
    own = {name: terms.values[name][:, None] for x in terms.structure.associations for name in x.variables.values()}
    return frailty.Integrand(
        events=events * ones,
        exposure=exposure,
        frailty_sd=terms.values["frailty_sd"][:, None] * ones,
        linear=[row[0] for row in gram[1:]],
        quadratic=[row[1:] for row in gram[1:]],
        values={name: x * (ones[..., None] if len(x.shape) > 2 else ones) for name, x in own.items()},
    )


def outcome_summary(terms: Terms, columns: list[Tensor], noise: Tensor) -> tuple[list[list[Tensor]], Tensor]:
    """C'V⁻¹C, as its lower triangle by rows, and log|2πV|: each [draws, subjects].

    C is the `columns`, and V the outcome's covariance given the frailty, with `noise` the variance of each error.
    """
    block, zeros, kept = terms.block, terms.zeros(), len(columns)
    columns = [column + zeros for column in (*columns, *terms.random_columns())]
    variance = noise + zeros
    if process := terms.process():
        columns, variance = process.innovations(columns, variance)
    weight = block.measured / variance
    gram = [[terms.by_subject(a * b * weight) for b in columns[: i + 1]] for i, a in enumerate(columns)]
    log_determinant = terms.by_subject(block.measured * tf.math.log(2 * math.pi * variance))
    gram, gained = _integrate_random_effects(gram, terms.random_factor(), kept)
    return gram, log_determinant + gained


def _integrate_random_effects(
    gram: list[list[Tensor]], factor: Sequence[Sequence[Tensor]], kept: int
) -> tuple[list[list[Tensor]], Tensor]:
    """Woodbury's identity, for one independent effect at a time.

    The columns from `kept` on are Z. Each column l of the `factor` adds zz' to V, with z = Z·l, and so
    takes (a'V⁻¹z)(z'V⁻¹b)/(1 + z'V⁻¹z) from a'V⁻¹b and adds log(1 + z'V⁻¹z) to log|V|.
    """
    determinant: Tensor = tf.ones_like(gram[0][0])
    for j in reversed(range(len(factor))):
        loading = {kept + i: factor[i][j] for i in range(j, len(factor))}
        cross = [sum(gram[max(a, b)][min(a, b)] * x for b, x in loading.items()) for a in range(len(gram))]
        pivot = 1 + sum(cross[b] * x for b, x in loading.items())
        gram = [[x - cross[a] * cross[b] / pivot for b, x in enumerate(row)] for a, row in enumerate(gram)]
        determinant *= pivot
    return gram[:kept], tf.math.log(determinant)
