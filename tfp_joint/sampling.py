"""From a compiled model to a fit: sample, check, and try harder where the spec leaves that open."""

import importlib
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tfp_joint.analysis.false_association import false_association
from tfp_joint.backend import tf
from tfp_joint.components.registry import entry_of
from tfp_joint.inference.chains import Chains, compile_chunk
from tfp_joint.inference.checkpoint import Checkpoint
from tfp_joint.inference.nuts import Transitions
from tfp_joint.inference.target import Target, gradient_program, value_program
from tfp_joint.inference.whitening import Whitening, laplace
from tfp_joint.model.compiler import Inputs, Model, log_posterior
from tfp_joint.model.description import describe_data
from tfp_joint.model.frailty import RULES
from tfp_joint.progress import Progress
from tfp_joint.results.diagnostics import Diagnostics
from tfp_joint.results.fit import Fit
from tfp_joint.results.summary import summarise
from tfp_joint.results.tree import build_tree
from tfp_joint.spec import Sampler, dump_spec
from tfp_joint.workers import available_cores

DRAWS = (500, 750, 1000, 1500, 2000, 3000, 4000)
DRAWS_IF_LARGE = tuple(range(200, 750, 50))  # as well as those
BATCHED = ("GPU:0",)
TARGET_ACCEPT = (0.9, 0.97, 0.995)
TARGET_ACCEPT_IF_LARGE = (0.6,)  # before those: on a normal posterior it takes three steps a draw, not seven
TARGET_ACCEPT_IF_LATENT = (0.8,)  # with many dimensions, 0.9 takes as many steps and goes less far
CHECKED_DRAWS = 16  # at which the quadrature is compared with a finer rule


@dataclass(frozen=True)
class _Run:
    """Draws, and the settings that give them."""

    settings: Sampler
    checked: np.ndarray  # where the quadrature is to be checked
    values: dict[str, np.ndarray]
    transitions: Transitions
    step_size: float
    diagnostics: Diagnostics
    warnings: tuple[str, ...] = ()


class _Means(NamedTuple):
    """What every attempt at a fit shares."""

    model: Model
    device: str
    pool: Executor
    progress: Progress
    checkpoint: Checkpoint
    least: int  # draws, if a fit is being extended

    def target(self, inputs: Inputs, chains: int = 1) -> Target:
        """A GPU takes all the `chains` as one batch."""
        batch = (chains,) if self.device in BATCHED and chains > 1 else ()
        return Target(log_posterior, inputs, self.model.dimension, self.device, latent=self.model.latent, batch=batch)


def sample_posterior(model: Model, device: str, progress: Progress, checkpoint: Checkpoint, least: int = 0) -> Fit:
    """Fit the model. Each setting that is raised restarts the chains, so the resolved spec repeats the draws."""
    settings = model.blueprint.spec.sampler.model_copy(update={"warmup": model.blueprint.warmup})
    pool = ThreadPoolExecutor(min(settings.chains, available_cores()))
    means = _Means(model, device, pool, progress, checkpoint, least)
    try:
        for quadrature in [settings.quadrature] if settings.quadrature else RULES:
            run = _run_rule(means, settings.model_copy(update={"quadrature": quadrature}))
            if not run.diagnostics.inaccurate:
                break
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return _as_fit(model, run, checkpoint)


def _run_rule(means: _Means, settings: Sampler) -> _Run:
    """Sample with one quadrature rule, and measure its error."""
    model, _, pool, progress, checkpoint, _ = means
    progress.stage("Compiling")
    rule, structure = RULES[str(settings.quadrature)], model.blueprint.structure
    target = means.target(model.with_rule(rule), settings.chains)
    approximate = structure.hazard is not None or structure.follows_current_value

    def find_mode() -> Whitening:
        found = Whitening(*checkpoint.find(str(settings.quadrature), *Whitening._fields) or laplace(target))
        checkpoint.keep(str(settings.quadrature), **found._asdict())
        return found

    # Tracing holds the GIL and compiling does not, so each program is traced while the one before compiles.
    gradient_program(target.signature)
    mode = pool.submit(find_mode)
    jobs = [pool.submit(compile_chunk(target, settings.max_tree_depth))]
    if approximate:
        finer = means.target(model.with_rule(rule.finer()))
        value_program(finer.signature)
        jobs.append(pool.submit(finer.value, np.zeros(finer.signature.size)))
    importlib.import_module("arviz_stats.base")
    for job in jobs:
        job.result()

    bolder = TARGET_ACCEPT_IF_LARGE * model.blueprint.is_large + TARGET_ACCEPT_IF_LATENT * bool(model.latent)
    accepts = [settings.target_accept] if settings.target_accept else bolder + TARGET_ACCEPT
    for accept in accepts:
        attempt = settings.model_copy(update={"target_accept": accept})
        if run := _run_chains(means, target, mode.result(), attempt, give_up=accept != accepts[-1]):
            break
        progress.say(f"A transition diverged at target_accept {accept}: starting again with smaller steps.")
    assert run is not None
    if not approximate:
        return run
    doubts = pool.submit(false_association, model, mode.result(), lambda x: means.target(x, settings.chains))
    errors = pool.map(lambda z: finer.value(z) - target.value_and_gradient(z)[0], run.checked)
    diagnostics = replace(run.diagnostics, quadrature_error=float(np.abs(list(errors)).max()))
    return replace(run, diagnostics=diagnostics, warnings=tuple(doubts.result()))


