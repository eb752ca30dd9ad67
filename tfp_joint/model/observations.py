"""The TFP distribution of a cohort's outcomes and gaps. Importing this module loads TensorFlow."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from tfp_joint.backend import Tensor, each, tf, tfp, value_and_gradients, with_gradient
from tfp_joint.model import frailty
from tfp_joint.model.blueprint import Structure
from tfp_joint.model.layout import Block
from tfp_joint.model.likelihood import subject_log_likelihood
from tfp_joint.model.terms import LATENT, Terms


class OutcomesAndGaps(tfp.distributions.Distribution):  # type: ignore[misc]
    """Outcomes and gaps given the parameters, with the latent effects that are not variables integrated out.

    An event is [blocks, 2, rows], packed as `Model.observed` is. The design is held as it was observed:
    each outcome is at its row's time, each gap has its row's covariates, and a subject's last gap is
    censored where the real one was. Terminal times and events are part of that design. Their likelihood is in
    `log_prob`, and `sample` does not condition on them.
    """

    def __init__(
        self,
        structure: Structure,
        values: Mapping[str, Tensor],
        vectors: frozenset[str],
        blocks: Block,
        rule: frailty.Rule,
        name: str,
    ) -> None:
        """`values` are the variables by name, of which `vectors` have one axis after those of the batch."""
        # In a closure, because tf.Module would wrap every tuple and dictionary that is an attribute.
        parts = structure, values, vectors, blocks, rule
        self._parts: Callable[[], tuple[Structure, Mapping[str, Tensor], frozenset[str], Block, frailty.Rule]]
        self._parts = lambda: parts
        super().__init__(
            dtype=tf.float64,
            reparameterization_type=tfp.distributions.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"name": name},
            name=name,
        )

    def _event_shape(self) -> Any:
        blocks, rows = self._parts()[3].measured.shape
        return tf.TensorShape([blocks, 2, rows])

    def _batch_shape(self) -> Any:
        _, values, vectors, *_ = self._parts()
        shapes = (x.shape[:-1] if name in vectors else x.shape for name, x in values.items())
        return reduce(tf.broadcast_static_shape, shapes)

    def _as_draws(self, batch: list[int]) -> dict[str, Tensor]:
        """The variables, broadcast to `batch`, which is then made one axis. Latent ones are [draws, blocks, size]."""
        _, values, vectors, *_ = self._parts()
        sizes = {name: [x.shape[-1]] if name in vectors else [] for name, x in values.items()}
        own = {name: [self.event_shape[0], -1] if name in LATENT else size for name, size in sizes.items()}
        return {
            name: tf.reshape(tf.broadcast_to(x, batch + sizes[name]), [math.prod(batch), *own[name]])
            for name, x in values.items()
        }

    def _prepare(self, value: Tensor) -> tuple[list[int], dict[str, Tensor], Callable[..., Tensor]]:
        """The batch shape, the draws, and the log likelihoods of a block's subjects given its draws and its index."""
        structure, _, _, blocks, rule = self._parts()
        batch, event = (
            list(np.broadcast_shapes(tuple(self.batch_shape), tuple(value.shape[:-3]))),
            list(self.event_shape),
        )
        observed = tf.reshape(tf.broadcast_to(value, batch + event) if len(value.shape) > 3 else value, [-1, *event])

        def of_block(draws: dict[str, Tensor], index: Tensor) -> Tensor:
            terms = Terms(structure, draws, blocks.at(index))
            return subject_log_likelihood(terms, tf.gather(observed, index, axis=1), rule)

        return batch, self._as_draws(batch), of_block

    def _log_prob(self, value: Tensor) -> Tensor:
        batch, draws, of_block = self._prepare(value)
        count = self.event_shape[0]
        if count == 1:
            return tf.reshape(tf.reduce_sum(of_block(_of_block(draws, 0), 0), 1), batch)

        # Each block's gradient is taken while its arrays are in the cache, and nothing else is kept.
        def forward(*inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
            whole, latent = dict(zip(draws, inputs, strict=True)), [name in LATENT for name in draws]

            def add_block(index: Tensor, total: Tensor, sums: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
                value, gradients = value_and_gradients(
                    lambda *xs: tf.reduce_sum(of_block(dict(zip(draws, xs, strict=True)), index), 1),
                    list(_of_block(whole, index).values()),
                )
                parts = zip(sums, gradients, latent, strict=True)
                return index + 1, total + value, [old.write(index, x) if own else old + x for old, x, own in parts]

            zeros = [
                tf.TensorArray(x.dtype, count, element_shape=x[:, 0].shape) if own else tf.zeros_like(x)
                for x, own in zip(inputs, latent, strict=True)
            ]
            start = 0, tf.zeros_like(whole["intercept_at_mean"]), zeros
            _, total, sums = tf.while_loop(lambda index, *_: index < count, add_block, start)
            gradients = [tf.transpose(x.stack(), [1, 0, 2]) if own else x for x, own in zip(sums, latent, strict=True)]
            return total, lambda upstream: [g * upstream[(..., *[None] * (len(g.shape) - 1))] for g in gradients]

        return tf.reshape(with_gradient(forward, list(draws.values())), batch)

    def log_prob_by_subject(self, value: Tensor) -> Tensor:
        """The terms that `log_prob` adds up: [..., blocks, subjects]."""
        batch, draws, of_block = self._prepare(tf.convert_to_tensor(value, tf.float64))
        return self._over_blocks(lambda index: of_block(_of_block(draws, index), index), batch)

    def _over_blocks(self, function: Callable[[Tensor], Tensor], batch: list[int]) -> Tensor:
        """`function(index)`, which is [draws, ...], for each block: [*batch, blocks, ...]."""
        stacked = each(function, tf.range(self.event_shape[0]), tf.float64)
        stacked = tf.transpose(stacked, [1, 0, *range(2, len(stacked.shape))])
        return tf.reshape(stacked, [*batch, *stacked.shape[1:]])

    def _sample_n(self, n: Tensor, seed: Tensor = None) -> Tensor:
        structure, _, _, blocks, _ = self._parts()
        batch = [int(tf.get_static_value(n)), *self.batch_shape]
        draws = self._as_draws(batch)
        seeds = tfp.random.split_seed(seed, tf.constant(self.event_shape[0]))

        def of_block(index: Tensor) -> Tensor:
            return _draw(Terms(structure, _of_block(draws, index), blocks.at(index)), seeds[index])

        return tf.stop_gradient(self._over_blocks(of_block, batch))


def _of_block(draws: Mapping[str, Tensor], index: Tensor) -> dict[str, Tensor]:
    return {name: tf.gather(x, index, axis=1) if name in LATENT else x for name, x in draws.items()}


def _draw(terms: Terms, seed: Tensor) -> Tensor:
    """One block's outcomes and gaps: [draws, 2, rows]."""
    (structure, values, block), (draws, rows) = terms, terms.zeros().shape

    def next_seed() -> Tensor:
        nonlocal seed
        seed, own = tfp.random.split_seed(seed)
        return own

    def for_rows() -> Tensor:
        return tf.random.stateless_normal([draws, rows], next_seed(), dtype=tf.float64)

    def for_subjects() -> Tensor:
        return tf.random.stateless_normal([draws, block.present.shape[0]], next_seed(), dtype=tf.float64)

    outcome = terms.mean() + terms.draw_latent(for_subjects, for_rows)[1] + tf.sqrt(terms.noise()) * for_rows()
    gap = zeros = tf.zeros_like(outcome)
    if structure.hazard is not None:
        u = terms.by_row(values["frailty_sd"][:, None] * for_subjects())
        outcome += terms.association(u)
        target = -tf.math.log1p(-tf.random.stateless_uniform([draws, rows], next_seed(), dtype=tf.float64)) * tf.exp(-u)
        hazard, own, *arguments = terms.hazard()
        gap = hazard.inverse_cumulative_hazard(own, target, *arguments)
        gap = tf.where(block.at_risk > 0, tf.minimum(tf.clip_by_value(gap, 1e-300, 1e300), block.censoring), zeros)
    return tf.stack([tf.where(block.measured > 0, outcome, zeros), gap], 1)
