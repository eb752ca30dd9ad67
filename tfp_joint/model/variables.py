"""The variables of the joint distribution, as plain data: their priors and the sampler's coordinates.

A variable's value is on the centred scale. Its prior may be for another one: a default prior for a quantity
that does not depend on units, or the user's for the parameter as reported. Both are affine in the value,
given the variables before it, so the whole map is triangular.

NumPy arrays in these tuples become arguments of the compiled program. Everything else is its structure.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, groupby
from typing import Any, NamedTuple

import numpy as np

from tfp_joint import linalg
from tfp_joint.components import Parameter, Prior

Links = Mapping[str, np.ndarray]


class Rescaling(NamedTuple):
    """value → (value + Σ shift·other + Σ one·Σ cross·other)·exp(Σ stretch·other), over other variables by name."""

    shift: Links
    stretch: Links
    cross: Mapping[str, Links]

    def others(self) -> list[str]:
        """The variables that it depends on."""
        return [name for links in (self.shift, self.stretch, self.cross, *self.cross.values()) for name in links]

    def terms(self, values: Mapping[str, Any], total: Any) -> tuple[Any, Any]:
        """What is added, and the exponent. `total` adds up the last axis of an array or a tensor."""

        def combine(links: Links) -> Any:
            return sum(total(values[name] * x, -1) if len(x.shape) else values[name] * x for name, x in links.items())

        crossed = sum(values[name] * combine(links) for name, links in self.cross.items())
        return combine(self.shift) + crossed, combine(self.stretch)


UNCHANGED = Rescaling({}, {}, {})


class Piece(NamedTuple):
    """Consecutive entries of a variable, with independent priors of one family.

    The sampler's coordinate z becomes `low + unit·link(z + origin)`.
    """

    distribution: str
    arguments: dict[str, np.ndarray]
    link: str  # identity, exp, softplus or sigmoid
    low: np.ndarray
    unit: np.ndarray
    origin: np.ndarray
    bounds: tuple[float, float] | None  # where the parameter cannot go, if the distribution can


class Pooling(NamedTuple):
    """Effects c with a common SD τ. The pieces are about c/τ.

    The sampler's coordinates z are scaled by each effect's approximate SD given τ and the data, s = (1/τ² + I)^−½,
    which suits large and small groups alike: c = s·(z − z̄) + τ·z̄. Their mean, which an intercept hides from the
    data, keeps the scale of the prior.
    """

    sd: str  # the variable that holds τ
    information: np.ndarray  # I


class Variable(NamedTuple):
    """One scalar or vector of the joint distribution."""

    name: str
    scalar: bool
    pieces: tuple[Piece, ...]
    to_prior: Rescaling = UNCHANGED
    to_sampler: Rescaling = UNCHANGED
    # For a vector: a matrix M, its inverse and log|M|. The pieces are about value·M.
    mixing: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    pooling: Pooling | None = None

    def parents(self) -> list[str]:
        """The variables that its prior depends on."""
        return [self.pooling.sd] if self.pooling else self.to_prior.others()

    @property
    def size(self) -> int:
        """The number of entries."""
        return sum(piece.low.shape[0] for piece in self.pieces)


SUPPORTS = {"real": (-math.inf, math.inf), "positive": (0, math.inf), "sd": (0, math.inf), "correlation": (-1, 1)}


def bounds_of(prior: Prior, support: str) -> tuple[float, float]:
    """Where both the prior and the parameter can be."""
    return max(prior.support[0], SUPPORTS[support][0]), min(prior.support[1], SUPPORTS[support][1])


def make_piece(prior: Prior, support: str, start: float, unit: float, size: int = 1) -> Piece:
    """`size` entries with the same prior, whose coordinates are zero near `start`."""
    low, high = bounds = bounds_of(prior, support)
    if high < math.inf:
        share = min(max((start - low) / (high - low), 1e-3 if low < start else 0.1), 0.9)
        link, unit, origin = "sigmoid", high - low, math.log(share / (1 - share))
    elif low == -math.inf:
        link, low, origin = "identity", start, 0
    elif support == "positive":
        link, unit, origin = "exp", start, 0
    else:
        # Linear far from the bound. On the log scale, an SD that may be near zero has a long left tail.
        above = max((start - low) / unit, 0.5)
        link, origin = "softplus", above + math.log(-math.expm1(-above))
    arguments = {key: np.full(size, value, float) for key, value in prior.arguments.items()}
    numbers = (np.full(size, x, float) for x in (low, unit, origin))
    return Piece(prior.distribution, arguments, link, *numbers, None if bounds == prior.support else bounds)  # type: ignore[call-arg,arg-type]


def scalar_variable(
    name: str, parameter: Parameter, anchor: Rescaling, reporting: Rescaling, given: Prior | None
) -> Variable:
    """A scalar with its default prior, which is for `anchor`, or the one `given`, which is for `reporting`."""
    piece = make_piece(given or parameter.prior, parameter.support, parameter.start, parameter.unit)
    to_prior = anchor if given is None else reporting
    # The default's scale has the better geometry, but bounds can only be kept on the scale they are set on.
    return Variable(name, True, (piece,), to_prior, anchor if piece.link == "identity" else to_prior)


def vector_variable(name: str, pieces: Sequence[Piece]) -> Variable:
    """Independent entries. Neighbours of one family share a piece, which makes the compiled program smaller."""
    merged = []
    for (distribution, link, bounds), group in groupby(pieces, lambda x: (x.distribution, x.link, x.bounds)):
        alike = list(group)
        arguments = {key: np.concatenate([x.arguments[key] for x in alike]) for key in alike[0].arguments}
        low, unit, origin = np.concatenate([[x.low, x.unit, x.origin] for x in alike], 1)
        merged.append(Piece(distribution, arguments, link, low, unit, origin, bounds))
    return Variable(name, False, tuple(merged))


def coefficient_variable(
    name: str, centred: np.ndarray, unit: float, scale: float, given: Sequence[Prior | None]
) -> tuple[Variable, np.ndarray]:
    """Regression coefficients, and the SD of each under the default prior.

    The default is N(0, (scale·unit)²·S⁻¹), with S the covariance of the `centred` columns. It says how much
    the covariates may move the linear predictor, and so is the same however they are scaled, shifted or
    combined. Coefficients that are `given` a prior have that, and the rest keep their joint marginal.
    """
    spread = centred.std(0)
    inverse_root = np.linalg.inv(linalg.triangle(centred / spread) / math.sqrt(len(centred)))
    factor = inverse_root / spread[:, None] * unit  # S⁻¹·unit² = factor·factor'
    default = [i for i, prior in enumerate(given) if prior is None]
    inverse = np.zeros((len(given), len(given)))
    pieces = []
    if default:
        # Triangular this way round, shifting one covariate leaves the sampler's coordinates as they were.
        root = linalg.triangle(factor[default[::-1]].T)[::-1, ::-1]
        inverse[: len(default), default] = root
        pieces.append(make_piece(Prior.of("Normal", loc=0, scale=scale), "real", 0, 1, len(default)))
    for row, (i, prior) in enumerate(((i, x) for i, x in enumerate(given) if x is not None), len(default)):
        inverse[row, i] = 1
        pieces.append(make_piece(prior, "real", 0, unit / spread[i]))
    mixing = np.linalg.inv(inverse), inverse, np.asarray(-np.linalg.slogdet(inverse)[1])
    return Variable(name, False, tuple(pieces), mixing=mixing), scale * np.linalg.norm(factor, axis=1)


def correlation_factor(partials: Sequence[Any], size: int) -> list[list[Any]]:
    """The rows of a correlation matrix's Cholesky factor, from its partial correlations.

    These are in the order (0, 1), (0, 2), …, (1, 2), …; that of (j, i) is given the effects before j.
    """
    by_pair = dict(zip(combinations(range(size), 2), partials, strict=True))
    rows = []
    for i in range(size):
        row, left = [], 1.0
        for j in range(i):
            row.append(by_pair[j, i] * left)
            left = left * (1 - by_pair[j, i] ** 2) ** 0.5
        rows.append([*row, left])
    return rows
