"""Each subject's latent effects given its data. Draws of them, the criteria and forecasts all start here.

No smoother is written here. With V the outcome's covariance, the gradient of ½·c'V⁻¹c in a column c is V⁻¹c, and
that of log|V| in a row's noise is V⁻¹'s diagonal. One reverse pass of the likelihood gives both, and they give
every conditional mean, variance and leave-one-out density. A row with no outcome is measured with vast noise.
"""

import math
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, aside_and_gradients, each, tf
from tfp_joint.model import frailty
from tfp_joint.model.likelihood import frailty_integrand, gap_terms, outcome_summary
from tfp_joint.model.risk import Risk
from tfp_joint.model.terminal import Effects, risk_over
from tfp_joint.model.terms import Gram, Terms

VAST = 1e9  # times the outcome's variance
CELLS, CELLS_IF_SAMPLED = 96, 256
STRIDES = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31]) % 1
"""Multiples of these spread evenly over a cube."""


class Question(NamedTuple):
    """One block, for a batch of draws. A generator inside the program would add a third to its compiling."""

    terms: Terms
    observed: Tensor  # [2, rows]
    outcome_variance: Tensor
    rule: frailty.Rule
    uniforms: Tensor  # [2 + sampled effects, draws, subjects]


class Solution(NamedTuple):
    """The algebra of the residual, the association's columns and the loadings of any sampled effects."""

    noise: Tensor
    columns: list[Tensor]
    gram: Gram  # by subject, as is the next
    log_determinant: Tensor
    solved: list[Tensor]  # V⁻¹ times each column
    extra: Tensor  # V⁻¹ times one more
    diagonal: Tensor  # of V⁻¹

    def gains(self, terms: Terms) -> list[Tensor]:
        """What each entry of ε adds to each row's trajectory; see `Effects`."""
        effects = Effects.of(self.gram, terms.sampled_effects())
        by_row: Effects = tf.nest.map_structure(terms.by_row, effects)
        return by_row.whiten([self.noise * x for x in self.solved[len(self.solved) - len(effects.root) :]])


def noise_of(question: Question) -> Tensor:
    """The variance of each row's error."""
    return tf.where(question.terms.block.measured > 0, question.terms.noise(), VAST * question.outcome_variance)


def solve(question: Question, extra: Tensor) -> Solution:
    """With one `extra` column."""
    terms, block, noise = question.terms, question.terms.block, noise_of(question)
    columns = [block.measured * x for x in (question.observed[0] - terms.mean(), *terms.association_columns())]
    columns = [x + terms.zeros() for x in (*columns, *terms.loadings()[: terms.sampled_effects()])]
    every_row = terms._replace(block=block._replace(measured=block.real))

    def half_squares(noise: Tensor, *columns: Tensor) -> tuple[Tensor, tuple[Gram, Tensor]]:
        gram, log_determinant = outcome_summary(every_row, list(columns), noise)
        total = 0.5 * (sum(row[-1] for row in gram[: len(columns)]) + log_determinant)
        return total, (gram[: len(columns) - 1], log_determinant)

    (gram, log_determinant), (by_noise, *solved) = aside_and_gradients(
        half_squares, [noise, *columns, extra + terms.zeros()]
    )
    diagonal = tf.where(block.real > 0, 2 * by_noise + sum(x * x for x in solved), tf.ones_like(noise))
    log_determinant -= terms.by_subject((block.real - block.measured) * tf.math.log(2 * math.pi * noise))
    return Solution(noise, columns, gram, log_determinant, solved[:-1], solved[-1], diagonal)


