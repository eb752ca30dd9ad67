"""The simulation itself: at each visit an outcome, and then the gap to the next."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.backend import Tensor, as_tensors, tf
from tfp_joint.data.panel import ColumnKey, Panel
from tfp_joint.data.timeline import Timeline
from tfp_joint.errors import SpecError
from tfp_joint.inference.target import run_compiled
from tfp_joint.model.layout import Table, is_dense, single_block
from tfp_joint.model.likelihood import Terms
from tfp_joint.simulation.generator import Generator, Random, draw
from tfp_joint.simulation.paths import Path
from tfp_joint.spec.terms import HISTORY

BATCH, DENSE_BATCH = 50_000, 500  # subjects at a time
CHUNK = 2048  # the most gaps in one compiled call
PATIENCE = 50  # visits over which a subject's rate is judged


def simulate_table(generator: Generator, seed: Any) -> pd.DataFrame:
    """A visit table, with ids from 1."""
    random, batch = np.random.default_rng(seed), DENSE_BATCH if is_dense(generator.blueprint) else BATCH
    parts, rows = [], 0
    for first in range(0, generator.size, batch):
        cohort = _Cohort(generator, random, min(batch, generator.size - first))
        for who, columns in cohort.visits():
            parts.append((first + who, columns))
            if (rows := rows + len(who)) > limits.ROWS:
                raise SpecError(
                    f"The simulated table is past the limit of {limits.ROWS:,} rows. Ask for fewer subjects."
                )
    ids = np.concatenate([who for who, _ in parts])
    order = np.argsort(ids, kind="stable")
    table: dict[str, object] = {generator.blueprint.spec.data.subject: ids[order] + 1}
    for key, column in cohort.subjects.columns.items():
        table.setdefault(key[0], column._replace(values=np.concatenate([x[key] for _, x in parts])[order]).to_pandas())
    found = pd.DataFrame(table)
    return found.astype(
        {name: int for name, x in found.select_dtypes(float).items() if ((x % 1 == 0) & (x.abs() < 1e15)).all()}
    )


def _invert(inputs: tuple[Any, ...]) -> Tensor:
    hazard, *arguments = inputs
    return hazard.inverse_cumulative_hazard(*arguments)


class _Cohort:
    """Some subjects, who go through their visits together."""

    def __init__(self, generator: Generator, random: Random, size: int) -> None:
        self.generator, self.random, self.subjects = generator, random, generator.subjects(random, size)
        blueprint = self.blueprint = generator.blueprint
        self._recipe = blueprint.cohort.recipe(blueprint.spec)
        self._values = as_tensors({name: np.asarray(x)[None] for name, x in generator.values.items()})
        self._looks_back = any(x.calls(*HISTORY) for x in self._recipe.factors.values())
        self._chunk = min(CHUNK, 2 ** math.ceil(math.log2(size)))

    def visits(self) -> Iterator[tuple[np.ndarray, dict[ColumnKey, np.ndarray]]]:
        """Everyone's first visit, then the second of those who have one, and so on: who they are, and their columns."""
        generator, random, (first, start, end, _) = self.generator, self.random, self.subjects
        spec, own = self.blueprint.spec, self.blueprint.cohort.outcome_column
        who, times, past = np.arange(len(start)), start[:, None], {key: np.zeros((len(start), 0)) for key in first}
        frailty = generator.values.get("frailty_sd", 0) * random.standard_normal(len(who))
        standard = random.standard_normal((len(self.blueprint.labels.get("random_sd", ())), len(who)))
        process = spec.longitudinal.random_effects.process
        path = process and Path(process, random)
        while len(who):
            time, size = times[:, -1], len(who)
            now = {key: x.values[who] + generator.rates.get(key, 0) * (time - start[who]) for key, x in first.items()}
            now |= {key: draw(x, random, size) for key, x in generator.fresh.items()}
            now |= {key: np.full(size, np.nan) for key in first if key[0] == own}
            terms = self._terms(who, times, past, now)
            outcome = terms.mean() + generator.values["residual_sd"] * random.standard_normal(size)
            for column, row in zip(terms.random_columns(), terms.random_factor(), strict=True):
                outcome += column * sum(x * standard[j, who] for j, x in enumerate(row))
            if path and (part := terms.structure.process):
                outcome += path.advance(terms.of(part), terms.block.time.numpy())
            outcome += terms.association(tf.constant(frailty[None, who]))
            with np.errstate(over="ignore"):
                now |= {key: generator.as_column(outcome.numpy()[0]) for key in first if key[0] == own}
            if not all(np.isfinite(x).all() for key, x in now.items() if key[0] == own):
                raise SpecError(
                    f"{spec.locate('simulation', 'parameters')}: these values give an outcome that is not finite."
                )
            yield who, now

            if self.blueprint.cohort.outcome_drives_visits:
                terms = self._terms(who, times, past, now)
            gap = self._gaps(terms, frailty[who]) if spec.visits else generator.gaps(random, size)
            stay = time + gap < end[who]
            if self._looks_back:
                past = {key: np.c_[x, now[key]][stay] for key, x in past.items()}
            who, times = who[stay], np.c_[times, time + gap][stay]
            if path:
                path.keep(stay)
            self._check_rate(times, end[who])

    def _terms(
        self, who: np.ndarray, times: np.ndarray, past: dict[ColumnKey, np.ndarray], now: dict[ColumnKey, np.ndarray]
    ) -> Terms:
        """The model at the latest visit."""
        depth = times.shape[1] if self._looks_back else 1
        subject = np.repeat(np.arange(len(who)), depth)
        timeline = Timeline(subject, times[:, -depth:].ravel(), self.blueprint.spec.data.min_gap, np.zeros(0, complex))
        columns = {
            key: x._replace(values=np.c_[past[key], now[key]].ravel() if self._looks_back else now[key])
            for key, x in self.subjects.columns.items()
        }
        panel = Panel(columns, timeline, lambda: self.subjects.origin[who][subject])
        designs = self._recipe.designs(panel, slice(depth - 1, None, depth))
        # The outcome is empty until it is drawn, and what reads it plays no part in drawing it.
        designs = {key: np.where(np.isnan(x), 0, x) for key, x in designs.items()}
        table = Table.apart(times[:, -1], times[:, -1] - times[:, 0], designs)
        return Terms(self.blueprint.structure, self._values, single_block(self.blueprint, table))

    def _gaps(self, terms: Terms, frailty: np.ndarray) -> np.ndarray:
        hazard, values, eta, design = terms.hazard()
        target, found = self.random.exponential(size=len(frailty)) * np.exp(-frailty), []
        for first in range(0, len(target), self._chunk):
            rows = np.arange(first, first + self._chunk) % len(target)
            arguments = target[None, rows], eta.numpy()[:, rows], type(design)(*(x.numpy()[rows] for x in design))
            found.append(run_compiled(_invert, (hazard, values, *as_tensors(arguments)))[0])
        return np.concatenate(found)[: len(target)]

    def _check_rate(self, times: np.ndarray, end: np.ndarray) -> None:
        if times.shape[1] > PATIENCE:
            reach = (times[:, -1] - times[:, -1 - PATIENCE]) / PATIENCE * (limits.SIMULATED_VISITS - times.shape[1])
            if (times[:, -1] + reach < end).any():
                raise SpecError(
                    f"{self.blueprint.spec.locate('simulation', 'parameters')}: "
                    f"the visit rate runs away: a subject is on "
                    f"course for over {limits.SIMULATED_VISITS:,} visits. Lower "
                    f"`visits_log_rate` or `frailty_sd`, or the "
                    "effect of a covariate that grows with time or with the visits."
                )
