"""The one-dimensional integral over each subject's frailty.

With u the frailty, σ its SD, n the completed gaps, H the summed cumulative hazard without frailty and
w(u) the association's weights, the log integrand is

    n·u − H·eᵘ − u²/2σ²  +  c'w(u) − ½·w(u)'A·w(u),

plus the log likelihood of any terminal event.

The first part is concave. The second, from the outcome, can add a second mode. The rule finds both,
brackets the range where the integrand is within e^drop of its top, and applies the trapezoid rule on
a grid whose spacing changes geometrically from one edge's scale to the other's. It takes as many nodes
as the sharpest feature needs. All of this is by differentiating `w`, so any association will do.
Weights that bend in other ways than eᵘ or u can hide a mode or a shoulder from the fast rule, so every
fit compares it with the thorough one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, aside_and_gradients, tf, value_and_gradients, with_gradient
from tfp_joint.model.risk import Risk

NODES_PER_PASS = 8
MAX_PASSES = 128
MAX_ITERATIONS = 60
# The spacing of nodes is at most this many widths of a mode, and this many e-foldings at an edge.
MODE_SPACING = 0.9
EDGE_SPACING = 5.0

Weights = Callable[[dict[str, Tensor], Tensor], Sequence[Tensor]]


class Rule(NamedTuple):
    """How hard the rule tries."""

    drop: float
    refinement: int  # multiplies the number of nodes
    extra_starts: int  # for the search for modes, spread over five SDs on each side

    def finer(self) -> "Rule":
        """A rule to check this one against."""
        return Rule(self.drop + 8, 4 * self.refinement, self.extra_starts + 10)


RULES = {"fast": Rule(16.0, 1, 0), "thorough": Rule(16.0, 1, 0).finer()}


class Integrand(NamedTuple):
    """What defines the integrand; outside `risks`, every tensor starts with the same [draws, subjects]."""

    events: Tensor  # n
    exposure: Tensor  # H
    frailty_sd: Tensor  # σ
    linear: list[Tensor]  # c
    quadratic: list[list[Tensor]]  # A, its lower triangle by rows
    values: dict[str, Tensor]  # the parameters that w depends on
    risks: Sequence[Risk] = ()  # one, with the features (u, w), or none

    def times(self, factor: Tensor) -> "Integrand":
        """With every tensor multiplied by a factor for each subject."""
        others = self._replace(risks=())
        scaled: Integrand = tf.nest.map_structure(
            lambda x: x * factor[(..., *[None] * (len(x.shape) - len(factor.shape)))], others
        )
        return scaled._replace(risks=tf.nest.map_structure(lambda x: x * factor[:, None], self.risks))

    def outcome_part(self, w: Sequence[Tensor]) -> Tensor:
        """c'w − ½·w'Aw."""
        total: Tensor = 0.0
        for i, (c, row) in enumerate(zip(self.linear, self.quadratic, strict=True)):
            total += w[i] * (c - 0.5 * row[i] * w[i] - sum(row[j] * w[j] for j in range(i)))
        return total

    def log_likelihood(self, weights: Weights, u: Tensor) -> Tensor:
        """The log integrand without the frailty's own density."""
        w = weights(self.values, u)
        total = self.events * u - self.exposure * tf.exp(u) + self.outcome_part(w)
        return sum((risk.log_likelihood([u, *w]) for risk in self.risks), total)

    def log_kernel(self, weights: Weights, u: Tensor) -> Tensor:
        """The log integrand."""
        return self.log_likelihood(weights, u) - 0.5 * tf.square(u / self.frailty_sd)


