"""Coordinates in which the posterior is near a standard normal: first from its mode, then from draws."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from tfp_joint.errors import DataError
from tfp_joint.inference.target import Target
from tfp_joint.linalg import triangle

MAX_SD = 3.0  # in the sampler's coordinates, where a prior has an SD of a few


class Whitening(NamedTuple):
    """z = centre + factor·w."""

    centre: np.ndarray
    factor: np.ndarray

    def to_target(self, w: np.ndarray) -> np.ndarray:
        """z for each w: [..., dimension]. Not by BLAS, whose rounding depends on how many there are."""
        return np.asarray(self.centre + np.einsum("ij,...j->...i", self.factor, w))


def laplace(target: Target) -> Whitening:
    """The normal approximation at the mode nearest to zero."""
    size = target.signature.dimension
    if target.value_and_gradient(np.zeros(size))[0] == -np.inf:
        raise DataError("The density is not finite at the starting values. Check the priors, and any extreme data.")
    # A narrow start keeps the first steps short. The second round works in the first one's coordinates, where
    # differences over a fraction of an SD are accurate.
    whitening = Whitening(np.zeros(size), np.eye(size))
    whitening = _curvature(target, whitening, 1e-3)
    for step in (0.05, 0.5):
        whitening = _curvature(target, _climb(target, whitening), step)
    return whitening


def _climb(target: Target, whitening: Whitening) -> Whitening:
    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = target.value_and_gradient(whitening.to_target(w))
        return min(-value, 1e300), -whitening.factor.T @ gradient

    with np.errstate(all="ignore"):
        found = optimize.minimize(
            loss, np.zeros(len(whitening.centre)), jac=True, method="BFGS", options={"gtol": 1e-3, "maxiter": 500}
        )
    return whitening._replace(centre=whitening.to_target(found.x))


def _curvature(target: Target, whitening: Whitening, step: float) -> Whitening:
    """Whitening by the Hessian at the centre, from central differences of the gradient."""
    centre, factor = whitening
    differences = [
        target.value_and_gradient(centre - step * axis)[1] - target.value_and_gradient(centre + step * axis)[1]
        for axis in factor.T
    ]
    inverse = np.linalg.inv(factor)
    hessian = inverse.T @ np.array(differences) / (2 * step)
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return Whitening(centre, _root(axes / np.sqrt(np.maximum(np.abs(curvatures), MAX_SD**-2))))


def refine(whitening: Whitening, draws: np.ndarray, gradients: np.ndarray) -> Whitening:
    """Better whitening from draws of w and the gradients there, each [draws, dimension].

    The new covariance is the geometric mean of the draws' covariance and the inverse of the gradients'.
    That is exact for a normal posterior, with any number of draws above the dimension.
    """

    def covariance(x: np.ndarray) -> np.ndarray:
        centred = x - x.mean(0)
        return np.asarray((centred.T @ centred + 5 * np.eye(x.shape[1])) / (len(x) + 5))

    root = np.linalg.cholesky(covariance(gradients))
    sizes, axes = np.linalg.eigh(root.T @ covariance(draws) @ root)
    factor = np.linalg.solve(root.T, axes * sizes**0.25)
    return Whitening(whitening.to_target(draws.mean(0)), _root(whitening.factor @ factor))


def _root(factor: np.ndarray) -> np.ndarray:
    """The Cholesky factor of factor·factor', which unlike eigenvectors changes smoothly with the data."""
    return np.ascontiguousarray(triangle(factor.T).T)
