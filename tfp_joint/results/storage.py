"""A fit's folder. It appears whole or not at all, and replaces nothing but an earlier fit."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import xarray as xr

from tfp_joint.errors import StorageError
from tfp_joint.results.tree import FORMAT_VERSION

FILES = ("fit.nc", "summary.csv", "spec.yaml")
# What a replaced fit gave, and would no longer be true.
DERIVED = ("report.html", "subject_effects.csv", "subject_trajectories.csv")


def check_destination(folder: str | os.PathLike[str], *, force: bool = False) -> None:
    """Raise `StorageError` now if a fit could not be saved to `folder` later."""
    folder = Path(folder)
    try:
        if (folder / "fit.nc").is_file():
            if not force:
                raise StorageError(f"{folder} already holds a fit. Choose another folder, or replace it with --force.")
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise StorageError(f"{folder} exists and is not a saved fit, so it is left alone. Choose a new folder.")
        if folder.resolve() in (Path.cwd(), *Path.cwd().parents):
            raise StorageError(f"{folder} is, or holds, the working directory, and cannot be replaced from inside.")
        tempfile.TemporaryFile(dir=next(parent for parent in folder.resolve().parents if parent.exists())).close()
    except OSError as error:
        raise StorageError(f"Cannot write to {folder}: {error.strerror}.") from None


def write_folder(folder: str | os.PathLike[str], write: Callable[[Path], None], *, force: bool = False) -> None:
    """Have `write` fill a new folder, then put it in place. Other files in a replaced fit's folder are kept."""
    check_destination(folder, force=force)
    folder = Path(folder).resolve()
    draft, old = (folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.{state}") for state in ("draft", "old"))
    try:
        draft.mkdir(parents=True)
        if folder.exists():
            shutil.copytree(
                folder,
                draft,
                symlinks=True,
                dirs_exist_ok=True,
                ignore=lambda at, _: FILES + DERIVED if Path(at) == folder else (),
            )
        write(draft)
        for name in FILES:
            with (draft / name).open("r+b") as file:
                os.fsync(file.fileno())
        check_destination(folder, force=force)  # another run may have finished meanwhile
        try:
            if folder.exists():
                folder.rename(old)
            draft.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise StorageError(f"Cannot write to {folder}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    """The contents of a fit's folder, or of its `fit.nc`, in memory."""
    file = Path(path) / "fit.nc" if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise StorageError(f"{path} is not a saved fit: there is no fit.nc.")
    try:
        tree = xr.load_datatree(file, engine="h5netcdf")
        found = int(tree.attrs["format_version"])
    except Exception as error:  # HDF5 reports damage in many ways
        raise StorageError(f"{file} is damaged, or is not a fit saved by tfp-joint ({error}).") from None
    if found > FORMAT_VERSION:
        raise StorageError(
            f"{file} has format version {found}, and this release reads up to {FORMAT_VERSION}. Upgrade tfp-joint."
        )
    return tree
