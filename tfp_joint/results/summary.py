"""The table of estimates."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

COLUMNS = ("mean", "sd", "q2.5", "q97.5", "ess_bulk", "ess_tail", "r_hat")


def as_scalars(draws: Mapping[str, np.ndarray], labels: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
    """Each entry of a vector under its own name, as `longitudinal[age]`."""
    scalars: dict[str, np.ndarray] = {}
    for name, x in draws.items():
        scalars |= (
            {f"{name}[{label}]": x[..., i] for i, label in enumerate(labels[name])} if name in labels else {name: x}
        )
    return scalars


def summarise(draws: Mapping[str, np.ndarray], labels: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """A row for each parameter, from draws of [chains, draws], with one more axis for those in `labels`."""
    from arviz_stats.base import array_stats

    scalars = as_scalars(draws, labels)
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
