"""The trajectory at rows that have no outcome, given each subject's data."""

from typing import NamedTuple

from tfp_joint.backend import Tensor, each, tf
from tfp_joint.model.conditioning import Evidence, Question, solve
from tfp_joint.model.terminal import Effects

BATCH = 32  # draws whose arrays fit in the processor's cache


class Outlook(NamedTuple):
    """For each draw, at each row or subject. Given one pick of the frailty and ε, the trajectory is normal."""

    mean: Tensor  # over the frailty and ε, as is the next
    variance: Tensor
    picked_mean: Tensor
    picked_variance: Tensor
    picked_covariance: Tensor  # with the subject's anchor row
    features: list[Tensor]  # of `Risk`, as picked: [draws, subjects]


def look_ahead(inputs: tuple[Question, Tensor]) -> Outlook:
    """The second input marks one unmeasured row of each subject, its anchor. The draws go `BATCH` at a time."""
    question, anchor = inputs

    def of_batch(batch: tuple[dict[str, Tensor], list[Tensor]]) -> list[Tensor]:
        some = question._replace(terms=question.terms._replace(values=batch[0]), uniforms=tf.stack(batch[1]))
        *by_row, features = _look_ahead(some, anchor)
        return [*by_row, tf.stack(features, 1)]

    by_draw = dict(question.terms.values), tf.unstack(question.uniforms)
    batches = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, BATCH, *x.shape[1:]]), by_draw)
    found = each(of_batch, batches, [tf.float64] * len(Outlook._fields))
    *by_row, features = (tf.reshape(x, [-1, *x.shape[2:]]) for x in found)
    return Outlook._make([*by_row, tf.unstack(features, axis=1)])


def _look_ahead(question: Question, anchor: Tensor) -> Outlook:
    terms = question.terms
    solution = solve(question, anchor)
    noise, columns, gram, _, solved, solved_anchor, diagonal = solution
    evidence = Evidence.of(question, gram)
    candidates = evidence.candidates(terms, evidence.integrate(terms, question.rule)[1])
    u, epsilon = candidates.pick(question.uniforms[0])

    # The conditional mean is linear in the association's weights and in ε.
    level, *explained = (x - noise * y for x, y in zip(columns, solved, strict=True))
    gains = solution.gains(terms)
    slopes = [*(x - y for x, y in zip(terms.association_columns(), explained, strict=False)), *gains]

    def mean_at(features: list[Tensor]) -> Tensor:
        return terms.mean() + level + sum(x * terms.by_row(f) for x, f in zip(slopes, features, strict=True))

    shares, features = candidates.shares(), [*terms.weights_at(candidates.frailty), *candidates.noise]
    means = [tf.reduce_sum(shares * x, 0) for x in features]
    parts = [(x - mean, slope) for x, mean, slope in zip(features, means, slopes, strict=True)]
    spread = sum(terms.by_row(tf.reduce_sum(shares * a * b, 0)) * x * y for a, x in parts for b, y in parts)

    def at_anchor(rows: Tensor) -> Tensor:
        return terms.by_row(terms.by_subject(anchor * rows))

    variance = tf.maximum(noise * (1 - noise * diagonal) - sum(x * x for x in gains), 0)
    weights = terms.weights_at(u)
    return Outlook(
        mean=mean_at(means),
        variance=variance + spread,
        picked_mean=mean_at([*weights, *epsilon]),
        picked_variance=variance,
        picked_covariance=-noise * at_anchor(noise) * solved_anchor - sum(x * at_anchor(x) for x in gains),
        features=[u, *weights, *(Effects.of(gram, len(epsilon)).at(weights, epsilon) if epsilon else [])],
    )
