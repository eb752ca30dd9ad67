"""Priors: the user's are for the parameters as reported, and the defaults do not depend on units."""

import numpy as np
import pytest
from scipy import stats

import tfp_joint as tj
from support import make_spec, small_frame
from tfp_joint.backend import tf
from tfp_joint.components.priors import DISTRIBUTIONS
from tfp_joint.model.compiler import log_posterior

FRAME = small_frame().assign(male=lambda frame: (frame["sex"] == "male") * 1.0)


def log_prior(model, z):
    """The density of the sampler's coordinates before the data."""
    z = tf.constant(z)
    return float(log_posterior(z, model.inputs)) - model.log_likelihood(model.inputs.constrain(z)[0]).sum()


def reported(model, z):
    found = model.report(model.inputs.constrain(tf.constant(z))[0])
    flat = {}
    for name, x in found.items():
        labels = model.blueprint.labels.get(name)
        flat |= {f"{name}[{label}]": x[..., i] for i, label in enumerate(labels)} if labels else {name: x}
    return flat


def test_every_prior_is_for_the_reported_parameter():
    """With a prior on each, the density is their product times the Jacobian of the whole map."""
    half = stats.t(4, 1, 2)
    priors = {
        "longitudinal[Intercept]": ({"distribution": "Uniform", "low": 0, "high": 200}, stats.uniform(0, 200).logpdf),
        "longitudinal[age]": ({"distribution": "StudentT", "df": 4, "loc": -1, "scale": 1}, stats.t(4, -1, 1).logpdf),
        "longitudinal[male]": ({"distribution": "Laplace", "loc": 0, "scale": 2}, stats.laplace(0, 2).logpdf),
        "random_sd[Intercept]": ({"distribution": "HalfCauchy", "scale": 3}, stats.halfcauchy(0, 3).logpdf),
        "random_sd[age]": ({"distribution": "Exponential", "rate": 2}, stats.expon(0, 0.5).logpdf),
        "random_corr[Intercept, age]": (
            {"distribution": "Normal", "loc": 0.2, "scale": 0.5},
            stats.truncnorm(-2.4, 1.6, 0.2, 0.5).logpdf,
        ),
        "process_sd": (
            {"distribution": "StudentT", "df": 4, "loc": 1, "scale": 2},
            lambda x: half.logpdf(x) - half.logsf(0),
        ),
        "process_length_scale": (
            {"distribution": "InverseGamma", "concentration": 3, "scale": 2},
            stats.invgamma(3, 0, 2).logpdf,
        ),
        "residual_sd": ({"distribution": "Gamma", "concentration": 2, "rate": 4}, stats.gamma(2, 0, 0.25).logpdf),
        "visits[age]": ({"distribution": "Logistic", "loc": 0, "scale": 0.1}, stats.logistic(0, 0.1).logpdf),
        "visits_shape": (
            {"distribution": "Weibull", "concentration": 2, "scale": 1.5},
            stats.weibull_min(2, 0, 1.5).logpdf,
        ),
        "visits_log_rate": ({"distribution": "Cauchy", "loc": -1, "scale": 2}, stats.cauchy(-1, 2).logpdf),
        "frailty_sd": ({"distribution": "Beta", "concentration1": 2, "concentration0": 3}, stats.beta(2, 3).logpdf),
        "association": ({"distribution": "Normal", "loc": -1, "scale": 3}, stats.norm(-1, 3).logpdf),
    }
    spec = make_spec(
        ["age", "male"],
        effects={"slopes": ["age"], "process": "exponential"},
        priors={k: x for k, (x, _) in priors.items()},
    )
    model = tj.compile_model(spec, FRAME)
    z, step = np.random.default_rng(1).normal(0, 0.4, model.dimension), 1e-6 * np.eye(model.dimension)
    at, above, below = (reported(model, x) for x in (z, z + step, z - step))
    jacobian = np.array([(above[name] - below[name]) / 2e-6 for name in priors])
    expected = sum(density(at[name]) for name, (_, density) in priors.items()) + np.linalg.slogdet(jacobian)[1]
    assert log_prior(model, z) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", sorted(set(DISTRIBUTIONS) - {"LKJ"}))
