"""Whether an association is really a curved trend.

An association such as γ·exp(η + u) gets its evidence from two places: from the frailty, and from the covariates
through exp(η), which also bends the mean. This frees the covariates' part with a coefficient δ of its own, which
should be zero. A mean that gains δ·x is an outcome that loses it, so the compiled density serves unchanged.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from tfp_joint.backend import as_tensors, tf
from tfp_joint.errors import listing
from tfp_joint.inference.target import Target
from tfp_joint.inference.whitening import Whitening, smoothed
from tfp_joint.model.compiler import Inputs, Model
from tfp_joint.model.layout import Table, single_block
from tfp_joint.model.terms import Terms

THRESHOLD = 7.88  # of twice the gain in log density: one correct model in 200 exceeds it


def false_association(model: Model, mode: Whitening, target_of: Callable[[Inputs], Target]) -> list[str]:
    """A warning, if the two sources of evidence disagree."""
    blueprint, cohort = model.blueprint, model.blueprint.cohort
    changes = (np.diff(cohort.visits.matrix, axis=0)[np.diff(cohort.subject) == 0] != 0).any(0)
    moving = [
        x for i, x in enumerate(cohort.visits.labels) if changes[i] and any(seen[i] for seen in cohort.in_association)
    ]
    if not moving:
        return []

    def values(w: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: np.asarray(x) for name, x in model.inputs.constrain(tf.constant(mode.to_target(w)[None]))[0].items()
        }

    start = np.zeros(model.dimension + 1)
    terms = Terms(blueprint.structure, as_tensors(values(start[1:])), single_block(blueprint, Table.of(cohort)))
    shape = np.asarray(terms.expected_association())[0, cohort.measured]
    fixed = cohort.fixed.matrix[cohort.measured] - blueprint.fixed_mean
    axes = np.linalg.qr(np.c_[np.ones(len(shape)), fixed])[0]
    bend = shape - axes @ (axes.T @ shape)
    if np.linalg.norm(bend) <= 1e-6 * np.linalg.norm(shape):
        return []
    probe, (block, row) = np.zeros(model.observed.shape), model.layout.row_places
    probe[block[cohort.measured], 0, row[cohort.measured]] = bend / np.linalg.norm(bend) * cohort.scales.outcome_sd

    def density(w: np.ndarray, delta: float) -> tuple[float, np.ndarray]:
        inputs = model.inputs._replace(observed=model.observed - delta * probe)
        return smoothed(target_of(inputs), mode.to_target(w))

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        (below, left), (above, right) = (density(x[1:], x[0] + step) for step in (-0.005, 0.005))
        return min(-(below + above) / 2, 1e300), -np.r_[(above - below) / 0.01, mode.factor.T @ (left + right) / 2]

    with np.errstate(all="ignore"):
        found = optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 0.01, "maxiter": 100})
    if not (statistic := 2 * (loss(start)[0] - found.fun)) > THRESHOLD:
        return []
    before, after = values(start[1:]), values(found.x[1:])
    names = [
        name for part in blueprint.structure.associations for name in part.variables.values() if before[name].ndim == 1
    ]
    moves = listing(f"{name} from {before[name][0]:.3g} to {after[name][0]:.3g}" for name in names)
    return [
        f"The association may be a curved trend in disguise. The evidence for it from {listing(moving)} disagrees with "
        f"that from the frailty (χ² = {statistic:.1f} on 1 df); the frailty alone moves {moves}. Let the outcome bend, "
        "with a spline such as bs(age, df=4) among `longitudinal.covariates`, and fit "
        "again. Missing correlation over time can do this too: add a `process` if there is none."
    ]
