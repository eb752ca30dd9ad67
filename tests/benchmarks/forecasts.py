"""How quickly a loaded fit forecasts, and how well it forecasts held-out subjects of the real data.

python tests/benchmarks/forecasts.py [speed] [scores]
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_joint as tj
from against_peers import SPEC, WORK
from tfp_joint.workers import tune_for_tensorflow
from timing import PAPER, PROGRAM, timed

LANDMARKS = {"liver": (1, 3), "renal": (1, 3)}  # and horizons, in years


def speed():
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        (fit := tj.fit(PAPER / "GP_JM.yaml")).save(folder / "fit")
        for visits in (1, 20, 400, 2000):
            time = np.sort(random.uniform(0, 5, visits))
            history = pd.DataFrame({"id": 1, "time": time, "end": 5, "age": time, "gender": 1, "fev1": 80 - time})
            first, *later = timeit.repeat(lambda x=history: fit.predict(x, horizon=2), number=1, repeat=8)
            print(f"one subject of {visits:,} visits: first {first:.1f} s, then {1e3 * np.median(later):.0f} ms")
        tj.simulate(PAPER / "simulation.yaml", 2, subjects=10_000, out=folder / "new.csv")
        options = "--data", folder / "new.csv", "--horizon=2", "--out", folder / "out.csv"
        run = timed(PROGRAM, "predict", folder / "fit", *options)
        print(f"10,000 subjects, whole command: {run.seconds:.0f} s, {run.gigabytes:.1f} GB", flush=True)


def scores():
    """Every third subject is held out."""
    for name, (landmark, horizon) in LANDMARKS.items():
        table, x, w, _ = WORK[name]
        held = pd.factorize((rows := table())["id"])[0] % 3 == 0
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "model.yaml")).write_text(SPEC.format(x, w))
            slope = {"visits": None, "longitudinal.random_effects": {"slopes": ["time"]}}
            for model, changes in {"GP_JM": {}, "Slope_null": slope}.items():
                found = tj.fit(tj.load_spec(file, changes), rows[~held]).validate(rows[held], landmark, horizon)
                print(f"{name}, {model}:\n{found}", flush=True)


if __name__ == "__main__":
    tune_for_tensorflow()
    for name in sys.argv[1:] or ["speed", "scores"]:
        {"speed": speed, "scores": scores}[name]()
