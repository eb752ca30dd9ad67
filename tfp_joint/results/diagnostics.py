"""Whether the draws can be trusted, in plain words."""

from dataclasses import dataclass

import pandas as pd

from tfp_joint.errors import counted, listing

MAX_R_HAT = 1.01
MIN_ESS = 400
MAX_DEEP_SHARE = 0.01
MAX_QUADRATURE_ERROR = 0.01


@dataclass(frozen=True)
class Diagnostics:
    """The checks of one fit.

    Attributes:
        table: The summary, with `r_hat`, `ess_bulk` and `ess_tail` for each parameter.
        draws: Over all chains.
        divergences: Transitions that diverged.
        deep_trees: Transitions that were cut off at the largest tree depth.
        quadrature_error: The largest change in the log posterior, at some of the draws, when the frailty
            integrals are done with a finer rule. None without a visit model.
    """

    table: pd.DataFrame
    draws: int
    divergences: int
    deep_trees: int
    quadrature_error: float | None

    @property
    def _judged(self) -> pd.DataFrame:
        """Far from zero covariates, a parameter can overflow; then its twin at the mean is judged alone."""
        has_twin = (self.table.index + "_at_mean").isin(self.table.index)
        overflows = ~self.table[["q2.5", "q97.5"]].abs().map(lambda x: 1e-150 < x < 1e150).all(axis=1)
        return self.table[~(has_twin & overflows)]

    @property
    def unmixed(self) -> list[str]:
        """The parameters on which the chains disagree."""
        return list(self._judged.index[~(self._judged["r_hat"] <= MAX_R_HAT)])

    @property
    def imprecise(self) -> list[str]:
        """The parameters with too few effective draws."""
        return list(self._judged.index[~(self._judged[["ess_bulk", "ess_tail"]] >= MIN_ESS).all(axis=1)])

    @property
    def inaccurate(self) -> bool:
        """Whether the frailty integrals failed their check."""
        return self.quadrature_error is not None and not self.quadrature_error <= MAX_QUADRATURE_ERROR

    @property
    def problems(self) -> list[str]:
        """What failed, each with what to try next."""
        found = []
        if self.unmixed:
            found.append(
                f"The chains disagree (R-hat above {MAX_R_HAT}) on {listing(self.unmixed)}. Raise `sampler.draws` "
                "and `sampler.warmup`. If that does not help, the data do not identify these: simplify the model, "
                "or set priors."
            )
        if self.imprecise:
            found.append(
                f"Too few effective draws (bulk or tail ESS below {MIN_ESS}) for {listing(self.imprecise)}. Raise "
                "`sampler.draws`, or leave it out so that sampling goes on until there are enough."
            )
        if self.divergences:
            found.append(
                f"{self.divergences:,} of {self.draws:,} transitions diverged, so part of the posterior may be "
                "missed. Raise `sampler.target_accept` towards 0.999. If some remain, drop a random effect, process "
                "or association whose SD or effect the data barely show, or give it a tighter prior."
            )
        if self.deep_trees > MAX_DEEP_SHARE * self.draws:
            found.append(
                f"{self.deep_trees:,} of {self.draws:,} transitions were cut off at the largest tree depth. Raise "
                "`sampler.max_tree_depth` or `sampler.warmup`."
            )
        if self.inaccurate:
            found.append(
                f"The quadrature over the frailty is out by {self.quadrature_error:.2g} in the log posterior. Set "
                "`sampler.quadrature: thorough`, and look for extreme outliers in the outcome."
            )
        return found

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def __str__(self) -> str:
        table = self._judged
        figures = [
            f"largest R-hat {table['r_hat'].max():.3f}",
            f"smallest ESS {table['ess_bulk'].min():,.0f} (bulk) and {table['ess_tail'].min():,.0f} (tail)",
            counted(self.divergences, "divergence"),
            f"{self.deep_trees:,} at the largest tree depth",
            *([] if self.quadrature_error is None else [f"quadrature error {self.quadrature_error:.1e}"]),
        ]
        verdict = "Diagnostics passed" if self.passed else "Diagnostics FAILED, so do not rely on these estimates"
        return "\n".join([f"{verdict}: {', '.join(figures)}.", *(f"- {problem}" for problem in self.problems)])