class Candidates(NamedTuple):
    """Values of u and ε that stand for their distribution: each is [candidates, draws, subjects]."""

    frailty: Tensor
    noise: list[Tensor]
    log_mass: Tensor  # the masses add up to the integral over u and ε

    def shares(self) -> Tensor:
        """The masses, adding up to one."""
        return tf.exp(self.log_mass - tf.reduce_logsumexp(self.log_mass, 0))

    def pick(self, uniform: Tensor) -> tuple[Tensor, list[Tensor]]:
        """One u and ε for each draw and subject."""
        below = tf.reduce_sum(tf.cast(tf.cumsum(self.shares()) < uniform, tf.float64), 0)
        chosen = (
            tf.minimum(below, self.log_mass.shape[0] - 1.0)
            == np.arange(self.log_mass.shape[0], dtype=float)[:, None, None]
        )
        u, *noise = (tf.reduce_sum(x * tf.cast(chosen, tf.float64), 0) for x in (self.frailty, *self.noise))
        return u, noise


class Evidence(NamedTuple):
    """What the outcomes, gaps and terminal event say of u and ε. The subjects are the last axis of every tensor."""

    gram: Gram
    events: Tensor
    exposure: Tensor
    risks: list[Risk]  # one with the features (u, w, s), or none
    shifts: Tensor  # [1 + sampled effects, draws, subjects], uniform

    @classmethod
    def of(cls, question: Question, gram: Gram) -> "Evidence":
        """For a block's subjects."""
        terms = question.terms
        completed, _, cumulative = gap_terms(terms, question.observed[1:]) if terms.structure.hazard else (0, 0, 0)
        events, exposure = (terms.by_subject(x + terms.zeros()) for x in (completed, cumulative))
        return cls(gram, events, exposure, [risk_over(terms, x) for x in terms.block.spans[:1]], question.uniforms[1:])

    def _parts(self, terms: Terms) -> tuple[frailty.Integrand | None, list[Risk]]:
        """The frailty's integrand where ε is zero, and the risk with the features (u, w, ε)."""
        count = terms.sampled_effects()
        risks = [x.rewritten(Effects.of(self.gram, count).substitute) for x in self.risks]
        if terms.structure.hazard is None:
            return None, risks
        typical = [x.fixing([tf.zeros_like(self.events)] * count) for x in risks]
        return frailty_integrand(
            terms, self.gram[: len(self.gram) - count], self.events, self.exposure, *typical
        ), risks

    def integrate(self, terms: Terms, rule: frailty.Rule) -> tuple[Tensor, frailty.Grid | tuple[()]]:
        """The log integral over u where ε is zero, and the grid that holds its mass."""
        integrand, risks = self._parts(terms)
        if integrand is None:
            return sum((x.log_likelihood([]) for x in risks), tf.zeros_like(self.events)), ()
        return frailty.integrate(integrand, terms.association_weights, rule, differentiate=False)[:2]

    def candidates(self, terms: Terms, grid: frailty.Grid | tuple[()], cells: int | None = None) -> Candidates:
        """The grid's cells, each with a point of ε. Both are shifted at random, so the masses' sum has no bias."""
        (integrand, risks), count = self._parts(terms), terms.sampled_effects()
        cells = cells or (CELLS_IF_SAMPLED if count else CELLS if grid else 1)
        index = np.arange(cells, dtype=float)[:, None, None]
        points = [self.shifts[1 + j] + index * STRIDES[j] for j in range(count)]
        noise = [tf.math.ndtri(tf.clip_by_value(x - tf.floor(x), 1e-12, 1 - 1e-12)) for x in points]
        u = log_mass = tf.zeros_like(self.events + index)
        if integrand and grid:
            u, growth = grid.at((index + self.shifts[0]) / cells)
            width = growth * grid.reach * grid.bend / (integrand.frailty_sd * math.sqrt(2 * math.pi))
            log_mass = integrand._replace(risks=()).log_kernel(terms.association_weights, u) + tf.math.log(width)
        for risk in risks:  # a few cells at a time, as each has many nodes in time
            features = [
                tf.reshape(x, [-1, math.gcd(cells, 16), *u.shape[1:]]) for x in (u, *terms.weights_at(u), *noise)
            ]
            log_mass += tf.reshape(each(risk.log_likelihood, features, u.dtype), u.shape)
        return Candidates(u, noise, log_mass - math.log(cells))
