"""Terminal events, centres, other errors and an outcome that drives visits: simulated, and then recovered."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_joint as tj
from tfp_joint.api import fit_blueprint, make_blueprint
from tfp_joint.simulation.generator import from_spec
from tfp_joint.simulation.visits import simulate_table

OUTCOME = {"longitudinal[Intercept]": 10, "longitudinal[time]": -1, "random_sd[Intercept]": 2, "residual_sd": 1}
VISITS = {"visits_log_rate": 0.2, "visits_shape": 1.5, "frailty_sd": 0.6, "association": -1}
GAP = {"distribution": "Uniform", "low": 0.4, "high": 1.2}


def cause(prefix, link, log_rate):
    return {f"{prefix}_association": link, f"{prefix}_log_rate": log_rate, f"{prefix}_shape": 1.3}


def scenario(parameters, longitudinal=None, cohort=None, **sections):
    visits = "visits" in sections
    known = {key: x for key, x in (OUTCOME | (VISITS if visits else {}) | parameters).items() if x is not None}
    return tj.Spec(
        data={"subject": "id", "time": "time", "follow_up_end": "end" if visits else None},
        longitudinal={"outcome": "y", "covariates": ["time"], **(longitudinal or {})},
        simulation={"subjects": 150, "follow_up": 4, "gap": None if visits else GAP, "parameters": known}
        | (cohort or {}),
        sampler={"chains": 2, "warmup": 100, "draws": 250, "target_accept": 0.9},
        **sections,
    )


DEATH = {"time": "end", "event": "died"}
LATE = {"start": {"distribution": "Uniform", "low": 0, "high": 3}}
CENTRES = {"covariates": {"centre": {"levels": {f"c{i}": 1 for i in range(15)}}}}
SCENARIOS = {
    "frailty link": scenario(cause("terminal", 1, -2.3), visits={}, terminal=DEATH | {"association": "frailty"}),
    "both links": scenario(
        cause("terminal", None, -0.5)
        | {"terminal_association_current_value": -0.3, "terminal_association_frailty": 0.5},
        visits={},
        terminal=DEATH | {"association": ["current_value", "frailty"]},
    ),
    "late entry": scenario(cause("terminal", -0.4, 0), cohort=LATE, terminal=DEATH),
    "competing causes": scenario(
        cause("terminal_death", -0.4, 0.3) | cause("terminal_moved", 0.2, -4),
        terminal=[{"name": x, "time": "end", "event": f'I(status == "{x}")'} for x in ("death", "moved")],
    ),
    "centres": scenario(
        {"group_sd[centre]": 1.5, "visits_group_sd[centre]": 0.4},
        {"random_effects": {"groups": ["centre"]}},
        CENTRES,
        visits={"groups": ["centre"]},
    ),
    "heavy tails": scenario({"residual_df": 4}, {"residual": "student_t"}),
    "no error": scenario(
        {"residual_sd": None, "process_sd": 1.5, "process_length_scale": 1},
        {"residual": "none", "random_effects": {"process": "exponential"}},
    ),
    "last outcome": scenario({"visits[y]": -0.15, "visits_log_rate": 1.2}, visits={"covariates": ["y"]}),
}


def test_simulated_deaths_follow_the_stated_hazard():
    """With no link, a death after a late entry is a Weibull that is truncated there."""
    spec = scenario(cause("terminal", None, -2), cohort=LATE, terminal=DEATH | {"association": "none"})
    table = tj.simulate(spec, subjects=4000)
    assert (table["time"] <= table["end"]).all()
    first = table.groupby("id").first()
    reached, most = (np.exp(-2) * (x**1.3 - first["time"] ** 1.3) for x in (first["end"], first["time"] + 4))
    assert first["died"].sum() == pytest.approx(reached.sum(), abs=3.5 * np.sqrt(reached.sum()))
    assert stats.kstest((np.expm1(-reached) / np.expm1(-most))[first["died"] == 1], "uniform").pvalue > 0.001


def test_those_who_enter_late_are_the_survivors():
    first = (
        tj.simulate(scenario(cause("terminal", -0.4, 2), cohort=LATE, terminal=DEATH), subjects=4000)
        .groupby("id")
        .first()
    )
    b, time = np.linspace(-12, 12, 401)[:, None], first["time"].to_numpy()
    cumulative = sum(
        np.exp(2 - 0.4 * (10 - s * time + b)) * 1.3 * (s * time) ** 0.3 * time / 200 for s in np.arange(0.5, 200) / 200
    )
    mass = stats.norm.pdf(b, 0, 2) * np.exp(-cumulative)
    expected, error = ((b * mass).sum(0) / mass.sum(0)).mean(), np.sqrt(5 / len(time))
    assert expected > 5 * error
    assert (first["y"] - 10 + time).mean() == pytest.approx(expected, abs=3.5 * error)


def test_simulated_errors_have_heavy_tails():
    spec = scenario({"residual_df": 3, "random_sd[Intercept]": 0}, {"residual": "student_t"})
    table = tj.simulate(spec, subjects=1000)
    assert stats.kstest(table["y"] - 10 + table["time"], stats.t(3).cdf).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_intervals_cover_the_truth(name, replicates=20):
    spec, scores, covered = SCENARIOS[name], [], []
    generator, truth = from_spec(spec), pd.Series(spec.simulation.parameters)
    for replicate in range(replicates):
        found = fit_blueprint(make_blueprint(spec, simulate_table(generator, replicate)), roomy=True).summary()
        found = found.loc[truth.index]
        covered.append(truth.between(found["q2.5"], found["q97.5"]))
        scores.append((found["mean"] - truth) / found["sd"])
    covered, bias = pd.DataFrame(covered), pd.DataFrame(scores).mean()
    print(f"{name}: {covered.stack().mean():.3f} of {covered.size} cover; largest bias {bias.abs().max():.2f} SD")
    assert covered.stack().mean() >= 0.9
    assert covered.sum().min() >= stats.binom.ppf(0.001, replicates, 0.95), covered.sum()
    assert (bias.abs() < 3.5 / np.sqrt(replicates)).all(), bias


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_all_that_follows_a_fit_works(name, tmp_path):
    spec = SCENARIOS[name].model_copy(update={"sampler": tj.Spec.model_fields["sampler"].default})
    frame = tj.simulate(spec)
    tj.fit(spec, frame).save(tmp_path / "fit")
    fit = tj.load_fit(tmp_path / "fit")
    assert fit.diagnostics.problems == []
    assert tj.load_spec(tmp_path / "fit" / "spec.yaml") == fit.spec
    assert np.isfinite(fit.criteria()["elpd_loo"]) == (name != "last outcome")
    total = fit.effects().covariates.query("effect == 'total'").iloc[0]
    assert total["mean"] == pytest.approx(-1, abs=4 * total["sd"])
    assert "Findings" in fit.report(tmp_path / "report.html").read_text()
    assert set(tj.simulate(fit)) == set(frame)
    forecast = fit.predict(frame, horizon=1)
    assert (forecast["q2.5"] < forecast["mean"]).all()
    assert ("survival" in forecast) == bool(spec.terminal)
