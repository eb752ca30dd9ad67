"""The terminal event's likelihood, as a function of a subject's latent effects.

Every log hazard is linear in the features (u, w, s): the frailty, the association's weights at that frailty, and the
standardised random effects. Only u is a feature if no hazard follows the current value.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfp_joint.backend import Tensor, tf

Line = list[Tensor]
"""A constant, then the coefficient of each feature. Each is [draws, nodes, subjects]."""


def along(line: Line, features: Sequence[Tensor]) -> Tensor:
    """Its value, [..., draws, nodes, subjects], at features of [..., draws, subjects]."""
    return line[0] + sum(x * feature[..., None, :] for x, feature in zip(line[1:], features, strict=False))


class Risk(NamedTuple):
    """The log hazard of the event that happened, or zero; and the log of each node's cumulative hazard, by cause."""

    event: Line
    exposures: list[Line]

    def cumulative(self, features: Sequence[Tensor]) -> Tensor:
        """The cumulative hazard of all causes."""
        # The cap keeps the gradient finite where the likelihood is zero.
        return sum(tf.reduce_sum(tf.exp(tf.minimum(along(x, features), 300)), -2) for x in self.exposures)

    def log_likelihood(self, features: Sequence[Tensor]) -> Tensor:
        """Of surviving until the terminal time, and of what happened then."""
        return along(self.event, features)[..., 0, :] - self.cumulative(features)

    def rewritten(self, rewrite: Callable[[Line], Line]) -> "Risk":
        """With each line rewritten."""
        return Risk(rewrite(self.event), [rewrite(x) for x in self.exposures])

    def fixing(self, last: Sequence[Tensor]) -> "Risk":
        """With its last features fixed at these values."""
        kept = len(self.event) - len(last)
        return self.rewritten(lambda line: [along([line[0], *line[kept:]], last), *line[1:kept]])

    def condensed(self, features: Sequence[Tensor]) -> "Risk":
        """One node for each cause, with the same value and slopes at these features."""

        def tangent(line: Line) -> Line:
            heights = along(line, features)
            total = tf.reduce_logsumexp(heights, -2, keepdims=True)
            slopes = [tf.reduce_sum(x * tf.exp(heights - total), -2, keepdims=True) for x in line[1:]]
            return [along([total, *(-x for x in slopes)], features), *slopes]

        return self._replace(exposures=[tangent(x) for x in self.exposures])
