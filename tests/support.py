"""Paths, specs and small cohorts that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj

ROOT = Path(__file__).resolve().parents[1]
PAPER = ROOT / "specs" / "paper"
SHARED = ROOT.parent / "shared"
SAVED_V1 = ROOT / "tests" / "results" / "format_1"

needs_shared = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="the public data in ../shared are absent")


def make_spec(x=("age",), w=("age",), effects=None, data=None, outcome="y", **rest):
    """A joint model of `small_frame`; with `w=None`, an outcome-only one."""
    return tj.Spec(
        data={"subject": "id", "time": "time", "follow_up_end": "end", **(data or {})},
        longitudinal={"outcome": outcome, "covariates": list(x), "random_effects": effects or {}},
        visits=None if w is None else {"covariates": list(w)},
        **rest,
    )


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


def plain_environment():
    """Without the settings that the tests' own process took from the command line."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "XLA_"))}


def run_cli(*arguments, cwd=None, **options):
    return subprocess.run(
        command(*arguments, **options), capture_output=True, text=True, cwd=cwd, env=plain_environment()
    )
