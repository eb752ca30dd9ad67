"""Special functions that stay accurate, and keep finite gradients, far into their tails."""

import math
from collections.abc import Callable

from tfp_joint.backend import Tensor, tf, with_gradient


def exprel(x: Tensor) -> Tensor:
    """(eˣ − 1)/x, which is 1 at zero."""
    small = tf.abs(x) < 1e-3
    safe = tf.where(small, tf.ones_like(x), x)
    return tf.where(small, 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))), tf.math.expm1(safe) / safe)


def normal_log_survival(z: Tensor) -> Tensor:
    """log(1 − Φ(z))."""
    far = tf.maximum(z, 30)
    r = 1 / (far * far)
    series = (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))) / (far * math.sqrt(2 * math.pi))
    below = z < 0
    tail = tf.math.erfc(tf.minimum(tf.where(below, -z, z), 31) / math.sqrt(2)) / 2
    upper = tf.math.log(tf.where(z > 30, series, tail)) - tf.where(z > 30, far * far / 2, tf.zeros_like(z))
    return tf.where(below, tf.math.log1p(-tail), upper)


def gamma_log_survival(shape: Tensor, x: Tensor) -> Tensor:
    """log Q(a, x), the regularised upper incomplete gamma function. TensorFlow's underflows near x = 700.

    With D = xᵃe⁻ˣ/Γ(a), below the switch 1 − Q = D·S for a power series S, and above it Q = D/F for
    Legendre's continued fraction F. Both are summed from their far ends, with their derivatives in a.
    """

    def forward(each_shape: Tensor, x: Tensor, a: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        switch = a + 3 + tf.sqrt(a)
        low, high = tf.minimum(x, switch), tf.maximum(x, switch)

        def add_terms(n: Tensor, s: Tensor, ds: Tensor, f: Tensor, df: Tensor) -> tuple[Tensor, ...]:
            for _ in range(2):
                inverse = 1 / (a + n)
                s, ds = 1 + low * inverse * s, low * inverse * (ds - s * inverse)
                share = n / f
                f, df = high + (2 * n - 1 - a) - (n - a) * share, share * (1 + (n - a) * df / f) - 1
                n -= 1
            return n, s, ds, f, df

        terms = 2 * tf.math.ceil(11 + 4.5 * tf.sqrt(tf.minimum(tf.reduce_max(a), 1e4)))
        zeros = tf.zeros_like(each_shape)
        start = terms, zeros + 1, zeros, high + (2 * terms + 1 - a), zeros
        _, s, ds, f, df = tf.while_loop(lambda n, *_: n > 0.5, add_terms, start)

        log_x = tf.math.log(x)
        log_d, d_log_d = a * log_x - x - tf.math.lgamma(a), log_x - tf.math.digamma(a)
        lower = tf.exp(log_d) * s / a
        value = tf.where(x < switch, tf.math.log1p(-lower), log_d - tf.math.log(f))
        by_shape = tf.where(x < switch, -lower / (1 - lower) * (d_log_d + ds / s - 1 / a), d_log_d - df / f)
        by_x = -tf.where(x < switch, lower * a / (s * (1 - lower)), f) / x
        return value, lambda upstream: [upstream * by_shape, upstream * by_x, tf.zeros_like(a)]

    # The shape is given again as it is, so that what depends on it alone is computed once.
    return with_gradient(forward, [shape * tf.ones_like(x), x * tf.ones_like(shape), shape])
