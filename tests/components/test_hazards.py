"""Each hazard against SciPy, from far in the left tail to far in the right."""

import numpy as np
import pytest
from scipy import integrate, interpolate, special, stats

from tfp_joint.backend import compiled, tf, value_and_gradients
from tfp_joint.components import Design
from tfp_joint.components.registry import look_up
from tfp_joint.components.special import gamma_log_survival

TIMES = np.geomspace(1e-6, 30, 60)
ETA = np.linspace(-1, 1, 60)
X = np.sin(np.arange(60.0))
RATE = 1.7
SCIPY = {
    "exponential": lambda _: stats.expon(scale=1 / RATE),
    "weibull": lambda k: stats.weibull_min(k, scale=RATE ** (-1 / k)),
    "gompertz": lambda k: stats.gompertz(RATE / k, scale=1 / k),
    "lognormal": lambda k: stats.lognorm(k, scale=1 / RATE),
    "loglogistic": lambda k: stats.fisk(k, scale=1 / RATE),
    "gamma": lambda k: stats.gamma(k, scale=1 / RATE),
}


def evaluate(name, values, times=TIMES, eta=ETA, **options):
    """The hazard, its log and its integral."""
    hazard = look_up("hazard", name)(**options)
    values = {key: tf.constant([x], tf.float64) for key, x in {"log_rate": np.log(RATE), **values}.items()}
    arguments = tf.constant(eta), Design(tf.constant(times), *[tf.constant(X[: len(times), None])] * 2)
    log_hazard, cumulative = (
        method(values, tf.constant(times), *arguments).numpy()
        for method in (hazard.log_hazard, hazard.cumulative_hazard)
    )
    return log_hazard, cumulative


def of_scipy(distribution, times):
    """Where SciPy itself is accurate: its survival function is far from zero."""
    with np.errstate(all="ignore"):
        cumulative = np.where(
            distribution.cdf(times) < 0.5, -np.log1p(-distribution.cdf(times)), -distribution.logsf(times)
        )
        return (
            distribution.logpdf(times) + cumulative,
            cumulative,
            cumulative < (15 if distribution.dist.name == "fisk" else 600),
        )


@pytest.mark.parametrize("name", SCIPY)
@pytest.mark.parametrize("shape", [0.3, 1, 2.5, 12])
@pytest.mark.parametrize("effects", ["proportional", "accelerated"])
def test_parametric_hazards_are_scipys(name, shape, effects):
    accelerated = effects == "accelerated"
    log_hazard, cumulative, reliable = of_scipy(SCIPY[name](shape), TIMES * np.exp(ETA * accelerated))
    found = evaluate(name, {"shape": shape}, effects=effects)
    assert np.isfinite(found).all()
    assert reliable.sum() > 40
    np.testing.assert_allclose(found[0][reliable], (log_hazard + ETA)[reliable], rtol=1e-8, atol=1e-8)
    expected = cumulative * np.exp(ETA * (not accelerated))
    np.testing.assert_allclose(found[1][reliable], expected[reliable], rtol=1e-8, atol=1e-190)


def test_tails_beyond_the_range_of_a_survival_probability():
    times, zeros = np.array([1e3, 1e5, 1e8]), np.zeros(3)
    z = np.log(RATE * times) / 0.1
    np.testing.assert_allclose(
        evaluate("lognormal", {"shape": 0.1}, times, zeros)[1], -special.log_ndtr(-z), rtol=1e-12
    )
    x = RATE * times  # for a shape of 3, the survival function is e⁻ˣ·(1 + x + x²/2)
    log_hazard, cumulative = evaluate("gamma", {"shape": 3}, times, zeros)
    np.testing.assert_allclose(cumulative, x - np.log(1 + x + x * x / 2), rtol=1e-12)
    np.testing.assert_allclose(np.exp(log_hazard), RATE * x * x / 2 / (1 + x + x * x / 2), rtol=1e-6)
    np.testing.assert_allclose(evaluate("loglogistic", {"shape": 50}, times, zeros)[1], 50 * np.log(x), rtol=1e-12)


@pytest.mark.parametrize("shape", [0.05, 0.7, 4.0, 300.0])
def test_the_gamma_survival_functions_gradient(shape):
    x = shape * np.geomspace(0.5, 2, 20) + np.linspace(0, 20, 20)
    found = compiled(lambda *xs: value_and_gradients(gamma_log_survival, xs))(tf.constant([shape] * 20, tf.float64), x)[
        1
    ]
    by_shape = np.subtract(*(stats.gamma.logsf(x, shape * (1 + h)) for h in (1e-5, -1e-5))) / (2e-5 * shape)
    np.testing.assert_allclose(found[0], by_shape, rtol=1e-6, atol=1e-10)
    np.testing.assert_allclose(found[1], -stats.gamma.pdf(x, shape) / stats.gamma.sf(x, shape), rtol=1e-9)


def test_piecewise_is_a_step_function():
    times = np.array([0.5, 1.5, 4.0])
    log_hazard, cumulative = evaluate("piecewise", {"log_ratio": np.log([2, 0.5])}, times, np.zeros(3), cuts=[1, 2])
    np.testing.assert_allclose(np.exp(log_hazard) / RATE, [1, 2, 0.5])
    np.testing.assert_allclose(cumulative / RATE, [0.5, 1 + 1, 1 + 2 + 1])


def test_the_spline_is_scipys_and_nests_the_weibull():
    knots, shapes = np.log([0.1, 0.5, 3]), [0.6, 2.0, 1.1, 1.6]
    local = interpolate.BSpline(np.pad(knots, 2, "edge"), shapes, 2)
    rises = [
        integrate.quad(lambda x: local(np.clip(x, *knots[[0, -1]])), 0, end, points=knots)[0] for end in np.log(TIMES)
    ]
    found = evaluate("spline", {"shape": shapes}, knots=np.exp(knots).tolist())
    np.testing.assert_allclose(found[1], RATE * np.exp(rises + ETA), rtol=1e-8)
    flat = evaluate("spline", {"shape": [1.4] * 4}, knots=np.exp(knots).tolist())
    np.testing.assert_allclose(flat, evaluate("weibull", {"shape": 1.4}), rtol=1e-10)


def test_an_effect_changes_at_its_time():
    values = {"shape": 2, "step": [0.3], "change": [-0.8]}
    log_hazard, cumulative = evaluate("weibull", values, time_varying=["x"], changes_at=[0.5])
    factor = np.exp((0.3 - 0.8 * X) * (TIMES > 0.5))
    np.testing.assert_allclose(np.exp(log_hazard), 2 * RATE * TIMES * np.exp(ETA) * factor)
    early = np.minimum(TIMES, 0.5) ** 2
    np.testing.assert_allclose(cumulative, RATE * np.exp(ETA) * (early + factor * (TIMES**2 - early)))
