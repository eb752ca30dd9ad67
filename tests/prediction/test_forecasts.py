"""Forecasts against dense Gaussian conditioning, with a brute-force integral over the frailty."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import oracle
import tfp_joint as tj
from support import fit_at, make_spec
from terminal_oracle import mild_values, mortal_frame

QUICK = [("exponential", "hazard_ratio"), ("integrated_brownian", "frailty_slope"), (None, None)]
EVERY = [(process, link) for process in oracle.KERNELS for link in oracle.LINKS]


def mixture(subject, rows):
    """The frailties and their masses; and for each, the mean of the trajectory at the rows, and its covariance."""
    seen, size = subject.seen, len(subject.seen)
    joint = subject.covariance(pd.concat([seen, rows]))
    gain = np.linalg.solve(joint[:size, :size], joint[:size, size:])
    covariance = joint[size:, size:] - joint[size:, :size] @ gain - subject.p["residual_sd"] ** 2 * np.eye(len(rows))
    standard = np.linspace(-8, 8, 2001)
    u = standard * subject.p.get("frailty_sd", 0)
    mass = special.softmax((subject.log_gaps()(u) + subject.log_outcomes(seen)(u) if u.any() else 0) - standard**2 / 2)
    means = oracle.powers(u) @ (subject.mean(rows) + (np.outer([1, 0, 0], seen["y"]) - subject.mean(seen)) @ gain)
    return u, mass, means, covariance


def setting(process, link, outcome="y"):
    frame, w = mortal_frame(late=True), link and ["age", "dose"]
    spec = make_spec(["age", "dose"], w, {"process": process, "slopes": ["time"]}, association=link, outcome=outcome)
    data = frame.assign(y=np.exp(frame["y"] / 10)) if outcome != "y" else frame
    model = tj.compile_model(spec, data)
    values, links = mild_values(model), {link: lambda p, _: p["association"]}
    p = model.blueprint.report(values)
    subjects = {
        s: oracle.Subject(x, p, ["age", "dose"], w, ["time"], process=process, links=links)
        for s, x in frame.groupby("id")
    }
    return fit_at(model, values, 256), data, subjects


def held(subject, times):
    last = subject.rows.iloc[[-1] * len(times)]
    return last.assign(time=times, age=last["age"] + times - last["time"])


@pytest.mark.parametrize(
    ("process", "link"), [*QUICK, *(pytest.param(*x, marks=pytest.mark.slow) for x in EVERY if x not in QUICK)]
)
def test_forecasts_equal_dense_conditioning(process, link):
    fit, frame, subjects = setting(process, link)
    forecast = fit.predict(frame, horizon=2, threshold=48, decline=0.4)
    for name, subject in subjects.items():
        ours, p, now = forecast[forecast["subject"] == name], subject.p, subject.rows["end"].iloc[0]
        np.testing.assert_allclose(ours["time"], now + np.arange(1, 21) / 10)
        u, mass, means, covariance = mixture(subject, held(subject, np.r_[now, ours["time"]]))
        for prefix, noise in (("", p["residual_sd"] ** 2), ("trajectory_", 0)):
            centres, sds = means[:, 1:], np.sqrt(np.diag(covariance)[1:] + noise)
            mean = mass @ centres
            sd = np.sqrt(sds**2 + mass @ (centres - mean) ** 2)
            np.testing.assert_allclose(ours[f"{prefix}mean"], mean, rtol=0, atol=1e-4)
            np.testing.assert_allclose(ours[f"{prefix}sd"], sd, rtol=1e-4)
            for level in (2.5, 97.5):
                np.testing.assert_allclose(
                    mass @ stats.norm.cdf(ours[f"{prefix}q{level}"], centres, sds), level / 100, atol=0.002
                )
            np.testing.assert_allclose(ours[f"{prefix}p_below"], mass @ stats.norm.cdf(48, centres, sds), atol=0.004)
        spread = np.sqrt(np.diag(covariance)[1:] + covariance[0, 0] - 2 * covariance[0, 1:])
        falls = stats.norm.cdf(-0.4 * (ours["time"] - now), means[:, 1:] - means[:, :1], spread)
        np.testing.assert_allclose(ours["p_decline"], mass @ falls, atol=0.004)
        if link:
            last = subject.rows.iloc[-1:]
            rate, since = np.exp(p["visits_log_rate"] + subject.linear_predictor(last) + u), last["time"].iloc[0]

            def came(t, rate=rate, since=since, mass=mass, now=now, shape=p["visits_shape"]):
                return mass @ -np.expm1(-rate * ((t - since) ** shape - (now - since) ** shape))

            np.testing.assert_allclose(ours["p_visit"], [came(t) for t in ours["time"]], atol=0.003)
            quantiles = forecast.subjects.loc[name, ["next_visit_q2.5", "next_visit_median", "next_visit_q97.5"]]
            np.testing.assert_allclose([came(t) for t in quantiles], [0.025, 0.5, 0.975], atol=0.003)


def test_a_time_among_the_visits_or_exactly_on_one_is_smoothed():
    fit, frame, subjects = setting(*QUICK[0])
    rows = subjects["s6"].rows
    at = pd.concat([rows, rows.assign(time=rows["time"] + 0.05, age=rows["age"] + 0.05)]).sample(frac=1, random_state=0)
    mean, variance, *_ = oracle.conditional_moments(subjects["s6"], at)
    ours = fit.predict(frame, at=at[["id", "time"]])
    np.testing.assert_array_equal(ours["time"], at["time"])
    np.testing.assert_allclose(ours[["trajectory_mean", "trajectory_sd"]], np.c_[mean, np.sqrt(variance)], atol=1e-4)


def test_a_transform_is_undone():
    fit, frame, subjects = setting(*QUICK[0], outcome="I(10 * log(y))")
    ours = fit.predict(frame[frame["id"] == "s4"], horizon=2, original_scale=True, threshold=110, decline=5).iloc[-1]
    subject = subjects["s4"]
    _, mass, means, covariance = mixture(subject, held(subject, subject.rows["end"].iloc[0] + np.array([0, 2])))
    random, size = np.random.default_rng(0), 2_000_000
    paths = means[random.choice(len(mass), size, p=mass)] + random.multivariate_normal([0, 0], covariance, size)
    y, paths = np.exp((paths[:, 1] + random.normal(0, subject.p["residual_sd"], size)) / 10), np.exp(paths / 10)
    expected = [y.mean(), y.std(), *np.quantile(y, [0.025, 0.5, 0.975]), paths[:, 1].mean()]
    np.testing.assert_allclose(
        ours[["mean", "sd", "q2.5", "q50", "q97.5", "trajectory_mean"]].astype(float), expected, rtol=0.006
    )
    assert ours["p_below"] == pytest.approx((y < 110).mean(), abs=0.004)
    assert ours["p_decline"] == pytest.approx((np.diff(paths) < -10).mean(), abs=0.004)


def test_heavy_tails_discount_an_outlier_as_bayes_rule_does():
    frame = mortal_frame()
    frame.loc[frame.index[frame["id"] == "s6"][2], "y"] += 12
    model = tj.compile_model(make_spec(["age"], None, residual="student_t"), frame)
    values = mild_values(model)
    fit, p = fit_at(model, values, 1000), model.blueprint.report(values)
    forecast, rows, b = fit.predict(frame, horizon=1), fit.assessment.rows, np.linspace(-15, 15, 3001)
    for index, name in enumerate(model.subjects):
        seen, ours = frame[frame["id"] == name].dropna(), forecast[forecast["subject"] == name].iloc[-1]
        residual = (seen["y"] - p["longitudinal"][0] - p["longitudinal"][1] * seen["age"]).to_numpy()
        each = stats.t.logpdf(residual[:, None], p["residual_df"], b, p["residual_sd"])
        joint = each.sum(0) + special.log_softmax(-((b / p["random_sd"]) ** 2) / 2)
        assert fit.assessment.subjects["elpd_loo"][name] == pytest.approx(special.logsumexp(joint), abs=0.1)
        own = rows["log_cpo"][model.blueprint.cohort.subject == index].dropna()
        np.testing.assert_allclose(own, special.logsumexp(joint) - special.logsumexp(joint - each, 1), atol=0.05)

        last = frame[frame["id"] == name].iloc[-1]
        centres, mass = p["longitudinal"] @ [1, last["age"] + ours["time"] - last["time"]] + b, special.softmax(joint)
        assert ours["mean"] == pytest.approx(mass @ centres, abs=0.1)
        upper = optimize.brentq(
            lambda x, m=mass, c=centres: m @ stats.t.cdf(x, p["residual_df"], c, p["residual_sd"]) - 0.975, 0, 99
        )
        assert ours["q97.5"] == pytest.approx(upper, abs=0.2)
