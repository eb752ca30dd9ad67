"""The data and the model in words."""

import numpy as np

from tfp_joint.components import Component
from tfp_joint.components.catalogue import meaning
from tfp_joint.data import Cohort
from tfp_joint.errors import counted, printable
from tfp_joint.model.blueprint import Blueprint


def describe_data(cohort: Cohort) -> str:
    """One line."""
    sizes = {"subject": len(cohort.ids), "visit": cohort.opens_visit.sum(), "measurement": cohort.measured.sum()}
    return f"Data: {', '.join(counted(size, noun) for noun, size in sizes.items())}."


def describe(blueprint: Blueprint) -> str:
    """The data as understood, the model, every prior, and anything that may mislead."""
    spec, cohort = blueprint.spec, blueprint.cohort
    effects = spec.longitudinal.random_effects
    outcome = cohort.outcome[cohort.measured]
    censored = cohort.gap[(cohort.gap > 0) & ~cohort.completed]
    lines = [
        describe_data(cohort),
        *(f"- {note}" for note in cohort.notes),
        f"  Visits a subject: {_spread(np.bincount(cohort.subject, cohort.opens_visit))}",
        f"  Time ({spec.data.time}): {_spread(cohort.time)}",
        f"  Outcome ({spec.longitudinal.outcome}): mean {outcome.mean():.6g}, {_spread(outcome)}",
        f"  {counted(cohort.completed.sum(), 'completed gap')}: {_spread(cohort.gap[cohort.completed])}",
        *([f"  {counted(len(censored), 'censored last gap')}: {_spread(censored)}"] if len(censored) else []),
        "",
        "Model:",
        f"  Mean of {spec.longitudinal.outcome}: {' + '.join(blueprint.labels['longitudinal'])}",
        f"  Random effects: {', '.join(blueprint.labels.get('random_sd', ['none']))}",
        f"  Gaussian process: {_named(effects.process) if effects.process else 'none'}",
        f"  Residual: {spec.longitudinal.residual}",
    ]
    if spec.visits is None:
        lines.append("  Visits: not modelled")
    else:
        lines += [
            f"  Gaps between visits: {_named(spec.visits.hazard)}",
            f"  Visit covariates: {' + '.join(cohort.visits.labels) or 'none'}, and a log-normal frailty",
            *(f"  Association: {x}" for x in [*map(_named, spec.association)] or ["none"]),
        ]
    for key, index in blueprint.groups:
        design, where = cohort.designs[key], "visit hazard" if key[0] == "visits" else "outcome"
        levels = counted(int(design.matrix[:, index].max()) + 1, "level")
        lines.append(f"  Groups in the {where}: {design.labels[index]}, {levels}")
    for index, cause in enumerate(spec.terminal):
        covariates = " + ".join(cohort.designs["terminal", index, "covariates"].labels)
        lines += [
            f"  Terminal event {cause.event}, at {cause.time}: {_named(cause.hazard)}",
            f"    Covariates, at the first visit: {covariates or 'none'}",
            f"    Linked to: {' and '.join(cause.association).replace('_', ' ') or 'nothing'}",
        ]
    width = max(map(len, blueprint.priors))
    lines += ["", "Priors:", *(f"  {name.ljust(width)}  {prior}" for name, prior in blueprint.priors.items())]
    if cohort.warnings:
        lines += ["", *(f"Warning: {warning}" for warning in cohort.warnings)]
    return printable("\n".join(lines))


def _spread(values: np.ndarray) -> str:
    return f"median {np.median(values):.6g}, from {values.min():.6g} to {values.max():.6g}"


def _named(component: Component) -> str:
    options = ", ".join(
        f"{key}={value}" for key, value in component.model_dump(mode="json", exclude_defaults=True).items()
    )
    return f"{component.name}{f' ({options})' if options else ''}. {meaning(type(component))}".strip()
