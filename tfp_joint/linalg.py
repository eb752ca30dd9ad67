"""Dense algebra on the host."""

from contextlib import AbstractContextManager

import numpy as np


def triangle(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R, with no negative diagonal entry, for which R'R = matrix'·matrix."""
    factor = np.asarray(np.linalg.qr(matrix, mode="r"))
    return np.asarray(factor * np.where(np.diag(factor) < 0, -1, 1)[:, None])


def single_threaded() -> AbstractContextManager[object]:
    """Hold BLAS to one thread for a while. Its rounding, and so the draws, would depend on the cores."""
    from threadpoolctl import threadpool_limits  # not before, as importing it sets an environment variable

    limiter: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limiter
