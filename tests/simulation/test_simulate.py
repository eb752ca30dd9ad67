"""Simulated cohorts, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import oracle
import tfp_joint as tj
from support import PAPER, fit_at, make_spec, random_values, run_cli, small_frame

SPEC = PAPER / "simulation.yaml"


def paper(subjects, seed=1, changes=None, **parameters):
    overrides = {f"simulation.parameters.{name}": x for name, x in parameters.items()} | (changes or {})
    return tj.simulate(tj.load_spec(SPEC, overrides), seed, subjects=subjects)


def with_gaps(table):
    return table.assign(gap=table.groupby("id")["time"].shift(-1) - table["time"])


def assert_mean(values, expected):
    assert np.mean(values) == pytest.approx(expected, abs=4 * stats.sem(values))


def test_the_shipped_cohort_is_the_simulators(tmp_path):
    assert run_cli("simulate", SPEC, "--seed", 1, "--out", "cohort.csv", cwd=tmp_path).returncode == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "cohort.csv"), pd.read_csv(PAPER / "cohort.csv"))
    assert run_cli("simulate", SPEC, "--out", "cohort.csv", cwd=tmp_path, tensorflow=False).returncode == 2


@pytest.mark.parametrize(("log_rate", "published", "digits"), [(np.log(10), 0.3, 1), (0, 1, 0)])
def test_the_papers_mean_gaps(log_rate, published, digits):
    gaps = with_gaps(paper(3000, visits_log_rate=log_rate)).groupby("id")["gap"].mean()
    print(f"mean over subjects of their mean gap: {gaps.mean():.3f}")
    assert round(gaps.mean(), digits) == published


def test_first_visits_have_the_closed_form_moments():
    first = with_gaps(paper(20_000, changes={"simulation.follow_up": 3})).groupby("id").head(1)
    assert (first["time"] == 0).all()
    assert stats.kstest(first["age"], stats.uniform(-9.5, 14).cdf).pvalue > 1e-3
    ratio, shape = np.exp(0.1 * first["age"] - 0.2 * first["gender"]), 1.85
    mean_gap = (10 * ratio) ** (-1 / shape) * special.gamma(1 + 1 / shape) * np.exp((0.5 / shape) ** 2 / 2)
    assert_mean((first["gap"] / mean_gap).dropna(), 1)
    residual = first["fev1"] - (85 - 0.5 * first["age"] + first["gender"] - 2 * ratio * np.exp(0.125))
    assert_mean(residual, 0)
    assert_mean(residual**2 - 4 * ratio**2 * np.exp(0.25) * np.expm1(0.25), 1 + 4 + 1)
    # E[(eᵘ − E eᵘ)·log gap] = −σ²·exp(σ²/2)/shape: it is one frailty in both.
    assert_mean((residual * np.log(first["gap"] / mean_gap) / ratio).dropna(), 2 * 0.25 * np.exp(0.125) / shape)


@pytest.mark.parametrize("process", oracle.KERNELS)
def test_random_effects_and_each_process_have_their_covariance(process):
    p = {
        "random_sd": np.array([1.0, 0.3]),
        "random_corr": [-0.6],
        "process_sd": 1.5,
        "process_length_scale": 2,
        "residual_sd": 0.5,
    }
    stated = {
        "longitudinal[Intercept]": 0,
        "random_sd[Intercept]": 1,
        "random_sd[time]": 0.3,
        "random_corr[Intercept, time]": -0.6,
    }
    stated |= {key: p[key] for key in list(p)[2:] if "length" not in key or "brownian" not in process}
    cohort = {"subjects": 4000, "start": 2, "follow_up": 3.5, "gap": 1, "parameters": stated}
    table = tj.simulate(
        make_spec([], None, {"slopes": ["time"], "process": process}, outcome="log(y)", simulation=cohort)
    )
    expected = oracle.outcome_covariance(table[:4], p, ["time"], process=process, origin=2)
    white = np.linalg.solve(np.linalg.cholesky(expected), np.log(table["y"]).to_numpy().reshape(-1, 4).T)
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(4), atol=4 * np.sqrt(2 / 4000))


def test_history_and_the_outcome_act_on_what_follows():
    stated = {
        "longitudinal[Intercept]": 1,
        "longitudinal[visit_count(1)]": 0.5,
        "longitudinal[arm[T.b]]": -2,
        "residual_sd": 1,
    }
    stated |= {"visits[y]": -0.4, "visits[dose]": 0.3, "visits_log_rate": 1, "frailty_sd": 0}
    covariates = {
        "arm": {"levels": {"a": 1, "b": 3}},
        "dose": {"distribution": "Normal", "loc": 0, "scale": 1, "each_visit": True},
    }
    cohort = {"subjects": 2000, "follow_up": 2, "covariates": covariates, "parameters": stated}
    spec = make_spec(
        ["visit_count(1)", "arm"], ["y", "dose"], {"intercept": False}, association="none", simulation=cohort
    )
    spec = tj.Spec(**dict(spec) | {"visits": {"covariates": ["y", "dose"], "hazard": "exponential"}})
    table = with_gaps(tj.simulate(spec))
    counts = table.groupby("id")["time"].transform(lambda t: np.arange(len(t)) - np.searchsorted(t, t - 1))
    assert stats.kstest(table["y"] - 1 - 0.5 * counts + 2 * table["arm"].eq("b"), "norm").pvalue > 1e-3
    exposure = table["gap"].fillna(table["end"] - table["time"]) * np.exp(1 - 0.4 * table["y"] + 0.3 * table["dose"])
    for weight in (1, table["y"], table["dose"]):  # the score of the exponential likelihood
        assert_mean(weight * (table["gap"].notna() - exposure), 0)
    assert "2,000 subjects" in tj.check(spec, table)


def test_values_and_subjects_can_come_from_a_fit(example_fit):
    table, real = tj.simulate(example_fit, 2, subjects=2000), pd.read_csv(PAPER / "cohort.csv")
    assert len(table) / 2000 == pytest.approx(len(real) / 100, rel=0.1)
    assert table["fev1"].mean() == pytest.approx(real["fev1"].mean(), abs=0.7)
    assert np.ptp((table["age"] - table["time"])[table["id"] == 1]) < 1e-9
    assert "2,000 subjects" in tj.check(example_fit.spec, table)


def test_a_fit_to_dates_simulates_dates():
    frame = small_frame(30)
    frame = frame.assign(
        **{x: pd.Timestamp("2015-01-01") + pd.to_timedelta(frame[x] * 365.25, "D") for x in ("time", "end")}
    )
    model = tj.compile_model(make_spec(["time", "sex"], ["sex"]), frame)
    table = tj.simulate(fit_at(model, random_values(model, np.random.default_rng(0), 0.3), 2))
    assert table["time"].between(pd.Timestamp("2014-01-01"), table["end"]).all()
    assert (table.groupby("id")["time"].first() < frame["time"].min()).all()  # no one keeps a real date
    assert "30 subjects" in tj.check(model.blueprint.spec, table)


def test_levels_that_are_numbers_keep_their_values():
    stated = {"longitudinal[Intercept]": 0, "longitudinal[dose]": 1, "residual_sd": 0}
    cohort = {
        "subjects": 20,
        "follow_up": 2,
        "gap": 1,
        "covariates": {"dose": {"levels": {"10": 1, "25": 1}}},
        "parameters": stated,
    }
    table = tj.simulate(make_spec(["dose"], None, {"intercept": False}, simulation=cohort))
    np.testing.assert_allclose(table["y"], table["dose"].astype(float))


def test_reported_parameters_go_back_to_the_variables():
    spec = make_spec(["age"], ["age"], {"slopes": ["age", "time"]}, association=["log_hazard_ratio", {"by": "sex"}])
    model = tj.compile_model(spec, small_frame())
    values = random_values(model, np.random.default_rng(0), 0.5)
    for name, x in model.blueprint.unreport(model.blueprint.report(values)).items():
        np.testing.assert_allclose(x, values.pop(name))
    assert not values


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"simulation.parameters.visits[age]": 5}, "runs away"),
        ({"simulation.parameters.frailty_sd": None}, "no value for frailty_sd"),
        ({"simulation.parameters.frailty": 1}, "Did you mean 'frailty_sd'"),
        ({"simulation.parameters.process_sd": -1}, "process_sd cannot be negative"),
        ({"simulation.parameters.association_at_mean": 1}, "not both"),
        ({"simulation.covariates.age": None}, "no column 'age'"),
        ({"simulation.covariates.age.lo": 1}, "Did you mean 'low'"),
        ({"simulation.follow_up": 0}, "above zero"),
        ({"data.follow_up_end": 6}, "must end at"),
        ({"simulation": None}, "this section is needed"),
        ({"longitudinal.outcome": "I(fev1 / age)"}, "must be a column"),
    ],
)
def test_what_cannot_be_simulated_says_why(changes, message):
    with pytest.raises(tj.SpecError, match=message):
        paper(50, changes=changes)
