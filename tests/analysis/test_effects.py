"""Effects, against closed forms."""

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from support import fit_at, make_spec, random_values, small_frame

FRAME = small_frame(30)


def fitted(x, w, frame=FRAME, **options):
    model = tj.compile_model(make_spec(x, w, **options), frame)
    values = random_values(model, np.random.default_rng(0), 0.6)
    return fit_at(model, values, 5), model.blueprint.report(values)


def over_time(values):
    """The mean over subjects of the mean over their follow-up."""
    rows = FRAME.assign(value=values).groupby("id")
    return rows.apply(lambda x: np.trapezoid(x["value"], x["time"]) / x["time"].max()).mean()


def test_the_papers_model_in_closed_form():
    fit, p = fitted(["age", "sex"], ["age", "sex"])
    (level, slope, _), (by_age, by_sex), spread = p["longitudinal"], p["visits"], np.exp(0.6**2 / 2)
    found = fit.effects()
    effects, ratio = found.covariates.set_index(["covariate", "effect"])["mean"], np.exp(by_age * FRAME["age"])
    mixed = over_time(ratio * np.exp(by_sex * FRAME["sex"].eq("male")))
    assert effects["age", "direct"] == pytest.approx(slope)
    assert effects["age", "indirect"] == pytest.approx(p["association"] * by_age * spread * mixed, rel=0.005)
    by_level = p["association"] * spread * np.expm1(by_sex) * over_time(ratio)
    assert effects["sex[T.male]", "total"] == pytest.approx(p["longitudinal"][2] + by_level, rel=0.005)

    women, rates = (x[x["group"] == "sex = female"] for x in (found.trajectories, found.rates))
    age = FRAME.groupby("id")["age"].first().to_numpy() + women[["time"]].to_numpy()
    curve = p["association"] * spread * np.exp(by_age * age).mean(1)
    np.testing.assert_allclose(women["mean"], level + slope * age.mean(1) + curve, rtol=0.002)
    np.testing.assert_allclose(rates["mean"], slope + by_age * curve, rtol=0.02)

    visits = found.visits.set_index("quantity")["mean"]
    np.testing.assert_allclose(visits[["hazard ratio of age", "hazard ratio of sex[T.male]"]], np.exp(p["visits"]))
    rate = np.exp(p["visits_log_rate"] + by_age * over_time(FRAME["age"]) + by_sex / 2)
    assert visits["median gap"] == pytest.approx((np.log(2) / rate) ** (1 / p["visits_shape"]), rel=0.005)
    difference = p["association"] * mixed * 2 * np.sinh(1.28155 * 0.6)
    assert visits["outcome of frequent attenders"] == pytest.approx(difference, rel=0.005)


def test_splines_and_interactions_give_the_average_slope():
    fit, p = fitted(["age*sex", "I(age^2)"], None, data={"reference": {"sex": "male"}})
    _, slope, women, square, cross = p["longitudinal"]
    found = fit.effects().covariates.set_index("covariate")["mean"]
    assert found["age"] == pytest.approx(slope + cross / 2 + 2 * square * over_time(FRAME["age"]), rel=0.005)
    assert found["sex[T.female]"] == pytest.approx(women + cross * over_time(FRAME["age"]), rel=0.005)
    fit, p = fitted(["bs(age, df=3)"], None)  # with no inner knot, a cubic
    cubic = np.polynomial.Polynomial.fit(
        fit.posterior.cohort.columns["age", False].values, fit.posterior.cohort.fixed.matrix @ p["longitudinal"][1:], 3
    )
    assert fit.effects().covariates["mean"][0] == pytest.approx(over_time(cubic.deriv()(FRAME["age"])), rel=0.01)


def test_a_saved_recipe_gives_the_same_designs(tmp_path):
    terms = ["bs(age, df=4):sex", "cr(time, df=3)", "poly(dose, 2)", "scale(end)", "C(arm):lag(y)", "visit_count(1)"]
    frame = small_frame(60).assign(dose=lambda f: np.sin(f["age"]).where(f.index % 7 > 0), arm=lambda f: f.index % 3)
    frame.loc[frame["time"] == 0, "dose"] = 0.1
    spec = make_spec(
        terms, ['I(sex == "male")', "previous_gap()"], data={"missing": "carry_forward", "where": "y < 77"}
    )
    frame["dose"] = frame["dose"].where(frame["y"].shift() < 77, 0.3)
    model = tj.compile_model(spec, frame)
    fit_at(model, random_values(model, np.random.default_rng(0), 0.5), 2).datatree.to_netcdf(
        tmp_path / "fit.nc", engine="h5netcdf"
    )
    posterior = tj.load_fit(tmp_path).posterior
    for key, matrix in posterior.recipe.designs(posterior.cohort.panel(0)).items():
        np.testing.assert_allclose(matrix, model.blueprint.cohort.designs[key].matrix, atol=1e-12)


def test_dates_and_groups():
    start = pd.Timestamp("2015-01-01")
    dated = FRAME.assign(**{x: start + pd.to_timedelta(FRAME[x] * 365.25, "D") for x in ("time", "end")})
    fit, p = fitted(["time", "sex"], None, dated)
    found = fit.effects(by="SEX")
    assert found.covariates.loc[0, ["contrast", "mean"]].tolist() == ["per year", pytest.approx(p["longitudinal"][1])]
    np.testing.assert_allclose(found.rates["mean"], p["longitudinal"][1], rtol=1e-4)
    with pytest.raises(tj.JointModelError, match="Did you mean 'sex'"):
        fit.effects(by="sexe")
