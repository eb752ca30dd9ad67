"""A GPU gives the CPU's densities and posteriors. Without one, these are skipped."""

import numpy as np
import pytest

import tfp_joint as tj
from support import PAPER
from test_backends import every_component
from tfp_joint.api import make_blueprint
from tfp_joint.backend import find_device
from tfp_joint.inference.target import Target
from tfp_joint.model.compiler import Model, log_posterior

CASES = [*every_component(), (PAPER / "GP_JM.yaml", None)]


@pytest.fixture(autouse=True)
def gpu():
    try:
        return find_device("gpu")
    except tj.JointModelError:
        pytest.skip("there is no GPU")


@pytest.mark.parametrize(("spec", "frame"), CASES)
def test_density_and_gradient(gpu, spec, frame):
    blueprint = make_blueprint(spec, tj.simulate(PAPER / "simulation.yaml", subjects=500) if frame is None else frame)
    found = []
    for model, device, batch in (Model(blueprint), "CPU:0", ()), (Model(blueprint, wide=True), gpu, (4,)):
        target = Target(log_posterior, model.inputs, model.dimension, device, latent=model.latent, batch=batch)
        z = np.random.default_rng(0).normal(0, 0.2, target.signature.size)
        found.append(np.hstack(target.value_and_gradient(z)))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("path", ["paper/GP_JM.yaml", "studies/dropout_model.yaml"])
def test_posterior(path):
    spec = tj.load_spec(PAPER.parent / path)
    frame = tj.simulate(spec) if spec.simulation else None
    fit, expected = tj.fit(spec, frame, device="gpu"), tj.fit(spec, frame).summary()
    assert fit.diagnostics.passed
    assert ((fit.summary()["mean"] - expected["mean"]).abs() < 0.2 * expected["sd"]).all()
