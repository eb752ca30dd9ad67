"""Real data, against Stan's posteriors and published fits."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import tfp_joint as tj
from support import SHARED, VARIANTS, command, make_spec, needs_shared, plain_environment, run_cli, with_variant
from tfp_joint.data import prepare_cohort
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.compiler import Model
from tfp_joint.spec import dump_spec

pytestmark = needs_shared
GP = {"process": "exponential"}


def real(name, outcome, x, w, effects=GP, more=None, **data):
    data = {"path": SHARED / "data" / f"{name}.csv", **({"follow_up_end": None} if w is None else {}), **data}
    return make_spec(x, w, effects, data, outcome, **(more or {}))


@pytest.mark.parametrize(
    ("name", "outcome", "x", "w"),
    [
        ("liver", "prothrombin", ["time", "treatment"], ["treatment"]),
        pytest.param("paper_dense", "y", ["age", "gender"], ["age", "gender"], marks=pytest.mark.slow),
        pytest.param("paper_sparse", "y", ["age", "gender"], ["age", "gender"], marks=pytest.mark.slow),
    ],
)
def test_default_fits_match_stan(name, outcome, x, w):
    fit = tj.fit(real(name, outcome, x, w))
    stan = pd.read_csv(SHARED / "baselines" / "reference" / f"{name}.csv", index_col="parameter")
    ours = fit.summary().loc[stan.index]
    distance, ratio = (ours["mean"] - stan["mean"]).abs() / stan["sd"], ours["sd"] / stan["sd"]
    print(f"{name}: means within {distance.max():.2f} SD; SD ratios {ratio.min():.2f} to {ratio.max():.2f}")
    assert fit.diagnostics.problems == []
    assert (distance < [0.5 if "_sd" in p or "length_scale" in p else 0.25 for p in stan.index]).all(), distance
    assert ratio.between(0.75, 1.25).all(), ratio


def assert_near(fit, coefficients, variances):
    """Coefficients within a quarter of a posterior SD; REML variance parameters, which are modes, within one."""
    table = fit.summary()
    distance = (table["mean"] - [*coefficients, *variances]).abs() / table["sd"]
    print(table.assign(distance=distance))
    assert fit.diagnostics.problems == []
    assert (distance < [0.25] * len(coefficients) + [1] * len(variances)).all(), distance


SLEEP = {"subject": "Subject", "time": "Days"}


def test_sleepstudy_matches_lme4():
    fit = tj.fit(real("sleepstudy", "Reaction", ["Days"], None, {"slopes": ["Days"]}, **SLEEP))
    assert_near(fit, [251.405, 10.467], [24.74, 5.92, 0.07, 25.59])


@pytest.mark.slow
def test_the_largest_sleepstudy_likelihood_is_lme4s():
    model = tj.compile_model(real("sleepstudy", "Reaction", ["Days"], None, {"slopes": ["Days"]}, **SLEEP))

    def loss(x):
        values = [x[:1], x[2:4], x[4:5], x[5], x[1]]
        return -model.log_likelihood({v.name: x for v, x in zip(model.inputs.variables, values, strict=True)}).sum()

    found = optimize.minimize(loss, [10, 300, 35, 6, 0.5, 25], bounds=[(None, None)] * 4 + [(-0.99, 0.99), (1, None)])
    assert -found.fun == pytest.approx(-875.970, abs=1e-3)


@pytest.mark.slow
def test_pbc_matches_nlme():
    spec = real(
        "pbc", "log(serBilir)", ["drug*year"], None, {"slopes": ["year"]}, time="year", reference={"drug": "placebo"}
    )
    assert_near(tj.fit(spec), [0.5630, -0.1332, 0.1798, -0.0044], [0.9986, 0.1722, 0.417, 0.3489])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "data"),
    [
        (
            ("renal_haematocrit", "haematocrit", ["time", "gender", "age"], ["gender", "age"]),
            {"follow_up_end": "I(end - 1)"},
        ),
        (("nafld_hdl", "hdl", ["days", "age", "male"], ["age", "male"]), {"time": "days", "follow_up_end": "futime"}),
    ],
    ids=["renal", "nafld"],
)
def test_large_cohorts_converge_in_under_3_gb(arguments, data, tmp_path):
    (tmp_path / "model.yaml").write_text(dump_spec(real(*arguments, **data)))
    process = subprocess.Popen(command("fit", "model.yaml"), cwd=tmp_path)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss * 1024 < 3e9


def test_copies_in_health_records_are_counted_once():
    text = tj.check(real("nafld_hdl", "hdl", ["days"], ["age"], time="days", follow_up_end="futime"))
    assert "1,356 rows that copied another" in text


def test_last_gaps_that_are_too_long_are_pointed_out():
    def check(end):
        return tj.check(real("renal_haematocrit", "haematocrit", ["time"], ["age"], follow_up_end=end))

    assert "Warning: The last gap" in check("end")
    assert "Warning" not in check("I(end - 1)")


@pytest.mark.slow
def test_a_large_cohort_gives_the_same_draws_on_one_core_and_in_python(tmp_path):
    spec = real(
        "nafld_hdl", "hdl", ["bs(days, df=5)*male", "age"], ["age", "male"], time="days", follow_up_end="futime"
    )
    (tmp_path / "model.yaml").write_text(dump_spec(spec))
    short = ["sampler.warmup=50", "sampler.draws=10", "sampler.chains=2"]
    assert run_cli("fit", "model.yaml", *(f"--set={x}" for x in short), cwd=tmp_path, cores=1).returncode == 3
    code = f"import tfp_joint as tj; tj.fit(tj.load_spec('model.yaml', {short})).save('plain')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=plain_environment(), check=True)
    first, second = (tj.load_fit(tmp_path / name).datatree["posterior"] for name in ("model_fit", "plain"))
    assert first.equals(second)


def test_the_visit_likelihood_gives_the_published_kidney_fit():
    """The published maximum is of a Laplace approximation, which is applied here to our own integrand."""
    kidney = pd.read_csv(SHARED / "data" / "kidney.csv")
    kidney = kidney.assign(female=kidney["sex"] - 1, **{x: kidney["disease"].eq(x) * 1 for x in ("GN", "AN", "PKD")})
    names, published = (
        ["age", "female", "GN", "AN", "PKD"],
        [0.0030, -1.877, 0.121, 0.606, -1.142, 1.162, -4.344, 0.562],
    )
    # Each gap opens at a visit. They are then censored as the file says, which a table of visits cannot express.
    kidney = kidney.assign(gap=kidney["time"], end=kidney.groupby("id")["time"].transform("sum"), y=kidney.index)
    kidney["time"] = kidney.groupby("id")["gap"].cumsum() - kidney["gap"]
    spec = make_spec([], names, {"intercept": False}, association="none")
    cohort = prepare_cohort(spec, kidney)
    kidney = kidney.loc[cohort.outcome.astype(int)]
    model = Model(Blueprint(spec, replace(cohort, completed=kidney["status"].to_numpy() > 0)))
    outcomes = stats.norm.logpdf(cohort.outcome, 40, 20).sum()

    def ours(x):
        values = {"visits": x[:5], "visits_shape": x[5], "frailty_sd": x[7], "residual_sd": 20, "intercept_at_mean": 40}
        values["visits_log_rate_at_mean"] = x[6] + model.blueprint.visit_mean @ x[:5]
        return outcomes - model.log_likelihood(values).sum()

    def laplace_error(x):
        """The exact log likelihood less its Laplace approximation, both without our code."""
        each = np.exp(x[6] + kidney[names] @ x[:5]) * kidney["gap"] ** x[5]
        n, h = (column.groupby(kidney["id"]).sum().to_numpy() for column in (kidney["status"], each))
        mode = n * x[7] ** 2 - special.lambertw(h * x[7] ** 2 * np.exp(n * x[7] ** 2)).real
        laplace = n * mode - h * np.exp(mode) - mode**2 / 2 / x[7] ** 2 - np.log1p(h * np.exp(mode) * x[7] ** 2) / 2
        u, weights = special.roots_hermitenorm(100)
        exact = np.exp(n[:, None] * u * x[7] - h[:, None] * np.exp(u * x[7])) @ weights / weights.sum()
        return (np.log(exact) - laplace).sum()

    def loss(x):
        return ours(x) + laplace_error(x)

    steps = np.diag([1e-4, *[5e-3] * 4, 1e-3, 5e-3, 5e-3])
    gradient = [(loss(published + h) - loss(published - h)) / 2 for h in steps]
    hessian = np.zeros((8, 8))
    for i, j in itertools.combinations_with_replacement(range(8), 2):
        corners = [a * b * loss(published + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)]
        hessian[i, j] = hessian[j, i] = sum(corners) / 4
    print(f"kidney: exact {-ours(np.array(published)):.3f}, with Laplace's error {-loss(np.array(published)):.3f}")
    assert -loss(np.array(published)) == pytest.approx(-329.885, abs=2e-3)
    assert (np.abs(np.linalg.solve(hessian, gradient)) < 0.02 * np.sqrt(np.diag(np.linalg.inv(hessian)))).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_every_component_converges_on_the_liver_data(name):
    spec = with_variant(real("liver", "prothrombin", ["time", "treatment"], ["treatment"]), name, "treatment")
    fit = tj.fit(spec)
    print(name, fit.diagnostics, *fit.warnings)
    assert fit.diagnostics.passed


def assert_within_half_an_error(fit, published):
    table = fit.summary().loc[list(published)]
    estimate, error = np.array(list(published.values())).T
    print(table.assign(distance=(distance := (table["mean"] - estimate).abs() / error)))
    assert fit.diagnostics.problems == []
    assert (distance < 0.5).all(), distance


@pytest.mark.slow
def test_pbc_with_death_matches_jm():
    death = {"terminal": {"time": "years", "event": 'I(status == "dead")', "covariates": ["drug"]}}
    data = {"time": "year", "reference": {"drug": "placebo"}}
    published = {
        "longitudinal[Intercept]": (0.5594, 0.083),
        "longitudinal[drug[T.D-penicil]]": (-0.1334, 0.116),
        "longitudinal[year]": (0.1865, 0.019),
        "longitudinal[drug[T.D-penicil]:year]": (-0.0038, 0.026),
        "terminal_log_rate": (-4.404, 0.273),
        "terminal[drug[T.D-penicil]]": (0.038, 0.180),
        "terminal_association": (1.2396, 0.093),
        "terminal_shape": (np.exp(0.018), 0.083),
    }
    spec = real("pbc", "log(serBilir)", ["drug*year"], None, {"slopes": ["year"]}, death, **data)
    assert_within_half_an_error(tj.fit(spec), published)


@pytest.mark.slow
def test_blackmore_with_no_error_matches_nlme():
    data = {"subject": "subject", "time": "age"}
    fit = tj.fit(
        real("blackmore", "log2(exercise + 5/60)", ["I(age - 8)*group"], None, GP, {"residual": "none"}, **data)
    )
    published = [(-0.3070, 0.190), (0.0728, 0.032), (-0.2838, 0.245), (0.2274, 0.040)]
    variances = zip([1.15, 1.529, -1 / np.log(0.6312)], fit.summary()["sd"][4:], strict=True)
    assert_within_half_an_error(fit, dict(zip(fit.summary().index, [*published, *variances], strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["liver", "renal"])
def test_outcome_visits_and_death_converge_together(name):
    outcome, x, event = (
        ("prothrombin", "treatment", "death") if name == "liver" else ("haematocrit", "gender", "failure")
    )
    file, end = ("liver", "end") if name == "liver" else ("renal_haematocrit", "I(end - 1)")
    death = {"terminal": {"time": "end", "event": event, "covariates": [x]}}
    fit = tj.fit(real(file, outcome, ["time", x], [x], GP, death, follow_up_end=end))
    print(fit)
    assert fit.diagnostics.problems == []
