"""The terminal submodel's density, criteria and forecasts, against brute force."""

import itertools

import numpy as np
import pytest
from scipy import special

import tfp_joint as tj
from support import fit_at, make_spec
from terminal_oracle import Mortal, mild_values, mortal_frame
from tfp_joint.analysis.assessment import assess
from tfp_joint.inference.target import Target
from tfp_joint.model import layout
from tfp_joint.model.compiler import log_posterior

BOTH = ["current_value", "frailty"]
CASES = {
    "current value alone": {"slopes": ["time"]},
    "everything": {
        "w": ["age"],
        "slopes": ["time"],
        "process": "exponential",
        "link": BOTH,
        "late": True,
        "x": ["age", "dose"],
    },
    "frailty alone, late": {"w": ["age", "dose"], "link": "frailty", "late": True},
    "competing, late": {"slopes": ["time"], "competing": True, "late": True},
    "no link, late": {"link": "none", "late": True},
    "intercept alone": {"w": ["age"], "process": "matern32", "late": True},
}


def build(x=("age",), w=None, slopes=(), process=None, link="current_value", late=False, competing=False):
    frame, shared = mortal_frame(late), {"time": "end", "covariates": ["arm"], "association": link}
    terminal = (
        [shared | {"event": x, "name": x} for x in ("died", "moved")] if competing else shared | {"event": "died"}
    )
    causes = {f"terminal_{x}": (x, link) for x in ("died", "moved")} if competing else {"terminal": ("died", link)}
    model = tj.compile_model(make_spec(x, w, {"slopes": slopes, "process": process}, terminal=terminal), frame)
    values = mild_values(model)
    p = model.blueprint.report(values)
    subjects = [Mortal(frame[frame["id"] == s], p, x, w, causes, slopes, process=process) for s in model.subjects]
    return frame, model, values, subjects


@pytest.mark.parametrize("name", CASES)
def test_the_density_integrates_to_the_brute_force_one(name):
    _, model, values, subjects = build(**CASES[name])
    blocks, slots = model.inputs.blocks.present.shape
    count = model.latent // (blocks * slots)
    nodes, weights = special.roots_hermitenorm(24)
    index = np.array(list(itertools.product(range(len(nodes)), repeat=count)), int)
    draws = {key: np.broadcast_to(x, (len(index), *x.shape)) for key, x in values.items()}
    if count:
        draws["effect_noise"] = np.tile(np.repeat(nodes[index], slots, 1), blocks)
    ours = special.logsumexp(model.log_likelihood(draws).T + np.log(weights / weights.sum())[index].sum(1), 1)
    np.testing.assert_allclose(ours, [x.log_likelihood() for x in subjects], rtol=0, atol=2e-4)


@pytest.mark.slow
def test_the_compiled_gradient_over_several_blocks_is_the_slope(monkeypatch):
    for name, value in (("BLOCK_ROWS", 10), ("MIN_LANES", 1), ("MIN_STEPS", 1)):
        monkeypatch.setattr(layout, name, value)
    _, model, _, _ = build(**CASES["everything"])
    assert model.observed.shape[0] > 1
    target, random = (
        Target(log_posterior, model.inputs, model.dimension, "CPU:0", latent=model.latent),
        np.random.default_rng(0),
    )
    z = random.normal(0, 0.2, model.dimension + model.latent)
    steps = 1e-5 * np.eye(len(z))
    slopes = [(target.value_and_gradient(z + h)[0] - target.value_and_gradient(z - h)[0]) / 2e-5 for h in steps]
    np.testing.assert_allclose(target.value_and_gradient(z)[1], slopes, rtol=1e-4, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_criteria_and_forecasts_equal_brute_force(name):
    frame, model, values, subjects = build(**CASES[name])
    fit = fit_at(model, values, 1000)
    found, cohort, forecast = (
        assess(fit.posterior, by_visit=False, draws=1000),
        fit.posterior.cohort,
        fit.predict(frame, horizon=2),
    )
    for index, (who, subject) in enumerate(zip(model.subjects, subjects, strict=True)):
        own, whole = cohort.subject == index, subject.log_likelihood()
        assert found.subjects["elpd_loo"][who] == pytest.approx(
            whole - subject.log_likelihood(subject.seen[:0]), abs=0.02
        )
        expected = [whole - subject.log_likelihood(subject.seen.drop(row)) for row in subject.seen.index]
        np.testing.assert_allclose(found.rows["log_cpo"][own & cohort.measured], expected, atol=0.04)
        mean, sd = subject.trajectory(cohort.time[own])
        assert (np.abs(found.rows["mean"][own] - mean) < 4.5 * sd / np.sqrt(1000)).all()
        np.testing.assert_allclose(found.rows["sd"][own], sd, rtol=0.12)

        ahead = forecast[forecast["subject"] == who].iloc[4::5]
        mean, sd = subject.trajectory(ahead["time"].to_numpy())
        assert (np.abs(ahead["trajectory_mean"] - mean) < 0.03 * sd).all()
        np.testing.assert_allclose(ahead["trajectory_sd"], sd, rtol=0.03)
        ended = any(subject.rows[column].iloc[0] for column, _ in subject.causes.values())
        np.testing.assert_allclose(ahead["survival"], 0 if ended else subject.survival(ahead["time"]), atol=0.03)
