"""Seconds and memory of `tfp-joint check`, from 15,000 rows to 1.5 million.

python tests/benchmarks/reading.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SPEC = """\
data: {path: visits.csv, subjects: patients.csv, subject: id, time: date, time_origin: born, follow_up_end: last_seen}
longitudinal: {outcome: fev1, covariates: ["bs(date, df=4)", sex, bmi, visit_count(1)]}
visits: {covariates: [sex, lag(fev1), ever(infected)]}
"""


def write_tables(folder, subjects):
    """Shuffled rows with semicolons, decimal commas and day-first dates."""
    random, ids = np.random.default_rng(0), np.char.zfill(np.arange(subjects).astype(str), 7)
    days = random.integers(1, 150, (subjects, 50)).cumsum(1).ravel()
    calendar = pd.date_range("2000-01-01", periods=days.max() + 1).strftime("%d.%m.%Y")
    visits = {"id": ids.repeat(50), "date": calendar[days], "infected": random.binomial(1, 0.02, days.size)}
    visits |= {"fev1": random.normal(80, 15, days.size).round(6), "bmi": random.normal(21, 3, days.size).round(1)}
    patients = {"id": ids, "sex": random.choice(["F", "M"], subjects), "born": "31.01.1990", "last_seen": calendar[-1]}
    for name, table in {"visits": visits, "patients": patients}.items():
        pd.DataFrame(table).sample(frac=1, random_state=0).to_csv(
            folder / f"{name}.csv", sep=";", decimal=",", index=False
        )
    (folder / "model.yaml").write_text(SPEC)


def main():
    for subjects in (300, 3_000, 30_000):
        with tempfile.TemporaryDirectory() as folder:
            write_tables(Path(folder), subjects)
            command, started = [Path(sys.executable).with_name("tfp-joint"), "check", "model.yaml"], time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            seconds = time.perf_counter() - started
            print(f"{subjects * 50:>9,} rows: {seconds:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB, status {status}")


if __name__ == "__main__":
    main()
