"""The calls that join the layers. Each finds every fault in the spec and data before TensorFlow loads."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import pandas as pd

from tfp_joint.data import prepare_cohort
from tfp_joint.errors import JointModelError
from tfp_joint.linalg import single_threaded
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.description import describe
from tfp_joint.spec import Spec, load_spec

if TYPE_CHECKING:
    from tfp_joint.model.compiler import Model
    from tfp_joint.results.fit import Fit

SpecLike: TypeAlias = Spec | str | os.PathLike[str]
DataLike: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


def _blueprint(spec: SpecLike, frame: DataLike) -> Blueprint:
    spec = spec if isinstance(spec, Spec) else load_spec(spec)
    if isinstance(frame, str | os.PathLike):
        spec, frame = spec.with_data(path=Path(frame).absolute()), None
    elif frame is not None:
        spec = spec.with_data(path=None)  # so that the saved spec cannot be refitted to other data unawares
    with single_threaded():
        return Blueprint(spec, prepare_cohort(spec, frame))


def check(spec: SpecLike, frame: DataLike = None) -> str:
    """Validate a spec and its data, and describe the data as understood, the model and its priors."""
    return describe(_blueprint(spec, frame))


def compile_model(spec: SpecLike, frame: DataLike = None) -> "Model":
    """The model of `spec` for its data, whose `joint_distribution` is a `JointDistributionCoroutine`."""
    blueprint = _blueprint(spec, frame)
    from tfp_joint.model.compiler import Model

    return Model(blueprint)


def fit(
    spec: SpecLike, frame: DataLike = None, *, device: Literal["cpu", "gpu"] = "cpu", progress: bool | None = None
) -> "Fit":
    """Sample the posterior. See `Fit.diagnostics` before relying on it.

    Args:
        spec: A spec, or the path of one.
        frame: A frame, or the path of a table, to use in place of the spec's `data.path`.
        device: Where to sample.
        progress: Whether to show progress on standard error. By default, only in a terminal or notebook.
    """
    from tfp_joint.progress import Progress

    if device not in ("cpu", "gpu"):
        raise JointModelError(f"The device must be cpu or gpu, not '{device}'.")
    blueprint = _blueprint(spec, frame)
    with Progress(progress) as shown:
        shown.stage("Loading TensorFlow")
        from tfp_joint.model.compiler import Model
        from tfp_joint.sampling import sample_posterior

        with single_threaded():
            return sample_posterior(Model(blueprint), device, shown)
