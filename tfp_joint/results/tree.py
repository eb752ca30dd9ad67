"""The contents of `fit.nc`: ArviZ's groups, and ours beside them."""

import json
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
import pandas as pd
import xarray as xr

from tfp_joint.model.blueprint import Blueprint

FORMAT_VERSION = 1
_LIBRARIES = (
    "tfp-joint",
    "tensorflow",
    "tensorflow-probability",
    "numpy",
    "scipy",
    "pandas",
    "formulaic",
    "arviz-stats",
)


def build_tree(
    blueprint: Blueprint,
    values: Mapping[str, np.ndarray],
    sample_stats: Mapping[str, np.ndarray],
    summary: pd.DataFrame,
    attributes: Mapping[str, object],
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
    tree["summary"] = xr.Dataset(
        {name: ("parameter", column.to_numpy()) for name, column in summary.items()}, {"parameter": list(summary.index)}
    )
    tree["observed_data"] = xr.Dataset({"outcome": ("row", cohort.outcome), "gap": ("row", cohort.gap)})

    constant = xr.Dataset(
        {name: ("row", getattr(cohort, name)) for name in ("subject", "time", "opens_visit", "completed")}
    )
    constant["subject_id"] = "subject_index", cohort.ids
    designs = {
        "longitudinal": (cohort.fixed, blueprint.fixed_mean),
        "slopes": (cohort.slopes, blueprint.slope_mean),
        "visits": (cohort.visits, blueprint.visit_mean),
    }
    for key, design in cohort.component_designs.items():
        designs["_".join(map(str, key))] = design, design.matrix.mean(0)
    for name, (design, mean) in designs.items():
        if design.labels:
            constant[f"{name}_design"] = xr.DataArray(
                design.matrix, {f"{name}_column": list(design.labels)}, ("row", f"{name}_column")
            )
            constant[f"{name}_centre"] = f"{name}_column", mean
    if cohort.visits.labels and cohort.in_association:
        constant["in_association"] = ("association", "visits_column"), np.array(cohort.in_association)
    tree["constant_data"] = constant
    tree["source_columns"] = xr.Dataset(
        {f"column_{i}": _stored(name, x) for i, (name, x) in enumerate(cohort.columns.items())}
    )

    versions = {library: version(library) for library in _LIBRARIES}
    as_json = {name: json.dumps(x) for name, x in {**attributes, "library_versions": versions}.items()}
    tree.attrs = {"format_version": FORMAT_VERSION, **as_json}
    return tree


def _stored(name: object, column: pd.Series) -> xr.DataArray:
    """A user's column. Its name and levels are attributes, since netCDF restricts the names of variables."""
    attributes = {"name": json.dumps(name)}
    if isinstance(column.dtype, pd.CategoricalDtype):
        attributes["levels"], column = json.dumps(list(column.cat.categories)), column.cat.codes
    return xr.DataArray(column.to_numpy(), dims="row", attrs=attributes)
