"""The terminal submodel: its risk over a span, that risk given the outcomes, and the chance of surviving to entry."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import Design
from tfp_joint.model.frailty import Rule
from tfp_joint.model.layout import Span
from tfp_joint.model.risk import Line, Risk, along
from tfp_joint.model.terms import Gram, Terms


def risk_over(terms: Terms, span: Span) -> Risk:
    """Nodes share out each panel's exact baseline cumulative hazard, so only the current value is approximated."""
    at, (panels, lanes) = terms._replace(block=span.nodes), span.edges[1:].shape
    zeros, edges, size = at.zeros(), tf.reshape(span.edges, [-1]), (panels + 1) * lanes

    def by_node(rows: Tensor) -> Tensor:
        return tf.reshape(rows, [zeros.shape[0], -1, lanes])

    path = [zeros, zeros]
    if terms.structure.follows_current_value:
        path = [at.mean() - terms.structure.outcome_mean, zeros, *at.association_columns(), *at.loadings()]
    events, exposures = [], []
    for index, cause in enumerate(terms.structure.causes):
        hazard, own, eta, design = at.hazard(index)
        log_hazard = by_node(hazard.log_hazard(own, span.time, eta, design) + zeros)
        positive = tf.where(edges > 0, edges, span.time[:size])
        reached = hazard.cumulative_hazard(own, positive, eta[:, :size], Design(*(x[:size] for x in design)))
        reached = by_node(tf.where(edges > 0, reached, zeros[:, :size]))
        shares = tf.reshape(log_hazard[:, :-1] + span.log_weight, [zeros.shape[0], panels, -1, lanes])
        shares -= tf.reduce_logsumexp(shares, 2, keepdims=True)
        masses = by_node(shares + tf.math.log(tf.maximum(reached[:, 1:] - reached[:, :-1], 1e-300))[:, :, None])

        value, frailty = (terms.values[x][:, None] if x else 0.0 for x in (cause.current_value, cause.frailty))
        line = [by_node(value * x + frailty * float(i == 1) + zeros) for i, x in enumerate(path)]
        line[0] += tf.concat([masses, log_hazard[:, -1:]], 1)
        events.append([x[:, -1:] * span.events[index] for x in line])
        exposures.append([x[:, :-1] for x in line])
    return Risk([sum(parts) for parts in zip(*events, strict=True)], exposures)


class Effects(NamedTuple):
    """The standardised random effects given the outcomes and the frailty: s = means·(1, −w) + root·ε, by rows."""

    means: list[list[Tensor]]
    root: list[list[Tensor]]

    @classmethod
    def of(cls, gram: Gram, count: int) -> "Effects":
        """From the Gram matrix of the residual, the association's columns and `count` loadings, which may be none."""
        first, root = len(gram) - count, list[list[Tensor]]()
        for i, row in enumerate(gram[first:]):
            own: list[Tensor] = []
            for j in range(i):
                own.append((-row[first + j] - sum(a * b for a, b in zip(own, root[j], strict=False))) / root[j][j])
            root.append([*own, tf.sqrt(tf.maximum(1 - row[-1] - sum(x * x for x in own), 1e-14))])
        return cls([row[:first] for row in gram[first:]], root)

    def at(self, weights: list[Tensor], noise: list[Tensor]) -> list[Tensor]:
        """s, for these w and ε."""
        return [
            mean[0]
            - sum(x * w for x, w in zip(mean[1:], weights, strict=True))
            + sum(x * e for x, e in zip(root, noise, strict=False))
            for mean, root in zip(*self, strict=True)
        ]

    def whiten(self, vector: list[Tensor]) -> list[Tensor]:
        """root⁻¹·vector."""
        found: list[Tensor] = []
        for x, row in zip(vector, self.root, strict=True):
            found.append((x - sum(a * b for a, b in zip(row, found, strict=False))) / row[-1])
        return found

    def substitute(self, line: Line) -> Line:
        """A line in (u, w, s) as one in (u, w, ε)."""
        if not self.root:
            return line
        *kept, count = *line[: -len(self.root)], len(self.root)
        zero, own = tf.zeros_like(line[0]), line[-count:]
        moves = [along([zero, *own], column) for column in zip(*self.means, strict=True)]
        noise = [along([zero, *own[j:]], [row[j] for row in self.root[j:]]) for j in range(count)]
        return [kept[0] + moves[0], kept[1], *(x - y for x, y in zip(kept[2:], moves[1:], strict=True)), *noise]


