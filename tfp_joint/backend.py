"""The one door to TensorFlow Probability and what it runs on, TensorFlow or JAX, opened on first use.

Checking a spec or reading a saved fit never touches these names, so it never waits for the import. With JAX, `tf`
is TFP's own imitation of TensorFlow.
"""

import functools
import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from tfp_joint import cache
from tfp_joint.errors import JointModelError
from tfp_joint.stored_graphs import StoredGraph, make_scratch

type Tensor = Any
type Reverse = Callable[..., Sequence[Tensor]]
type Step = Callable[..., list[Tensor]]

GPU_UNROLL = 8  # steps of a scan to a turn of its loop, which a GPU pays for in launches

_chosen: list[str] = []


class _TensorFlow:
    """What differs between the back ends."""

    gpu_advice = "TensorFlow sees no GPU. Install a driver and the `gpu` extra of tfp-joint, or use the CPU."
    seed_type = "int32"

    def __init__(self) -> None:
        self._scratch = make_scratch(place) if (place := cache.folder()) else None
        # Imported before TensorFlow, TFP leaves its Keras layers and experimental modules unloaded.
        self.tfp: Any = importlib.import_module("tensorflow_probability")
        self.tf: Any = importlib.import_module("tensorflow")
        self.segment_sum = self.tf.math.unsorted_segment_sum

    def has(self, kind: str) -> bool:
        return bool(tf.config.list_physical_devices(kind))

    def on(self, device: str) -> Any:
        return tf.device(device)

    def compiled(self, function: Callable[..., Any], *specs: Any) -> Any:
        traced = tf.function(function, jit_compile=True, autograph=False)
        return traced.get_concrete_function(*specs) if specs else traced

    def stored(self, trace: Callable[[], Any], key: object) -> Callable[..., Any]:
        if not (self._scratch and (entry := cache.entry_for(key))):
            return trace()  # type: ignore[no-any-return]
        context = importlib.import_module("tensorflow.python.eager.context").context()
        graph = StoredGraph(tf, context, trace, entry, self._scratch)
        return lambda *arguments: tf.nest.pack_sequence_as(graph.structure, graph([*arguments[:-1], *arguments[-1]]))

    def differentiate(self, function: Callable[..., Any], inputs: list[Tensor], upstream: Any) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            watched = [tf.identity(x) for x in inputs]
            tape.watch(watched)
            value, aside = function(*watched)
        return aside, tape.gradient(value, watched, upstream, unconnected_gradients="zero")

    def scan(self, step: Step, initial: list[Tensor], rows: list[Tensor], backwards: bool) -> Any:
        length = rows[0].shape[0]

        def body(count: Tensor, state: list[Tensor], stacks: list[Tensor]) -> tuple[Tensor, ...]:
            index = length - 1 - count if backwards else count
            stacks = [stack.write(index, x) for stack, x in zip(stacks, state, strict=True)]
            return count + 1, step(*state, *(row[index] for row in rows)), stacks

        empty = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in initial]
        _, last, stacks = tf.while_loop(lambda i, *_: i < length, body, (0, initial, empty), maximum_iterations=length)
        return last, [stack.stack() for stack in stacks]

    def each(self, function: Callable[[Any], Any], items: Any, types: Any) -> Any:
        return tf.map_fn(function, items, fn_output_signature=types)


class _Jax(_TensorFlow):
    gpu_advice = "JAX sees no GPU. Install a driver and `jax[cuda13]`, or use the CPU."
    seed_type = "uint32"

    def __init__(self) -> None:
        self.jax: Any = importlib.import_module("jax")
        self.jax.config.update("jax_enable_x64", True)
        if place := cache.folder():
            self.jax.config.update("jax_compilation_cache_dir", str(place))
        with warnings.catch_warnings(action="ignore"):  # TFP looks for this where it used to be
            importlib.import_module("jax.interpreters.xla").__dict__["pytype_aval_mappings"] = (
                self.jax.core.pytype_aval_mappings
            )
        self.tfp = importlib.import_module("tensorflow_probability.substrates.jax")
        self.tf, self.segment_sum = self.tfp.tf2jax, self.jax.ops.segment_sum

    def has(self, kind: str) -> bool:
        return kind == "CPU" or self.jax.default_backend() == "gpu"

    def on(self, device: str) -> Any:
        return self.jax.default_device(self.jax.devices(device[:3].lower())[0])

    def compiled(self, function: Callable[..., Any], *specs: Any) -> Any:
        return self.jax.jit(function)

    def stored(self, trace: Callable[[], Any], key: object) -> Callable[..., Any]:
        return trace()  # type: ignore[no-any-return]

    def differentiate(self, function: Callable[..., Any], inputs: list[Tensor], upstream: Any) -> Any:
        value, reverse, aside = self.jax.vjp(function, *inputs, has_aux=True)
        return aside, list(reverse(tf.nest.map_structure(tf.ones_like, value) if upstream is None else upstream))

    def scan(self, step: Step, initial: list[Tensor], rows: list[Tensor], backwards: bool) -> Any:
        on_gpu = getattr(self.jax.config.jax_default_device, "platform", "") == "gpu"
        options = {"reverse": backwards, "unroll": GPU_UNROLL if on_gpu else 1}
        return self.jax.lax.scan(lambda state, row: (step(*state, *row), state), initial, rows, **options)

    def each(self, function: Callable[[Any], Any], items: Any, types: Any) -> Any:
        return self.jax.lax.map(function, items)  # TFP's imitation would unroll the loop


