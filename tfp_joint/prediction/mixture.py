"""A forecast's distribution: an equal mixture of normals, one for each draw."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tfp_joint.data.transform import Transform

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(15)
_MASSES = _MASSES / _MASSES.sum()


class Mixture(NamedTuple):
    """Each is [rows, draws]."""

    mean: np.ndarray
    sd: np.ndarray

    def below(self, x: np.ndarray) -> np.ndarray:
        """The probability of being below x, which is [rows, 1 or draws]."""
        return np.asarray(special.ndtr((x - self.mean) / self.sd).mean(1))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """At one x for each row."""
        each = -0.5 * ((x[:, None] - self.mean) / self.sd) ** 2 - np.log(self.sd * np.sqrt(2 * np.pi))
        return np.asarray(special.logsumexp(each, 1) - np.log(each.shape[1]))

    def quantile(self, probability: float) -> np.ndarray:
        """By Newton's method on the probit scale, where the curve is nearly straight, kept inside a bracket."""
        z = special.ndtri(probability)
        own, spread = self.mean + z * self.sd, np.sqrt(self.mean.var(1) + (self.sd**2).mean(1))
        low, high, rows = own.min(1), own.max(1), np.arange(len(spread))
        x = np.clip(self.mean.mean(1) + z * spread, low, high)
        for _ in range(60):
            sd = self.sd[rows]
            scores = (x[rows, None] - self.mean[rows]) / sd
            reached = special.ndtri(special.ndtr(scores).mean(1))
            low[rows], high[rows] = np.where(reached < z, (x[rows], high[rows]), (low[rows], x[rows]))
            with np.errstate(all="ignore"):
                moved = x[rows] + (z - reached) * np.exp(-0.5 * reached**2) / (np.exp(-0.5 * scores**2) / sd).mean(1)
            inside = (moved >= low[rows]) & (moved <= high[rows])
            x[rows] = np.where(inside, moved, (low[rows] + high[rows]) / 2)
            if not len(rows := rows[~(inside & (np.abs(z - reached) < 0.01)) & ((high - low) > 1e-6 * spread)[rows]]):
                break
        return np.asarray(x)

    def moments_of(self, transform: Transform) -> tuple[np.ndarray, np.ndarray]:
        """The mean and SD of the column behind the outcome."""
        first = second = np.zeros(len(self.mean))
        for node, mass in zip(_NODES, _MASSES, strict=True):
            x = transform.inverse(self.mean + node * self.sd)
            first, second = first + mass * x.mean(1), second + mass * (x * x).mean(1)
        return first, np.sqrt(np.maximum(second - first * first, 0))

    def falls(
        self, start: "Mixture", covariance: np.ndarray, drop: np.ndarray, transform: Transform, rises: bool
    ) -> np.ndarray:
        """The probability that the column behind the outcome is more than `drop` below where it was at the `start`."""
        if not transform.steps:
            variance = np.maximum(self.sd**2 + start.sd**2 - 2 * covariance, 1e-300)
            return Mixture(self.mean - start.mean, np.sqrt(variance)).below(-drop[:, None])
        slope, total = covariance / start.sd, np.zeros(len(drop))
        for node, mass in zip(_NODES, _MASSES, strict=True):
            given = Mixture(self.mean + node * slope, np.sqrt(np.maximum(self.sd**2 - slope**2, 1e-300)))
            total += mass * given.below(
                transform.forward(transform.inverse(start.mean + node * start.sd) - drop[:, None])
            )
        return total if rises else 1 - total
