"""Worker processes, and the settings that a process of our own may make and a library may not."""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from tfp_joint import cache
from tfp_joint.errors import JointModelError

_XLA_OPTIONS = (
    "xla_cpu_small_while_loop_byte_threshold=100000000",  # a loop becomes one kernel, not one for each operation
    "xla_cpu_disable_new_fusion_emitters=true",  # the older ones compile faster
)


def tune_for_tensorflow() -> None:
    """Make TensorFlow quiet and quick to load. The draws do not change."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused in float64, and it announces itself regardless
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    os.environ.setdefault("XLA_FLAGS", f"--xla_backend_extra_options={','.join(_XLA_OPTIONS)}")
    os.environ.setdefault("JAX_DEFAULT_DEVICE", "cpu")  # a GPU would compile each operation outside the sampler
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else JAX takes most of a GPU that it may not use
    os.environ.setdefault(cache.VARIABLE, cache.default_folder())
    gc.set_threshold(500_000)  # importing and tracing make millions of objects, and free few


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads[T](function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`function(item)` for each, in order. The first goes alone, so that what it compiles is compiled once."""
    yield function(items[0])
    pool = ThreadPoolExecutor(available_cores())
    try:
        yield from pool.map(function, items[1:])
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    """Tune this process, and end it with its parent, however that ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    tune_for_tensorflow()
    threading.Thread(target=watch, daemon=True).start()


def in_workers[T](
    function: Callable[..., T], tasks: Sequence[Iterable[Any]], workers: int | None
) -> Iterator[tuple[int, T]]:
    """Each task's number and `function(*task)`, as they end. `workers=0` runs them in this process."""
    if workers == 0:
        yield from ((index, function(*task)) for index, task in enumerate(tasks))
        return
    from loky import ProcessPoolExecutor

    count = max(1, min(workers or available_cores(), len(tasks)))
    # loky would take each compiled program for a leak, and start a new worker that has to compile it again.
    pool = ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=(os.getpid(),), env={"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    )
    try:
        numbers = {pool.submit(function, *task): index for index, task in enumerate(tasks)}
        for future in as_completed(numbers):
            yield numbers[future], future.result()
    finally:
        pool.shutdown(kill_workers=True)


def on_cluster[T](function: Callable[..., T], tasks: Sequence[Iterable[Any]], address: str) -> Iterator[tuple[int, T]]:
    """As `in_workers`, on the Dask scheduler at `address`, which gives a lost worker's tasks to another."""
    try:
        import distributed
    except ImportError:
        raise JointModelError("A scheduler needs Dask: pip install 'tfp-joint[cluster]'.") from None
    try:
        client = distributed.Client(address, timeout=20, set_as_default=False)
    except (OSError, ValueError) as error:
        raise JointModelError(f"There is no Dask scheduler at {address}: {error}") from None
    with client:
        client.run(tune_for_tensorflow)
        numbers = {client.submit(function, *task, pure=False): index for index, task in enumerate(tasks)}
        for future in distributed.as_completed(list(numbers), loop=client.loop):
            yield numbers.pop(future), future.result()
