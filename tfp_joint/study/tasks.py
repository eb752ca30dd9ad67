"""What a worker does. Everything goes in as an argument and comes back as a value, so it needs no files."""

import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint.analysis.assessment import assess
from tfp_joint.analysis.criteria import DIRECTIONS, criteria
from tfp_joint.analysis.effects import total_effects
from tfp_joint.analysis.posterior import Posterior
from tfp_joint.api import fit_blueprint, make_blueprint
from tfp_joint.data import prepare_cohort
from tfp_joint.linalg import single_threaded
from tfp_joint.results.summary import as_scalars
from tfp_joint.simulation.generator import PILOT_SUBJECTS, PILOT_VISITS, Generator, from_spec
from tfp_joint.simulation.visits import simulate_table
from tfp_joint.spec import Spec, dump_spec, parse_spec

CRITERIA_DRAWS, TOTAL_POINTS = 400, 200


@lru_cache(maxsize=4)
def _generator(spec: str) -> Generator:
    return from_spec(parse_spec(spec, "the scenario", Path()))


def simulate(spec: Spec, seed: tuple[int, ...]) -> pd.DataFrame:
    """One replicate's table."""
    with single_threaded():
        return simulate_table(_generator(dump_spec(spec)), seed)


def truths(spec: Spec) -> dict[str, float]:
    """The true parameters, and total effects in the population. What is at a cohort's own mean has no one truth."""
    generator = _generator(dump_spec(spec))
    blueprint, twice = generator.blueprint, {name: np.stack([x, x]) for name, x in generator.values.items()}
    found = as_scalars(blueprint.report(generator.values), blueprint.labels)
    # A fit averages over follow-up as far as it was seen, which the pilot does not show.
    with single_threaded():
        seen = prepare_cohort(blueprint.spec, simulate_table(replace(generator, size=PILOT_SUBJECTS), 0))
    found |= total_effects(Posterior(blueprint, twice), PILOT_SUBJECTS * PILOT_VISITS, seen)["mean"].to_dict()
    return {
        name: float(f"{x:.12g}") for name, x in found.items() if "_at_mean" not in name and "group_effect" not in name
    }


def fit(spec: Spec, table: pd.DataFrame, seed: tuple[int, ...]) -> dict[str, Any]:
    """One fit's results, as JSON values. A fit that fails is a result too."""
    started, key = time.perf_counter(), int(np.random.default_rng([*seed, 1]).integers(2**62))
    spec = spec.model_copy(update={"sampler": spec.sampler.model_copy(update={"seed": key})})
    try:
        result = fit_blueprint(make_blueprint(spec, table), roomy=True)
        with single_threaded():
            scores = criteria(assess(result.posterior, by_visit=False, draws=CRITERIA_DRAWS), result.posterior.cohort)
            estimates = pd.concat([result.summary().iloc[:, :4], total_effects(result.posterior, TOTAL_POINTS)])
    except Exception as error:  # one odd cohort must not end a study
        return {"status": "failed", "message": f"{type(error).__name__}: {error}", "estimates": {}}
    return {
        "status": "converged" if result.diagnostics.passed else "not converged",
        "message": " ".join([*result.diagnostics.problems, *result.warnings]),
        "warned": bool(result.warnings),
        "ess_bulk": float(result.summary()["ess_bulk"].min()),
        "seconds": round(time.perf_counter() - started, 2),
        **scores[list(DIRECTIONS)].to_dict(),
        "estimates": estimates.to_dict("index"),
    }
