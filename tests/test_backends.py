"""TensorFlow and JAX run the same model code, to the same density and gradient."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import tfp_joint as tj
from support import PAPER, ROOT, make_spec, plain_environment, run_cli
from terminal_oracle import mortal_frame
from tfp_joint.backend import as_tensors, compiled, value_and_gradients
from tfp_joint.components.registry import KINDS, registered
from tfp_joint.model.compiler import log_posterior

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; "


def every_component():
    """Specs that between them have every built-in component and every kind of latent effect, each with its data."""
    names = {kind: [name for name, x in registered(kind).items() if x.built_in] for kind in KINDS}
    hazards = [{"type": x, "knots": [1, 2]} if x == "spline" else x for x in names["hazard"]]
    hazards.append({"effects": "accelerated", "time_varying": ["dose"]})
    frame = mortal_frame(late=True)
    frame["cause"] = frame["id"].str[1].astype(int) % 4
    for index, process in enumerate(names["process"]):
        own = hazards[2 * index : 2 * index + 2]
        causes = [{"name": f"c{i}", "time": "end", "event": f"I(cause == {i})", "hazard": x} for i, x in enumerate(own)]
        terminal = [x | {"association": "none"} for x in causes]
        yield make_spec(w=None, effects={"process": process}, terminal=terminal), frame
    death = {"time": "end", "event": "died", "association": ["current_value", "frailty"]}
    effects = {"slopes": ["time"], "groups": ["arm"]}
    yield make_spec(effects=effects, residual="student_t", association=names["association"], terminal=death), frame


def densities(prepare=compiled):
    found = []
    for spec, frame in every_component():
        model = tj.compile_model(spec, frame)
        z = np.random.default_rng(0).normal(0, 0.2, model.dimension + model.latent)
        value, (gradient,) = prepare(partial(gradient_of, model))(as_tensors(z))
        found += [float(value), *np.asarray(gradient).tolist()]
    return found


def gradient_of(model, z):
    return value_and_gradients(lambda z: log_posterior(z, model.inputs), [z])


def in_jax(code):
    environment = plain_environment() | {"TFP_JOINT_BACKEND": "jax"}
    arguments = [sys.executable, "-c", WITHOUT_TENSORFLOW + code]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=ROOT / "tests", env=environment)


def test_both_give_the_same_density_and_gradient():
    with in_jax("import test_backends; print(test_backends.densities())") as other:
        ours = densities(lambda function: function)
        np.testing.assert_allclose(json.loads(other.stdout.read()), ours, rtol=1e-7, atol=1e-7)
    assert np.isfinite(ours).all()


@pytest.mark.slow
def test_jax_alone_fits_forecasts_simulates_and_reports(example_fit, tmp_path):
    code = f"""import tfp_joint as tj; fit = tj.fit({str(PAPER / "GP_JM.yaml")!r}); fit.save({str(tmp_path / "fit")!r})
fit.report({str(tmp_path / "page.html")!r}); tj.simulate(fit); print(fit.predict(horizon=1)["mean"].tolist())"""
    with in_jax(code) as other:
        forecast = json.loads(other.stdout.read())
    fit, expected = tj.load_fit(tmp_path / "fit"), example_fit.summary()
    assert fit.diagnostics.passed
    assert ((fit.summary()["mean"] - expected["mean"]).abs() < 0.2 * expected["sd"]).all()
    np.testing.assert_allclose(forecast, fit.predict(horizon=1)["mean"], atol=1e-4)


def test_a_process_keeps_its_back_end():
    with pytest.raises(tj.JointModelError, match="already runs on tensorflow"):
        tj.fit(PAPER / "GP_JM.yaml", backend="jax")


def test_no_gpu_is_an_error_that_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    result = run_cli("fit", PAPER / "GP_JM.yaml", "--backend", "jax", "--device", "gpu", cwd=tmp_path)
    assert result.returncode == 2
    assert "JAX sees no GPU. Install" in result.stderr
