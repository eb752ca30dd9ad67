"""The contents of `fit.nc`: ArviZ's groups, and ours beside them."""

import json
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
import pandas as pd
import xarray as xr

from tfp_joint.backend import backend_name
from tfp_joint.data.cohort import Cohort, find_scales
from tfp_joint.data.column import Column
from tfp_joint.data.design import Design
from tfp_joint.data.ending import Ending
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.recipe import Encoding
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.spec.schema import Key

FORMAT_VERSION = 1
_LIBRARIES = ("tensorflow-probability", "numpy", "scipy", "pandas", "formulaic", "arviz-stats")


def build_tree(
    blueprint: Blueprint,
    values: Mapping[str, np.ndarray],
    sample_stats: Mapping[str, np.ndarray],
    summary: pd.DataFrame,
    attributes: Mapping[str, object],
    checkpoint: Mapping[str, np.ndarray],
) -> xr.DataTree:
    """A fit from draws of the joint distribution's variables. `attributes` are stored as JSON."""
    import arviz_base

    cohort = blueprint.cohort
    tree: xr.DataTree = arviz_base.from_dict(
        {"posterior": blueprint.report(values), "sample_stats": dict(sample_stats)},
        sample_dims=["chain", "draw"],
        dims={name: [f"{name}_term"] for name in blueprint.labels},
        coords={f"{name}_term": labels for name, labels in blueprint.labels.items()},
    )
    for group in tree.children.values():
        group.attrs = {"inference_library": "tfp-joint", "inference_library_version": version("tfp-joint")}
    tree["centred_posterior"] = xr.Dataset(
        {name: (("chain", "draw", f"{name}_entry")[: x.ndim], x) for name, x in values.items()}
    )
    tree["checkpoint"] = as_dataset(checkpoint)
    tree["summary"] = xr.Dataset(
        {name: ("parameter", column.to_numpy()) for name, column in summary.items()}, {"parameter": list(summary.index)}
    )
    tree["observed_data"] = xr.Dataset({"outcome": ("row", cohort.outcome), "gap": ("row", cohort.gap)})

    constant = xr.Dataset(
        {name: ("row", getattr(cohort, name)) for name in ("subject", "time", "opens_visit", "completed")}
    )
    constant["subject_id"] = "subject_index", cohort.ids
    constant["time_origin"] = "row", cohort.origin
    constant["other_visits"] = (
        ("other_visit", "subject_and_time"),
        np.c_[cohort.other_visits.real, cohort.other_visits.imag],
    )
    for key, design in cohort.designs.items():
        if design.labels:
            name = _name(key)
            constant[f"{name}_design"] = xr.DataArray(
                design.matrix, {f"{name}_column": list(design.labels)}, ("row", f"{name}_column")
            )
    for name, x in cohort.ending._asdict().items() if cohort.ending else ():
        constant[f"terminal_{name}"] = "subject_index", x
    if cohort.visits.labels and cohort.in_association:
        constant["in_association"] = ("association", "visits_column"), np.array(cohort.in_association)
    tree["constant_data"] = constant
    tree["source_columns"] = xr.Dataset(
        {f"column_{i}": _stored(key, x) for i, (key, x) in enumerate(cohort.columns.items())}
    )

    recipe = {
        "designs": [[key, x.labels, list(map(sorted, x.reads)), x.products] for key, x in cohort.designs.items()],
        "encodings": cohort.encodings,
        "outcome_column": cohort.outcome_column,
    }
    versions = {library: version(library) for library in ("tfp-joint", backend_name(), *_LIBRARIES)}
    as_json = {
        name: json.dumps(x) for name, x in {**attributes, "recipe": recipe, "library_versions": versions}.items()
    }
    tree.attrs = {"format_version": FORMAT_VERSION, **as_json}
    return tree


def as_dataset(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Arrays whose axes have no meaning to share."""
    return xr.Dataset({name: ([f"axis_{i}_of_{n}" for i, n in enumerate(x.shape)], x) for name, x in arrays.items()})


def _name(key: Key) -> str:
    return "_".join(map(str, key)).removesuffix("_covariates").replace("longitudinal_random_effects_", "")


def _stored(key: ColumnKey, column: Column) -> xr.DataArray:
    """A user's column. Its name and levels are an attribute, since netCDF restricts the names of variables."""
    about = {"name": key[0], "as_labels": key[1], "kind": column.kind, "levels": column.levels}
    return xr.DataArray(column.values, dims="row", attrs={"about": json.dumps(about)})


def read_cohort(tree: xr.DataTree) -> Cohort:
    """The cohort that `build_tree` stored."""
    recipe, notes, warnings = (json.loads(tree.attrs[name]) for name in ("recipe", "notes", "warnings"))
    stored = {
        str(name): x.to_numpy() for group in ("constant_data", "observed_data") for name, x in tree[group].items()
    }
    rows = {name: stored[name] for name in ("subject", "time", "outcome", "gap", "completed")}
    designs, columns = {}, {}
    for key, labels, reads, products in recipe["designs"]:
        matrix = stored[f"{_name(key)}_design"] if labels else np.zeros((len(rows["time"]), 0))
        designs[tuple(key)] = Design(matrix, tuple(labels), (), tuple(map(frozenset, reads)), tuple(products))
    for column in tree["source_columns"].data_vars.values():
        about = json.loads(column.attrs["about"])
        columns[about["name"], about["as_labels"]] = Column(column.to_numpy(), about["kind"], tuple(about["levels"]))
    associations = sum(key[0] == "association" for key in designs)
    return Cohort(
        **rows,
        ending=Ending(*(stored[f"terminal_{x}"] for x in Ending._fields)) if "terminal_time" in stored else None,
        ids=stored["subject_id"].astype(object),
        opens_visit=stored["opens_visit"],
        designs=designs,
        encodings={label: Encoding(*x) for label, x in recipe["encodings"].items()},
        in_association=tuple(stored.get("in_association", np.zeros((associations, 0), bool))),
        scales=find_scales(**rows),
        columns=columns,
        origin=stored["time_origin"],
        other_visits=stored["other_visits"] @ np.array([1, 1j]),
        outcome_column=recipe["outcome_column"],
        notes=tuple(notes),
        warnings=tuple(warnings),
    )
