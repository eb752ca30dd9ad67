"""The likelihood of one block of subjects, with every latent effect that can be integrated out."""

import math

from tfp_joint.backend import Tensor, tf
from tfp_joint.model import frailty
from tfp_joint.model.risk import Risk
from tfp_joint.model.terminal import Effects, log_survival_to_entry, risk_over
from tfp_joint.model.terms import EFFECT_NOISE, Gram, Terms


def subject_log_likelihood(terms: Terms, observed: Tensor, rule: frailty.Rule) -> Tensor:
    """Of each subject's outcomes, gaps and terminal event: [draws, subjects]. `observed` is [draws or 1, 2, rows]."""
    columns = [observed[:, 0] - terms.mean(), *terms.association_columns()]
    gram, log_determinant = outcome_summary(terms, columns, terms.noise())
    total, risk, block = -0.5 * (gram[0][0] + log_determinant), None, terms.block
    if block.spans:
        count = terms.sampled_effects()
        effects = Effects.of(gram[: len(columns) + count], count)
        noise = tf.split(terms.values[EFFECT_NOISE], count, 1) if count else []
        risk = risk_over(terms, block.spans[0]).rewritten(effects.substitute).fixing(noise)
        total -= sum(log_survival_to_entry(terms, span, rule) for span in block.spans[1:])
    if terms.structure.hazard is None:
        return total + block.present * risk.log_likelihood([]) if risk else total
    completed, log_hazard, cumulative = gap_terms(terms, observed[:, 1])
    sums = terms.by_subject(completed), terms.by_subject(cumulative)
    integrand = frailty_integrand(terms, gram[: len(columns)], *sums, risk)
    integral = frailty.log_integral(integrand, terms.association_weights, rule)
    return total + terms.by_subject(log_hazard) + block.present * integral


def gap_terms(terms: Terms, gaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row's gap, without the frailty: whether it was completed, its log hazard if so, and its integral."""
    block, (hazard, values, *arguments) = terms.block, terms.hazard()
    gap = tf.where(block.at_risk > 0, gaps, block.censoring)
    completed = tf.where(gap < block.censoring, block.at_risk, tf.zeros_like(block.at_risk))
    log_hazard = completed * hazard.log_hazard(values, gap, *arguments)
    return completed, log_hazard, block.at_risk * hazard.cumulative_hazard(values, gap, *arguments)


def frailty_integrand(
    terms: Terms, gram: Gram, events: Tensor, exposure: Tensor, risk: Risk | None = None
) -> frailty.Integrand:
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
        risks=[risk] if risk else [],
    )


def outcome_summary(terms: Terms, columns: list[Tensor], noise: Tensor) -> tuple[Gram, Tensor]:
    """C'V⁻¹C and log|2πV|: each [draws, subjects].

    C is the `columns` and then the loadings of the random effects. V is the outcome's covariance given the frailty,
    with `noise` the variance of each error.
    """
    block, zeros, first = terms.block, terms.zeros(), len(columns)
    columns, variance = [column + zeros for column in (*columns, *terms.loadings())], noise
    if process := terms.process():
        columns, variance = process.innovations(columns, variance)
    weight = block.measured / variance
    gram = [[terms.by_subject(a * b * weight) for b in columns[: i + 1]] for i, a in enumerate(columns)]
    log_determinant = terms.by_subject(block.measured * tf.math.log(2 * math.pi * variance))
    # Woodbury's identity, one effect at a time. A loading z adds zz' to V, and so takes
    # (a'V⁻¹z)(z'V⁻¹b)/(1 + z'V⁻¹z) from a'V⁻¹b and adds log(1 + z'V⁻¹z) to log|V|.
    for j in range(first, len(columns)):
        cross, pivot = [gram[max(a, j)][min(a, j)] for a in range(len(gram))], 1 + gram[j][j]
        gram = [[x - cross[a] * cross[b] / pivot for b, x in enumerate(row)] for a, row in enumerate(gram)]
        log_determinant += tf.math.log(pivot)
    return gram, log_determinant
