"""When the next visit comes, and whether a terminal event does, given draws of each subject's latent effects."""

import numpy as np

from tfp_joint.backend import Tensor, as_tensors, tf
from tfp_joint.inference.target import run_compiled
from tfp_joint.model.follow_up import FollowUp
from tfp_joint.model.layout import Span, Table, side_by_side, single_block
from tfp_joint.model.terminal import risk_over
from tfp_joint.model.terms import Terms

WAITS = np.geomspace(1e-4, 1e3, 71)  # in median gaps
QUANTILES = {"next_visit_q2.5": 0.025, "next_visit_median": 0.5, "next_visit_q97.5": 0.975}
CHUNK, LANES = 2048, 64


class NextVisit:
    """The gap that each subject's last visit opened, given that it has lasted until now."""

    def __init__(
        self, follow_up: FollowUp, values: dict[str, Tensor], last: Table, now: np.ndarray, frailty: np.ndarray
    ) -> None:
        """`last` has a row for each subject's last visit, and `frailty` is [draws, subjects]."""
        blueprint = follow_up.blueprint
        self._hazard, self._own, eta, design = Terms(
            blueprint.structure, values, single_block(blueprint, last)
        ).hazard()
        self._eta, self._design = np.asarray(eta), [*map(np.asarray, design)]
        self._kind, self._gap, self._now, self._ratio = type(design), blueprint.cohort.scales.gap, now, np.exp(frailty)
        self._waited = now - last.time
        everyone = np.arange(len(now))
        self._spent = self._cumulative(everyone, np.where(self._waited > 0, self._waited, 1)) * (self._waited > 0)

    def _cumulative(self, who: np.ndarray, gap: np.ndarray) -> np.ndarray:
        arguments = gap, self._eta[:, who], self._kind(*(x[who] for x in self._design))
        return np.asarray(self._hazard.cumulative_hazard(self._own, *as_tensors(arguments)))

    def probability(self, subject: np.ndarray, wait: np.ndarray) -> np.ndarray:
        """Of a visit within this `wait` from now."""
        found = np.zeros(len(wait))
        rows = np.flatnonzero(wait > 0)
        for part in np.split(rows, range(CHUNK, len(rows), CHUNK)) if len(rows) else ():
            who = subject[part]
            further = self._cumulative(who, self._waited[who] + wait[part]) - self._spent[:, who]
            found[part] = -np.expm1(-self._ratio[:, who] * np.maximum(further, 0)).mean(0)
        return found

    def quantiles(self) -> dict[str, np.ndarray]:
        """Of the visit's time; infinite past a thousand median gaps. The curve is interpolated on a Weibull's scale."""
        size, waits = len(self._now), self._gap * WAITS
        curves = self.probability(np.repeat(np.arange(size), len(waits)), np.tile(waits, size)).reshape(size, -1)
        curves = np.log(-np.log1p(-np.clip(curves, 1e-300, 1 - 1e-16)))
        targets = np.log(-np.log1p(-np.array(list(QUANTILES.values()))))
        found = np.exp([np.interp(targets, x, np.log(waits), right=np.inf) for x in curves])
        return dict(zip(QUANTILES, self._now + found.T, strict=True))


def _survival(inputs: tuple[Terms, Span, list[Tensor]]) -> Tensor:
    terms, span, features = inputs
    return tf.reduce_mean(tf.exp(-risk_over(terms, span).cumulative(features)), 0)


def survival(
    follow_up: FollowUp,
    values: dict[str, Tensor],
    subject: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    features: np.ndarray,
) -> np.ndarray:
    """The probability of no terminal event from `start` to `stop`. The `features` are [feature, draws, subjects]."""
    blueprint, found = follow_up.blueprint, []
    start = np.maximum(start, 0)
    stretch, structure = (
        follow_up.stretch(subject, start, np.maximum(start, stop), 0 * subject),
        as_tensors(blueprint.structure),
    )
    for first, span in side_by_side(blueprint, stretch, LANES):
        own = as_tensors(list(features[..., subject.take(range(first, first + LANES), mode="clip")]))
        found.append(run_compiled(_survival, (Terms(structure, values, span.nodes), span, own)))
    return np.concatenate(found)[: len(subject)]
