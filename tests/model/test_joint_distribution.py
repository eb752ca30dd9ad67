"""`model.joint_distribution`, used as someone who knows TFP would use it."""

import numpy as np
import pytest
from scipy import stats

import oracle
import tfp_joint as tj
from support import make_spec, small_frame
from tfp_joint.backend import tf, tfp, value_and_gradients
from tfp_joint.model.compiler import log_posterior

FRAME = small_frame()
VALUES = {
    "longitudinal": [-0.5],
    "random_sd_at_mean": [2.0, 0.3],
    "random_partial_corr_at_mean": [0.5],
    "process_sd": 1.5,
    "process_length_scale": 1.2,
    "residual_sd": 0.7,
    "visits": [0.1],
    "visits_shape": 1.8,
    "visits_log_rate_at_mean": 0.5,
    "frailty_sd": 0.4,
    "association_at_mean": -2.0,
    "intercept_at_mean": 74.0,
}


@pytest.fixture(scope="module")
def model():
    return tj.compile_model(make_spec(effects={"slopes": ["age"], "process": "exponential"}), FRAME)


@pytest.fixture(scope="module")
def values():
    return {name: tf.constant(x, tf.float64) for name, x in VALUES.items()}


def test_it_is_a_coroutine_that_draws_batches(model):
    joint = model.joint_distribution
    assert isinstance(joint, tfp.distributions.JointDistributionCoroutine)
    draws = joint.sample(3, seed=(1, 2))
    assert draws._fields == (*VALUES, "observations")
    assert draws.observations.shape == (3, *model.observed.shape)
    together = joint.log_prob(draws).numpy()
    assert np.isfinite(together).all()
    assert float(joint.log_prob([x[1] for x in draws])) == pytest.approx(together[1], rel=1e-7)
    np.testing.assert_array_equal(joint.sample(3, seed=(1, 2)).observations, draws.observations)


def test_nuts_samples_the_pinned_joint_distribution(model):
    pinned = model.joint_distribution.experimental_pin(observations=model.observed)
    z = tf.constant(np.random.default_rng(0).normal(0, 0.5, model.dimension))
    values, log_determinant = model.inputs.constrain(z)
    assert float(log_posterior(z, model.inputs)) == pytest.approx(
        float(pinned.unnormalized_log_prob(**values) + log_determinant)
    )


@pytest.mark.slow
def test_other_tfp_tools_work_on_it():
    model = tj.compile_model(make_spec(), FRAME)
    draws, _ = tfp.experimental.mcmc.windowed_adaptive_hmc(
        2,
        model.joint_distribution,
        n_chains=2,
        num_leapfrog_steps=1,
        num_adaptation_steps=0,
        seed=(1, 2),
        observations=model.observed,
    )
    assert draws.frailty_sd.shape == (2, 2)
    assert (draws.frailty_sd.numpy() > 0).all()


def test_the_default_bijector_inverts(model, values):
    bijector = model.joint_distribution.experimental_pin(
        observations=model.observed
    ).experimental_default_event_space_bijector()
    point = bijector.forward(bijector.inverse(type(bijector.forward_min_event_ndims)(**values)))
    free = [tf.identity(x) for x in bijector.inverse(point)]
    for name, x in bijector.forward(type(point)(*free))._asdict().items():
        np.testing.assert_allclose(x, VALUES[name], rtol=1e-10)


def test_draws_have_the_moments_of_the_model(model, values):
    size, reported = 20_000, model.report(values)
    draws = model.inputs.observations(values).sample(size, seed=(3, 4)).numpy()
    table = model.as_frame(model.observed)
    subject = table["subject"].value_counts().idxmax()
    rows, mine = FRAME[FRAME["id"] == subject], (table["subject"] == subject).to_numpy()
    block, row = (x[mine] for x in model.layout.row_places)
    outcomes, gaps = draws[:, block, 0, row], draws[:, block, 1, row]

    ratio, variance = np.exp(reported["visits"][0] * rows["age"].to_numpy()), 0.4**2
    shift = reported["association"] * ratio
    mean = reported["longitudinal"][0] - 0.5 * rows["age"].to_numpy() + shift * np.exp(variance / 2)
    covariance = oracle.outcome_covariance(rows, reported, ["age"]) + np.outer(shift, shift) * np.exp(
        variance
    ) * np.expm1(variance)
    sd = np.sqrt(np.diag(covariance))
    assert np.abs((outcomes.mean(0) - mean) / sd).max() < 4 / size**0.5
    assert np.abs((np.cov(outcomes.T) - covariance) / np.outer(sd, sd)).max() < 4 * (2 / size) ** 0.5

    frailty = np.exp(0.4 * stats.norm.ppf((np.arange(500) + 0.5) / 500))

    def survival(time, ratio):
        return np.exp(-np.multiply.outer(np.exp(reported["visits_log_rate"]) * ratio * time**1.8, frailty)).mean(-1)

    assert stats.kstest(gaps[:, 0], lambda time: 1 - survival(time, ratio[0])).pvalue > 1e-3
    assert gaps[:, -1].max() == pytest.approx(0.25)
    assert (gaps[:, -1] == gaps[:, -1].max()).mean() == pytest.approx(survival(0.25, ratio[-1]), abs=2 / size**0.5)


def test_the_observations_read_back_as_the_data(model):
    table = model.as_frame(model.observed).sort_values(["subject", "time"])
    np.testing.assert_array_equal(table["outcome"], FRAME["y"])
    assert table["completed"].sum() == len(FRAME) - FRAME["id"].nunique()


def test_second_derivatives_are_refused_rather_than_wrong(model, values):
    def slope(sd):
        return value_and_gradients(
            lambda s: model.inputs.observations(values | {"frailty_sd": s}).log_prob(model.observed), [sd]
        )[1][0]

    with pytest.raises(LookupError, match="first derivatives"):
        value_and_gradients(slope, [values["frailty_sd"]])
