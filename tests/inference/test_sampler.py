"""The sampler, on densities with known answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special

from tfp_joint.backend import tf
from tfp_joint.inference import chains
from tfp_joint.inference.chains import Chains
from tfp_joint.inference.target import Target
from tfp_joint.inference.whitening import Whitening, laplace, refine

MEAN = np.array([3.0, -20.0])
COVARIANCE = np.array([[1e-4, 0.0198], [0.0198, 4.0]])


def log_density(z, inputs):
    """A narrow, correlated normal, and the logarithm of a Gamma(2), which is skewed."""
    mean, precision = inputs
    return -0.5 * tf.einsum("i,ij,j", z[:2] - mean, precision, z[:2] - mean) + 2 * z[2] - tf.exp(z[2])


@pytest.fixture(scope="module")
def target():
    return Target(log_density, [tf.constant(MEAN), tf.constant(np.linalg.inv(COVARIANCE))], 3, "CPU:0")


def run(target, totals, workers=2, seed=1):
    with ThreadPoolExecutor(workers) as pool:
        sampler = Chains(
            target, laplace(target), count=4, seed=seed, max_tree_depth=10, pool=pool, advance=lambda _: None
        )
        sampler.warm_up(250, 0.9)
        transitions = [sampler.sample(total) for total in totals][-1]
    return sampler.whitening.to_target(transitions.position), transitions


def test_laplace_finds_the_mode_and_its_curvature(target):
    centre, factor = laplace(target)
    np.testing.assert_allclose(centre, [*MEAN, np.log(2)], atol=2e-3)
    np.testing.assert_allclose((factor @ factor.T)[:2, :2], COVARIANCE, rtol=1e-6)


def test_refined_whitening_is_near_exact_for_a_normal():
    covariance = np.array([[4, 1.5], [1.5, 1]])
    draws = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 500)
    _, factor = refine(Whitening(np.zeros(2), np.eye(2)), draws, -draws @ np.linalg.inv(covariance))
    np.testing.assert_allclose(factor @ factor.T, covariance, rtol=0.03)


def test_draws_have_the_right_moments_and_statistics(target):
    draws, transitions = run(target, [4000])
    means, variances = [*MEAN, special.digamma(2)], [*np.diag(COVARIANCE), special.polygamma(1, 2)]
    for x, mean, variance in zip(np.moveaxis(draws, -1, 0), means, variances, strict=True):
        for statistic, expected in ((x, mean), ((x - mean) ** 2, variance)):
            assert abs(statistic.mean() - expected) < 4 * array_stats.mcse(statistic)
    assert transitions.acceptance_rate.mean() == pytest.approx(0.9, abs=0.03)
    kinetic = transitions.energy + transitions.log_density
    assert kinetic.min() > 0
    assert kinetic.mean() == pytest.approx(3 / 2, abs=0.1)


def test_draws_do_not_depend_on_threads_chunks_or_extension(target, monkeypatch):
    first, _ = run(target, [300])
    monkeypatch.setattr(chains, "CALL_SECONDS", 0)
    np.testing.assert_array_equal(run(target, [70, 300], workers=1)[0], first)
    assert not np.array_equal(first[0], first[1])
    assert not np.isin(run(target, [20], seed=2)[0], first).any()


def test_a_divergence_stops_the_chains_only_if_asked(target):
    def sample(stop):
        with ThreadPoolExecutor(2) as pool:
            sampler = Chains(
                target, laplace(target), count=2, seed=1, max_tree_depth=10, pool=pool, advance=lambda _: None
            )
            sampler.step_size = 100.0
            return sampler.sample(10, stop_on_divergence=stop)

    assert sample(True) is None
    assert sample(False).diverging.all()


@pytest.mark.parametrize(("target_accept", "most"), [(0.6, 3), (0.8, 7), (0.9, 7)])
def test_trees_stay_short_on_a_normal_posterior(target_accept, most):
    normal = Target(lambda z, _: -0.5 * tf.reduce_sum(z * z), [], 13, "CPU:0")
    with ThreadPoolExecutor(2) as pool:
        sampler = Chains(normal, laplace(normal), count=4, seed=1, max_tree_depth=10, pool=pool, advance=lambda _: None)
        sampler.warm_up(40, target_accept)
        assert sampler.sample(200).n_steps.max() <= most
