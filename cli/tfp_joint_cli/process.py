"""Settings of the whole process, which a command may make and a library may not."""

import gc
import os

# A loop this small becomes one kernel, instead of one call for each operation of each step.
_XLA_FLAGS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"


def tune_for_tensorflow() -> None:
    """Make TensorFlow quiet and quick to load. The draws do not change."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused in float64, and it announces itself regardless
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    os.environ.setdefault("XLA_FLAGS", _XLA_FLAGS)
    gc.set_threshold(500_000)  # importing and tracing make millions of objects, and free few
