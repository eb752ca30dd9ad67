"""Simulation-based calibration: a truth drawn from the prior has a uniform rank among the posterior's draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_joint as tj
from support import PAPER
from tfp_joint.api import fit_blueprint, make_blueprint
from tfp_joint.results.summary import as_scalars

NORMAL = {
    "longitudinal[Intercept]": (85, 3),
    "longitudinal[age]": (-0.5, 0.3),
    "longitudinal[gender]": (1, 1),
    "visits[age]": (0.05, 0.03),
    "visits[gender]": (0, 0.2),
    "visits_log_rate": (0.3, 0.2),
    "association": (0, 2),
}
LOG_NORMAL = {
    "random_sd[Intercept]": (0, 0.4),
    "residual_sd": (0, 0.3),
    "visits_shape": (0.6, 0.15),
    "frailty_sd": (-0.7, 0.3),
}
OWN = {
    "GP_JM": {"process_sd": (0.7, 0.3), "process_length_scale": (0.7, 0.4)},
    "Slope_JM": {"random_sd[age]": (-1.2, 0.4)},
}
CORRELATION = "random_corr[Intercept, age]"


def ranks(name, replicate):
    random, slope = np.random.default_rng([replicate, len(name)]), name == "Slope_JM"
    families = {"Normal": NORMAL, "LogNormal": LOG_NORMAL | OWN[name]}
    priors = {
        key: {"distribution": family, "loc": a, "scale": b}
        for family, x in families.items()
        for key, (a, b) in x.items()
    }
    truth = {key: getattr(random, x["distribution"].lower())(x["loc"], x["scale"]) for key, x in priors.items()}
    if slope:
        priors[CORRELATION], truth[CORRELATION] = (
            {"distribution": "Uniform", "low": -0.9, "high": 0.9},
            random.uniform(-0.9, 0.9),
        )
    changes = {"priors": priors, "simulation.parameters": truth, "simulation.subjects": 40, "sampler.seed": replicate}
    changes |= {"sampler.draws": 300, "sampler.target_accept": 0.9}
    spec = tj.load_spec(
        PAPER / "simulation.yaml", changes | ({"longitudinal.random_effects": {"slopes": "age"}} if slope else {})
    )
    blueprint = make_blueprint(spec, tj.simulate(spec, replicate))
    posterior = fit_blueprint(blueprint, roomy=True).datatree["posterior"]
    draws = as_scalars({key: x.to_numpy() for key, x in posterior.items()}, blueprint.labels)
    return {key: ((draws[key] < x).sum() + random.random()) / (draws[key].size + 1) for key, x in truth.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN)
def test_ranks_are_uniform(name, replicates=200):
    table = pd.DataFrame([ranks(name, replicate) for replicate in range(replicates)])
    # Folded ranks show a posterior that is too wide or too narrow.
    p_values = pd.concat([x.apply(lambda y: stats.kstest(y, "uniform").pvalue) for x in (table, (2 * table - 1).abs())])
    print(
        f"{name}: smallest of {len(p_values)} p-values {p_values.min():.3f}; 95% coverage "
        f"{table.stack().between(0.025, 0.975).mean():.3f}"
    )
    assert p_values.min() > 0.01 / len(p_values), p_values
