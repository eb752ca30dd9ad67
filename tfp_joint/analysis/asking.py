"""The questions that are put to one block: its tensors, random numbers and, for heavy tails, its rows' precisions."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfp_joint.backend import Tensor, as_tensors
from tfp_joint.inference.target import run_compiled
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.conditioning import Question
from tfp_joint.model.drawing import Normals, draw_trajectory
from tfp_joint.model.frailty import RULES
from tfp_joint.model.layout import Layout
from tfp_joint.model.terms import LOG_PRECISION, Terms

FIRST_SWEEPS, LATER_SWEEPS = 16, 3


class Asker:
    """For one block, and batches of draws of one size."""

    def __init__(
        self, blueprint: Blueprint, layout: Layout, index: int, seed: Sequence[int], *, tied: bool = False
    ) -> None:
        """If `tied`, every subject gets the same random numbers, wherever it is in the block."""
        block, self._observed = layout.blocks.at(index), layout.observed[index]
        self._measured, self._seed, self._counter = block.measured, seed, itertools.count()
        self._subjects, self._rows = np.arange(len(block.present)), np.arange(len(block.real))
        if tied:
            subject = np.where(block.real > 0, block.subject, len(block.present))
            self._subjects, self._rows = 0 * self._subjects, self._rows - np.searchsorted(subject, subject)
            self._rows *= block.real > 0
        self._terms = as_tensors(Terms(blueprint.structure, {}, block))
        self._rest = (
            *as_tensors((self._observed, np.asarray(blueprint.cohort.scales.outcome_sd**2))),
            RULES[blueprint.spec.sampler.quadrature or "fast"],
        )
        self._precision: np.ndarray | None = None

    def _random(self, method: Callable[..., np.ndarray], places: np.ndarray, *shape: int) -> np.ndarray:
        """[*shape, places]. A place's numbers do not depend on how many places there are."""
        generator = np.random.default_rng([*self._seed, next(self._counter)])
        return np.asarray(np.moveaxis(method(generator, size=(places.max() + 1, *shape))[places], 0, -1))

    def normals(self, terms: Terms) -> Normals:
        """New ones."""
        draws, pairs = (
            len(terms.values["intercept_at_mean"]),
            zip((self._subjects, self._rows), Normals.needed(terms), strict=True),
        )
        return Normals(*(as_tensors(self._random(np.random.Generator.standard_normal, x, n, draws)) for x, n in pairs))

    def question(self, values: Mapping[str, np.ndarray]) -> Question:
        """For heavy tails, the precisions come from Gibbs sweeps, which go on from those of the last batch."""
        if "residual_df" not in values:
            return self._ask(values)
        df, sd = values["residual_df"][:, None], values["residual_sd"][:, None]
        sweeps = FIRST_SWEEPS if self._precision is None else LATER_SWEEPS
        precision = np.ones((len(df), len(self._rows))) if self._precision is None else self._precision
        for _ in range(sweeps):
            question = self._ask({**values, LOG_PRECISION: np.log(precision)})
            error = self._observed[0] - run_compiled(draw_trajectory, (question, self.normals(question.terms)))
            gamma = self._random(lambda x, size: x.gamma((df[:, 0] + 1) / 2, size=size), self._rows, len(df))
            precision = 2 * gamma / (df + np.where(self._measured, error / sd, 1) ** 2)
        self._precision = precision
        return self._ask({**values, LOG_PRECISION: np.log(precision)})

    def _ask(self, values: Mapping[str, np.ndarray]) -> Question:
        terms = self._terms._replace(values=as_tensors(dict(values)))
        shape = 2 + terms.sampled_effects(), len(values["intercept_at_mean"])
        uniforms: Tensor = as_tensors(self._random(np.random.Generator.random, self._subjects, *shape))
        return Question(terms, *self._rest, uniforms)  # type: ignore[call-arg]