_BACKENDS = {"tensorflow": _TensorFlow, "jax": _Jax}


def use_backend(name: str) -> None:
    """Choose the back end of this process."""
    if name not in _BACKENDS:
        raise JointModelError(f"The back end must be tensorflow or jax, not '{name}'.")
    if _backend.cache_info().currsize and name != backend_name():
        raise JointModelError(f"This process already runs on {backend_name()}. Start another to use {name}.")
    if name == "jax" and not find_spec(name):
        raise JointModelError("JAX is not installed. Install the `jax` extra of tfp-joint.")
    _chosen[:] = [name]


def backend_name() -> str:
    """The one chosen, or named by TFP_JOINT_BACKEND; or else TensorFlow, unless only JAX is installed."""
    if not _chosen:
        only_jax = not find_spec("tensorflow") and find_spec("jax")
        use_backend(os.environ.get("TFP_JOINT_BACKEND") or ("jax" if only_jax else "tensorflow"))
    return _chosen[0]


@functools.cache
def _backend() -> _TensorFlow:
    return _BACKENDS[backend_name()]()


class _Lazy:
    """A module that is imported when one of its attributes is first read."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TensorFloat-32")  # nothing here is float32
            value = getattr(getattr(_backend(), self._module), name)
            if isinstance(value, ModuleType):
                dir(value)  # TFP's own modules are lazy too
        setattr(self, name, value)
        return value


tf: Any = _Lazy("tf")
tfp: Any = _Lazy("tfp")


def find_device(kind: str) -> str:
    """The first `cpu` or `gpu`, which must be there."""
    if not _backend().has(kind.upper()):
        raise JointModelError(_backend().gpu_advice)
    return f"{kind.upper()}:0"


def on_device(device: str) -> AbstractContextManager[object]:
    """Where tensors are made and programs run, for a while."""
    scope: AbstractContextManager[object] = _backend().on(device)
    return scope


def as_tensors(nest: Any) -> Any:
    """The same nest, with a tensor for each NumPy array."""
    return tf.nest.map_structure(lambda x: tf.constant(x, x.dtype) if isinstance(x, np.ndarray) else x, nest)


def as_seed(pair: Any) -> Tensor:
    """Two integers below 2³¹ as the seed of a random draw."""
    return tf.cast(tf.stack(list(pair)), getattr(tf, _backend().seed_type))


def segment_sum(values: Tensor, segments: Tensor, count: int) -> Tensor:
    """The sums of `values` along their first axis, within each of `count` segments."""
    return _backend().segment_sum(values, segments, count)


def each(function: Callable[[Any], Any], items: Any, types: Any) -> Any:
    """`function` of each item along the first axis of a nest, in a loop. Its results have this nest of `types`."""
    return _backend().each(function, items, types)


def scan(
    step: Step, initial: Sequence[Tensor], rows: Sequence[Tensor], *, backwards: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `state = step(*state, *row)` over the rows: the states that met each row, and the last one."""
    last, states = _backend().scan(step, list(initial), list(rows), backwards)
    return states, last


def compiled(function: Callable[..., Any], *specs: Any) -> Any:
    """Trace `function` once for each shape of its arguments, or for these `TensorSpec`s, and compile it with XLA."""
    return _backend().compiled(function, *specs)


def stored(trace: Callable[[], Any], key: object) -> Callable[..., Any]:
    """The `compiled` function that `trace` gives, from the disk cache if it is there under a `key`.

    Its arguments are tensors and, last, a list of tensors. Its tuples may come back as lists.
    """
    return _backend().stored(trace, key)


def value_and_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], upstream: Any = None
) -> tuple[Any, list[Tensor]]:
    """`function(*inputs)`, and the gradient in each input of the sum of its entries times `upstream`."""
    return aside_and_gradients(lambda *xs: [function(*xs)] * 2, inputs, upstream)


def aside_and_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], upstream: Any = None
) -> tuple[Any, list[Tensor]]:
    """For a `function` that returns a value and something aside: the latter, and the gradients of the former."""
    aside, gradients = _backend().differentiate(function, list(inputs), upstream)
    return aside, gradients


def with_gradient(function: Callable[..., tuple[Any, Reverse]], inputs: Sequence[Tensor]) -> Any:
    """The value of a `function(*inputs)` that returns its value and its own reverse pass.

    That pass gives first derivatives only. Differentiating it is an error, never a silent zero.
    """

    def refuse(*_: Tensor) -> None:
        raise LookupError("The collapsed likelihood has first derivatives only; difference its gradient.")

    def forward(*xs: Tensor) -> tuple[Any, Reverse]:
        value, reverse = function(*map(tf.stop_gradient, xs))

        def guarded(*upstream: Tensor) -> Any:
            gradients = list(reverse(*tf.nest.flatten(upstream)))
            return tf.custom_gradient(lambda *ys: (list(ys[: len(xs)]), refuse))(*gradients, *xs)

        return value, guarded

    return tf.custom_gradient(forward)(*inputs)
