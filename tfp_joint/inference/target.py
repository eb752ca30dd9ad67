"""A log density whose data are arguments, so that one compiled program serves all data of a shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from tfp_joint.backend import Tensor, compiled, on_device, stored, tf, value_and_gradients


@dataclass(frozen=True)
class Signature:
    """A function of (z, inputs) with the tensors taken out of `inputs`: what decides the compiled program."""

    function: Callable[[Tensor, Any], Tensor]
    dimension: int
    latent: int
    batch: tuple[int, ...]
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
        with on_device(self.device):
            return compiled(function, *specs, tensors)

    def program(self, trace: Callable[..., Any], *options: object) -> Any:
        """`trace(self, *options)`, or the same from the disk cache. That cannot tell when a plug-in's code changes."""
        function = getattr(self.function, "function", self.function)
        modules = {x.__module__.partition(".")[0] for x in (function, *self.description[1:])}
        known = modules <= {"tfp_joint", "builtins", "numpy", "tensorflow"}
        key = trace.__name__, function.__qualname__, options, self.dimension, self.latent, self.batch, self.device
        return stored(lambda: trace(self, *options), known and (key, self.description))

    def spec(self, *shape: int) -> Any:
        """An array of this shape for each chain of the batch."""
        return tf.TensorSpec([*self.batch, *shape], tf.float64)

    @property
    def size(self) -> int:
        """Of z."""
        return self.dimension + self.latent


def _trace_value(signature: Signature) -> Any:
    return signature.trace(lambda z, tensors: signature(z, tensors), signature.spec(signature.size))


@lru_cache(maxsize=32)
def value_program(signature: Signature) -> Any:
    """(z, tensors) → the log density."""
    return signature.program(_trace_value)


@lru_cache(maxsize=16)
def gradient_program(signature: Signature) -> Any:
    """(z, tensors) → the log density and its gradient."""
    return signature.program(trace_gradient)


@lru_cache(maxsize=16)
def trace_gradient(signature: Signature) -> Any:
    """The same, for use inside another program."""

    def value_and_gradient(z: Tensor, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
        value, (gradient,) = value_and_gradients(lambda z: signature(z, tensors), [z])
        return value, gradient

    return signature.trace(value_and_gradient, signature.spec(signature.size))


class Target:
    """`log_density(z, inputs)`, for a vector z and any nest of tensors and other values.

    z has `dimension` parameters, and then `latent` entries that are each roughly a standard normal. The compiled
    programs take a `batch` of them at once.
    """

    def __init__(
        self,
        log_density: Callable[[Tensor, Any], Tensor],
        inputs: Any,
        dimension: int,
        device: str,
        *,
        latent: int = 0,
        batch: tuple[int, ...] = (),
    ) -> None:
        leaves = tf.nest.flatten(inputs)
        skeleton = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype) if tf.is_tensor(x) else x, inputs)
        description = repr(skeleton), *map(type, leaves)
        self.signature = Signature(log_density, dimension, latent, batch, device, description, skeleton)
        with on_device(device):
            self._tensors = [tf.identity(x) for x in leaves if tf.is_tensor(x)]

    def run(self, program: Any, *arguments: Any) -> Any:
        """Call a program of this signature, from NumPy to NumPy."""
        with on_device(self.signature.device):
            return tf.nest.map_structure(np.asarray, program(*map(tf.constant, arguments), self._tensors))

    def _for_one(self, program: Any, z: np.ndarray) -> Any:
        batch = self.signature.batch
        return tf.nest.map_structure(lambda x: x[(0,) * len(batch)], self.run(program, np.tile(z, (*batch, 1))))

    def value(self, z: np.ndarray) -> float:
        """The log density."""
        return float(self._for_one(value_program(self.signature), z))

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density and its gradient; −∞ and zeros where either is not finite."""
        value, gradient = self._for_one(gradient_program(self.signature), z)
        return (float(value), gradient) if np.isfinite(value + gradient.sum()) else (-np.inf, np.zeros_like(z))


@dataclass(frozen=True)
class _Alone:
    """A function of the inputs alone, in the form of a log density."""

    function: Callable[[Any], Any]

    def __call__(self, _: Tensor, inputs: Any, /) -> Any:
        return self.function(inputs)


def run_compiled(function: Callable[[Any], Any], inputs: Any) -> Any:
    """`function(inputs)` under XLA, as NumPy arrays. It is compiled once for each shape of the inputs' tensors.

    A named tuple may come back as a list.
    """
    target = Target(_Alone(function), inputs, 0, "CPU:0")
    return target.run(value_program(target.signature), np.zeros(0))
