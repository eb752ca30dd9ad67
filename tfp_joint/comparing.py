"""From specs and saved fits to a comparison. Every fault in any of them is found before the first is fitted."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from tfp_joint.analysis import weighting
from tfp_joint.analysis.comparison import Comparison, check_comparable, compare_fits
from tfp_joint.analysis.effects import total_effects
from tfp_joint.analysis.grid import grid_of
from tfp_joint.api import DataLike, SpecLike, fit_blueprint, make_blueprint
from tfp_joint.errors import JointModelError
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.progress import Progress
from tfp_joint.results.fit import Fit, open_model
from tfp_joint.results.storage import check_destination
from tfp_joint.spec import Spec, load_spec
from tfp_joint.workers import in_workers

type ModelLike = Fit | SpecLike


def paper_grid(spec: SpecLike, frame: DataLike = None, *, window: float | None = None) -> dict[str, Spec]:
    """The paper's nine models, `Int_null` to `GP_JM`, each with those of the spec's priors that apply to it.

    `window` is that of the `nvisit` models' count, in the units of time. By default it is a year of `data.time_unit`.
    """
    spec = spec if isinstance(spec, Spec) else load_spec(spec)
    grid = grid_of(spec, make_blueprint(spec, frame).cohort, window)
    for name, model in grid.items() if spec.priors else ():
        blueprint = make_blueprint(model, frame)
        grid[name] = model.model_copy(
            update={"priors": {k: x for k, x in spec.priors.items() if blueprint.accepts_prior(k)}}
        )
    return grid


def compare(
    models: Mapping[str, ModelLike] | Sequence[str | os.PathLike[str]],
    frame: DataLike = None,
    *,
    overrides: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    gee: bool = True,
    progress: bool | None = None,
) -> Comparison:
    """Criteria and estimates side by side. Specs are fitted first, across the cores.

    Args:
        models: Fits, specs, or the paths of either, by name; or a list of paths.
        frame: A frame, or the path of a table, for the specs.
        overrides: As for `load_spec`, for the specs that are given as paths.
        out: A folder for the comparison, and for each new fit as it ends.
        force: Whether those may replace earlier ones.
        gee: Whether to add the cross-check by `weighted_gee`.
        progress: As for `fit`.
    """
    if not isinstance(models, Mapping):
        names = [Path(path).resolve().stem for path in models]
        models = dict(zip(names if len(set(names)) == len(names) else map(str, models), models, strict=True))
    if len(models) < 2:
        raise JointModelError("Give two or more fits or specs to compare, or one spec with --grid.")
    opened = {name: _open(model, frame, overrides) for name, model in models.items()}
    check_comparable({name: (x.posterior if isinstance(x, Fit) else x).cohort for name, x in opened.items()})
    new = {name: Path(out, name.replace(os.sep, "_")) for name, x in opened.items() if out and isinstance(x, Blueprint)}
    for folder in new.values():
        check_destination(folder, force=force)
    if out and not force and any(Path(out, x).exists() for x in ("comparison.csv", "estimates.csv", "comparison.html")):
        raise JointModelError(f"{out} already holds a comparison. Choose another folder, or replace it with --force.")

    # The slowest go first.
    order = sorted(opened, key=lambda name: -len(opened[name].spec.components()))
    here = all(isinstance(x, Fit) for x in opened.values()) or not all(x.spec.importable for x in opened.values())
    done = {}
    with Progress(progress) as shown:
        shown.stage(f"Comparing {len(order)} models", len(order))
        for index, result in in_workers(_evaluate, [[opened[name]] for name in order], 0 if here else None):
            done[name := order[index]] = result
            if name in new:
                result[0].save(new[name], force=force)
            shown.advance(1)
    comparison = compare_fits(
        {name: done[name][0] for name in opened}, {name: x[1] for name, x in done.items()}, gee=gee
    )
    if out:
        comparison.save(out)
    return comparison


def weighted_gee(model: ModelLike, frame: DataLike = None, *, last_outcome: bool = True) -> weighting.WeightedGee:
    """The outcome's mean by inverse-intensity-weighted GEE, with an Andersen–Gill model of the visits.

    Args:
        model: A fit or a spec with a `visits` submodel, or the path of either. Its covariates are used.
        frame: A frame, or the path of a table, for a spec.
        last_outcome: Whether the last measured outcome joins the visit covariates, unless one of them uses it.
    """
    opened = _open(model, frame, ())
    blueprint = opened.posterior.blueprint if isinstance(opened, Fit) else opened
    return weighting.weighted_gee(blueprint, last_outcome=last_outcome)


def _open(model: ModelLike, frame: DataLike, overrides: Sequence[str]) -> Fit | Blueprint:
    model = open_model(model, overrides)
    return model if isinstance(model, Fit) else make_blueprint(model, frame)


def _evaluate(model: Fit | Blueprint) -> tuple[Fit, pd.DataFrame]:
    """The fit, which keeps its assessment, and its total effects."""
    fit = model if isinstance(model, Fit) else fit_blueprint(model)
    fit.criteria()
    return fit, total_effects(fit.posterior)