def _run_chains(means: _Means, target: Target, start: Whitening, settings: Sampler, *, give_up: bool) -> _Run | None:
    """Warm up, and sample until there are enough draws; with `give_up`, only until a transition diverges."""
    model, progress, count, warmup = means.model, means.progress, settings.chains, settings.warmup or 0
    chains = Chains(
        target,
        start,
        count=count,
        seed=settings.seed,
        max_tree_depth=settings.max_tree_depth,
        pool=means.pool,
        advance=progress.advance,
        checkpoint=means.checkpoint,
        name=f"{settings.quadrature}_{settings.target_accept}",
    )
    ladder = [*DRAWS_IF_LARGE * model.blueprint.is_large, *DRAWS]
    totals = [settings.draws] if settings.draws else sorted({max(x, means.least) for x in ladder})
    progress.stage("Sampling", count * (warmup + totals[0]))
    chains.warm_up(warmup, float(settings.target_accept or 0))
    for index, total in enumerate(totals):
        if index:
            progress.stage(f"Sampling on, to {total:,} draws a chain", count * (total - totals[index - 1]))
        if (transitions := chains.sample(total, stop_on_divergence=give_up)) is None:
            return None
        positions = chains.whitening.to_target(transitions.position)
        values = {name: np.asarray(x) for name, x in model.inputs.constrain(tf.constant(positions))[0].items()}
        table = summarise(model.blueprint.report(values), model.blueprint.labels)
        diverged, deep = int(transitions.diverging.sum()), int(transitions.reached_max_treedepth.sum())
        diagnostics = Diagnostics(table, count * total, diverged, deep, None)
        if diverged or not (diagnostics.unmixed or diagnostics.imprecise):  # more draws never cure a divergence
            break
    assert transitions is not None
    # Latent variables are not recorded. Those at the chains' ends do for any draw, as they are standardised.
    latent = np.array([chains.whitening.to_target(x.position)[model.dimension :] for x in chains.states])
    chain, draw = np.divmod(np.linspace(0, count * total - 1, CHECKED_DRAWS).astype(int), total)
    checked = np.c_[positions[chain, draw], latent[chain]]
    return _Run(
        settings.model_copy(update={"draws": total}), checked, values, transitions, chains.step_size, diagnostics
    )


def _as_fit(model: Model, run: _Run, checkpoint: Checkpoint) -> Fit:
    blueprint, transitions = model.blueprint, run.transitions
    stats = {name: getattr(transitions, name) for name in Transitions._fields[3:]}
    stats["lp"] = transitions.log_density
    stats["tree_depth"] = np.ceil(np.log2(transitions.n_steps + 1)).astype(int)
    stats["step_size"] = np.full(transitions.n_steps.shape, run.step_size)
    vague = [
        f"The data say little about {name}: its posterior is nearly as wide as its prior, so read it as unknown, "
        "not as zero. This happens when the frailty SD is near zero and the visit covariates explain little."
        for name, spread in blueprint.prior_spread.items()
        if run.values[name].std() > 0.4 * spread
    ]
    components = blueprint.spec.components().values()
    attributes = {
        "spec": dump_spec(blueprint.spec.model_copy(update={"sampler": run.settings})),
        "plugins": [[x.kind, x.name, entry_of(x).provider] for x in components if not entry_of(x).built_in],
        "priors": blueprint.priors,
        "data": describe_data(blueprint.cohort),
        "notes": blueprint.cohort.notes,
        "warnings": [*blueprint.cohort.warnings, *vague, *run.warnings],
        "quadrature_error": run.diagnostics.quadrature_error,
    }
    return Fit(build_tree(blueprint, run.values, stats, run.diagnostics.table, attributes, checkpoint.arrays))