def log_survival_to_entry(terms: Terms, span: Span, rule: Rule) -> Tensor:
    """log P(no event before entry), averaged over the population's latent effects: [draws, subjects].

    The trapezoid rule serves the frailty, and the direction of the random effects that moves the mean current value.
    The other directions only tilt that value over time, so a few Gauss–Hermite nodes do for them.
    """
    risk, count, level = risk_over(terms, span), terms.sampled_effects(), math.isqrt(rule.refinement)
    turned = _turn(risk.exposures, count) if count > 1 else risk.exposures
    has_frailty = any(x.frailty or (x.current_value and terms.structure.associations) for x in terms.structure.causes)
    u, u_mass = _trapezoid(0.6 / level, 4.8) if has_frailty else (np.zeros(1), np.ones(1))
    main, main_mass = _trapezoid(0.5 / level, 5.5) if count else (np.zeros(1), np.ones(1))
    nodes, masses = np.polynomial.hermite_e.hermegauss(3 + 2 * level.bit_length() - 2 * (count > 2))
    tilts = np.array(list(itertools.product(range(len(nodes)), repeat=max(count - 1, 0))), int)

    # The first axis runs over the frailty and the tilts together.
    zeros = tf.zeros_like(risk.event[0][:, 0]) + np.zeros((len(u) * len(tilts), 1, 1))
    frailty = zeros + np.repeat(u, len(tilts))[:, None, None] * terms.values.get("frailty_sd", zeros[0, :, 0])[:, None]
    weights = terms.weights_at(frailty) if terms.structure.follows_current_value else []
    others = [zeros + np.tile(nodes[x], len(u))[:, None, None] for x in tilts.T]
    cumulative = 0
    for line in turned:
        outer = tf.exp(tf.minimum(along(line, [frailty, *weights, *[zeros] * bool(count), *others]), 300))
        inner = tf.exp((line[-count] if count else 0 * line[0]) * main[:, None, None, None])
        cumulative += tf.einsum("adks,bdks->dsab", outer, inner)
    mass = np.outer(np.outer(u_mass, masses[tilts].prod(1)), main_mass)
    found = tf.reduce_logsumexp(np.log(mass / mass.sum()) - cumulative, [2, 3]) * span.nodes.present
    return terms.by_subject(found, span.owner)


def _trapezoid(spacing: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    nodes = spacing * np.arange(-round(reach / spacing), round(reach / spacing) + 1)
    return nodes, np.exp(-nodes * nodes / 2)


def _turn(lines: list[Line], count: int) -> list[Line]:
    """Reflect the last `count` features, so that the first of them carries the lines' mean slope."""
    means = []
    for line in lines:
        shares = tf.exp(line[0] - tf.reduce_logsumexp(line[0], 1, keepdims=True))
        means.append([tf.reduce_sum(x * shares, 1, keepdims=True) for x in line[-count:]])
    # Causes differ mostly by the size and sign of their link, so each is turned to the same side.
    direction = [sum(mean[j] * mean[0] for mean in means) for j in range(count)]
    direction[0] += tf.sqrt(sum(x * x for x in direction) + 1e-60)
    size = sum(x * x for x in direction)
    turned = []
    for line in lines:
        shadow = 2 * sum(x * y for x, y in zip(direction, line[-count:], strict=True))
        turned.append([*line[:-count], *(y - x / size * shadow for x, y in zip(direction, line[-count:], strict=True))])
    return turned
