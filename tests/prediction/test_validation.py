"""Forecasts for simulated subjects that the fit has not seen."""

import numpy as np
import pytest

import tfp_joint as tj
from support import PAPER


@pytest.fixture(scope="module")
def held_out():
    table = tj.simulate(PAPER / "simulation.yaml", 2, subjects=600)
    return table.assign(id=table["id"] + 1000)


def test_95_percent_intervals_cover_93_to_97(example_fit, held_out):
    scores = example_fit.validate(held_out, landmark=2, horizon=3)
    print(scores)
    whole, rows = scores.iloc[-1], scores.rows
    assert 0.93 <= whole["coverage"] <= 0.97
    assert whole["rmse"] < whole["rmse_last_value"]
    assert whole["measurements"] == scores["measurements"][:-1].sum() == (held_out["time"] > 2).sum()
    assert whole["rmse"] == pytest.approx(np.sqrt(np.mean((rows["mean"] - rows["outcome"]) ** 2)))
    assert scores.warnings == []


def test_nothing_after_the_landmark_reaches_the_forecast(example_fit, held_out):
    some = held_out[held_out["id"] < 1006]
    ours = example_fit.validate(some, landmark=2).rows
    at = some.loc[some["time"] > 2, ["id", "time"]]
    expected = example_fit.predict(some[some["time"] <= 2].assign(end=2), at=at)
    np.testing.assert_allclose(ours[["mean", "q2.5"]], expected[["mean", "q2.5"]], rtol=1e-6)


def test_the_next_visit_comes_when_forecast(example_fit, held_out):
    quantiles = example_fit.predict(held_out, horizon=1, now=2).subjects.set_index("subject")
    came = held_out[held_out["time"] > 2].groupby("id")["time"].min()
    for name, level in (("q2.5", 0.025), ("median", 0.5), ("q97.5", 0.975)):
        share = (came < quantiles.loc[came.index, f"next_visit_{name}"]).mean()
        assert share == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / len(came)))


def test_fitted_subjects_are_pointed_out(example_fit):
    assert "flatter" in example_fit.validate(PAPER / "cohort.csv", 4.5).warnings[0]
    with pytest.raises(tj.DataError, match="No subject has both"):
        example_fit.validate(PAPER / "cohort.csv", 6)
