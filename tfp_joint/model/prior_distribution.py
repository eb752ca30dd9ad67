"""The TFP distribution of one variable, given those before it. Importing this module loads TensorFlow."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfp_joint.backend import Tensor, as_seed, as_tensors, tf, tfp
from tfp_joint.model.variables import Piece, Pooling, Rescaling, Variable

# Each link's function, its inverse, and the log of its derivative.
_LINKS: dict[str, tuple[Any, Any, Any]] = {
    "identity": (tf.identity, tf.identity, tf.zeros_like),
    "exp": (tf.exp, tf.math.log, tf.identity),
    "softplus": (tf.math.softplus, tfp.math.softplus_inverse, tf.math.log_sigmoid),
    "sigmoid": (
        tf.sigmoid,
        lambda x: tf.math.log(x) - tf.math.log1p(-x),
        lambda z: tf.math.log_sigmoid(z) + tf.math.log_sigmoid(-z),
    ),
}


class Coordinates:
    """The maps between a variable's value and the scales of its prior and of the sampler."""

    def __init__(self, variable: Variable, earlier: Mapping[str, Tensor]) -> None:
        self.variable = variable
        self._earlier = {name: earlier[name] for name in (*variable.parents(), *variable.to_sampler.others())}

    def conditions(self) -> Tensor:
        """Zeros, in the batch shape of the variables that this one's prior depends on."""
        if pooling := self.variable.pooling:
            return tf.zeros_like(self._earlier[pooling.sd][..., 0])
        return tf.zeros_like(
            tf.convert_to_tensor(sum(self.variable.to_prior.terms(self._earlier, tf.reduce_sum)), tf.float64)
        )

    def split(self, x: Tensor) -> list[tuple[Piece, Tensor]]:
        """Each piece, with its entries of x: [..., size]."""
        pieces = self.variable.pieces
        return list(zip(pieces, tf.split(x, [piece.low.shape[0] for piece in pieces], -1), strict=True))

    def rescale(self, rescaling: Rescaling, value: Tensor) -> tuple[Tensor, Tensor]:
        """The value on another scale, [..., size], and the log determinant of that map."""
        if pooling := self.variable.pooling:
            return value / (sd := self._earlier[pooling.sd]), -self.variable.size * tf.math.log(sd[..., 0])
        if self.variable.mixing is not None:
            matrix, _, log_determinant = self.variable.mixing
            return tf.reduce_sum(value[..., None] * matrix, -2), log_determinant
        shift, stretch = rescaling.terms(self._earlier, tf.reduce_sum)
        value = (value + shift) * (tf.exp(stretch) if rescaling.stretch else 1)
        return value[..., None] if self.variable.scalar else value, stretch

    def unscale(self, rescaling: Rescaling, x: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `rescale`, and its log determinant."""
        if pooling := self.variable.pooling:
            return x * (sd := self._earlier[pooling.sd]), self.variable.size * tf.math.log(sd[..., 0])
        if self.variable.mixing is not None:
            _, inverse, log_determinant = self.variable.mixing
            return tf.reduce_sum(x[..., None] * inverse, -2), -log_determinant
        shift, stretch = rescaling.terms(self._earlier, tf.reduce_sum)
        x = x[..., 0] if self.variable.scalar else x
        return x * (tf.exp(-stretch) if rescaling.stretch else 1) - shift, -stretch

    def constrain(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The value at the sampler's coordinates, [..., size], and the log determinant of that map."""
        if self.variable.pooling:
            sd, spread = self._spreads(self.variable.pooling)
            mean, stretch = (tf.reduce_mean(x, -1, keepdims=True) for x in (z, sd / spread))
            return spread * (z - mean) + sd * mean, tf.reduce_sum(tf.math.log(spread), -1) + tf.math.log(
                stretch[..., 0]
            )
        parts, log_determinant = [], 0
        for piece, entries in self.split(z):
            link, _, log_slope = _LINKS[piece.link]
            parts.append(piece.low + piece.unit * link(entries + piece.origin))
            log_determinant += tf.reduce_sum(tf.math.log(piece.unit) + log_slope(entries + piece.origin), -1)
        value, gained = self.unscale(self.variable.to_sampler, tf.concat(parts, -1))
        return value, log_determinant + gained

    def unconstrain(self, value: Tensor) -> Tensor:
        """The inverse of `constrain`."""
        if self.variable.pooling:
            sd, spread = self._spreads(self.variable.pooling)
            mean = tf.reduce_sum(value / spread, -1, keepdims=True) / tf.reduce_sum(sd / spread, -1, keepdims=True)
            return (value - sd * mean) / spread + mean
        parts = self.split(self.rescale(self.variable.to_sampler, value)[0])
        return tf.concat([_LINKS[p.link][1]((x - p.low) / p.unit) - p.origin for p, x in parts], -1)

    def _spreads(self, pooling: Pooling) -> tuple[Tensor, Tensor]:
        sd = self._earlier[pooling.sd]
        return sd, sd / tf.sqrt(1 + pooling.information * sd * sd)


class VariablePrior(tfp.distributions.Distribution):  # type: ignore[misc]
    """Independent TFP distributions, perhaps truncated, on an affine function of the variable."""

    def __init__(self, coordinates: Coordinates, name: str) -> None:
        self._coordinates = coordinates
        super().__init__(
            dtype=tf.float64,
            reparameterization_type=tfp.distributions.FULLY_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"coordinates": coordinates, "name": name},
            name=name,
        )

    def _event_shape(self) -> Any:
        variable = self._coordinates.variable
        return tf.TensorShape([] if variable.scalar else [variable.size])

    def _batch_shape(self) -> Any:
        return self._coordinates.conditions().shape

    def _log_prob(self, value: Tensor) -> Tensor:
        x, total = self._coordinates.rescale(self._coordinates.variable.to_prior, value)
        for piece, entries in self._coordinates.split(x):
            log_prob = _family(piece).log_prob(entries)
            if piece.bounds is not None:
                inside = (entries >= piece.bounds[0]) & (entries <= piece.bounds[1])
                below, within = _masses(piece)
                log_prob = tf.where(inside, log_prob - tf.math.log(within), below - math.inf)
            total += tf.reduce_sum(log_prob, -1)
        return total

    def _sample_n(self, n: Tensor, seed: Tensor = None) -> Tensor:
        variable, parts = self._coordinates.variable, []
        shape = [int(tf.get_static_value(n)), *self.batch_shape]
        for piece, own in zip(variable.pieces, tfp.random.split_seed(seed, len(variable.pieces)), strict=True):
            if piece.bounds is None:
                parts.append(_family(piece).sample(shape, own))
            else:
                below, within = _masses(piece)
                uniform = tf.random.stateless_uniform([*shape, *piece.low.shape], own, dtype=tf.float64)
                parts.append(_family(piece).quantile(below + within * uniform))
        return self._coordinates.unscale(variable.to_prior, tf.concat(parts, -1))[0]

    def _default_event_space_bijector(self) -> Any:
        coordinates = self._coordinates
        scalar = coordinates.variable.scalar
        return tfp.bijectors.Inline(
            forward_fn=lambda z: coordinates.constrain(z[..., None] if scalar else z)[0],
            inverse_fn=lambda x: coordinates.unconstrain(x)[..., 0] if scalar else coordinates.unconstrain(x),
            forward_log_det_jacobian_fn=lambda z: coordinates.constrain(z[..., None] if scalar else z)[1],
            forward_min_event_ndims=int(not scalar),
        )


