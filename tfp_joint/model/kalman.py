"""A Kalman filter that whitens several columns at once, along many lanes of subjects.

In this file, arrays are [steps, ..., lanes], with any small matrix dimensions in between.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfp_joint.backend import Step, Tensor, scan, tf, value_and_gradients, with_gradient


class Dynamics(NamedTuple):
    """How the state moves from each row to the next. A transition of zero starts a new subject."""

    initial: Tensor  # [d, d, lanes], the covariance of the state at each lane's first row
    transition: Tensor  # [steps, d, d, lanes]
    disturbance: Tensor  # [steps, d, d, lanes]


def innovations(dynamics: Dynamics, columns: Tensor, noise: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """What is new in each row of each column, and its variance.

    Args:
        dynamics: The process.
        columns: [steps, columns, lanes].
        noise: [steps, lanes], the variance of a measurement's error.
        measured: [steps, lanes], 1 or 0.

    Returns:
        [steps, columns, lanes] and [steps, lanes].
    """
    mean = tf.zeros_like(dynamics.initial[:, :1] * columns[0])
    rows = [dynamics.transition, dynamics.disturbance, columns, measured, noise]
    covariances, means = _recurrence(_filter_step, [dynamics.initial, mean], rows)
    return columns - means[:, 0], covariances[:, 0, 0] + noise


def propagate(transition: Tensor, shocks: Tensor) -> Tensor:
    """The process at each row, [steps, lanes], from the first state and each step's shock: [steps + 1, d, lanes]."""

    def step(state: Tensor, transition: Tensor, shock: Tensor) -> list[Tensor]:
        return [_product(transition, state) + shock]

    return scan(step, [shocks[0, :, None]], [transition, shocks[1:, :, None]])[0][0][:, 0, 0]


def _filter_step(
    covariance: Tensor,
    mean: Tensor,
    transition: Tensor,
    disturbance: Tensor,
    columns: Tensor,
    measured: Tensor,
    noise: Tensor,
) -> list[Tensor]:
    """From the state predicted for one row to the state predicted for the next."""
    seen = covariance[..., :1, :, :]
    gain = covariance[..., :1, :] * (measured / (seen[..., 0, 0, :] + noise))[..., None, None, :]
    mean = mean + gain * (columns[..., None, :, :] - mean[..., :1, :, :])
    moved = _product(transition, covariance - gain * seen)
    moved = tf.reduce_sum(moved[..., :, None, :, :] * transition[..., None, :, :, :], -2)
    return [moved + disturbance, _product(transition, mean)]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """The matrix product, lane by lane."""
    return tf.reduce_sum(left[..., :, :, None, :] * right[..., None, :, :, :], -3)


def _recurrence(step: Step, initial: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
    """`scan`, with a reverse pass that keeps the states and nothing else.

    Automatic differentiation would stack every intermediate of every step. Here a second scan carries the
    adjoint of the state, and the gradient in `rows` is one vectorised call over all steps.
    """
    size = len(initial)

    def forward(*inputs: Tensor) -> tuple[list[Tensor], Callable[..., list[Tensor]]]:
        rows = inputs[size:]
        states, _ = scan(step, inputs[:size], rows)

        def step_back(*arguments: Tensor) -> list[Tensor]:
            adjoint, direct, state = (arguments[i * size : (i + 1) * size] for i in range(3))
            _, carried = value_and_gradients(lambda *s: step(*s, *arguments[3 * size :]), state, list(adjoint))
            return [a + b for a, b in zip(carried, direct, strict=True)]

        def reverse(*upstream: Tensor) -> list[Tensor]:
            zeros = [tf.zeros_like(x) for x in inputs[:size]]
            adjoints, first = scan(step_back, zeros, [*upstream, *states, *rows], backwards=True)
            return [*first, *value_and_gradients(lambda *r: step(*states, *r), rows, adjoints)[1]]

        return states, reverse

    return list(with_gradient(forward, [*initial, *rows]))
