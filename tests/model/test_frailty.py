"""The quadrature rule on its own, on integrands that are skewed, sharp or have two modes."""

import numpy as np
import pytest

import oracle
from tfp_joint.backend import compiled, tf, value_and_gradients
from tfp_joint.model.frailty import RULES, Integrand, log_integral


def integrate(weight, rule, events, exposure, sd, linear, quadratic):
    """Each case alone, so that it gets only the nodes that it asks for."""

    @compiled
    def one(case):
        n, h, sigma, c, a = tf.unstack(case[:, None])
        return log_integral(Integrand(n, h, sigma, [c], [[a]], {}), lambda _, u: [weight(tf, u)], RULES[rule])[0]

    cases = np.column_stack(np.broadcast_arrays(events, exposure, sd, linear, quadratic)).astype(float)
    found = [float(one(case)) for case in cases]
    expected = [
        oracle.integrate_frailty(
            lambda u, n=n, h=h, c=c, a=a: n * u - h * np.exp(u) + c * weight(np, u) - a / 2 * weight(np, u) ** 2, s
        )
        for n, h, s, c, a in cases
    ]
    return np.array(found), np.array(expected)


def hard_cases(weight, size):
    random = np.random.default_rng(0)
    events = random.choice([0, 0, 1, 2, 5, 50, 500], size)
    sd = np.where(random.random(size) < 0.3, 10 ** random.uniform(-3, 0, size), random.uniform(0.05, 3, size))
    frailty = sd * random.normal(size=size).clip(-2.5, 2.5)
    exposure = random.gamma(events + 1) / np.exp(frailty) * np.where(events, 1, random.choice([0, 1e-3, 1], size))
    quadratic = 10 ** random.uniform(-6, 2.5, size)
    linear = quadratic * weight(np, frailty) + np.sqrt(quadratic) * random.standard_t(2, size).clip(-50, 50)
    return events, exposure, sd, linear, quadratic


def exponential(module, u):
    return module.exp(u)


@pytest.mark.parametrize(
    ("weight", "rule"),
    [
        (exponential, "fast"),
        (lambda _, u: u, "fast"),
        (lambda m, u: m.exp(-u), "fast"),
        (lambda m, u: m.tanh(u), "thorough"),
    ],
    ids=["exp", "linear", "exp_of_minus", "tanh"],
)
def test_the_rule_holds_on_hard_cases(weight, rule):
    np.testing.assert_allclose(*integrate(weight, rule, *hard_cases(weight, 400)), rtol=0, atol=1e-4)


def test_two_modes_far_apart_and_of_about_equal_height():
    """The prior holds the frailty at zero, and an outlier pulls it 10 to 40 SDs away."""
    sd, pulled_to = np.repeat([0.1, 0.2, 0.4], 40), 4.0
    gain = pulled_to**2 / (2 * sd**2) * np.tile(np.linspace(0.8, 1.2, 40), 3)
    quadratic = 2 * gain / np.exp(2 * pulled_to)
    np.testing.assert_allclose(
        *integrate(exponential, "fast", 0, 0, sd, quadratic * np.exp(pulled_to), quadratic), rtol=0, atol=1e-4
    )


def test_a_sharp_mode_far_from_where_the_visits_put_it():
    random = np.random.default_rng(0)
    exposure, quadratic = 10 ** random.uniform(2, 5, (2, 200))
    linear = quadratic * random.uniform(-3, 3, 200)
    np.testing.assert_allclose(*integrate(lambda _, u: u, "fast", 2, exposure, 3, linear, quadratic), rtol=0, atol=1e-4)


def test_the_gradient_in_the_sd_is_right_as_the_sd_vanishes():
    """To second order the log integral is f(0) + σ²(f'' + f'²)/2, with f(u) = n·u − H·eᵘ."""
    n, h, sd = (tf.constant([x], tf.float64) for x in (5, 2, 1e-6))
    _, (slope,) = value_and_gradients(
        lambda s: log_integral(Integrand(n, h, s, [], [], {}), lambda *_: [], RULES["fast"]), [sd]
    )
    assert float(slope[0]) == pytest.approx(1e-6 * (-2 + 3**2), abs=1e-7)
