"""Whole fits of the shipped cohort and other simulated data."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from support import PAPER, make_spec, run_cli, small_frame
from tfp_joint import sampling
from tfp_joint.inference.nuts import chunk_program
from tfp_joint.inference.target import gradient_program, value_program
from tfp_joint.model import frailty

NINE = [f"{effects}_{kind}" for effects in ("Int", "Slope", "GP") for kind in ("null", "nvisit", "JM")]
TRUTH = {
    **{"longitudinal[Intercept]": 85, "longitudinal[age]": -0.5, "longitudinal[gender]": 1, "random_sd[Intercept]": 1},
    **{"process_sd": 2, "process_length_scale": 2, "residual_sd": 1, "visits[age]": 0.1, "visits[gender]": -0.2},
    **{"visits_shape": 1.85, "visits_log_rate": np.log(10), "frailty_sd": 0.5, "association": -2},
}


def test_the_example_recovers_the_values_it_was_simulated_from(example_fit):
    table = example_fit.summary()
    assert example_fit.diagnostics.passed
    assert list(table.index) == [*TRUTH, "association_at_mean"]
    assert ((table["mean"] - pd.Series(TRUTH)).abs() / table["sd"]).max() < 3.5
    assert example_fit.diagnostics.quadrature_error < 1e-4


@pytest.mark.slow
def test_the_saved_spec_repeats_the_draws_on_one_core_from_the_command_line(example_fit, tmp_path):
    example_fit.save(tmp_path / "first")
    result = run_cli(
        "fit", tmp_path / "first" / "spec.yaml", cwd=tmp_path, cores=1 if sys.platform == "linux" else None
    )
    assert result.returncode == 0, result.stderr
    assert tj.load_fit(tmp_path / "spec_fit").datatree["posterior"].equals(example_fit.datatree["posterior"])
    assert result.stdout == f"{example_fit}\n"
    assert all(
        line.startswith(("Loading", "Compiling", "Sampling", "  ", "Saved")) for line in result.stderr.splitlines()
    )


def test_other_data_of_the_same_shape_are_not_compiled_again(example_fit):
    def traces():
        return [program.cache_info().misses for program in (gradient_program, value_program, chunk_program)]

    before, frame = traces(), pd.read_csv(PAPER / "cohort.csv")
    spec = tj.load_spec(
        PAPER / "GP_JM.yaml", {"sampler.seed": 5, "sampler.draws": 30, "sampler.chains": 1, "sampler.warmup": 60}
    )
    short = tj.fit(spec, frame.assign(fev1=frame["fev1"] * 10))
    assert traces() == before
    assert short.datatree["posterior"]["residual_sd"].shape == (1, 30)
    assert "Too few effective draws" in str(short.diagnostics)
    assert short.spec.data.path is None


def test_other_units_give_the_same_fitted_model(example_fit):
    """Days, millilitres, and an age that reads like a calendar year."""
    frame = pd.read_csv(PAPER / "cohort.csv")
    other = tj.fit(
        PAPER / "GP_JM.yaml",
        frame.assign(time=frame["time"] * 365.25, end=5 * 365.25, fev1=frame["fev1"] * 1000, age=frame["age"] + 2000),
    )
    assert other.diagnostics.passed
    ours, theirs = example_fit.datatree["posterior"].to_dataset(), other.datatree["posterior"].to_dataset()
    age, visit_age = theirs["longitudinal"].values[..., 1], theirs["visits"].values[..., 0]
    converted = {
        **{
            name: theirs[name].values / 1000
            for name in ("random_sd", "process_sd", "residual_sd", "association_at_mean")
        },
        **{name: theirs[name].values for name in ("visits", "visits_shape", "frailty_sd")},
        "longitudinal": (theirs["longitudinal"].values + 2000 * age[..., None] * [1, 0, 0]) / 1000,
        "process_length_scale": theirs["process_length_scale"].values / 365.25,
        "visits_log_rate": theirs["visits_log_rate"].values
        + theirs["visits_shape"].values * np.log(365.25)
        + 2000 * visit_age,
        "association": theirs["association"].values * np.exp(2000 * visit_age) / 1000,
    }
    for name, draws in converted.items():
        sd = ours[name].values.std((0, 1))
        assert (np.abs(draws.mean((0, 1)) - ours[name].values.mean((0, 1))) < 0.15 * sd).all(), name
        np.testing.assert_allclose(draws.std((0, 1)), sd, rtol=0.15, err_msg=name)


def test_sampling_goes_on_until_the_diagnostics_pass(example_fit, monkeypatch):
    monkeypatch.setattr(sampling, "DRAWS", (20, 40, example_fit.spec.sampler.draws, 100_000))
    assert tj.fit(PAPER / "GP_JM.yaml").datatree["posterior"].equals(example_fit.datatree["posterior"])


def test_divergences_raise_the_target_acceptance(example_fit, monkeypatch):
    monkeypatch.setattr(sampling, "TARGET_ACCEPT", (0.01, example_fit.spec.sampler.target_accept))
    assert tj.fit(PAPER / "GP_JM.yaml").datatree["posterior"].equals(example_fit.datatree["posterior"])


@pytest.mark.slow
def test_a_rule_that_fails_its_check_is_replaced_or_reported(monkeypatch):
    monkeypatch.setitem(frailty.RULES, "fast", frailty.Rule(2.5, 1, 0))
    spec = tj.load_spec(PAPER / "Int_JM.yaml", {"sampler.target_accept": 0.9, "sampler.draws": 200})
    assert tj.fit(spec).spec.sampler.quadrature == "thorough"
    forced = spec.model_copy(update={"sampler": spec.sampler.model_copy(update={"quadrature": "fast"})})
    assert "sampler.quadrature: thorough" in str(tj.fit(forced).diagnostics)


@pytest.mark.slow
def test_an_association_that_follows_its_prior_is_pointed_out():
    frame = small_frame(40).assign(time=lambda f: f.groupby("id").cumcount() * 1.0)
    frame["time"] += np.random.default_rng(0).uniform(0, 0.5, len(frame))
    tiny = {"frailty_sd": {"distribution": "HalfNormal", "scale": 0.001}}
    found = tj.fit(make_spec(w=[], data={"follow_up_end": "last_visit"}, priors=tiny), frame)
    assert any("say little about association_at_mean" in warning for warning in found.warnings)


@pytest.mark.parametrize("name", NINE)
def test_the_papers_nine_specs_say_what_their_names_do(name):
    effects, kind = name.split("_")
    text = tj.check(PAPER / f"{name}.yaml")
    assert ("random_sd[age]" in text, "process_sd" in text) == (effects == "Slope", effects == "GP")
    assert ("longitudinal[visit_count(1)]" in text, "association_at_mean" in text) == (kind == "nvisit", kind == "JM")
    assert "Warning" not in text


@pytest.mark.slow
@pytest.mark.parametrize("name", NINE)
def test_the_papers_nine_models_converge(name):
    assert tj.fit(PAPER / f"{name}.yaml").diagnostics.problems == []


def test_importing_changes_no_global_state():
    code = """
import gc, os, sys, warnings
import numpy, pandas, xarray
state = lambda: (dict(os.environ), list(warnings.filters), gc.get_threshold(), numpy.geterr())
before = state()
import tfp_joint as tj
[getattr(tj, name) for name in tj.__all__]
assert state() == before and "tensorflow" not in sys.modules
"""
    assert (
        subprocess.run(
            [sys.executable, "-c", code], env={k: x for k, x in os.environ.items() if not k.startswith("KMP_")}
        ).returncode
        == 0
    )


def test_a_gpu_that_is_not_there_is_an_error():
    from tfp_joint.backend import tf

    if tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(tj.JointModelError, match="no GPU"):
        tj.fit(PAPER / "Int_null.yaml", device="gpu")
