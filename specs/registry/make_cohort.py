"""Write the paper's simulated cohort as a registry might export it: two untidy tables, with dates."""

from pathlib import Path

import numpy as np
import pandas as pd


def export(folder: Path, seed: int = 2024) -> None:
    """Ages start two years lower than in the paper, so that some visits are before the age of six."""
    random, visits = np.random.default_rng(seed), pd.read_csv(folder.parent / "paper" / "cohort.csv")
    entry = pd.Timestamp("2012-01-01") + pd.to_timedelta(random.integers(0, 1500, 101)[visits["id"]], "D")

    def dates(years: pd.Series) -> pd.Series:
        return (entry + pd.to_timedelta((years * 365.25).round(), "D")).dt.strftime("%d.%m.%Y")

    ids, later = visits["id"].map("{:05}".format), visits["time"] > 0
    encounters = {
        "Patient ID": ids,
        "Visit date": dates(visits["time"]),
        "FEV1 (% pred)": visits["fev1"].mask(random.random(len(visits)) < 0.03),
        "Pseudomonas": pd.Series(random.binomial(1, 0.05, len(visits)), dtype="Int64").mask(
            later & (visits["age"] > -6) & (random.random(len(visits)) < 0.2)
        ),
    }
    patients = {
        "Patient ID": ids,
        "Date of birth": dates(visits["time"] - visits["age"] - 13.5),
        "Sex": visits["gender"].map({0: "Female", 1: "Male"}),
        "Last contact": dates(visits["end"]),
    }
    table = pd.DataFrame(encounters).to_csv(sep=";", decimal=",", index=False)
    (folder / "encounters.csv").write_text(f"Encounter export (simulated)\n{table}")
    pd.DataFrame(patients)[~later].to_csv(folder / "patients.csv", sep=";", index=False)


if __name__ == "__main__":
    export(Path(__file__).parent)
