"""A Gaussian process, drawn one visit at a time for many subjects."""

import numpy as np

from tfp_joint.backend import tf
from tfp_joint.components import MarkovProcess, Process, Values
from tfp_joint.model.process import DENSE_JITTER, correlate


class Path:
    """Each subject's process so far. All the subjects have had the same number of visits."""

    def __init__(self, process: Process, random: np.random.Generator) -> None:
        self._process, self._random = process, random
        self._past: list[np.ndarray] = []

    def keep(self, subjects: np.ndarray) -> None:
        """Forget all but these."""
        self._past = [x[subjects] for x in self._past]

    def advance(self, values: Values, time: np.ndarray) -> np.ndarray:
        """The process at each subject's next `time`."""
        if not isinstance(self._process, MarkovProcess):
            return self._by_cholesky(values, time)
        if self._past:
            before, state = self._past
            move, covariance = self._process.transition(values, tf.constant(time - before))
            mean = tf.linalg.matvec(move, state)[0]
        else:
            mean, covariance = 0, self._process.state_covariance(values, tf.constant(time))
        state = np.asarray(mean + correlate(covariance[0], self._random.standard_normal(covariance.shape[1:3])))
        self._past = [time, state]
        return state[:, 0]

    def _by_cholesky(self, values: Values, time: np.ndarray) -> np.ndarray:
        """One more row of the covariance's Cholesky factor, times the standard normals so far."""
        times, root, normals = self._past or [np.zeros((len(time), *[0] * rank)) for rank in (1, 2, 1)]
        times, normals = np.c_[times, time], np.c_[normals, self._random.standard_normal(len(time))]
        pairs = tf.constant(times.ravel()), tf.constant(np.repeat(time, times.shape[1]))
        cross = np.reshape(self._process.covariance(values, *pairs), times.shape)
        row = np.asarray(tf.linalg.triangular_solve(root, cross[:, :-1, None]))[..., 0]
        jitter = DENSE_JITTER * cross[:, -1] + 1e-300
        row = np.c_[row, np.sqrt(np.maximum(cross[:, -1] - (row * row).sum(1), 0) + jitter)]
        self._past = [times, np.concatenate([np.pad(root, [(0, 0), (0, 0), (0, 1)]), row[:, None]], 1), normals]
        return np.asarray((row * normals).sum(1))
