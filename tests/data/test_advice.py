"""Mistakes that fit cleanly and mislead."""

import pandas as pd
import pytest

import tfp_joint as tj
from support import PAPER


def warnings(*overrides, frame=None):
    return [
        line
        for line in tj.check(tj.load_spec(PAPER / "Slope_JM.yaml", overrides), frame).splitlines()
        if "Warning" in line
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.follow_up_end=6", "The last gap"),
        ("longitudinal.random_effects.slopes=[time]", "'time' has a random slope but no fixed effect"),
        ("longitudinal.covariates=[age, visit_count(365)]", "longer than any subject's follow-up"),
    ],
)
def test_each_is_pointed_out(override, message):
    (found,) = warnings(override)
    assert message in found


@pytest.mark.parametrize("covariates", ["[I(age - 8)]", '["age:C(gender)"]', "[bs(age, df=4), visit_count(1)]"])
def test_a_fixed_effect_under_another_name_counts(covariates):
    assert warnings(f"longitudinal.covariates={covariates}") == []


def test_history_that_a_filter_hides():
    (found,) = warnings("longitudinal.covariates=[age, ever(time > 2)]", "data.where=time > 1")
    assert "ever(time > 2) cannot see the values" in found


def test_a_window_in_years_on_a_scale_of_days():
    frame = pd.read_csv(PAPER / "cohort.csv").assign(time=lambda f: f["time"] * 365, end=5 * 365)
    (found,) = warnings("visits.covariates=[visit_count(7)]", frame=frame)
    assert "far shorter than the median gap" in found
    with pytest.raises(tj.DataError, match="in the units of time"):
        warnings("visits.covariates=[visit_count(0.001)]", frame=frame)
