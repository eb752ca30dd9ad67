"""Checkpoints on disk, and whether one belongs to a model."""

import hashlib
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tfp_joint.errors import StorageError
from tfp_joint.inference.checkpoint import Checkpoint
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.results.fit import Fit
from tfp_joint.results.tables import write_file
from tfp_joint.results.tree import as_dataset
from tfp_joint.spec import dump_spec


def fingerprint(blueprint: Blueprint, *more: object) -> np.ndarray:
    """A digest of all that decides a chain's path. How far it goes, and where the files were, do not."""
    spec, cohort = blueprint.spec.with_data(path=None, subjects=None), blueprint.cohort
    sampler = spec.sampler.model_copy(update={"draws": None, "warmup": None, "target_accept": None, "quadrature": None})
    text = dump_spec(spec.model_copy(update={"sampler": sampler})), version("tfp-joint"), *more
    digest = hashlib.sha256(repr(text).encode())
    rows = cohort.subject, cohort.time, cohort.outcome, cohort.gap, cohort.completed
    for array in (*rows, *(cohort.ending or ()), *(x.matrix for x in cohort.designs.values())):
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def open_checkpoint(
    stamp: np.ndarray, file: str | os.PathLike[str] | None, resume: Fit | bool
) -> tuple[Checkpoint, bool]:
    """A checkpoint that is saved to `file`, and whether it goes on from an earlier one.

    One in the file that has this `stamp` is always used, since it changes nothing but the time taken.
    """
    found: list[Any] = [resume.datatree.children.get("checkpoint", {})] if isinstance(resume, Fit) else []
    if file and Path(file).exists():
        try:
            found.append(xr.load_dataset(file, engine="h5netcdf"))
            found[-1]["fingerprint"]
        except Exception:  # HDF5 reports damage in many ways
            raise StorageError(f"{file} is damaged, or is not a checkpoint. Remove it to start again.") from None
    matching = [x for x in found if np.array_equal(x.get("fingerprint", ()), stamp)]
    if resume and found and not (matching and matching[0] is found[0]):
        raise StorageError(
            "Cannot resume: the earlier run had another spec, seed, data, device or release. Only `sampler.draws` "
            "may change. Leave out --resume to start again."
        )
    arrays = {str(name): x.to_numpy() for name, x in matching[-1].items()} if matching else {"fingerprint": stamp}

    def write(arrays: dict[str, np.ndarray]) -> None:
        if file and len(arrays) > 1:
            write_file(bytes(as_dataset(arrays).to_netcdf(engine="h5netcdf")), file)

    return Checkpoint(arrays, write), bool(matching)
