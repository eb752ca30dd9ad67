"""Smallest bulk ESS per second of the whole process, for 4 × 1,000 draws, beside NumPyro and Stan.

    python tests/benchmarks/against_peers.py [WORK ...] --stan "COMMAND THAT STARTS A PYTHON WITH CMDSTANPY"

On the two large files a peer would take hours. There it fits a share of the subjects, and its time is scaled by the
rows. That flatters it, as its steps grow in number with the subjects.
"""

import argparse
import json
import re
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from timing import PROGRAM, SHARED, timed

SPEC = """
data: {{path: visits.csv, subject: id, time: time, follow_up_end: end}}
longitudinal: {{outcome: y, covariates: {0}, random_effects: {{process: exponential}}}}
visits: {{covariates: {1}}}
"""
PBC = """
data: {path: visits.csv, subject: id, time: year, reference: {drug: placebo}}
longitudinal: {outcome: log(serBilir), covariates: [drug*year], random_effects: {slopes: [year]}}
terminal: {time: years, event: I(status == "dead"), covariates: [drug]}
"""


def read(name):
    return pd.read_csv(SHARED / "data" / f"{name}.csv")


def renal():
    rows = read("renal_haematocrit").rename(columns={"haematocrit": "y"})
    last = rows.groupby("id")["time"].transform("max")
    return rows.assign(male=rows["gender"].eq("male") * 1, end=np.maximum(rows["end"] - 1, last))


def nafld():
    rows = read("nafld_hdl").drop_duplicates().rename(columns={"hdl": "y"})
    return rows.assign(time=rows["days"] / 365.25, end=rows["futime"] / 365.25)


# The clean table, each submodel's covariates, and one in how many subjects the peers fit.
WORK = {
    "paper": (lambda: read("paper_dense"), ["age", "gender"], ["age", "gender"], 1),
    "liver": (lambda: read("liver").rename(columns={"prothrombin": "y"}), ["time", "treatment"], ["treatment"], 1),
    "renal": (renal, ["time", "male", "age"], ["male", "age"], 16),
    "nafld": (nafld, ["time", "age", "male"], ["age", "male"], 32),
    "pbc": (lambda: read("pbc"), None, None, 1),
}


def ours(folder, *settings):
    run = timed(PROGRAM, "fit", folder / "model.yaml", "--out", folder / "fit", "--force", *settings, cache=folder)
    return run.seconds, pd.read_csv(folder / "fit" / "summary.csv")["ess_bulk"].min()


def peer(scale, *command):
    """Stan's compiling does not grow with the rows."""
    run = timed(*command)
    found = json.loads(re.findall(r"^\{.*\}$", run.output, re.MULTILINE)[-1])
    growing = found.get("sample_s") or found.get("compile_and_sample_s", 0)
    return run.seconds + (scale - 1) * growing, found["min_ess"]


def measure(name, folder, arguments):
    table, x, w, one_in = WORK[name]
    (rows := table()).to_csv(folder / "visits.csv", index=False)
    (folder / "model.yaml").write_text(SPEC.format(x, w) if x else PBC)
    yield "empty cache", *ours(folder, "--set=sampler.draws=1000")
    if one_in == 1:
        yield "second run", *ours(folder, "--set=sampler.draws=1000")
    yield "default fit", *ours(folder)
    (some := rows[pd.factorize(rows["id"])[0] % one_in == 0]).to_csv(folder / "peer.csv", index=False)
    if not x:
        yield "NumPyro", *peer(1, arguments.python, Path(__file__).with_name("pbc_numpyro.py"), folder / "peer.csv")
        return
    scale, options, peers = len(rows) / len(some), (folder / "peer.csv", "--x", *x, "--w", *w), SHARED / "baselines"
    yield "NumPyro", *peer(scale, arguments.python, peers / "run_numpyro.py", *options)
    if arguments.stan:
        yield "Stan", *peer(scale, *shlex.split(arguments.stan), peers / "run_stan.py", "marginal", *options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)}; by default all")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has numpyro and pandas")
    parser.add_argument("--stan", help="without it, Stan is not run")
    arguments = parser.parse_args()
    if not SHARED.is_dir():
        sys.exit(f"{SHARED} is absent.")
    for name in arguments.work or WORK:
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(measure(name, Path(folder), arguments), columns=[name, "seconds", "ess"])
        rate = table["ess"] / table["seconds"]
        table["times_best_peer"] = rate / rate[table[name].isin(["NumPyro", "Stan"])].max()
        print(table.round(2).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
