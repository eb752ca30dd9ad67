"""Paths, specs and small cohorts that several test files use."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from tfp_joint.components.registry import KINDS, registered
from tfp_joint.results.summary import COLUMNS
from tfp_joint.results.tree import build_tree
from tfp_joint.spec import dump_spec
from tfp_joint.spec.schema import HAZARD, PROCESS

ROOT = Path(__file__).resolve().parents[1]
PAPER = ROOT / "specs" / "paper"
SHARED = ROOT.parent / "shared"
SAVED_V1 = ROOT / "tests" / "results" / "format_1"

needs_shared = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="the public data in ../shared are absent")


def make_spec(x=("age",), w=("age",), effects=None, data=None, outcome="y", residual="normal", **rest):
    """A joint model of `small_frame`; with `w=None`, an outcome-only one."""
    return tj.Spec(
        data={"subject": "id", "time": "time", "follow_up_end": "end", **(data or {})},
        longitudinal={"outcome": outcome, "covariates": list(x), "random_effects": effects or {}, "residual": residual},
        visits=None if w is None else {"covariates": list(w)},
        **rest,
    )


VARIANTS = {
    **{f"{kind} {name}": (kind, name, {}) for kind in KINDS for name, x in registered(kind).items() if x.built_in},
    "hazard weibull, accelerated": ("hazard", "weibull", {"effects": "accelerated"}),
    "hazard weibull, time-varying": ("hazard", "weibull", {"time_varying": None}),
    "association hazard_ratio, by": ("association", "hazard_ratio", {"by": None}),
}


def with_variant(spec, variant, covariate):
    """The spec with one of the `VARIANTS`, whose options may need a covariate."""
    kind, name, options = VARIANTS[variant]
    component = registered(kind)[name].component(**{key: x or covariate for key, x in options.items()})
    return spec.with_components({{"hazard": HAZARD, "process": PROCESS}.get(kind, ("association", 0)): component})


def small_frame(subjects=12, seed=0):
    """Irregular visits, with a numeric covariate that moves, and a categorical one that does not."""
    random, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        times = np.cumsum(np.r_[0, random.uniform(0.1, 1, random.integers(1, 7))]).round(2)
        entry, level, end = round(random.uniform(6, 20), 2), random.normal(), times[-1] + 0.25
        for time in times:
            y = round(80 - 0.5 * (entry + time) + 2 * level + random.normal(), 2)
            rows.append(
                (f"P{subject:02}", time, round(end, 2), round(entry + time, 2), ["female", "male"][subject % 2], y)
            )
    return pd.DataFrame(rows, columns=["id", "time", "end", "age", "sex", "y"])


def awkward_frame(random, counts, frailty_sd):
    """Ties, single visits, empty outcomes, a subject with no outcome, outliers, and last visits at the end."""
    parts = []
    for subject, count in enumerate(counts):
        frailty = frailty_sd * np.clip(random.normal(), -2, 2)
        gaps = random.weibull(1.5, count) * np.exp(-frailty / 1.5) + 1e-4
        gaps[1:][random.random(count - 1) < 0.15 * (count > 2)] = 0
        time = np.r_[0, np.cumsum(gaps[:-1])]
        outliers = (random.random(count) < 0.15) * random.normal(0, 15, count)
        y = 50 - 2 * np.exp(frailty) + 2 * random.normal() + random.normal(size=count) + outliers
        y[(random.random(count) < 0.15 * (count > 2)) | (subject == 1)] = np.nan
        end = time[-1] + random.choice([0, 0.1 + gaps[-1]])
        age = random.uniform(6, 20) + 5 * time / max(end, 5)
        parts.append(
            pd.DataFrame(
                {"id": f"s{subject}", "time": time, "end": end, "age": age, "dose": random.normal(size=count), "y": y}
                | {"arm": subject % 2}
            )
        )
    return pd.concat(parts).sample(frac=1, random_state=random)


def random_values(model, random, frailty_sd):
    def sd(size=None):
        return 10 ** random.uniform(-1, 0.7, size)

    draws = {
        "longitudinal": lambda size: random.normal(0, 0.3, size),
        "intercept": lambda _: random.normal(50, 2),
        "random_sd": lambda size: sd(size) / np.arange(1, size + 1) ** 2,
        "random_partial_corr": lambda size: random.uniform(-0.9, 0.9, size),
        "process_sd": lambda _: sd(),
        "process_length_scale": lambda _: 10 ** random.uniform(-1.5, 1.5),
        "residual_sd": lambda _: 0.2 + sd(),
        "visits": lambda size: random.normal(0, 0.15, size),
        "visits_shape": lambda _: random.uniform(0.5, 2.5),
        "visits_log_rate": lambda _: random.normal(),
        "frailty_sd": lambda _: frailty_sd,
        "association": lambda _: random.choice([-2, 2, 1e-6]) * random.uniform(0.1, 3),
    }

    def draw(variable):
        if variable.name.startswith("association"):
            return np.full(() if variable.scalar else variable.size, draws["association"](1))
        return np.asarray(draws[variable.name.removesuffix("_at_mean")](variable.size), float)

    return {variable.name: draw(variable) for variable in model.inputs.variables}


def fit_at(model, values, draws):
    """A fit all of whose draws are these values of the variables."""
    blueprint = model.blueprint
    values = {name: np.broadcast_to(x, (1, draws, *np.shape(x))) for name, x in values.items()}
    attributes = {
        "spec": dump_spec(blueprint.spec),
        "plugins": [],
        "notes": [],
        "warnings": [],
        "quadrature_error": None,
    }
    stats = dict.fromkeys(["diverging", "reached_max_treedepth"], np.zeros((1, draws)))
    return tj.Fit(build_tree(blueprint, values, stats, pd.DataFrame(1.0, ["all"], COLUMNS), attributes, {}))


def assert_same_cohort(found, expected, *, exact=True, labels=True):
    """The arrays that the model sees agree. Unless `exact`, subjects may come in another order."""

    def arrays(cohort):
        order = np.lexsort((cohort.outcome, cohort.time, cohort.ids[cohort.subject].astype(str)))
        order = slice(None) if exact else order
        designs = (design.matrix for design in (cohort.fixed, cohort.slopes, cohort.visits))
        return [x[order] for x in (cohort.time, cohort.outcome, cohort.gap, cohort.completed, *designs)]

    for ours, theirs in zip(arrays(found), arrays(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0 if exact else 1e-9)
    if labels:
        assert (found.fixed.labels, found.visits.labels) == (expected.fixed.labels, expected.visits.labels)


# Any import of TensorFlow fails, so a command that gets by with this did not wait for it.
_BLOCK = "import sys; sys.modules['tensorflow'] = sys.modules['tensorflow_probability'] = None; "


def command(*arguments, tensorflow=True, cores=None):
    """The argument list that runs `tfp-joint`."""
    pin = f"import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}]); " if cores else ""
    code = pin + ("" if tensorflow else _BLOCK) + "from tfp_joint_cli.main import run; run()"
    return [sys.executable, "-c", code, *map(str, arguments)]


def heed_interrupts():
    """For a child process, since a shell's background job ignores them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def plain_environment():
    """Without the settings that the tests' own process took from the command line."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "XLA_", "JAX_DEFAULT"))}


def run_cli(*arguments, cwd=None, **options):
    return subprocess.run(
        command(*arguments, **options), capture_output=True, text=True, cwd=cwd, env=plain_environment()
    )
