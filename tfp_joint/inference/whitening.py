"""Coordinates in which the posterior is near a standard normal: first from its mode, then from draws."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from tfp_joint.errors import DataError
from tfp_joint.inference.target import Target
from tfp_joint.linalg import triangle

WIDEST = 4
MAX_SD = 3.0  # in the sampler's coordinates, where a prior has an SD of a few


class Whitening(NamedTuple):
    """z = centre + factor·w for the parameters, and z = w for any latent entries after them."""

    centre: np.ndarray
    factor: np.ndarray

    def to_target(self, w: np.ndarray) -> np.ndarray:
        """z for each w, with or without the latent entries. Not by BLAS, whose rounding depends on the batch."""
        size = len(self.factor)
        return np.concatenate([self.centre + np.einsum("ij,...j->...i", self.factor, w[..., :size]), w[..., size:]], -1)

    def from_target(self, z: np.ndarray) -> np.ndarray:
        """The inverse, for one z."""
        size = len(self.factor)
        return np.asarray(np.r_[np.linalg.solve(self.factor, z[:size] - self.centre), z[size:]])

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in z as one in w."""
        size = len(self.factor)
        return np.asarray(np.r_[self.factor.T @ gradient[:size], gradient[size:]])


def smoothed(target: Target, z: np.ndarray) -> tuple[float, np.ndarray]:
    """The log density and its gradient in the parameters z, averaged over two opposite draws of any latent entries.

    A mode over those too would be degenerate: they can fit the data exactly.
    """
    if not target.signature.latent:
        return target.value_and_gradient(z)
    latent = np.random.default_rng(0).standard_normal(target.signature.latent)
    (first, left), (second, right) = (target.value_and_gradient(np.r_[z, x]) for x in (latent, -latent))
    return (first + second) / 2, (left + right)[: len(z)] / 2


def laplace(target: Target) -> Whitening:
    """The normal approximation at the mode nearest to zero."""
    whitening = Whitening(np.zeros(target.signature.dimension), np.eye(target.signature.dimension))
    if smoothed(target, whitening.centre)[0] == -np.inf:
        raise DataError("The density is not finite at the starting values. Check the priors, and any extreme data.")
    # A narrow start keeps the first steps short. The second round works in the first one's coordinates, where
    # differences over a fraction of an SD are accurate.
    whitening = _curvature(target, whitening, 1e-3)
    for step in (0.05, 0.5):
        whitening = _curvature(target, _climb(target, whitening), step)
    return whitening


def _climb(target: Target, whitening: Whitening) -> Whitening:
    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = smoothed(target, whitening.to_target(w))
        return min(-value, 1e300), -whitening.pull_back(gradient)

    with np.errstate(all="ignore"):
        options = {"gtol": 0.01, "maxiter": 500}
        found = optimize.minimize(loss, 0 * whitening.centre, jac=True, method="BFGS", options=options)
    return whitening._replace(centre=whitening.to_target(found.x))


def _curvature(target: Target, whitening: Whitening, step: float) -> Whitening:
    """Whitening by the Hessian at the centre, from central differences of the gradient."""
    centre, factor = whitening
    differences = [smoothed(target, centre - x)[1] - smoothed(target, centre + x)[1] for x in step * factor.T]
    hessian = np.linalg.inv(factor).T @ np.array(differences) / (2 * step)
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return Whitening(centre, _root(axes / np.sqrt(np.maximum(np.abs(curvatures), MAX_SD**-2))))


def refine(whitening: Whitening, draws: np.ndarray, gradients: np.ndarray, *, latent: bool = False) -> Whitening:
    """Better whitening from draws of w and the gradients there, each [draws, dimension].

    The new covariance is the geometric mean of the draws' covariance and the inverse of the gradients'.
    That is exact for a normal posterior, with any number of draws above the dimension. With `latent` entries,
    the gradients see the parameters as far narrower than they are, and it is those entries that limit the step. So
    the draws then decide, up to `WIDEST` times the gradients' width.
    """

    def covariance(x: np.ndarray) -> np.ndarray:
        centred = x - x.mean(0)
        return np.asarray((centred.T @ centred + 5 * np.eye(x.shape[1])) / (len(x) + 5))

    root = np.linalg.cholesky(covariance(gradients))
    sizes, axes = np.linalg.eigh(root.T @ covariance(draws) @ root)
    factor = np.linalg.solve(root.T, axes * (np.sqrt(np.clip(sizes, 1, WIDEST**2)) if latent else sizes**0.25))
    return Whitening(whitening.to_target(draws.mean(0)), _root(whitening.factor @ factor))


def _root(factor: np.ndarray) -> np.ndarray:
    """The Cholesky factor of factor·factor', which unlike eigenvectors changes smoothly with the data."""
    return np.ascontiguousarray(triangle(factor.T).T)
