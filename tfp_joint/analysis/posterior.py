"""A fit's model, rebuilt from what the fit stores, with its draws."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import xarray as xr

from tfp_joint.analysis.asking import Asker
from tfp_joint.backend import as_tensors, tf
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.recipe import Recipe
from tfp_joint.inference.target import run_compiled
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.drawing import Answer, condition
from tfp_joint.model.layout import Layout, Table, single_block
from tfp_joint.model.terms import Terms
from tfp_joint.results.tree import read_cohort
from tfp_joint.spec import Spec
from tfp_joint.workers import in_threads

BATCH = 100  # draws in one compiled call


def interval(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of a table of estimates, from draws on the first axis."""
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return {"mean": draws.mean(0), "sd": draws.std(0, ddof=1), "q2.5": low, "q97.5": high}


class Posterior:
    """The model and the draws of its variables."""

    def __init__(self, blueprint: Blueprint, values: dict[str, np.ndarray]) -> None:
        """`values` have the draws on their first axis."""
        self.blueprint, self.spec, self.cohort = blueprint, blueprint.spec, blueprint.cohort
        self._values, self.size = values, len(values["intercept_at_mean"])

    @classmethod
    def from_tree(cls, spec: Spec, tree: xr.DataTree) -> "Posterior":
        """From what a fit stores."""
        values = {str(name): x.to_numpy().reshape(-1, *x.shape[2:]) for name, x in tree["centred_posterior"].items()}
        return cls(Blueprint(spec, read_cohort(tree)), values)

    def values(self, most: int) -> dict[str, np.ndarray]:
        """Up to `most` draws, evenly spread over the chains."""
        chosen = np.linspace(0, self.size - 1, min(most, self.size)).round().astype(int)
        return {name: x[chosen] for name, x in self._values.items()}

    @cached_property
    def recipe(self) -> Recipe:
        """How to make the designs for other rows."""
        return self.cohort.recipe(self.spec)

    @cached_property
    def rates(self) -> dict[ColumnKey, float]:
        """See `Cohort.rates`."""
        return self.cohort.rates(self.spec.data.min_gap)

    @property
    def time_label(self) -> str:
        """For an axis."""
        data = self.spec.data
        since = "the origin" if data.time_origin else "the first visit"
        return data.time if np.isnan(self.cohort.origin).all() else f"{data.time_unit.title()} since {since}"

    def __getstate__(self) -> dict[str, object]:
        return {name: x for name, x in vars(self).items() if name != "recipe"}

    def terms(self, table: Table, draws: int) -> Terms:
        """The model at a few thousand rows."""
        return Terms(self.blueprint.structure, as_tensors(self.values(draws)), single_block(self.blueprint, table))

    def condition[T](self, layout: Layout, draws: int, reduce: Callable[[int, Answer], T]) -> Iterator[T]:
        """`reduce(index, answer)` for each block in turn. Only a few blocks' draws are ever in memory."""
        values, count = self.values(draws), min(draws, self.size)
        batches = [
            {name: x.take(range(first, first + BATCH), 0, mode="wrap") for name, x in values.items()}
            for first in range(0, count, BATCH)
        ]

        def of_block(index: int) -> T:
            asker = Asker(self.blueprint, layout, index, [self.spec.sampler.seed, index])
            answers = [
                Answer(*run_compiled(condition, (x, asker.normals(x.terms)))) for x in map(asker.question, batches)
            ]
            return reduce(index, tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:count], *answers))

        return in_threads(of_block, range(len(layout.observed)))
