"""Seconds and memory of each command, on a small file and a large one, from an empty cache.

python tests/benchmarks/after_the_fit.py [liver] [nafld] [grid]
"""

import sys
import tempfile
from pathlib import Path

from against_peers import SPEC, WORK
from timing import PAPER, PROGRAM, timed


def commands(name, folder):
    if name == "grid":
        return {"compare": (PAPER / "GP_JM.yaml", "--grid", "--out", folder / "grid")}
    (table, x, w, _), spec, fit = WORK[name], folder / "model.yaml", folder / "fit"
    table().to_csv(folder / "visits.csv", index=False)
    spec.write_text(SPEC.format(x, w))
    return {
        "check": (spec,),
        "fit": (spec, "--out", fit),
        "summary": (fit,),
        "effects": (fit,),
        "report": (fit,),
        "predict": (fit, "--horizon=2", "--out", folder / "forecast.csv"),
        "simulate": (fit, "--out", folder / "simulated.csv"),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ["liver", "nafld", "grid"]:
        with tempfile.TemporaryDirectory() as folder:
            for command, arguments in commands(name, Path(folder)).items():
                run = timed(PROGRAM, command, *arguments, cache=folder)
                print(f"{name}, {command}: {run.seconds:.1f} s, {run.gigabytes:.1f} GB", flush=True)
