"""Write `cohort.csv`: 100 simulated children, as in the paper's scenario with dense, informative visits."""

from pathlib import Path

import numpy as np
import pandas as pd


def simulate(subjects: int = 100, seed: int = 2024) -> pd.DataFrame:
    """Five years of visits for each subject. Age is in years from 15.5."""
    random, rows = np.random.default_rng(seed), []
    for subject in range(1, subjects + 1):
        entry_age, gender = random.uniform(6, 20) - 15.5, random.integers(2)
        level, frailty, process, time = random.normal(0, 1), random.normal(0, 0.5), random.normal(0, 2), 0.0
        while time < 5:
            age = entry_age + time
            hazard_ratio = np.exp(0.1 * age - 0.2 * gender + frailty)
            fev1 = 85 - 0.5 * age + gender + level + process - 2 * hazard_ratio + random.normal(0, 1)
            rows.append((subject, round(time, 4), 5, round(age, 4), gender, round(fev1, 2)))
            gap = (0.1 * random.exponential() / hazard_ratio) ** (1 / 1.85)
            decay = np.exp(-gap / 2)
            process, time = decay * process + random.normal(0, 2 * np.sqrt(1 - decay**2)), time + gap
    return pd.DataFrame(rows, columns=["id", "time", "end", "age", "gender", "fev1"])


if __name__ == "__main__":
    simulate().to_csv(Path(__file__).with_name("cohort.csv"), index=False)
