"""One compiled chunk of TFP's NUTS transitions, for a chain or a batch of them, in whitened coordinates."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from tfp_joint.backend import Tensor, as_seed, tf, tfp, with_gradient
from tfp_joint.inference.target import Signature, trace_gradient

CHUNK = 250  # the most transitions in one call


class State(NamedTuple):
    """Where a chain is, in whitened coordinates."""

    position: Tensor
    log_density: Tensor
    gradient: Tensor


class Transitions(NamedTuple):
    """The state after each transition, without its latent entries, and how it went."""

    position: Tensor
    log_density: Tensor
    gradient: Tensor
    acceptance_rate: Tensor
    n_steps: Tensor
    diverging: Tensor
    reached_max_treedepth: Tensor
    energy: Tensor


@lru_cache(maxsize=16)
def chunk_program(signature: Signature, max_tree_depth: int) -> Any:
    """(*state, centre, factor, step size, key, first, count, tensors) → [CHUNK, …, `Transitions`], and the last state.

    Transition number i has the seed (key, i), so the draws do not depend on how they are cut into chunks.
    """
    return signature.program(_trace_chunk, max_tree_depth)


def _trace_chunk(signature: Signature, max_tree_depth: int) -> Any:
    value_and_gradient = trace_gradient(signature)
    size = signature.dimension

    def times(matrix: Tensor, x: Tensor, plus: Tensor = 0) -> Tensor:
        return tf.concat([plus + tf.reduce_sum(matrix * x[..., None, :size], -1), x[..., size:]], -1)

    def chunk(*arguments: Any) -> tuple[Tensor, State]:
        position, log_density, gradient, centre, factor, step_size, key, first, count, tensors = arguments

        def whitened(w: Tensor) -> tuple[Tensor, Any]:
            value, slope = value_and_gradient(times(factor, w, centre), tensors)
            return value, lambda upstream: [upstream[..., None] * times(tf.transpose(factor), slope)]

        kernel = tfp.mcmc.NoUTurnSampler(lambda w: with_gradient(whitened, [w]), step_size, max_tree_depth)

        def transition(index: Tensor, state: State, record: Tensor) -> tuple[Tensor, State, Tensor]:
            # These are all that a step reads of the last one. `bootstrap_results` would compile the density again.
            last = SimpleNamespace(
                target_log_prob=state.log_density, grads_target_log_prob=[state.gradient], step_size=step_size
            )
            moved, result = kernel.one_step(state.position, last, seed=as_seed([key, first + index]))
            state = State(moved, result.target_log_prob, result.grads_target_log_prob[0])
            fields = Transitions(
                state.position[..., :size],
                state.log_density,
                state.gradient[..., :size],
                acceptance_rate=tf.exp(result.log_accept_ratio),
                n_steps=result.leapfrogs_taken,
                diverging=result.has_divergence,
                reached_max_treedepth=result.reach_max_depth,
                energy=-result.energy,  # TFP's has the opposite sign to ArviZ's
            )
            row = tf.concat([tf.reshape(tf.cast(x, tf.float64), [*signature.batch, -1]) for x in fields], -1)
            return index + 1, state, record.write(index, row)

        empty = tf.TensorArray(tf.float64, CHUNK, element_shape=[*signature.batch, 2 * size + 6])
        start = (0, State(position, log_density, gradient), empty)
        _, state, record = tf.while_loop(lambda index, *_: index < count, transition, start)
        return record.stack(), state

    state = signature.spec(signature.size), signature.spec(), signature.spec(signature.size)
    shared = [tf.TensorSpec(shape, tf.float64) for shape in ([size], [size, size], [])]
    return signature.trace(chunk, *state, *shared, *[tf.TensorSpec([], tf.int32)] * 3)


def unpack(record: Any) -> Transitions:
    """The fields of rows from `chunk_program`: [..., 2·dimension + 6]."""
    size = (record.shape[-1] - 6) // 2
    acceptance, steps, diverging, deepest, energy = (record[..., i] for i in range(-5, 0))
    state = record[..., :size], record[..., size], record[..., size + 1 : -5]
    return Transitions(*state, acceptance, steps.astype(int), diverging > 0, deepest > 0, energy)
