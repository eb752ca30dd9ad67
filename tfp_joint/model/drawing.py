"""One joint draw of each subject's latent effects given its data, and the densities that the criteria need."""

import math
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import MarkovProcess
from tfp_joint.model.conditioning import Candidates, Evidence, Question, Solution, noise_of, solve
from tfp_joint.model.heavy_tails import freed
from tfp_joint.model.likelihood import gap_terms
from tfp_joint.model.terminal import Effects, risk_over
from tfp_joint.model.terms import LOG_PRECISION, Gram, Terms

ROW_CELLS = 48  # for the density without one row, where random effects are sampled


class Normals(NamedTuple):
    """As many as `needed`: [count, draws, subjects] and [count, draws, rows]."""

    subjects: Tensor
    rows: Tensor

    @staticmethod
    def needed(terms: Terms) -> tuple[int, int]:
        """For each subject's effects, and for each row's error and state."""
        process, size = terms.process(), 1
        if process and isinstance(process.process, MarkovProcess):
            size = process.process.state_covariance(process.values, terms.block.first_time).shape[-1]
        return len(terms.random_columns()), size + 1


class Answer(NamedTuple):
    """Each is [draws, rows] or [draws, subjects]. Densities are given the gaps and any terminal event."""

    trajectory: Tensor  # the outcome without its error
    leave_out: Tensor  # log p(this outcome | the subject's other outcomes)
    leave_out_residual: Tensor  # standardised, given the frailty
    replicate: Tensor  # a new outcome, with new random effects and process
    population: Tensor  # the mean given the covariates and the frailty
    cumulative_hazard: Tensor  # of the row's gap, with the frailty
    terminal_hazard: Tensor  # cumulative, from entry
    log_outcomes: Tensor  # log p(the subject's outcomes)
    log_gaps: Tensor
    frailty: Tensor
    random_effects: list[Tensor]


def draw_trajectory(inputs: tuple[Question, Normals]) -> Tensor:
    """The first field of `condition`, for less."""
    return condition(inputs, criteria=False).trajectory


def condition(inputs: tuple[Question, Normals], *, criteria: bool = True) -> Answer:
    """Everything about a block's subjects."""
    (question, normals), terms = inputs, inputs[0].terms
    for_subjects, for_rows = (iter([x[i] for i in range(x.shape[0])]).__next__ for x in normals)
    standard, latent = terms.draw_latent(for_subjects, for_rows)
    unconditional = latent + tf.sqrt(noise_of(question)) * for_rows()
    solution = solve(question, terms.block.measured * unconditional)
    noise, columns, gram, log_determinant, solved, solved_draw, diagonal = solution
    (whole, no_outcomes, others), u, epsilon = _integrals(question, solution, criteria=criteria)

    # Matheron's rule: a draw from the prior, plus the conditional mean given what it leaves of the residual.
    weights = terms.weights_at(terms.by_row(u))
    residual, solved_residual = (
        x[0] - sum(a * b for a, b in zip(weights, x[1:], strict=False)) for x in (columns, solved)
    )
    pull, population = solved_residual - solved_draw, terms.mean() + terms.association(terms.by_row(u))
    trajectory = population + latent + residual - terms.block.measured * unconditional - noise * pull
    standard = [s + terms.by_subject(x * pull) for s, x in zip(standard, terms.loadings(), strict=True)]
    if epsilon:  # and again, from those random effects to the ones that the terminal event favours
        effects = Effects.of(gram, len(epsilon))
        favoured = effects.at(terms.weights_at(u), epsilon)
        moves = effects.whiten([new - old for new, old in zip(favoured, standard, strict=True)])
        trajectory += sum(x * terms.by_row(move) for x, move in zip(solution.gains(terms), moves, strict=True))
        standard = favoured

    log_outcomes = whole - no_outcomes - 0.5 * (gram[0][0] + log_determinant)
    leave_out = terms.by_row(whole) - others + 0.5 * (tf.math.log(diagonal / (2 * math.pi)) - solved[0] ** 2 / diagonal)
    if LOG_PRECISION in terms.values:
        miss, doubt = solved_residual / diagonal, tf.maximum(1 / diagonal - noise, 0)
        leave_out += terms.block.measured * freed(terms, miss, doubt)
        typical = (tf.reduce_mean(x, 0, keepdims=True) for x in (miss, doubt))
        log_outcomes += terms.by_subject(terms.block.measured * freed(terms, *typical))
    _, log_hazard, cumulative = (
        gap_terms(terms, question.observed[1:]) if terms.structure.hazard else [terms.zeros()] * 3
    )
    features, at_risk = [u, *terms.weights_at(u), *standard], 0 * u
    for sign, span in zip((1, -1), terms.block.spans, strict=False):
        own = risk_over(terms, span).cumulative([tf.gather(x, span.owner, axis=1) for x in features])
        at_risk += sign * terms.by_subject(own * span.nodes.present, span.owner)
    return Answer(
        trajectory=trajectory,
        leave_out=leave_out,
        leave_out_residual=solved_residual / tf.sqrt(diagonal),
        replicate=population + unconditional,
        population=population,
        cumulative_hazard=cumulative * tf.exp(terms.by_row(u)),
        terminal_hazard=at_risk,
        log_outcomes=log_outcomes,
        log_gaps=terms.by_subject(log_hazard) + no_outcomes,
        frailty=u,
        random_effects=[sum(a * b for a, b in zip(row, standard, strict=False)) for row in terms.random_factor()],
    )


