"""Student's t as a normal error whose precision is multiplied by λ ~ Gamma(df/2, df/2)."""

import math

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.model.terms import LOG_PRECISION, Terms

NODES = 32


def freed(terms: Terms, miss: Tensor, doubt: Tensor) -> Tensor:
    """What a row's log density gains when its own λ is integrated out, in place of its present value.

    The row's outcome is `miss` away from a prediction that has the variance `doubt`.
    """
    df, variance = terms.values["residual_df"][:, None], tf.square(terms.values["residual_sd"])[:, None]

    def log_density(log_precision: Tensor) -> Tensor:
        total = doubt + variance * tf.exp(-log_precision)
        return -0.5 * (tf.math.log(2 * math.pi * total) + miss * miss / total)

    # The trapezoid rule in log λ, from where the error would explain all of the miss to beyond the prior's mode.
    sd = tf.sqrt(2 / (df + 1))
    low, high = (
        tf.math.log((df + 1) / (df + miss * miss / variance)) - 5 * sd - 16 / df,
        tf.math.log1p(5 * sd + 16 / df),
    )
    x = low + (high - low) * np.linspace(0, 1, NODES)[:, None, None]
    log_prior = df / 2 * (tf.math.log(df / 2) + x - tf.exp(x)) - tf.math.lgamma(df / 2)
    integral = tf.reduce_logsumexp(log_prior + log_density(x), 0) + tf.math.log((high - low) / (NODES - 1))
    return integral - log_density(terms.values[LOG_PRECISION])
