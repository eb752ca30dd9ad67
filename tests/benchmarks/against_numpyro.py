"""Smallest bulk ESS per second of the whole process, for tfp-joint and for the NumPyro baseline.

    python tests/benchmarks/against_numpyro.py --python PYTHON_WITH_NUMPYRO

Both fit the GP joint model to `paper_dense.csv` with 4 × 1,000 draws, in turn, with no compilation cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data" / "paper_dense.csv"


def timed(*command):
    started = time.perf_counter()
    output = subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ).stdout
    return time.perf_counter() - started, output


def ours(seed):
    settings = [f"--set={x}" for x in ("longitudinal.outcome=y", "sampler.draws=1000", f"sampler.seed={seed}")]
    with tempfile.TemporaryDirectory() as out:
        program, spec = Path(sys.executable).with_name("tfp-joint"), ROOT / "specs" / "paper" / "GP_JM.yaml"
        seconds, _ = timed(program, "fit", spec, "--data", DATA, "--out", out, *settings)
        return seconds, pd.read_csv(Path(out, "summary.csv"))["ess_bulk"].min()


def numpyro(python):
    seconds, output = timed(
        python, SHARED / "baselines" / "run_numpyro.py", DATA, "--x", "age", "gender", "--w", "age", "gender"
    )
    return seconds, json.loads(output)["min_ess"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has numpyro and pandas")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not DATA.exists():
        sys.exit(f"{DATA} is absent.")
    rows = [(*ours(seed), *numpyro(arguments.python)) for seed in range(1, arguments.repeats + 1)]
    table = pd.DataFrame(rows, columns=["seconds", "ess", "numpyro_seconds", "numpyro_ess"])
    table["ratio"] = table["ess"] / table["seconds"] / (table["numpyro_ess"] / table["numpyro_seconds"])
    print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    main()
