"""The table of estimates."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

COLUMNS = ("mean", "sd", "q2.5", "q97.5", "ess_bulk", "ess_tail", "r_hat")


def summarise(draws: Mapping[str, np.ndarray], labels: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """A row for each parameter, from draws of [chains, draws], with one more axis for those in `labels`."""
    from arviz_stats.base import array_stats

    scalars: dict[str, np.ndarray] = {}
    for name, x in draws.items():
        scalars |= (
            {f"{name}[{label}]": x[..., i] for i, label in enumerate(labels[name])} if name in labels else {name: x}
        )
    rows = []
    with np.errstate(all="ignore"):
        for x in scalars.values():
            # ArviZ takes draws that differ by less than 1e-15 as constant, whatever their units.
            size = np.abs(x[np.isfinite(x)]).max(initial=0) or 1
            scaled = x / (np.median(np.abs(x)) or 1)
            halves = scaled if len(x) > 1 else scaled[0, : x.size // 2 * 2].reshape(2, -1)
            ess = array_stats.ess(scaled, method="bulk"), array_stats.ess(scaled, method="tail", prob=(0.05, 0.95))
            moments = (x / size).mean() * size, (x / size).std(ddof=1) * size
            rows.append([*moments, *np.quantile(x, [0.025, 0.975]), *ess, array_stats.rhat(halves)])
    return pd.DataFrame(np.array(rows, float), pd.Index(list(scalars), name="parameter"), COLUMNS)


def format_summary(table: pd.DataFrame) -> str:
    """The table as text, with each row's estimates to the precision that its SD supports."""
    lines = [["parameter", *COLUMNS]]
    for name, row in table.iterrows():
        digits = 2 - int(np.floor(np.log10(row["sd"]))) if 0 < row["sd"] < np.inf else 99
        form = f".{max(digits, 0)}f" if -5 <= digits <= 7 and abs(row["mean"]) < 1e9 else ".3e"
        estimates = [format(row[column], form) for column in COLUMNS[:4]]
        lines.append([str(name), *estimates, f"{row['ess_bulk']:.0f}", f"{row['ess_tail']:.0f}", f"{row['r_hat']:.3f}"])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]) for line in lines)
