"""Each subject's latent effects given its data, and the densities that the criteria need.

No smoother is written here. With V the outcome's covariance, the gradient of ½·c'V⁻¹c in a column c is V⁻¹c, and
that of log|V| in a row's noise is V⁻¹'s diagonal. One reverse pass of the likelihood gives both, and they give
every conditional mean, variance and leave-one-out density. A row with no outcome is measured with vast noise.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfp_joint.backend import Tensor, tf, value_and_gradients
from tfp_joint.components import MarkovProcess
from tfp_joint.model import frailty
from tfp_joint.model.likelihood import Terms, frailty_integrand, gap_terms, outcome_summary
from tfp_joint.model.process import Normal

VAST = 1e9  # times the outcome's variance

Gram = list[list[Tensor]]


class Question(NamedTuple):
    """One block, for a batch of draws."""

    terms: Terms
    observed: Tensor  # [2, rows]
    outcome_variance: Tensor
    rule: frailty.Rule
    normals: Tensor  # `normals_needed` of them. A generator inside the program would add a third to its compiling.


class Answer(NamedTuple):
    """Each is [draws, rows] or [draws, subjects]. The latent effects are one joint draw for each draw."""

    trajectory: Tensor  # the outcome without its error
    leave_out: Tensor  # log p(this outcome | the subject's other outcomes and its gaps)
    leave_out_residual: Tensor  # standardised, given the frailty
    replicate: Tensor  # a new outcome, with new random effects and process
    population: Tensor  # the mean given the covariates and the frailty
    cumulative_hazard: Tensor  # of the row's gap, with the frailty
    log_outcomes: Tensor  # log p(the subject's outcomes | its gaps)
    log_gaps: Tensor
    frailty: Tensor
    random_effects: list[Tensor]


def normals_needed(terms: Terms) -> int:
    """Enough for each row's error and state, and each subject's effects."""
    (draws, rows), process, size = terms.zeros().shape, terms.process(), 1
    if process and isinstance(process.process, MarkovProcess):
        size = process.process.state_covariance(process.values, terms.block.first_time).shape[-1]
    return int(draws * ((rows + 1) * (size + 1) + terms.block.present.shape[0] * (len(terms.random_columns()) + 1)))


def condition(question: Question) -> Answer:
    """Everything about a block's subjects."""
    terms, (outcome, gaps) = question.terms, tf.unstack(question.observed)
    zeros, measured, used = terms.zeros(), terms.block.measured, 0

    def normal(shape: Sequence[int]) -> Tensor:
        nonlocal used
        first, used = used, used + math.prod(shape)
        return tf.reshape(question.normals[first:used], shape)

    noise = tf.where(measured > 0, tf.square(terms.values["residual_sd"])[:, None], VAST * question.outcome_variance)
    effects, latent = terms.draw_latent(normal)
    unconditional = latent + tf.sqrt(noise) * normal(zeros.shape)
    columns = [measured * x + zeros for x in (outcome - terms.mean(), *terms.association_columns(), unconditional)]
    gram, log_determinant, (*solved, solved_draw), diagonal = _solve(terms, columns, noise)
    gram = gram[:-1]
    log_determinant -= terms.by_subject((terms.block.real - measured) * tf.math.log(2 * math.pi * noise))

    # Leaving a row out takes a rank-one piece from its subject's Gram matrix.
    without = [
        [terms.by_row(x) - solved[i] * solved[j] / diagonal for j, x in enumerate(row)] for i, row in enumerate(gram)
    ]
    log_outcomes = -0.5 * (gram[0][0] + log_determinant)
    leave_out = 0.5 * (tf.math.log(diagonal / (2 * math.pi)) - solved[0] * solved[0] / diagonal)
    u = log_gaps = tf.zeros_like(log_outcomes)
    cumulative, population, residual, solved_residual = zeros, terms.mean(), columns[0], solved[0]
    if terms.structure.hazard is not None:
        completed, log_hazard, cumulative = gap_terms(terms, gaps[None])
        (whole, visits_alone, others), u = _over_frailty(
            terms, gram, without, completed, cumulative, question.rule, normal
        )
        log_outcomes += whole - visits_alone
        leave_out += terms.by_row(whole) - others
        log_gaps, cumulative = terms.by_subject(log_hazard) + visits_alone, cumulative * tf.exp(terms.by_row(u))
        population += terms.association(terms.by_row(u))
        values: Mapping[str, Tensor] = {name: x[:, None] for name, x in terms.values.items()}
        for k, weight in enumerate(terms.association_weights(values, terms.by_row(u)), 1):
            residual, solved_residual = residual - weight * columns[k], solved_residual - weight * solved[k]

    # Matheron's rule: a draw from the prior, plus the conditional mean given what it leaves of the residual.
    pull = solved_residual - solved_draw
    factor, sums = terms.random_factor(), [terms.by_subject(x * pull) for x in terms.random_columns()]
    standard = [sum(factor[i][j] * sums[i] for i in range(j, len(factor))) for j in range(len(factor))]
    return Answer(
        trajectory=population + latent + residual - columns[-1] - noise * pull,
        leave_out=leave_out,
        leave_out_residual=solved_residual / tf.sqrt(diagonal),
        replicate=population + unconditional,
        population=population,
        cumulative_hazard=cumulative,
        log_outcomes=log_outcomes,
        log_gaps=log_gaps,
        frailty=u,
        random_effects=[
            x + sum(a * b for a, b in zip(row, standard, strict=False)) for x, row in zip(effects, factor, strict=True)
        ],
    )


