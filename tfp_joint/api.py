"""The calls that join the layers. Each finds every fault in the spec and data before TensorFlow loads."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from tfp_joint import limits
from tfp_joint.backend import backend_name, find_device, use_backend
from tfp_joint.data import prepare_cohort
from tfp_joint.errors import JointModelError
from tfp_joint.linalg import single_threaded
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.description import describe
from tfp_joint.model.follow_up import fitted_table
from tfp_joint.spec import Spec, load_spec

if TYPE_CHECKING:
    from tfp_joint.model.compiler import Model
    from tfp_joint.results.fit import Fit

type SpecLike = Spec | str | os.PathLike[str]
type DataLike = pd.DataFrame | str | os.PathLike[str] | None


def make_blueprint(spec: SpecLike, frame: DataLike) -> Blueprint:
    """The model for its data, short of its tensors."""
    spec = spec if isinstance(spec, Spec) else load_spec(spec)
    if isinstance(frame, str | os.PathLike):
        spec, frame = spec.with_data(path=Path(frame).absolute()), None
    elif frame is not None:
        spec = spec.with_data(path=None)  # so that the saved spec cannot be refitted to other data unawares
    with single_threaded():
        return Blueprint(spec, prepare_cohort(spec, frame))


def check(spec: SpecLike, frame: DataLike = None) -> str:
    """Validate a spec and its data, and describe the data as understood, the model and its priors."""
    blueprint = make_blueprint(spec, frame)
    fitted_table(blueprint)
    return describe(blueprint)


def compile_model(spec: SpecLike, frame: DataLike = None) -> "Model":
    """The model of `spec` for its data, whose `joint_distribution` is a `JointDistributionCoroutine`."""
    blueprint = make_blueprint(spec, frame)
    from tfp_joint.model.compiler import Model

    return Model(blueprint)


def fit(
    spec: SpecLike,
    frame: DataLike = None,
    *,
    device: Literal["cpu", "gpu"] = "cpu",
    backend: Literal["tensorflow", "jax"] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: "Fit | bool" = False,
) -> "Fit":
    """Sample the posterior. See `Fit.diagnostics` before relying on it.

    Args:
        spec: A spec, or the path of one.
        frame: A frame, or the path of a table, to use in place of the spec's `data.path`.
        device: Where to sample.
        backend: What TFP runs on. A process keeps the first that it uses; by default, TensorFlow.
        progress: Whether to show progress on standard error. By default, only in a terminal or notebook.
        checkpoint: A file in which to keep the work so far. The same fit goes on from it, to the same draws.
        resume: A finished fit to extend to more `sampler.draws`; or True, to refuse a checkpoint of another fit.
    """
    if device not in ("cpu", "gpu"):
        raise JointModelError(f"The device must be cpu or gpu, not '{device}'.")
    if backend:
        use_backend(backend)
    return fit_blueprint(make_blueprint(spec, frame), device, progress, checkpoint=checkpoint, resume=resume)


def fit_blueprint(
    blueprint: Blueprint,
    device: str = "cpu",
    progress: bool | None = False,
    *,
    roomy: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: "Fit | bool" = False,
) -> "Fit":
    """`fit`, once the spec and data have passed their checks. For `roomy`, see `arrange`."""
    from tfp_joint.progress import Progress
    from tfp_joint.results.resuming import fingerprint, open_checkpoint

    least = 0 if isinstance(resume, bool) else resume.datatree["posterior"].sizes["draw"]
    if (blueprint.spec.sampler.draws or least) < least:
        raise JointModelError(f"The fit has {least:,} draws a chain already. To extend it, ask for more.")
    stamp = fingerprint(blueprint, blueprint.warmup, device, backend_name())
    work, resumed = open_checkpoint(stamp, checkpoint, resume)
    with Progress(progress) as shown:
        if resumed or resume:
            shown.say("Going on from the earlier run." if resumed else "There is no checkpoint, so starting afresh.")
        shown.stage("Loading TensorFlow Probability")
        from tfp_joint.model.compiler import Model
        from tfp_joint.sampling import BATCHED, sample_posterior

        try:
            with single_threaded():
                place = find_device(device)
                return sample_posterior(Model(blueprint, roomy=roomy, wide=place in BATCHED), place, shown, work, least)
        except KeyboardInterrupt:
            work.save()
            raise


def simulate(
    source: "SpecLike | Fit",
    seed: int = 1,
    *,
    subjects: int | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """A visit table that `fit` accepts.

    Args:
        source: A spec with a `simulation` section; or a fit, for its posterior medians and subjects like its own.
        seed: The same seed gives the same table.
        subjects: How many, if not as many as the source has.
        out: A CSV file to write it to.
        force: Whether that may replace a file.
    """
    from tfp_joint.results.fit import open_model
    from tfp_joint.results.tables import check_csv, write_csv
    from tfp_joint.simulation import generator
    from tfp_joint.simulation.visits import simulate_table

    if seed < 0 or not (subjects is None or 0 < subjects <= limits.SIMULATED_SUBJECTS):
        raise JointModelError(
            f"The seed cannot be negative, and the subjects must number 1 to {limits.SIMULATED_SUBJECTS:,}."
        )
    if out:
        check_csv(out, force=force)
    if isinstance(model := open_model(source), Spec):
        chosen = generator.from_spec(model, subjects)
    else:
        medians = {name: np.median(x, 0) for name, x in model.posterior.values(model.posterior.size).items()}
        chosen = generator.from_cohort(model.posterior.blueprint, medians, subjects)
    table = simulate_table(chosen, seed)
    if out:
        write_csv(table, out)
    return table
