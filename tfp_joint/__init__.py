"""Bayesian joint models of a longitudinal outcome and the times of the visits at which it is measured."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfp_joint.api import check, compile_model, fit, simulate
    from tfp_joint.comparing import compare, paper_grid, weighted_gee
    from tfp_joint.components import describe_components, load_plugin, register
    from tfp_joint.errors import DataError, JointModelError, PluginError, SpecError, StorageError
    from tfp_joint.results.fit import Fit, load_fit
    from tfp_joint.spec import Spec, load_spec, spec_schema
    from tfp_joint.starter import copy_examples, write_starter_spec
    from tfp_joint.study.running import run_study

__all__ = [
    "DataError",
    "Fit",
    "JointModelError",
    "PluginError",
    "Spec",
    "SpecError",
    "StorageError",
    "check",
    "compare",
    "compile_model",
    "copy_examples",
    "describe_components",
    "fit",
    "load_fit",
    "load_plugin",
    "load_spec",
    "paper_grid",
    "register",
    "run_study",
    "simulate",
    "spec_schema",
    "weighted_gee",
    "write_starter_spec",
]

# Each name is imported at its first use, so that a command loads only the libraries that it needs.
_HOMES = {
    "api": ("check", "compile_model", "fit", "simulate"),
    "study.running": ("run_study",),
    "comparing": ("compare", "paper_grid", "weighted_gee"),
    "components": ("describe_components", "load_plugin", "register"),
    "errors": ("DataError", "JointModelError", "PluginError", "SpecError", "StorageError"),
    "results.fit": ("Fit", "load_fit"),
    "spec": ("Spec", "load_spec", "spec_schema"),
    "starter": ("copy_examples", "write_starter_spec"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            with warnings.catch_warnings():  # SciPy adds filters as it is imported
                return getattr(import_module(f"tfp_joint.{module}"), name)
    raise AttributeError(f"module 'tfp_joint' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