def _solve(terms: Terms, columns: list[Tensor], noise: Tensor) -> tuple[Gram, Tensor, list[Tensor], Tensor]:
    """The columns' Gram matrix and log|2πV|, by subject; and V⁻¹ times each column and V⁻¹'s diagonal, by row."""
    every_row = terms._replace(block=terms.block._replace(measured=terms.block.real))
    found: list[Tensor] = []

    def half_squares(noise: Tensor, *columns: Tensor) -> Tensor:
        found.extend(outcome_summary(every_row, list(columns), noise))
        return 0.5 * (sum(row[-1] for row in found[0]) + found[1])

    _, (by_noise, *solved) = value_and_gradients(half_squares, [noise, *columns])
    diagonal = 2 * by_noise + sum(x * x for x in solved)
    return found[0], found[1], solved, tf.where(terms.block.real > 0, diagonal, tf.ones_like(diagonal))


def _over_frailty(
    terms: Terms, gram: Gram, without: Gram, completed: Tensor, cumulative: Tensor, rule: frailty.Rule, normal: Normal
) -> tuple[list[Tensor], Tensor]:
    """The log integrals with all of a subject's outcomes, with none, and without each; and a draw of the frailty."""
    events, exposure = (terms.by_subject(x + terms.zeros()) for x in (completed, cumulative))
    subjects, rows = events.shape[1], cumulative.shape[1]
    # Without a subject's only outcome, what is left is rounding error. It must still be a Gram matrix.
    sizes = [tf.sqrt(tf.maximum(row[-1], 0)) for row in without]
    without = [
        [tf.clip_by_value(x, -a * b, a * b) for x, b in zip(row, sizes, strict=False)]
        for row, a in zip(without, sizes, strict=True)
    ]
    # All go through the rule together, so that it is compiled once.
    grams = [
        [tf.concat([a, 0 * a, b], 1) for a, b in zip(*pair, strict=True)] for pair in zip(gram, without, strict=True)
    ]
    integrand = frailty_integrand(terms, grams, *(tf.concat([x, x, terms.by_row(x)], 1) for x in (events, exposure)))
    value, grid, _ = frailty.integrate(integrand, terms.association_weights, rule, differentiate=False)
    integrand, grid = tf.nest.map_structure(lambda x: x[:, :subjects], (integrand, grid))
    uniform = tf.math.erfc(normal(events.shape) / math.sqrt(2)) / 2
    return tf.split(value, [subjects, subjects, rows], 1), frailty.quantile(
        integrand, terms.association_weights, grid, uniform
    )
