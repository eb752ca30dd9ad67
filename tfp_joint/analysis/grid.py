"""The paper's nine models, from one spec."""

import re
from dataclasses import replace

from tfp_joint.data import Cohort
from tfp_joint.data.cells import DAYS
from tfp_joint.data.plan import FIXED
from tfp_joint.errors import SpecError
from tfp_joint.spec import Spec

NAMES = [f"{effects}_{kind}" for effects in ("Int", "Slope", "GP") for kind in ("null", "nvisit", "JM")]


def grid_of(spec: Spec, cohort: Cohort, window: float | None = None) -> dict[str, Spec]:
    """What the spec says of slopes, the process, groups, the visits, their count and a terminal event is kept.

    The rest is the paper's."""
    if spec.data.follow_up_end is None:
        raise SpecError(f"{spec.locate('data', 'follow_up_end')}: the joint models of the grid need this key.")
    given, recipe = spec.longitudinal, cohort.recipe(spec)
    counts = [x for x in given.covariates if re.fullmatch(r"visit_count\([^()]*\)", x)]
    covariates = [x for x in given.covariates if x not in counts]
    if window or not counts:
        counts = [f"visit_count({window or DAYS['years'] / DAYS[spec.data.time_unit]:g})"]
    moving = {name for name, _ in cohort.panel(spec.data.min_gap).rates()}
    lone = [x.text for x in recipe.plan.terms[FIXED] if x.text in cohort.fixed.labels and len(x.factors) == 1]
    in_step = [x for x in lone if x in recipe.factors and set(recipe.factors[x].columns()) & moving]
    effects: dict[str, dict[str, object]] = {
        "Int": {},
        "Slope": {"slopes": given.random_effects.slopes or in_step[:1] or [spec.data.time]},
        "GP": {"process": given.random_effects.process or "exponential"},
    }
    joint = {"visits": spec.visits or {"covariates": covariates}, "association": spec.association or None}
    unlinked = [x.model_copy(update={"association": tuple({*x.association} - {"frailty"})}) for x in spec.terminal]
    found, groups = {}, {"groups": given.random_effects.groups}
    for name in NAMES:
        structure, kind = name.split("_")
        outcome = {
            "covariates": covariates + counts * (kind == "nvisit"),
            "random_effects": effects[structure] | groups,
        }
        if given.residual == "none" and structure != "GP":
            outcome["residual"] = "normal"
        parts = {"data": spec.data, "longitudinal": dict(given) | outcome, "sampler": spec.sampler}
        found[name] = Spec.model_validate(
            parts | (joint | {"terminal": spec.terminal} if kind == "JM" else {"terminal": unlinked})
        )
        found[name]._origin = replace(spec._origin, file=f"{spec._origin.file} ({name})".strip())
    return found
