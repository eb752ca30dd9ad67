"""From a compiled model to a fit: sample, check, and try harder where the spec leaves that open."""

import importlib
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from tfp_joint.analysis.false_association import false_association
from tfp_joint.backend import tf
from tfp_joint.components.registry import entry_of
from tfp_joint.errors import JointModelError
from tfp_joint.inference.chains import Chains, compile_chunk
from tfp_joint.inference.nuts import Transitions
from tfp_joint.inference.target import Target, gradient_program, value_program
from tfp_joint.inference.whitening import Whitening, laplace
from tfp_joint.model.compiler import Model, log_posterior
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
TARGET_ACCEPT = (0.9, 0.97, 0.995)
CHECKED_DRAWS = 16  # at which the quadrature is compared with a finer rule


@dataclass(frozen=True)
class _Run:
    """Draws, and the settings that give them."""

    settings: Sampler
    positions: np.ndarray
    values: dict[str, np.ndarray]
    transitions: Transitions
    step_size: float
    diagnostics: Diagnostics
    warnings: tuple[str, ...] = ()


def sample_posterior(model: Model, device: str, progress: Progress) -> Fit:
    """Fit the model. Each setting that is raised restarts the chains, so the resolved spec repeats the draws."""
    if not tf.config.list_physical_devices(device.upper()):
        raise JointModelError("TensorFlow sees no GPU. Install `tensorflow[and-cuda]` and a driver, or use the CPU.")
    settings = model.blueprint.spec.sampler
    pool = ThreadPoolExecutor(min(settings.chains, available_cores()))
    try:
        for quadrature in [settings.quadrature] if settings.quadrature else RULES:
            run = _run_rule(
                model, settings.model_copy(update={"quadrature": quadrature}), f"{device.upper()}:0", pool, progress
            )
            if not run.diagnostics.inaccurate:
                break
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return _as_fit(model, run)


def _run_rule(model: Model, settings: Sampler, device: str, pool: Executor, progress: Progress) -> _Run:
    """Sample with one quadrature rule, and measure its error."""
    progress.stage("Compiling")
    rule = RULES[str(settings.quadrature)]
    target, finer = (
        Target(log_posterior, model.inputs._replace(rule=x), model.dimension, device) for x in (rule, rule.finer())
    )
    has_frailty = model.blueprint.structure.hazard is not None

    # Tracing holds the GIL and compiling does not, so each program is traced while the one before compiles.
    gradient_program(target.signature)
    mode = pool.submit(laplace, target)
    jobs = [pool.submit(compile_chunk(target, settings.max_tree_depth))]
    if has_frailty:
        value_program(finer.signature)
        jobs.append(pool.submit(finer.value, np.zeros(model.dimension)))
    importlib.import_module("arviz_stats.base")
    for job in jobs:
        job.result()

    accepts = [settings.target_accept] if settings.target_accept else TARGET_ACCEPT
    for accept in accepts:
        attempt = settings.model_copy(update={"target_accept": accept})
        if run := _run_chains(model, target, mode.result(), attempt, pool, progress, give_up=accept != accepts[-1]):
            break
        progress.say(f"A transition diverged at target_accept {accept}: starting again with smaller steps.")
    assert run is not None
    if not has_frailty:
        return run
    doubts = pool.submit(false_association, model, mode.result(), device)
    positions, densities = run.positions.reshape(-1, model.dimension), run.transitions.log_density.ravel()
    chosen = np.linspace(0, len(positions) - 1, CHECKED_DRAWS).astype(int)
    error = np.abs(np.array(list(pool.map(finer.value, positions[chosen]))) - densities[chosen]).max()
    return replace(
        run, diagnostics=replace(run.diagnostics, quadrature_error=float(error)), warnings=tuple(doubts.result())
    )


def _run_chains(
    model: Model,
    target: Target,
    start: Whitening,
    settings: Sampler,
    pool: Executor,
    progress: Progress,
    *,
    give_up: bool,
) -> _Run | None:
    """Warm up, and sample until there are enough draws; with `give_up`, only until a transition diverges."""
    count = settings.chains
    chains = Chains(
        target,
        start,
        count=count,
        seed=settings.seed,
        max_tree_depth=settings.max_tree_depth,
        pool=pool,
        advance=progress.advance,
    )
    totals = [settings.draws] if settings.draws else DRAWS
    progress.stage("Sampling", count * (settings.warmup + totals[0]))
    chains.warm_up(settings.warmup, float(settings.target_accept or 0))
    for index, total in enumerate(totals):
        if index:
            progress.stage(f"Sampling on, to {total:,} draws a chain", count * (total - totals[index - 1]))
        if (transitions := chains.sample(total, stop_on_divergence=give_up)) is None:
            return None
        positions = chains.whitening.to_target(transitions.position)
        values = {name: x.numpy() for name, x in model.inputs.constrain(tf.constant(positions))[0].items()}
        table = summarise(model.blueprint.report(values), model.blueprint.labels)
        diverged, deep = int(transitions.diverging.sum()), int(transitions.reached_max_treedepth.sum())
        diagnostics = Diagnostics(table, count * total, diverged, deep, None)
        if diverged or not (diagnostics.unmixed or diagnostics.imprecise):  # more draws never cure a divergence
            break
    assert transitions is not None
    return _Run(
        settings.model_copy(update={"draws": total}), positions, values, transitions, chains.step_size, diagnostics
    )


def _as_fit(model: Model, run: _Run) -> Fit:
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
    return Fit(build_tree(blueprint, run.values, stats, run.diagnostics.table, attributes))
