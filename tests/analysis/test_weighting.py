"""The weighted GEE, against statsmodels' own GEE, a brute-force Cox model and a published fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize

import tfp_joint as tj
from support import SHARED, make_spec, needs_shared, small_frame


def test_it_equals_brute_force():
    frame = small_frame(40)
    frame["time"] += np.random.default_rng(0).uniform(0, 0.005, len(frame))  # so that there are no ties
    found = tj.weighted_gee(make_spec(["age", "sex"], ["age"]), frame).estimates
    following = frame.groupby("id")["time"].shift(-1)
    start, stop, event = frame["time"].to_numpy(), following.fillna(frame["end"]).to_numpy(), following.notna()
    x, at_risk = frame[["age", "y"]].to_numpy(), (start < stop[event, None]) & (stop >= stop[event, None])

    def solve(weight):
        def score(rates):
            ratio = at_risk * weight * np.exp((x - x.mean(0)) @ rates)
            return weight[event] @ (x[event] - ratio @ x / ratio.sum(1)[:, None])

        return optimize.root(score, [0, 0], tol=1e-12).x

    rates = solve(np.ones(len(x)))
    # The robust variance is that of the infinitesimal jackknife over subjects.
    influence = [(solve(1 + 1e-4 * (frame["id"] == s).to_numpy()) - rates) / 1e-4 for s in frame["id"].unique()]
    visits = found.loc[["visits[age]", "visits[last outcome]"]]
    np.testing.assert_allclose(visits[["mean", "sd"]], np.c_[rates, np.linalg.norm(influence, axis=0)], rtol=1e-3)

    weights = np.exp(-pd.Series((x - x.mean(0)) @ rates).groupby(frame["id"]).shift().fillna(0))
    design = np.c_[np.ones(len(x)), frame["age"], frame["sex"] == "male"]
    gee = sm.GEE(frame["y"], design, frame["id"], weights=weights).fit()
    ours = found.loc[[f"longitudinal[{x}]" for x in ("Intercept", "age", "sex[T.male]")]]
    np.testing.assert_allclose(ours[["mean", "sd"]], np.c_[gee.params, gee.bse], rtol=1e-4)
    assert found.loc["total[age]", "mean"] == pytest.approx(gee.params.iloc[1], rel=1e-4)


def test_it_needs_a_visit_model():
    with pytest.raises(tj.SpecError, match="weighting needs this submodel"):
        tj.weighted_gee(make_spec(w=None), small_frame())


@needs_shared
def test_phenobarb_hazard_ratios_match_irreglong():
    doses = pd.read_csv(SHARED / "data" / "phenobarb.csv")
    entry = doses.drop_duplicates("Subject").assign(time=0, conc=np.nan)
    frame = pd.concat([entry, doses.query("conc.notna() and time < 384")])
    last = frame["conc"].fillna(0)
    frame = frame.assign(low=last.between(0.1, 20), middle=last.between(20.01, 30), high=last > 30)
    spec = make_spec(["time"], ["low", "middle", "high"], None, {"subject": "Subject", "follow_up_end": 384}, "conc")
    found = tj.weighted_gee(spec, frame, last_outcome=False).estimates
    np.testing.assert_allclose(found["mean"][-3:], [-2.275, -2.673, -3.000], atol=1e-3)
