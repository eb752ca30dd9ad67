"""Forecasts from tables as people have them, and what is said when one will not do."""

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from support import PAPER, ROOT, fit_at, make_spec, run_cli, small_frame
from terminal_oracle import mild_values

NUMBERS = ["time", "mean", "q2.5", "q97.5", "trajectory_sd", "p_visit"]


@pytest.fixture(scope="module")
def frame():
    frame = small_frame(30)
    return frame.assign(dose=np.arange(len(frame)) % 3 * 1.0)


@pytest.fixture(scope="module")
def fit(frame):
    spec = make_spec(["cr(age, df=3)", "sex", "scale(dose)"], ["age", "sex"], {"process": "exponential"})
    model = tj.compile_model(spec, frame)
    return fit_at(model, mild_values(model) | {"intercept_at_mean": np.array(72.0)}, 256)


@pytest.fixture(scope="module")
def everyone(fit, frame):
    return fit.predict(frame, horizon=2)


def assert_same(found, expected):
    np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS], rtol=1e-5)


@pytest.mark.parametrize("who", ["P00", "P07"])
def test_one_subject_alone_gets_what_it_gets_among_others(fit, frame, everyone, who):
    """Alone, its factor has one level, and its own knots and centring would be others."""
    assert_same(fit.predict(frame[frame["id"] == who], horizon=2), everyone[everyone["subject"] == who])


def test_rows_may_come_in_any_order_or_from_the_fit(fit, frame, everyone):
    assert_same(fit.predict(frame.sample(frac=1, random_state=0), horizon=2), everyone)
    assert_same(fit.predict(horizon=2), everyone)


def test_batches_of_subjects_change_nothing(fit, frame, everyone, monkeypatch):
    monkeypatch.setattr("tfp_joint.prediction.engine.BATCH_ROWS", 200)
    assert_same(fit.predict(frame, horizon=2), everyone)


def test_it_says_what_moves_and_what_is_held(everyone):
    assert {"Moving with time: age.", "Held as last seen: sex, dose."} <= set(everyone.notes)


def test_time_without_a_visit_is_evidence(fit, frame):
    own, at = frame[frame["id"] == "P00"], pd.DataFrame({"id": ["P00"], "time": [8.0]})
    soon, late = (fit.predict(own, at=at, now=x)["mean"][0] for x in ("last_visit", 7))
    assert (late - soon) * fit.datatree["posterior"]["association"].mean() < -0.01


def test_rows_after_now_are_not_used(fit, frame):
    assert_same(fit.predict(frame, horizon=1, now=1), fit.predict(frame[frame["time"] <= 1].assign(end=1), horizon=1))


def test_a_subject_with_one_measurement_or_none(fit, frame):
    visit = frame.iloc[:1].assign(end=0.0)
    one, none = (fit.predict(x, horizon=1) for x in (visit, visit.assign(y=np.nan)))
    assert (one["sd"] < none["sd"]).all()
    at = visit.iloc[[0, 0]].assign(id="new", time=[0, 1], age=visit["age"][0] + np.arange(2)).drop(columns=["y", "end"])
    unknown = fit.predict(frame, at=at)
    assert_same(unknown.iloc[1:], none.iloc[-1:])
    assert any("1 subject with no history" in x for x in unknown.notes)