def _integrals(question: Question, solution: Solution, *, criteria: bool) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    """The log integrals with all of a subject's outcomes, with none, and without each; and a draw of u and ε."""
    terms, evidence = question.terms, Evidence.of(question, solution.gram)
    subjects, uniform = evidence.events.shape[1], question.uniforms[0]
    if not criteria:
        return [0 * uniform, 0.0, 0.0], *evidence.candidates(terms, evidence.integrate(terms, question.rule)[1]).pick(
            uniform
        )

    # All go through the rule together, so that it is compiled once.
    owner = tf.concat([np.tile(np.arange(subjects, dtype=np.int32), 2), terms.block.subject], 0)
    pairs = zip(solution.gram, _without_each(terms, solution), strict=True)
    every = tf.nest.map_structure(lambda x: tf.gather(x, owner, axis=len(x.shape) - 1), evidence)._replace(
        gram=[[tf.concat([a, 0 * a, b], 1) for a, b in zip(*pair, strict=True)] for pair in pairs]
    )
    value, grid = every.integrate(terms, question.rule)

    def candidates(part: slice, cells: int | None = None) -> Candidates:
        some, own = tf.nest.map_structure(lambda x: x[..., part], (every, grid))
        found: Candidates = some.candidates(terms, own, cells)
        return found

    first = candidates(slice(2 * subjects if terms.sampled_effects() else subjects))
    if terms.sampled_effects():
        parts = first, candidates(slice(2 * subjects, None), ROW_CELLS)
        value = tf.concat([tf.reduce_logsumexp(x.log_mass, 0) for x in parts], 1)
    split = [value[:, :subjects], value[:, subjects : 2 * subjects], value[:, 2 * subjects :]]
    u, epsilon = tf.nest.map_structure(lambda x: x[..., :subjects], first).pick(uniform)
    return split, u, epsilon


def _without_each(terms: Terms, solution: Solution) -> Gram:
    """Leaving a row out takes a rank-one piece from its subject's Gram matrix."""
    solved = solution.solved
    without = [
        [terms.by_row(x) - solved[i] * solved[j] / solution.diagonal for j, x in enumerate(row)]
        for i, row in enumerate(solution.gram)
    ]
    # Without a subject's only outcome, what is left is rounding error. It must still be a Gram matrix.
    sizes = [tf.sqrt(tf.maximum(row[-1], 0)) for row in without]
    return [
        [tf.clip_by_value(x, -a * b, a * b) for x, b in zip(row, sizes, strict=False)]
        for row, a in zip(without, sizes, strict=True)
    ]