def test_draws_of_an_sd_follow_its_prior_cut_at_zero(name):
    numbers = {"loc": 0.5, "scale": 2, "df": 5, "rate": 2, "low": -1, "high": 3} | dict.fromkeys(
        ["concentration", "concentration1", "concentration0"], 3
    )
    prior = {"distribution": name, **{key: numbers[key] for key in DISTRIBUTIONS[name][0]}}
    model = tj.compile_model(make_spec([], None, {"intercept": False}, priors={"residual_sd": prior}), FRAME)
    distributions, draws = model.joint_distribution.sample_distributions(2000, seed=(1, 2))
    assert draws.residual_sd.numpy().min() > 0
    grid = np.r_[0, np.geomspace(1e-6, 1e6, 20_000)] + (0.5 if name in ("HalfCauchy", "HalfStudentT") else 0)
    mass = np.cumsum(np.nan_to_num(distributions.residual_sd.prob((grid[1:] + grid[:-1]) / 2)) * np.diff(grid))
    assert mass[-1] == pytest.approx(1, abs=1e-3)
    assert stats.kstest(draws.residual_sd, lambda x: np.interp(x, grid[1:], mass)).pvalue > 1e-4


def test_lkj_gives_every_correlation_the_same_known_marginal():
    effects = {"slopes": ["age", "time"]}
    model = tj.compile_model(
        make_spec(["age", "time"], None, effects, priors={"random_corr": {"distribution": "LKJ", "concentration": 3}}),
        FRAME,
    )
    for draws in model.report(model.joint_distribution.sample(3000, seed=(5, 6)))["random_corr"].T:
        assert stats.kstest(draws, stats.beta(3.5, 3.5, -1, 2).cdf).pvalue > 1e-3


def test_a_prior_on_one_coefficient_leaves_the_others_at_their_stated_default():
    prior = {"distribution": "Normal", "loc": 3, "scale": 0.01}
    model = tj.compile_model(make_spec(["age", "male", "time"], None, priors={"longitudinal[male]": prior}), FRAME)
    draws = model.report(model.joint_distribution.sample(5000, seed=(7, 8)))["longitudinal"][:, 1:]
    spreads = 2.5 * FRAME["y"].std(ddof=0) * np.sqrt(np.diag(np.linalg.inv(FRAME[["age", "male", "time"]].cov(ddof=0))))
    np.testing.assert_allclose(draws.std(0), [spreads[0], 0.01, spreads[2]], rtol=0.05)
    assert f"scale={spreads[0]:.4g}" in model.blueprint.priors["longitudinal[age]"]


@pytest.mark.parametrize(("days", "millilitres", "origin"), [(365.25, 1, 0), (1, 1000, 0), (1, 1, -15), (1, 1, 2000)])
def test_the_default_posterior_is_the_same_in_any_units(days, millilitres, origin):
    """In the sampler's coordinates, it differs only by the constant that the data's own units bring."""
    spec = make_spec(["age*male", "I(age**2)"], ["age", "male"], {"slopes": ["age"], "process": "exponential"})
    other = FRAME.assign(
        time=FRAME["time"] * days, end=FRAME["end"] * days, y=FRAME["y"] * millilitres, age=FRAME["age"] * days + origin
    )
    z = tf.constant(np.random.default_rng(2).normal(0, 0.3, (3, 17)))
    first, second = (log_posterior(z, tj.compile_model(spec, frame).inputs).numpy() for frame in (FRAME, other))
    gaps = len(FRAME) - FRAME["id"].nunique()
    np.testing.assert_allclose(
        second + len(FRAME) * np.log(millilitres) + gaps * np.log(days), first, rtol=0, atol=1e-5
    )


NORMAL = {"distribution": "Normal", "loc": 0, "scale": 1}


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"longitudinal[agee]": NORMAL}, r"no such parameter. Did you mean 'longitudinal\[age\]'"),
        ({"process_sd": NORMAL}, "no such parameter"),
        ({"association": NORMAL, "association_at_mean": NORMAL}, "not both"),
        ({"residual_sd": {"distribution": "Uniform", "low": -2, "high": -1}}, "no weight to any value"),
        ({"residual_sd": {"distribution": "LKJ", "concentration": 1}}, "LKJ is the prior for"),
    ],
)
def test_priors_that_cannot_apply_are_errors(priors, message):
    with pytest.raises(tj.SpecError, match=message):
        tj.check(make_spec(priors=priors), FRAME)
