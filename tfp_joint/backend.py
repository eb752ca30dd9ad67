"""The one door to TensorFlow and TensorFlow Probability, opened on first use.

Checking a spec or reading a saved fit never touches these names, so it never waits for the import.
"""

import importlib
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any


class _Lazy:
    """A module that is imported when one of its attributes is first read."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TensorFloat-32")  # nothing here is float32
            # Imported before TensorFlow, TFP leaves its Keras layers and experimental modules unloaded.
            importlib.import_module("tensorflow_probability")
            value = getattr(importlib.import_module(self._module), name)
            if isinstance(value, ModuleType):
                dir(value)  # TFP's own modules are lazy too
        setattr(self, name, value)
        return value


tf: Any = _Lazy("tensorflow")
tfp: Any = _Lazy("tensorflow_probability")


def as_tensors(nest: Any) -> Any:
    """The same nest, with a tensor for each NumPy array."""
    return tf.nest.map_structure(lambda x: tf.constant(x) if isinstance(x, np.ndarray) else x, nest)


def compiled(function: Callable[..., Any]) -> Any:
    """Trace `function` once for each shape of its arguments, and compile it with XLA."""
    return tf.function(function, jit_compile=True, autograph=False)


def value_and_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], upstream: Any = None
) -> tuple[Any, list[Tensor]]:
    """`function(*inputs)`, and the gradient in each input of the sum of its entries times `upstream`."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        watched = [tf.identity(x) for x in inputs]
        tape.watch(watched)
        value = function(*watched)
    return value, tape.gradient(value, watched, upstream, unconnected_gradients="zero")


def with_gradient(
    function: Callable[..., tuple[Any, Callable[..., Sequence[Tensor]]]], inputs: Sequence[Tensor]
) -> Any:
    """The value of a `function(*inputs)` that returns its value and its own reverse pass.

    That pass gives first derivatives only. Differentiating it is an error, never a silent zero.
    """

    def refuse(*_: Tensor) -> None:
        raise LookupError("The collapsed likelihood has first derivatives only; difference its gradient.")

    def forward(*xs: Tensor) -> tuple[Any, Callable[..., Sequence[Tensor]]]:
        value, reverse = function(*map(tf.stop_gradient, xs))

        def guarded(*upstream: Tensor) -> Any:
            gradients = list(reverse(*upstream))
            return tf.custom_gradient(lambda *ys: (list(ys[: len(xs)]), refuse))(*gradients, *xs)

        return value, guarded

    return tf.custom_gradient(forward)(*inputs)
