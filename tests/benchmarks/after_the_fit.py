"""The paper's grid against one Stan fit, and a report against the fit that it describes. Whole processes, in seconds.

python tests/benchmarks/after_the_fit.py --stan "COMMAND THAT STARTS A PYTHON WITH CMDSTANPY" --keep FOLDER
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from against_numpyro import DATA, ROOT, SHARED, timed

PROGRAM = Path(sys.executable).with_name("tfp-joint")
SPEC = """
data: {{path: {0}, subject: id, time: {1}, follow_up_end: {2}}}
longitudinal: {{outcome: {3}, covariates: [{1}, {4}], random_effects: {{process: exponential}}}}
visits: {{covariates: [{4}]}}
"""
REAL = {"liver": ("time", "end", "prothrombin", "treatment"), "nafld_hdl": ("days", "futime", "hdl", "age, male")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stan", help="without it, Stan is not run")
    parser.add_argument("--keep", type=Path, help="a new folder for the fits and pages")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        grid = ROOT / "specs" / "paper" / "GP_JM.yaml", "--grid", "--data", DATA, "--set=longitudinal.outcome=y"
        print(f"grid with criteria: {timed(PROGRAM, 'compare', *grid, '--out', folder / 'grid')[0]:.1f}", flush=True)
        if arguments.stan:
            stan = (
                SHARED / "baselines" / "run_stan.py",
                "marginal",
                DATA,
                "--x",
                "age",
                "gender",
                "--w",
                "age",
                "gender",
            )
            seconds, output = timed(*shlex.split(arguments.stan), *stan)
            print(f"one Stan fit: {seconds:.1f} {output.decode()[-300:]}", flush=True)
        for name, columns in REAL.items():
            (spec := folder / f"{name}.yaml").write_text(SPEC.format(SHARED / "data" / f"{name}.csv", *columns))
            fit, report = (
                timed(PROGRAM, *x)[0] for x in (("fit", spec, "--out", folder / name), ("report", folder / name))
            )
            print(f"{name}: fit {fit:.1f}, report with criteria {report:.1f}", flush=True)


if __name__ == "__main__":
    main()
