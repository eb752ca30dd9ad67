"""The likelihood of one block of subjects, with their process, random effects and frailty integrated out.

`values` holds the joint distribution's variables for a batch of draws: [draws] or [draws, size].
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import Association, Hazard, Process
from tfp_joint.model import frailty, kalman
from tfp_joint.model.blueprint import Part, Structure
from tfp_joint.model.layout import Block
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
            columns += tf.unstack(part.component.columns(self.of(part), self.linear_predictor(seen)), axis=-1)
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
        return [*[self.block.measured] * self.structure.random_intercept, *tf.unstack(self.block.slopes)]

    def random_factor(self) -> list[list[Tensor]]:
        """The rows of the Cholesky factor of the random effects' covariance: each entry [draws, 1]."""
        if self.structure.random_sd is None:
            return []
        sds = tf.unstack(self.values[self.structure.random_sd][:, None], axis=-1)
        name = self.structure.random_corr
        partials = tf.unstack(self.values[name][:, None], axis=-1) if name else []
        return [[sd * x for x in row] for sd, row in zip(sds, correlation_factor(partials, len(sds)), strict=True)]

    def dynamics(self) -> kalman.Dynamics:
        """The process, with draws folded into lanes."""
        part, block = self.structure.process, self.block
        assert part is not None and isinstance(part.component, Process)
        transition, gained = part.component.transition(self.of(part), block.step)
        continues = block.continues[:, None, None]
        transition = tf.where(continues, transition, tf.zeros_like(transition))
        gained = tf.where(continues, gained, part.component.state_covariance(self.of(part), block.next_time))
        initial = part.component.state_covariance(self.of(part), block.first_time)
        return kalman.Dynamics(self.to_lanes(initial)[0], self.to_lanes(transition), self.to_lanes(gained))

    def to_lanes(self, rows: Tensor) -> Tensor:
        """[draws, steps·lanes, ...] as [steps, ..., draws·lanes]."""
        lanes, small = self.block.first_time.shape[0], list(rows.shape[2:])
        steps = rows.shape[1] // lanes
        grid = tf.transpose(tf.reshape(rows, [-1, steps, lanes, *small]), [1, *range(3, 3 + len(small)), 0, 2])
        return tf.reshape(grid, [steps, *small, -1])

    def from_lanes(self, grid: Tensor) -> Tensor:
        """[steps, draws·lanes] as [draws, rows]."""
        lanes, steps = self.block.first_time.shape[0], grid.shape[0]
        return tf.reshape(tf.transpose(tf.reshape(grid, [steps, -1, lanes]), [1, 0, 2]), [-1, steps * lanes])

    def by_subject(self, rows: Tensor) -> Tensor:
        """The sum of [draws, rows] over each subject: [draws, subjects]."""
        return tf.transpose(
            tf.math.unsorted_segment_sum(tf.transpose(rows), self.block.subject, self.block.present.shape[0])
        )


def subject_log_likelihood(terms: Terms, observed: Tensor, rule: frailty.Rule) -> Tensor:
    """log p(outcomes, gaps) of each subject: [draws, subjects]. `observed` is [draws or 1, 2, rows]."""
    gram, log_determinant = _outcome_summary(terms, observed[:, 0])
    total = -0.5 * (gram[0][0] + log_determinant)
    part = terms.structure.hazard
    if part is None:
        return total
    assert isinstance(part.component, Hazard)

    block, gap = terms.block, observed[:, 1]
    arguments = terms.of(part), gap, terms.linear_predictor()
    completed = tf.where(gap < block.censoring, block.at_risk, tf.zeros_like(block.at_risk))
    total += terms.by_subject(completed * part.component.log_hazard(*arguments))
    exposure = terms.by_subject(block.at_risk * part.component.cumulative_hazard(*arguments))
    ones = tf.ones_like(exposure)
    names = [name for association in terms.structure.associations for name in association.variables.values()]
    integrand = frailty.Integrand(
        events=terms.by_subject(completed) * ones,
        exposure=exposure,
        frailty_sd=terms.values["frailty_sd"][:, None] * ones,
        linear=[row[0] for row in gram[1:]],
        quadratic=[row[1:] for row in gram[1:]],
        values={name: terms.values[name][:, None] * ones for name in names},
    )
    return total + block.present * frailty.log_integral(integrand, terms.association_weights, rule)


def _outcome_summary(terms: Terms, outcome: Tensor) -> tuple[list[list[Tensor]], Tensor]:
    """C'V⁻¹C, as its lower triangle by rows, and log|2πV|: each [draws, subjects].

    C is the residual followed by the association's columns, and V the outcome's covariance given the frailty.
    """
    block, zeros = terms.block, terms.zeros()
    columns = [outcome - terms.mean(), *terms.association_columns()]
    kept = len(columns)
    columns = [column + zeros for column in (*columns, *terms.random_columns())]
    variance = tf.square(terms.values["residual_sd"])[:, None] + zeros
    if terms.structure.process is not None:
        grids = (terms.to_lanes(x) for x in (tf.stack(columns, -1), variance, block.measured + zeros))
        news, variances = kalman.innovations(terms.dynamics(), *grids)
        columns, variance = [terms.from_lanes(x) for x in tf.unstack(news, axis=1)], terms.from_lanes(variances)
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
