"""The collapsed density and its gradient, against dense algebra and a brute-force frailty integral."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import oracle
import tfp_joint as tj
from support import awkward_frame, make_spec, random_values
from tfp_joint.backend import compiled, tf, value_and_gradients
from tfp_joint.model import layout

TOLERANCE = 1e-4  # for each subject
MODELS = {
    "GP_JM": {"w": ["age", "dose"], "process": "exponential"},
    "Slope_JM": {"w": ["age"], "slopes": ["age"]},
    "no_covariates": {"x": [], "w": []},
    "two_slopes_and_process": {"w": None, "slopes": ["age", "dose"], "process": "exponential"},
    "slope_alone_no_association": {"w": ["dose"], "slopes": ["dose"], "intercept": False, "association": "none"},
    "excluded_covariate": {"w": ["age", "dose"], "intercept": False, "apart": ["dose"]},
    "combined_associations": {
        "w": ["age"],
        "association": [{"type": "hazard_ratio", "by": "arm"}, "frailty_slope"],
        "links": {
            "hazard_ratio": lambda p, rows: (
                p["association_hazard_ratio"] + p["association_hazard_ratio_by"] * rows["arm"].to_numpy()
            ),
            "frailty_slope": lambda p, _: p["association_frailty_slope"],
        },
    },
    **{
        f"{process}_{link}": {
            "w": ["age", "dose"],
            "slopes": ["age"],
            "process": process,
            "association": link,
            "links": {link: lambda p, _: p["association"]},
        }
        for process, link in zip(list(oracle.KERNELS)[1:], [*list(oracle.LINKS)[1:], "hazard_ratio"], strict=True)
    },
}
SHORT, LONG = (1, 1, 2, 2, 3, 5, 9, 14), (1, 2, 7, 300)


def build(name, frame):
    options = MODELS[name]
    effects = {key: options[key] for key in ("intercept", "slopes", "process") if key in options}
    association = (
        {"type": "hazard_ratio", "exclude": options["apart"]} if "apart" in options else options.get("association")
    )
    return tj.compile_model(
        make_spec(options.get("x", ["age", "dose"]), options["w"], effects, association=association), frame
    )


def dense(name, model, frame, values):
    options, reported = MODELS[name], model.blueprint.report(values)
    settings = {key: options[key] for key in ("slopes", "intercept", "apart", "process", "links") if key in options}
    x = options.get("x", ["age", "dose"])
    return np.array(
        [
            oracle.subject_log_likelihood(frame[frame["id"] == s], reported, x, options["w"], **settings)
            for s in model.subjects
        ]
    )


def density_and_gradient(inputs, values):
    total, gradients = value_and_gradients(
        lambda *xs: inputs.observations(dict(zip(values, xs, strict=True))).log_prob(inputs.observed),
        list(values.values()),
    )
    return inputs.observations(values).log_prob_by_subject(inputs.observed), total, gradients


@cache
def under_xla(name):
    return compiled(density_and_gradient)


def check(name, counts, seed, frailty_sd, run):
    random = np.random.default_rng(seed)
    frame = awkward_frame(random, counts, frailty_sd)
    model = build(name, frame)
    values = random_values(model, random, frailty_sd)
    by_block, total, gradients = run(model.inputs, {key: tf.constant(x) for key, x in values.items()})
    expected = dense(name, model, frame, values)
    np.testing.assert_allclose(by_block.numpy()[model.layout.subject_places], expected, rtol=0, atol=TOLERANCE)
    np.testing.assert_allclose(total, expected.sum(), rtol=0, atol=TOLERANCE)

    # Each variable's gradient along a random direction, against a fourth-order difference of the oracle.
    for (key, value), gradient in zip(values.items(), gradients, strict=True):
        # The step is relative for what acts as a scale, which γ does: it multiplies eᵘ, which may be thousands.
        size = np.maximum(abs(value), 1e-3) if any(word in key for word in ("sd", "scale", "association")) else 0.1
        direction = random.normal(size=value.shape) * size
        step = 1e-4
        at = {k: dense(name, model, frame, values | {key: value + k * step * direction}).sum() for k in (-2, -1, 1, 2)}
        slope = (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step)
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=TOLERANCE * len(counts)), key


seeds = st.integers(0, 2**32)
frailty_sds = st.sampled_from([0.001, 0.03, 0.5, 1.3, 3.0]) | st.floats(0.001, 3)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


@pytest.mark.parametrize("name", MODELS)
@examples(2)
@given(seeds, frailty_sds)
def test_uncompiled_density_and_gradient_equal_the_oracle(name, seed, frailty_sd):
    check(name, SHORT, seed, frailty_sd, density_and_gradient)


@pytest.mark.parametrize(
    "counts", [SHORT, pytest.param(LONG, marks=pytest.mark.slow)], ids=["short", "hundreds_of_visits"]
)
@pytest.mark.parametrize("frailty_sd", [0.001, 3.0])
@examples(2)
@given(seeds)
def test_compiled_density_and_gradient_equal_the_oracle(counts, frailty_sd, seed):
    check("GP_JM", counts, seed, frailty_sd, under_xla("GP_JM"))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("counts", [SHORT, LONG], ids=["short", "hundreds_of_visits"])
@examples(20)
@given(seeds, frailty_sds, st.booleans())
def test_many_more_cases(name, counts, seed, frailty_sd, xla):
    check(name, counts, seed, frailty_sd, under_xla(name) if xla else density_and_gradient)


def test_a_frailty_that_the_outcome_pulls_a_hundred_away_is_found():
    check("combined_associations", SHORT, 2**31, 1.8355708407538451, density_and_gradient)


def test_several_blocks_equal_the_oracle(monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_ROWS", 24)
    monkeypatch.setattr(layout, "MIN_LANES", 1)

    def run(inputs, values):
        assert inputs.observed.shape[0] > 2
        return compiled(density_and_gradient)(inputs, values)

    check("GP_JM", SHORT * 2, 1, 0.8, run)


def test_a_batch_of_draws_gives_each_its_own_density():
    random = np.random.default_rng(2)
    frame = awkward_frame(random, SHORT, 0.5)
    model = build("GP_JM", frame)
    draws = [random_values(model, random, sd) for sd in (0.1, 0.5, 1, 2)]
    batch = {key: np.stack([x[key] for x in draws]).reshape(2, 2, *draws[0][key].shape) for key in draws[0]}
    expected = np.array([dense("GP_JM", model, frame, x) for x in draws]).reshape(2, 2, -1)
    np.testing.assert_allclose(model.log_likelihood(batch), expected, rtol=0, atol=TOLERANCE)


def test_one_long_subject_does_not_pad_the_others():
    counts = np.r_[2000, np.full(10_000, 3)]
    time = np.concatenate([np.arange(count) for count in counts])
    frame = pd.DataFrame(
        {"id": np.repeat(np.arange(len(counts)), counts), "time": time, "end": 2000, "y": np.sin(np.arange(len(time)))}
    )
    model = tj.compile_model(make_spec([], []), frame)
    assert model.inputs.blocks.measured.shape.num_elements() < 1.1 * len(frame)
