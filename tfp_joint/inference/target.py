"""A log density whose data are arguments, so that one compiled program serves all data of a shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from tfp_joint.backend import Tensor, compiled, tf, value_and_gradients


@dataclass(frozen=True)
class Signature:
    """A function of (z, inputs) with the tensors taken out of `inputs`: what decides the compiled program."""

    function: Callable[[Tensor, Any], Tensor]
    dimension: int
    device: str
    description: tuple[Any, ...]
    skeleton: Any = field(compare=False)

    def __call__(self, z: Tensor, tensors: list[Tensor]) -> Tensor:
        supply = iter(tensors)
        inputs = tf.nest.map_structure(lambda x: next(supply) if isinstance(x, tf.TensorSpec) else x, self.skeleton)
        return self.function(z, inputs)

    def trace(self, function: Callable[..., Any], *specs: Any) -> Any:
        """`function(*arguments, tensors)` as a graph, which XLA compiles at its first call."""
        tensors = [x for x in tf.nest.flatten(self.skeleton) if isinstance(x, tf.TensorSpec)]
        with tf.device(self.device):
            return compiled(function).get_concrete_function(*specs, tensors)

    def spec(self, rank: int) -> Any:
        """A scalar, vector or matrix over the coordinates."""
        return tf.TensorSpec([self.dimension] * rank, tf.float64)


@lru_cache(maxsize=16)
def value_program(signature: Signature) -> Any:
    """(z, tensors) → the log density."""
    return signature.trace(lambda z, tensors: signature(z, tensors), signature.spec(1))


@lru_cache(maxsize=16)
def gradient_program(signature: Signature) -> Any:
    """(z, tensors) → the log density and its gradient."""

    def value_and_gradient(z: Tensor, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
        value, (gradient,) = value_and_gradients(lambda z: signature(z, tensors), [z])
        return value, gradient

    return signature.trace(value_and_gradient, signature.spec(1))


class Target:
    """`log_density(z, inputs)`, for a vector z and any nest of tensors and other values."""

    def __init__(self, log_density: Callable[[Tensor, Any], Tensor], inputs: Any, dimension: int, device: str) -> None:
        leaves = tf.nest.flatten(inputs)
        skeleton = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype) if tf.is_tensor(x) else x, inputs)
        self.signature = Signature(log_density, dimension, device, (repr(skeleton), *map(type, leaves)), skeleton)
        with tf.device(device):
            self._tensors = [tf.identity(x) for x in leaves if tf.is_tensor(x)]

    def run(self, program: Any, *arguments: Any) -> Any:
        """Call a program of this signature, from NumPy to NumPy."""
        with tf.device(self.signature.device):
            return tf.nest.map_structure(np.asarray, program(*map(tf.constant, arguments), self._tensors))

    def value(self, z: np.ndarray) -> float:
        """The log density."""
        return float(self.run(value_program(self.signature), z))

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density and its gradient; −∞ and zeros where either is not finite."""
        value, gradient = self.run(gradient_program(self.signature), z)
        return (float(value), gradient) if np.isfinite(value + gradient.sum()) else (-np.inf, np.zeros_like(z))


@dataclass(frozen=True)
class _Alone:
    """A function of the inputs alone, in the form of a log density."""

    function: Callable[[Any], Any]

    def __call__(self, _: Tensor, inputs: Any, /) -> Any:
        return self.function(inputs)


def run_compiled(function: Callable[[Any], Any], inputs: Any) -> Any:
    """`function(inputs)` under XLA, as NumPy arrays. It is compiled once for each shape of the inputs' tensors."""
    target = Target(_Alone(function), inputs, 0, "CPU:0")
    return target.run(value_program(target.signature), np.zeros(0))