def _family(piece: Piece) -> Any:
    if piece.distribution != "LKJ":
        return getattr(tfp.distributions, piece.distribution)(**piece.arguments)
    # The correlation of a 2 × 2 LKJ matrix is a symmetric Beta, stretched over (−1, 1).
    concentration = piece.arguments["concentration"]
    one = tf.ones_like(concentration)
    return tfp.bijectors.Shift(-one)(tfp.bijectors.Scale(2 * one)(tfp.distributions.Beta(concentration, concentration)))


def _masses(piece: Piece) -> tuple[Tensor, Tensor]:
    """The family's probability below the bounds, and within them."""
    assert piece.bounds is not None
    low, high = (_family(piece).cdf(x + tf.zeros_like(piece.low)) if x < math.inf else 1 for x in piece.bounds)
    return low, high - low


def sample_prior(variables: Sequence[Variable], draws: int, seed: int) -> dict[str, np.ndarray]:
    """Draws of every variable."""
    values: dict[str, Tensor] = {}
    for index, variable in enumerate(as_tensors(tuple(variables))):
        prior = VariablePrior(Coordinates(variable, values), variable.name)
        values[variable.name] = prior.sample(() if prior.batch_shape.rank else draws, seed=as_seed([seed, index]))
    return {name: np.asarray(x) for name, x in values.items()}
