"""The conformance kit passes every built-in component, and fails wrong ones."""

import numpy as np
import pytest

from tfp_joint import testing
from tfp_joint.backend import tf
from tfp_joint.components.associations import Frailty, HazardRatio
from tfp_joint.components.flexible_hazards import Spline
from tfp_joint.components.hazards import LogNormal, Weibull
from tfp_joint.components.processes import Matern32, SquaredExponential
from tfp_joint.components.registry import KINDS, registered

BUILT_IN = [
    *(entry.component() for kind in KINDS for entry in registered(kind).values() if entry.built_in),
    Weibull(effects="accelerated"),
    LogNormal(effects="accelerated", time_varying=["x", "group"], changes_at=2),
    Spline(time_varying="group"),
    HazardRatio(by="group"),
]
each_built_in = pytest.mark.parametrize("component", BUILT_IN, ids=lambda x: f"{x.kind}-{x.name}")


@each_built_in
def test_identities(component):
    testing.check_identities(component)


@pytest.mark.slow
@each_built_in
def test_gradients_and_recovery(component):
    testing.check_component(component)


class WrongIntegral(Weibull):
    def baseline_cumulative_hazard(self, values, time):
        return 1.01 * super().baseline_cumulative_hazard(values, time)


class WrongInverse(Weibull):
    def inverse_cumulative_hazard(self, values, target, linear_predictor, design):
        return (target / tf.exp(values["log_rate"])) ** (1 / values["shape"])


class WeakTail(Weibull):
    def baseline_cumulative_hazard(self, values, time):
        exact = super().baseline_cumulative_hazard(values, time)
        return tf.where(time > 10, -tf.math.log(1 - (1 - tf.exp(-exact))), exact)


class WrongGradient(Weibull):
    def baseline_log_hazard(self, values, time):
        return super().baseline_log_hazard(values | {"shape": tf.stop_gradient(values["shape"])}, time)


class MixesRows(Frailty):
    def features(self, linear_predictor, design):
        return (linear_predictor - tf.reduce_mean(linear_predictor))[..., None]


class WrongState(Matern32):
    def transition(self, values, step):
        return super().transition(values, step * 1.01)


class NotACovariance(SquaredExponential):
    def covariance(self, values, times, other_times):
        return tf.square(values["sd"]) * (1 - np.float64(0.5) * tf.abs(times - other_times) ** 2)


@pytest.mark.parametrize(
    ("check", "component", "message"),
    [
        (testing.check_component, WrongIntegral, "does not integrate"),
        (testing.check_component, WrongInverse, "does not invert"),
        (testing.check_component, WeakTail, "not finite at times"),
        (testing.check_component, WrongGradient, "not the slope of the density"),
        (testing.check_component, MixesRows, "mixes draws or rows"),
        (testing.check_component, WrongState, "state-space form"),
        (testing.check_component, NotACovariance, "positive semi-definite"),
        (testing.check_recovery, WrongInverse, "do not lead back"),
    ],
)
def test_wrong_components_fail(check, component, message):
    with pytest.raises(AssertionError, match=message):
        check(component())
