"""How a gradient's time and a process's memory grow with the cohort; and a default fit to a national registry.

python tests/benchmarks/scaling.py [gradients] [registry]
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from timing import PAPER, PROGRAM, timed

COHORTS = {
    **{f"{n:,} subjects of 40 visits": [40] * n for n in (100, 3000, 30_000)},
    **{f"{200_000 // n:,} subjects of {n:,}": [n] * (200_000 // n) for n in (5, 2000)},
    "10,000 of 3": [3] * 10_000,
    "10,000 of 3, and one of 2,000": [3] * 10_000 + [2000],
}


def gradient(counts):
    import tfp_joint as tj
    from tfp_joint.inference.target import Target
    from tfp_joint.workers import tune_for_tensorflow

    tune_for_tensorflow()
    from tfp_joint.model.compiler import log_posterior

    random, subject = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    time = pd.Series(random.weibull(1.5, len(subject)) / 4).groupby(subject).cumsum()
    columns = {"id": subject, "time": time, "end": time.groupby(subject).transform("max") + 0.1, "gender": subject % 2}
    frame = pd.DataFrame(columns).assign(age=time + subject % 14, fev1=random.normal(80, 3, len(subject)))
    model = tj.compile_model(PAPER / "GP_JM.yaml", frame)
    target, z = Target(log_posterior, model.inputs, model.dimension, "CPU:0"), np.zeros(model.dimension)
    seconds = min(timeit.repeat(lambda: target.value_and_gradient(z), number=1, repeat=10))
    print(f"\n{1e3 * seconds:.1f} ms, {1e9 * seconds / len(frame):.0f} ns a row")


def gradients():
    for name in COHORTS:
        run = timed(sys.executable, __file__, name)
        print(f"{name}: {run.output.splitlines()[-1]}, {run.gigabytes:.1f} GB", flush=True)


def registry():
    with tempfile.TemporaryDirectory() as folder:
        table, size = Path(folder, "visits.csv"), ("--subjects=30000", "--set=simulation.follow_up=9.3")
        steps = {
            "simulate": (PAPER / "simulation.yaml", *size, "--out", table),
            "fit": (PAPER / "GP_JM.yaml", "--data", table, "--out", Path(folder, "fit")),
        }
        for name, arguments in steps.items():
            run = timed(PROGRAM, name, *arguments, cache=folder)
            print(f"{run.output}\n{name}: {run.seconds:.0f} s, {run.gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["gradients", "registry"]:
        gradient(COHORTS[name]) if name in COHORTS else {"gradients": gradients, "registry": registry}[name]()
