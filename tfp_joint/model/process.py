"""A Gaussian process over the lanes of a block: by the Kalman filter where it can be, or else by dense algebra."""

from collections.abc import Callable
from typing import NamedTuple

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import MarkovProcess, Process, Values
from tfp_joint.model import kalman
from tfp_joint.model.layout import Block

Normal = Callable[[], Tensor]
"""Gives new standard normal numbers: [draws, rows], or [draws, subjects]."""

DENSE_JITTER = 1e-10  # of the largest variance


def correlate(covariance: Tensor, noise: Tensor) -> Tensor:
    """Standard normal `noise`, [n, d, ...], times the Cholesky factor of a perhaps singular [n, d, d, ...]."""
    rows: list[list[Tensor]] = []
    for i in range(noise.shape[1]):
        row: list[Tensor] = []
        left = tf.maximum(covariance[:, i, i], 0)
        for j in range(i):
            entry = (covariance[:, i, j] - sum(a * b for a, b in zip(row, rows[j], strict=False))) / (
                rows[j][j] + 1e-300
            )
            row.append(tf.clip_by_value(entry, -tf.sqrt(left), tf.sqrt(left)))
            left = tf.maximum(left - row[j] * row[j], 0)
        rows.append([*row, tf.sqrt(left)])
    return tf.stack([sum(x * noise[:, j] for j, x in enumerate(row)) for row in rows], 1)


class ProcessOnBlock(NamedTuple):
    """A process, its parameters for a batch of draws, and the rows that it runs over."""

    process: Process
    values: Values
    block: Block

    def innovations(self, columns: list[Tensor], noise: Tensor) -> tuple[list[Tensor], Tensor]:
        """What is new in each measured row of each column, and its variance: all [draws, rows].

        With V the covariance of process plus `noise` over a subject's measured rows, and a and b two columns,
        a'V⁻¹b is the sum of their innovations' products over the variances, and |V| the variances' product.
        """
        measured = self.block.measured + tf.zeros_like(noise)
        stacked = tf.stack([self._to_lanes(column) for column in columns], 1)
        noise, measured = self._to_lanes(noise), self._to_lanes(measured)
        if isinstance(self.process, MarkovProcess):
            news, variances = kalman.innovations(self._dynamics(self.process), stacked, noise, measured)
        else:
            # An unmeasured row gets unit variance, and no covariance with the others.
            mask, diagonal = tf.transpose(measured), tf.transpose(measured * noise + 1 - measured)
            root = tf.linalg.cholesky(self._covariance() * mask[:, None] * mask[..., None] + tf.linalg.diag(diagonal))
            sds = tf.linalg.diag_part(root)
            news = tf.transpose(
                tf.linalg.triangular_solve(root, tf.transpose(stacked, [2, 0, 1])) * sds[..., None], [1, 2, 0]
            )
            variances = tf.transpose(sds * sds)
        return [self._from_lanes(x) for x in tf.unstack(news, axis=1)], self._from_lanes(variances)

    def draw(self, normal: Normal) -> Tensor:
        """The process at each row: [draws, rows]."""
        if not isinstance(self.process, MarkovProcess):
            covariance = self._covariance()
            # Tied times and smooth processes make it singular.
            jitter = (
                DENSE_JITTER * tf.reduce_max(covariance, [1, 2])[:, None] + tf.zeros_like(covariance[:, 0]) + 1e-300
            )
            root = tf.linalg.cholesky(covariance + tf.linalg.diag(jitter))
            noise = tf.transpose(self._to_lanes(normal()))
            return self._from_lanes(tf.transpose(tf.linalg.matvec(root, noise)))
        initial, transition, disturbance = self._dynamics(self.process)
        covariances = tf.concat([initial[None], disturbance], 0)
        noise = tf.stack([self._to_lanes(normal()) for _ in range(initial.shape[0])], 1)
        noise = tf.concat([noise, noise[:1]], 0)  # the last shock leads to no row
        return self._from_lanes(kalman.propagate(transition, correlate(covariances, noise)))

    def _dynamics(self, process: MarkovProcess) -> kalman.Dynamics:
        block, lanes = self.block, self.block.first_time.shape[0]
        transition, gained = map(self._to_lanes, process.transition(self.values, block.step))
        initial, restart = (
            self._to_lanes(process.state_covariance(self.values, x)) for x in (block.first_time, block.next_time)
        )
        continues = tf.tile(tf.reshape(block.continues, [-1, 1, 1, lanes]), [1, 1, 1, initial.shape[-1] // lanes])
        return kalman.Dynamics(
            initial[0], tf.where(continues, transition, tf.zeros_like(transition)), tf.where(continues, gained, restart)
        )

    def _covariance(self) -> Tensor:
        """Of each lane, with zeros between subjects: [draws·lanes, steps, steps]."""
        lanes = self.block.first_time.shape[0]
        time, subject = (tf.transpose(tf.reshape(x, [-1, lanes])) for x in (self.block.time, self.block.subject))
        steps = time.shape[1]
        pairs = (tf.reshape(tf.broadcast_to(x, [lanes, steps, steps]), [-1]) for x in (time[..., None], time[:, None]))
        covariance = tf.reshape(self.process.covariance(self.values, *pairs), [-1, lanes, steps, steps])
        same = subject[..., None] == subject[:, None]
        return tf.reshape(tf.where(same, covariance, tf.zeros_like(covariance)), [-1, steps, steps])

    def _to_lanes(self, rows: Tensor) -> Tensor:
        """[draws, steps·lanes, ...] as [steps, ..., draws·lanes]."""
        lanes, small = self.block.first_time.shape[0], list(rows.shape[2:])
        steps = rows.shape[1] // lanes
        grid = tf.transpose(tf.reshape(rows, [-1, steps, lanes, *small]), [1, *range(3, 3 + len(small)), 0, 2])
        return tf.reshape(grid, [steps, *small, -1])

    def _from_lanes(self, grid: Tensor) -> Tensor:
        """[steps, draws·lanes] as [draws, rows]."""
        lanes, steps = self.block.first_time.shape[0], grid.shape[0]
        return tf.reshape(tf.transpose(tf.reshape(grid, [steps, -1, lanes]), [1, 0, 2]), [-1, steps * lanes])