def test_covariates_in_the_rows_to_predict_are_used(fit, frame):
    at = pd.DataFrame({"id": "P00", "time": 5.0, "dose": [0, 2]})
    slope = fit.datatree["posterior"]["longitudinal"].sel(longitudinal_term="scale(dose)").mean().item()
    assert np.diff(fit.predict(frame, at=at)["mean"]) == pytest.approx(2 * slope / frame["dose"].std(), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x.assign(sex="other"), {}, "other"),
        (lambda x: x.drop(columns="dose"), {}, "dose"),
        (lambda x: x.drop(columns="y"), {}, "'y'"),
        (lambda x: x.drop(columns="end"), {}, "Give `now`"),
        (lambda x: x.assign(age=np.nan), {}, "age"),
        (lambda x: x.assign(time=x["time"] * 365, end=x["end"] * 365), {}, "far outside the fitted range"),
        (lambda x: x.iloc[:0], {}, "no rows"),
        (lambda x: x, {"horizon": -1}, "above zero"),
        (lambda x: x, {"horizon": None}, "either a horizon"),
        (lambda x: x, {"now": "soon"}, "not 'soon'"),
        (lambda x: x, {"threshold": np.nan}, "finite"),
        (lambda x: x, {"overrides": ["visits.hazard=gamma"]}, "The model is fitted"),
        (lambda x: x, {"horizon": None, "at": pd.DataFrame({"id": ["P00"]})}, "no column 'time'"),
        (lambda x: x, {"horizon": None, "at": pd.DataFrame({"id": ["P99"], "time": [1]})}, "age"),
    ],
)
def test_a_fault_is_named(fit, frame, change, options, message):
    with pytest.raises(tj.JointModelError, match=message):
        fit.predict(change(frame), **{"horizon": 1} | options)


def test_a_far_horizon_is_warned_of(fit, frame, everyone):
    assert not any("outside" in x for x in everyone.warnings)
    assert "far outside the fitted range" in fit.predict(frame.iloc[:1], horizon=10).warnings[0]


def test_dates_two_tables_and_age_as_the_time_scale():
    registry = ROOT / "specs" / "registry"
    model = tj.compile_model(registry / "model.yaml")
    fit = fit_at(model, mild_values(model), 256)
    forecast = fit.predict(registry / "encounters.csv", horizon=1, now="2016-01-01")
    own = forecast[forecast["subject"] == "00002"]
    born = pd.read_csv(registry / "patients.csv", sep=";", dtype=str).set_index("Patient ID")["Date of birth"]["00002"]
    age = (pd.Timestamp("2016-01-01") - pd.to_datetime(born, dayfirst=True)).days / 365.25
    assert own["time"].iloc[-1] == pytest.approx(age + 1)
    assert own["date"].iloc[-1] == pd.Timestamp("2016-12-31 06:00")
    at = pd.DataFrame({"Patient ID": ["00002"], "Visit date": own["date"].iloc[-1:]})
    assert_same(fit.predict(registry / "encounters.csv", at=at, now="2016-01-01"), own.iloc[-1:])


def test_the_commands_write_tables_and_plots(example_fit, tmp_path):
    example_fit.save(tmp_path / "fit")
    frame = pd.read_csv(PAPER / "cohort.csv").query("id <= 2").replace({"id": {1: "=1+1", 2: "../b"}})
    frame.to_csv(tmp_path / "new.csv", index=False)
    arguments = "predict", "fit", "--data", "new.csv", "--horizon", 2, "--out", "out.csv"
    assert run_cli(*arguments, "--plots", "plots", cwd=tmp_path).returncode == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table)[:5] == ["subject", "time", "mean", "q2.5", "q97.5"]
    assert set(table["subject"]) == {"'=1+1", "../b"}
    assert_same(table, example_fit.predict(frame, horizon=2))
    assert sorted(x.name for x in (tmp_path / "plots").iterdir()) == ["1_.._b.png", "2__1_1.png"]
    assert "next_visit_median" in (tmp_path / "out_subjects.csv").read_text()
    assert "--force" in run_cli(*arguments, cwd=tmp_path, tensorflow=False).stderr
    assert run_cli(*arguments[:-1], "new.csv", "--force", cwd=tmp_path, tensorflow=False).returncode == 2

    result = run_cli("validate", "fit", "--data", "new.csv", "--landmark", 2, "--out", "scores.csv", cwd=tmp_path)
    assert result.returncode == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["rmse"], example_fit.validate(frame, 2)["rmse"])


@pytest.mark.parametrize(("known", "asked"), [("7", "7.0"), ("007", "7"), ("P7", "p7")])
def test_an_id_spelled_another_way_is_not_taken_for_a_new_subject(fit, frame, known, asked):
    own = frame[frame["id"] == "P00"]
    with pytest.raises(tj.DataError, match=f"'{asked}' for '{known}'"):
        fit.predict(own.assign(id=known), at=own.assign(id=asked))