class Grid(NamedTuple):
    """Nodes u(t) = low + reach·(exp(bend·t) − 1) for t in (0, 1), and how many of them are needed."""

    low: Tensor
    reach: Tensor
    bend: Tensor
    top: Tensor  # the log integrand at its highest mode
    nodes: Tensor

    def at(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """u(t), and its slope over reach·bend."""
        growth = tf.exp(self.bend * t)
        return self.low + self.reach * (growth - 1), growth


def log_integral(integrand: Integrand, weights: Weights, rule: Rule) -> Tensor:
    """log E[exp(log likelihood)] over u ~ N(0, σ²), for each subject."""

    def forward(*leaves: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        value, _, gradients = integrate(tf.nest.pack_sequence_as(integrand, leaves), weights, rule, differentiate=True)
        return value, lambda upstream: tf.nest.flatten(tf.nest.pack_sequence_as(integrand, gradients).times(upstream))

    return with_gradient(forward, tf.nest.flatten(integrand))


def integrate(
    fixed: Integrand, weights: Weights, rule: Rule, *, differentiate: bool
) -> tuple[Tensor, Grid, list[Tensor]]:
    """The log integral, its grid and, if asked, its gradient in each of the integrand's tensors."""
    grid, leaves = _place_grid(fixed, weights, rule), tf.nest.flatten(fixed)
    needed = tf.reduce_max(tf.where(tf.math.is_finite(grid.nodes), grid.nodes, tf.zeros_like(grid.nodes)))
    passes = tf.math.ceil(rule.refinement * tf.clip_by_value(needed / NODES_PER_PASS, 1.0, MAX_PASSES))
    offsets = np.arange(0.5, NODES_PER_PASS).reshape(-1, *[1] * len(grid.low.shape))

    def add_pass(done: Tensor, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        u, growth = grid.at((done * NODES_PER_PASS + offsets) / (passes * NODES_PER_PASS))
        # Holding u/σ still, rather than u, keeps the gradient in σ accurate as σ goes to zero.
        standard = u / fixed.frailty_sd

        def mass(*free: Tensor) -> Tensor:
            moving = tf.nest.pack_sequence_as(fixed, free)
            height = moving.log_likelihood(weights, moving.frailty_sd * standard) - 0.5 * standard**2
            return tf.reduce_sum(tf.exp(height - grid.top) * growth, 0)

        value, gradients = value_and_gradients(mass, leaves) if differentiate else (mass(*leaves), [])
        return done + 1, [old + new for old, new in zip(sums, [value, *gradients], strict=True)]

    zeros = [tf.zeros_like(x) for x in (grid.low, *leaves * differentiate)]
    _, (total, *gradients) = tf.while_loop(lambda done, _: done < passes, add_pass, (tf.zeros_like(passes), zeros))
    spacing = grid.reach * grid.bend / (passes * NODES_PER_PASS)
    value = grid.top + tf.math.log(total * spacing / (fixed.frailty_sd * math.sqrt(2 * math.pi)))
    # An overflow means that the search gave up, at absurd parameter values. It must not attract.
    value = tf.where(value < np.inf, value, tf.constant(-np.inf, value.dtype))
    if differentiate:
        gradients = tf.nest.flatten(tf.nest.pack_sequence_as(fixed, gradients).times(1 / total))
    return value, grid, gradients


def _place_grid(integrand: Integrand, weights: Weights, rule: Rule) -> Grid:
    precision = 1 / tf.square(integrand.frailty_sd)
    starts = _starts(integrand, weights, precision)
    if integrand.risks and not rule.extra_starts:  # to find the range, one node in time does for all
        features = [starts[0], *weights(integrand.values, starts[0])]
        integrand = integrand._replace(risks=[risk.condensed(features) for risk in integrand.risks])

    def log_kernel(u: Tensor) -> Tensor:
        return integrand.log_kernel(weights, u)

    starts += [starts[0] + z * integrand.frailty_sd for z in np.linspace(-5, 5, rule.extra_starts)]
    modes, heights, curvatures = _climb(log_kernel, tf.stack(starts), precision)
    top = tf.reduce_max(tf.where(tf.math.is_nan(heights), heights[0], heights), 0)
    matters = heights > top - rule.drop
    zeros = tf.zeros_like(modes)
    curvatures = tf.where(matters, curvatures, zeros)
    outer = tf.stack(
        [
            tf.reduce_min(tf.where(matters, modes, zeros + np.inf), 0),
            tf.reduce_max(tf.where(matters, modes, zeros - np.inf), 0),
        ]
    )
    outer_curvatures = tf.reduce_max(tf.where(modes == outer[:, None], curvatures, zeros), 1)
    edges, steepness = _find_edges(log_kernel, outer, outer_curvatures, top, rule.drop)

    # The spacing du/dt is linear in u, and at the two edges it goes as 1/steepness.
    ratio = tf.clip_by_value(steepness[0] / steepness[1], 1e-2, 1e2)
    ratio = tf.where(tf.abs(ratio - 1) < 1e-3, tf.ones_like(ratio) - 1e-3, ratio)
    low, bend, reach = edges[0], tf.math.log(ratio), (edges[1] - edges[0]) / (ratio - 1)
    at_modes = (reach + modes - low) * bend * tf.sqrt(curvatures) / MODE_SPACING
    at_edges = (reach + edges - low) * bend * steepness / EDGE_SPACING
    return Grid(low, reach, bend, top, tf.reduce_max(tf.concat([at_modes, at_edges], 0), 0))


def _starts(integrand: Integrand, weights: Weights, precision: Tensor) -> list[Tensor]:
    """Where the visits alone put the frailty, and as far from there as the outcome could pull it."""
    by_visits = tf.math.log((integrand.events + precision) / (integrand.exposure + precision))
    if not integrand.linear:
        return [by_visits]

    def tangent(index: int) -> Tensor:
        return value_and_gradients(lambda u: weights(integrand.values, u)[index], [by_visits])[1][0]

    # A Gauss–Newton step on the outcome's part. Its logarithm is exact for weights that go as eᵘ.
    direction = [tangent(index) for index in range(len(integrand.linear))]
    _, (slope,) = value_and_gradients(lambda u: integrand.outcome_part(weights(integrand.values, u)), [by_visits])
    curvature = -2 * integrand._replace(linear=[0.0] * len(direction)).outcome_part(direction)
    step = slope / tf.maximum(curvature, 1e-100)
    gain = slope * step  # twice what the outcome could gain: the prior and the visits must not cost more
    by_hazard = tf.where(step > 0, gain / (integrand.exposure * tf.exp(by_visits) + 1e-100), tf.abs(step))
    distance = tf.minimum(tf.math.log1p(tf.minimum(tf.abs(step), by_hazard)), tf.sqrt(gain / precision))
    return [by_visits, by_visits + tf.sign(step) * distance]


def _climb(function: Callable[[Tensor], Tensor], start: Tensor, precision: Tensor) -> tuple[Tensor, ...]:
    """The mode uphill of each start, with its height and curvature, by Newton's method in a trust region."""

    def iterate(
        u: Tensor, last: Tensor, radius: Tensor, growth: Tensor, *_: Tensor
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        u = u + last

        def slope_at(x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            height, (slope,) = value_and_gradients(function, [x])
            return slope, (height, slope)

        (height, slope), (second,) = aside_and_gradients(slope_at, [u])
        curvature = tf.maximum(tf.abs(second), 0.25 * precision)
        # Short steps cannot jump over a near mode. A weight that is linear in u can put one hundreds away.
        wider = tf.where(tf.abs(last) < radius, radius, tf.maximum(radius, growth * tf.abs(u - start)))
        # Once a step has passed the mode, the region only shrinks.
        passed = slope * last < 0
        radius, growth = tf.where(passed, tf.abs(last) / 2, wider), tf.where(passed, tf.zeros_like(u), growth)
        unsettled = slope * slope > 0.01 * curvature
        # Newton's steps creep down a cliff, so there they are doubled.
        newton = slope / curvature
        creeping = (slope * newton > 1e3) & (newton * last > 0) & (tf.abs(newton) < tf.abs(last) * 2)
        newton = tf.where(creeping, 2 * last, newton)
        # A settled entry stays still, so that no subject's nodes depend on another's.
        step = tf.where(unsettled, tf.clip_by_value(newton, -radius, radius), tf.zeros_like(u))
        return unsettled, (u, step, radius, growth, height, curvature)

    zeros = tf.zeros_like(start)
    modes, *_, heights, curvatures = _until_settled(iterate, (start, zeros, zeros + 1, zeros + 0.25, zeros, zeros))
    return modes, heights, curvatures


def _find_edges(
    function: Callable[[Tensor], Tensor], modes: Tensor, curvatures: Tensor, top: Tensor, drop: float
) -> tuple[Tensor, Tensor]:
    """Where `function` is `drop` below `top`, left of the first mode and right of the second; and its slope.

    Newton's method on the square root of the fall, which is exact for a Gaussian, or far down a cliff on its
    logarithm; kept inside a bracket.
    """
    side = np.array([-1.0, 1.0]).reshape(-1, *[1] * len(top.shape))

    def iterate(distance: Tensor, near: Tensor, far: Tensor, *_: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        height, (slope,) = value_and_gradients(function, [modes + side * distance])
        fall, steepness = tf.maximum(top - height, 1e-3), tf.maximum(-side * slope, 1e-3)
        near, far = tf.where(fall < drop, distance, near), tf.where(fall < drop, far, distance)
        ratio = drop / fall
        newton = distance + tf.where(ratio > 0.1, 2 * tf.sqrt(ratio) - 2, tf.math.log(ratio)) * fall / steepness
        newton = tf.where((newton > near) & (newton < far), newton, (near + far) / 2)
        unsettled = tf.abs(fall - drop - 1) > 3
        distance = tf.where(unsettled, tf.minimum(newton, 2 * distance), distance)
        return unsettled, (distance, near, far, steepness)

    guess = tf.minimum(tf.sqrt(2 * drop / curvatures), 7 - 4 * side)  # eᵘ makes the right side a cliff
    zeros = tf.zeros_like(guess)
    distance, _, _, steepness = _until_settled(iterate, (guess, zeros, zeros + np.inf, zeros))
    return modes + side * distance, steepness


def _until_settled(
    iterate: Callable[..., tuple[Tensor, tuple[Tensor, ...]]], state: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    """Repeat `unsettled, state = iterate(*state)` while any entry is unsettled."""

    def body(count: Tensor, _: Tensor, state: tuple[Tensor, ...]) -> tuple[Any, ...]:
        unsettled, state = iterate(*state)
        return count + 1, tf.reduce_any(unsettled) & (count < MAX_ITERATIONS), state

    return tuple(tf.while_loop(lambda _, again, __: again, body, (0, True, state))[2])
