"""The simulation itself: at each visit an outcome, and then the gap to the next."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.backend import Tensor, as_tensors
from tfp_joint.data.panel import ColumnKey, Panel
from tfp_joint.data.plan import END
from tfp_joint.data.timeline import Timeline
from tfp_joint.data.transform import Transform
from tfp_joint.errors import SpecError
from tfp_joint.inference.target import run_compiled
from tfp_joint.model.follow_up import FollowUp
from tfp_joint.model.layout import Table, is_dense, single_block
from tfp_joint.model.terms import Terms
from tfp_joint.simulation.ending import Mortality, recorded
from tfp_joint.simulation.generator import Generator, Random, draw
from tfp_joint.simulation.paths import Path
from tfp_joint.spec.terms import HISTORY

BATCH, DENSE_BATCH = 50_000, 500  # subjects at a time
CHUNK = 2048  # the most gaps in one compiled call
ATTEMPTS = 1000  # at latent effects with which a subject survives to entry
PATIENCE = 50  # visits over which a subject's rate is judged

Columns = dict[ColumnKey, np.ndarray]
Visit = tuple[np.ndarray, np.ndarray, Columns]
"""Who, when, and their columns."""


def simulate_table(generator: Generator, seed: Any) -> pd.DataFrame:
    """A visit table, with ids from 1."""
    random, batch = np.random.default_rng(seed), DENSE_BATCH if is_dense(generator.blueprint) else BATCH
    blueprint, values, parts, rows = generator.blueprint, dict(generator.values), [], 0
    for variable in blueprint.variables:
        if variable.pooling and generator.drawn_groups:
            values[variable.name] = values[variable.pooling.sd] * random.standard_normal(variable.size)
    for first in range(0, generator.size, batch):
        cohort, visits = _Cohort(replace(generator, values=values), random, min(batch, generator.size - first)), []
        for visit in cohort.visits():
            visits.append(visit)
            if (rows := rows + len(visit[0])) > limits.ROWS:
                raise SpecError(
                    f"The simulated table is past the limit of {limits.ROWS:,} rows. Ask for fewer subjects."
                )
        parts += [(first + who, columns) for who, columns in cohort.finish(visits)]
    ids = np.concatenate([who for who, _ in parts])
    order = np.argsort(ids, kind="stable")
    table: dict[str, object] = {blueprint.spec.data.subject: ids[order] + 1}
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
        self._inverse = Transform.of(blueprint.spec, "to simulate").inverse
        self._latent = self._draw_latent(size)
        self._exit, self._cause = self.subjects.exit.copy(), np.zeros(size, int)

    def _draw_latent(self, size: int) -> np.ndarray:
        """The frailty, and then each standardised random effect: [1 + effects, subjects]."""
        latent = self.random.standard_normal((1 + len(self.blueprint.labels.get("random_sd", ())), size))
        latent[0] *= self.generator.values.get("frailty_sd", 0)
        return latent

    def visits(self) -> Iterator[Visit]:
        """Everyone's first visit, then the second of those who have one, and so on."""
        generator, random, (first, start, end, _, entry, _) = self.generator, self.random, self.subjects
        spec, own, values = self.blueprint.spec, self.blueprint.cohort.outcome_column, generator.values
        who, times, past = np.arange(len(start)), start[:, None], {key: np.zeros((len(start), 0)) for key in first}
        process = spec.longitudinal.random_effects.process
        path = process and Path(process, random)
        while len(who):
            time, size = times[:, -1], len(who)
            now = {key: x.values[who] + generator.rates.get(key, 0) * (time - start[who]) for key, x in first.items()}
            now |= {key: draw(x, random, size) for key, x in generator.fresh.items()}
            now |= {key: np.full(size, np.nan) for key in first if key[0] == own}
            if spec.terminal and times.shape[1] == 1:
                self._survive_to_entry(now)
            terms, (frailty, *standard) = self._terms(who, self._panel(who, times, past, now)), self._latent[:, who]
            error = (
                random.standard_t(values["residual_df"], size)
                if "residual_df" in values
                else random.standard_normal(size)
            )
            outcome = terms.mean() + values.get("residual_sd", 0) * error
            outcome += sum(x * s for x, s in zip(terms.loadings(), standard, strict=True))
            if path and (part := terms.structure.process):
                outcome += path.advance(terms.of(part), np.asarray(terms.block.time))
            outcome += terms.association(as_tensors(frailty[None]))
            now |= {key: self._inverse(np.asarray(outcome)[0]) for key in first if key[0] == own}
            if not all(np.isfinite(x).all() for key, x in now.items() if key[0] == own):
                raise SpecError(
                    f"{spec.locate('simulation', 'parameters')}: these values give an outcome that is not finite."
                )
            yield who, time, now

            if self.blueprint.cohort.outcome_drives_visits:
                terms = self._terms(who, self._panel(who, times, past, now))
            gap = self._gaps(terms, frailty) if spec.visits else generator.gaps(random, size)
            stay = time + gap < end[who]
            if spec.terminal:
                since, until = np.maximum([time, np.where(stay, time + gap, self._exit[who])], entry[who])
                ends, self._cause[who] = self._mortality(who, self._panel(who, times, past, now)).draw(
                    since, until, random
                )
                self._exit[who] = np.where(self._cause[who], ends, self._exit[who])
                stay &= self._cause[who] == 0
            keep = self._looks_back or (spec.terminal and times.shape[1] == 1)
            past = {key: (np.c_[x, now[key]] if keep else x)[stay] for key, x in past.items()}
            who, times = who[stay], np.c_[times, time + gap][stay]
            if path:
                path.keep(stay)
            self._check_rate(times, end[who])

    def finish(self, visits: list[Visit]) -> Iterator[tuple[np.ndarray, Columns]]:
        """The visits with their terminal columns, and without any that those put after the end of follow-up."""
        spec, subjects, final, end = self.blueprint.spec, self.subjects, {}, self.subjects.end
        if spec.terminal:
            final = recorded(self.blueprint, self._exit, self._cause, subjects.origin)
            if END in (expressions := self._recipe.plan.expressions):
                who, time, now = visits[0]
                evaluate = self._panel(who, time[:, None], {}, now | final).evaluator(spec.data)
                end = evaluate.number(evaluate(expressions[END].node))
        for who, time, columns in visits:
            kept = ~(time > end[who])
            yield who[kept], {key: (final[key][who] if key in final else x)[kept] for key, x in columns.items()}

    def _mortality(self, who: np.ndarray, panel: Panel) -> Mortality:
        def features(terms: Terms) -> list[np.ndarray]:
            u, *standard = self._latent[:, None, who]
            return [u, *map(np.asarray, terms.weights_at(as_tensors(u))), *standard]

        return Mortality(FollowUp(self.blueprint, self._recipe, panel, self.generator.rates), self._values, features)

    def _survive_to_entry(self, first: Columns) -> None:
        """Those who would have had the event before entry get other latent effects, until they do not."""
        who, (_, start, _, _, entry, _) = np.flatnonzero(self.subjects.entry), self.subjects
        for _ in range(ATTEMPTS):
            if not len(who):
                return
            panel = self._panel(who, start[who, None], {}, {key: x[who] for key, x in first.items()})
            who = who[~self._mortality(who, panel).survive(entry[who], self.random)]
            self._latent[:, who] = self._draw_latent(len(who))
        raise SpecError(f"{self.blueprint.spec.locate('simulation', 'parameters')}: hardly anyone survives to entry.")

    def _panel(self, who: np.ndarray, times: np.ndarray, past: Columns, now: Columns) -> Panel:
        """The latest visit, after those that are kept in `past`: all, the first, or none."""
        values = {key: np.c_[past[key], x] if past else x[:, None] for key, x in now.items()}
        depth = next(iter(values.values())).shape[1]
        subject, time = np.repeat(np.arange(len(who)), depth), np.c_[times[:, : depth - 1], times[:, -1]].ravel()
        timeline = Timeline(subject, time, self.blueprint.spec.data.min_gap, np.zeros(0, complex))
        columns = {key: x._replace(values=values[key].ravel()) for key, x in self.subjects.columns.items()}
        return Panel(columns, timeline, lambda: self.subjects.origin[who][subject])

    def _terms(self, who: np.ndarray, panel: Panel) -> Terms:
        """The model at the latest visit."""
        depth = len(panel.timeline.time) // len(who)
        latest = slice(depth - 1, None, depth)
        # The outcome is empty until it is drawn, and what reads it plays no part in drawing it.
        designs = {key: np.where(np.isnan(x), 0, x) for key, x in self._recipe.designs(panel, latest).items()}
        table = Table.apart(time := panel.timeline.time[latest], time - self.subjects.start[who], designs)
        return Terms(self.blueprint.structure, self._values, single_block(self.blueprint, table))

    def _gaps(self, terms: Terms, frailty: np.ndarray) -> np.ndarray:
        hazard, values, eta, design = terms.hazard()
        target, found = self.random.exponential(size=len(frailty)) * np.exp(-frailty), []
        for first in range(0, len(target), self._chunk):
            rows = np.arange(first, first + self._chunk) % len(target)
            arguments = (
                target[None, rows],
                np.asarray(eta)[:, rows],
                type(design)(*(np.asarray(x)[rows] for x in design)),
            )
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
