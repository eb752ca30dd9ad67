"""The page of a study."""

from pathlib import Path

import pandas as pd

from tfp_joint.report import charts
from tfp_joint.report.html import Item, image, table, write_page
from tfp_joint.study.tables import Study

PLOTTED = 8  # parameters


def _chart(rows: pd.DataFrame, measure: str, target: float) -> charts.Chart:
    margin, name = 1.96 * rows[f"{measure}_mcse"].fillna(0), rows["parameter"].iloc[0]
    columns = {"panel": rows["scenario"], "label": rows["model"], "mean": rows[measure]}
    points = pd.DataFrame(columns | {"q2.5": rows[measure] - margin, "q97.5": rows[measure] + margin, "null": target})
    across = 4 if (count := rows["scenario"].nunique()) % 3 else 3
    height = -(-count // across) * (0.9 + 0.2 * rows["model"].nunique())
    caption = f"With 95% Monte Carlo intervals. The line is at {target:g}."
    return charts.Chart(
        measure, f"{measure.title()} of {name}", caption, points, charts.forest(across, share=True), height
    )


def write_study(study: Study, path: Path) -> Path:
    """Plots for the outcome's coefficients, total effects and associations, and then every table."""
    main = study.recovery[study.recovery["parameter"].str.match("longitudinal|total|association")]
    groups = [rows for _, rows in main.groupby("parameter", sort=False)][:PLOTTED]
    sections = {
        "The fits": [Item("list", [study.tally]) if study.complete else Item("caution", study.tally)],
        "Coverage and bias": [image(_chart(rows, *x)) for rows in groups for x in (("coverage", 0.95), ("bias", 0))],
        "Tables": [
            table(study.wins(), "Wins", "The replicates in which each model was best by each criterion."),
            table(study.convergence, "Convergence"),
            table(study.recovery.iloc[:, :10], "Recovery", "mcse is the Monte Carlo standard error."),
        ],
    }
    return write_page("Simulation study", sections, path)
