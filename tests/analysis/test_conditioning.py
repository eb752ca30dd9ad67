"""Leave-one-out densities and latent effects, against dense matrices and a brute-force frailty integral."""

import numpy as np
import pytest

import oracle
import tfp_joint as tj
from support import awkward_frame, fit_at, make_spec, random_values
from tfp_joint.analysis.assessment import assess

DRAWS = 4000


@pytest.mark.parametrize(
    ("process", "link", "slopes"),
    [
        ("exponential", "hazard_ratio", []),
        (None, None, ["age"]),
        pytest.param("matern52", "log_hazard_ratio", ["age"], marks=pytest.mark.slow),
        pytest.param("squared_exponential", "frailty_slope", [], marks=pytest.mark.slow),
        pytest.param("integrated_brownian", "exp_frailty", ["age"], marks=pytest.mark.slow),
    ],
)
def test_conditioning_equals_dense_algebra(process, link, slopes):
    random = np.random.default_rng(3)
    frame = awkward_frame(random, (1, 2, 2, 3, 5, 9, 14), 0.7)
    w, links = (["age", "dose"], {link: lambda p, _: p["association"]}) if link else (None, None)
    model = tj.compile_model(make_spec(["age"], w, {"process": process, "slopes": slopes}, association=link), frame)
    values = random_values(model, random, 0.7)
    fit, p = fit_at(model, values, DRAWS), model.blueprint.report(values)
    found, cohort = assess(fit.posterior, draws=DRAWS), fit.posterior.cohort
    for index, name in enumerate(cohort.ids):
        own = cohort.subject == index
        subject = oracle.Subject(frame[frame["id"] == name], p, ["age"], w, slopes, process=process, links=links)
        whole = subject.log_likelihood()
        assert found.subjects["elpd_loo"][name] == pytest.approx(
            whole - subject.log_likelihood(subject.seen[:0]), abs=1e-4
        )
        expected = {y: whole - subject.log_likelihood(subject.seen[subject.seen["y"] != y]) for y in subject.seen["y"]}
        ours = found.rows["log_cpo"][own & cohort.measured]
        np.testing.assert_allclose(ours, [expected[y] for y in cohort.outcome[own & cohort.measured]], atol=1e-4)

        at = subject.rows.drop_duplicates("time").set_index("time", drop=False).loc[cohort.time[own]]
        mean, variance, u_mean, u_variance = oracle.conditional_moments(subject, at)
        assert (np.abs(found.rows["mean"][own] - mean) < 4.5 * np.sqrt(variance / DRAWS)).all()
        np.testing.assert_allclose(found.rows["sd"][own], np.sqrt(variance), rtol=0.07)
        effects = found.effects[found.effects["subject"] == name].set_index("effect")
        if link:
            assert effects.loc["frailty", "mean"] == pytest.approx(u_mean, abs=4.5 * np.sqrt(u_variance / DRAWS))
            assert effects.loc["frailty", "sd"] == pytest.approx(np.sqrt(u_variance), rel=0.07)
        else:  # the best linear unbiased predictors, at an age of zero
            seen, (a, b), (r,) = subject.seen, p["random_sd"], p["random_corr"]
            cross = np.array([[a * a, r * a * b], [r * a * b, b * b]]) @ np.array([np.ones(len(seen)), seen["age"]])
            best = cross @ np.linalg.solve(subject.covariance(seen), seen["y"] - subject.mean(seen)[0])
            assert (np.abs(effects["mean"] - best) < 4.5 * effects["sd"] / np.sqrt(DRAWS)).all()
