"""The criteria, against ArviZ and against real refits; and comparisons."""

import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import tfp_joint as tj
from support import PAPER, SHARED, fit_at, make_spec, needs_shared, random_values, run_cli, small_frame
from tfp_joint.model.layout import Table, arrange_in_line


def as_arviz(log_likelihood):
    return arviz_base.from_dict(
        {"posterior": {"x": np.zeros((1, len(log_likelihood)))}, "log_likelihood": {"y": log_likelihood[None]}}
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_criteria_agree_with_arviz_and_their_definitions(example_fit):
    posterior, found = example_fit.posterior, example_fit.criteria()
    layout, y = arrange_in_line(posterior.blueprint, Table.of(posterior.cohort)), posterior.cohort.outcome
    answers = list(posterior.condition(layout, example_fit.assessment.draws, lambda _, answer: answer))

    def gathered(name, places):
        return np.stack([getattr(x, name) for x in answers], 1)[:, *places]

    trajectory, leave_out = (gathered(name, layout.row_places) for name in ("trajectory", "leave_out"))
    by_subject = arviz_stats.loo(as_arviz(gathered("log_outcomes", layout.subject_places)), reff=1, pointwise=True)
    assert found["elpd_loo"] == pytest.approx(by_subject.elpd)
    assert found["elpd_loo_se"] == pytest.approx(100 * stats.sem(by_subject.elpd_i))
    np.testing.assert_allclose(example_fit.assessment.subjects["pareto_k"], by_subject.pareto_k)
    assert found["elpd_loo_visit"] == pytest.approx(arviz_stats.loo(as_arviz(leave_out), reff=1).elpd)
    assert found["lpml"] == pytest.approx(np.log(stats.hmean(np.exp(leave_out))).sum())

    sd = posterior.values(len(trajectory))["residual_sd"]
    each = stats.norm.logpdf(y, trajectory, sd[:, None])
    with pytest.warns(UserWarning):  # ArviZ 1 has no WAIC, but its LOO gives the same lppd
        conditional = arviz_stats.loo(as_arviz(each), reff=1)
    assert found["waic"] == pytest.approx(-2 * (conditional.elpd + conditional.p - each.var(0).sum()))
    assert found["dic"] == pytest.approx(
        -4 * each.sum(1).mean() + 2 * stats.norm.logpdf(y, trajectory.mean(0), sd.mean()).sum()
    )
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((y - trajectory.mean(0)) ** 2)))
    assert found["mad"] == pytest.approx(np.abs(y - trajectory.mean(0)).mean())


@pytest.mark.slow
def test_loo_by_subject_agrees_with_refits():
    frame = pd.read_csv(PAPER / "cohort.csv").query("id <= 25").rename(columns={"fev1": "y"})
    spec = make_spec(["age", "gender"], ["age"], {"process": "exponential"}, sampler={"draws": 1000})
    found = tj.fit(spec, frame).assessment.subjects
    for name in range(1, 7):
        hidden = frame.assign(y=frame["y"].where(frame["id"] != name))
        refit, whole = tj.fit(spec, hidden), tj.compile_model(spec, frame)
        draws = {
            key: x.to_numpy()[:, ::8].reshape(-1, *x.shape[2:])
            for key, x in refit.datatree["centred_posterior"].items()
        }
        part = tj.compile_model(spec, hidden)
        gaps = part.log_likelihood(draws)[:, part.subjects.index(str(name))]
        draws["intercept_at_mean"] = draws["intercept_at_mean"] + draws["longitudinal"] @ (
            whole.blueprint.fixed_mean - part.blueprint.fixed_mean
        )
        exact = special.logsumexp(
            whole.log_likelihood(draws)[:, whole.subjects.index(str(name))] - gaps, b=1 / len(gaps)
        )
        print(name, exact, found.loc[str(name)].to_dict())
        assert found.loc[str(name), "elpd_loo"] == pytest.approx(exact, abs=0.25)


def test_criteria_are_declined_where_the_outcome_drives_the_visits():
    model = tj.compile_model(make_spec(w=["y"], association="none"), small_frame())
    values = random_values(model, np.random.default_rng(0), 0.5)
    assert list(fit_at(model, values, 30).criteria().dropna().index) == ["rmse", "mad"]


def test_different_rows_or_outcomes_are_refused_before_fitting(example_fit):
    for change, message in (
        ("data.where=time > 0", "different rows"),
        ("longitudinal.outcome=log(fev1)", "different outcomes"),
    ):
        with pytest.raises(tj.DataError, match=message):
            tj.compare({"joint": example_fit, "other": tj.load_spec(PAPER / "GP_null.yaml", [change])})


def test_no_winner_inside_the_noise_and_none_that_failed(example_fit):
    failed = example_fit.datatree.copy(deep=True)
    failed["sample_stats"]["diverging"][0, 0] = True
    broken = tj.Fit(failed)
    broken.assessment = example_fit.assessment
    result = tj.compare({"a": example_fit, "b": example_fit, "c": broken})
    assert result.findings[0].startswith("No clear winner: a, b predict")
    assert "Did NOT converge, so do not rely on them: c." in str(result)


def test_the_grid_is_the_papers_nine_models():
    for name, spec in tj.paper_grid(PAPER / "GP_JM.yaml").items():
        assert spec == tj.load_spec(PAPER / f"{name}.yaml", ["data.follow_up_end=end"])
    prior = "priors.process_sd={distribution: HalfNormal, scale: 3}"
    grid = tj.paper_grid(tj.load_spec(PAPER / "GP_JM.yaml", [prior]))
    assert [name for name, spec in grid.items() if spec.priors] == ["GP_null", "GP_nvisit", "GP_JM"]


@needs_shared
@pytest.mark.slow
def test_the_grid_ranks_the_true_model_first(tmp_path):
    data = ["--data", SHARED / "data" / "paper_dense.csv", "--set=longitudinal.outcome=y"]
    result = run_cli("compare", PAPER / "GP_JM.yaml", "--grid", *data, cwd=tmp_path)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert pd.read_csv(tmp_path / "comparison" / "comparison.csv")["model"][0] == "GP_JM"
    estimates = pd.read_csv(tmp_path / "comparison" / "estimates.csv", index_col=["model", "parameter"])
    total = estimates.loc["GP_JM", "total[age]"]
    assert abs(total["mean"] - estimates.loc[("GP_null", "longitudinal[age]"), "mean"]) < total["sd"]
