"""Hazards, associations and processes: their contracts, the registry and the built-in ones."""

from tfp_joint.components import associations, flexible_hazards, hazards, processes
from tfp_joint.components.associations import LinearAssociation
from tfp_joint.components.baseline import BaselineHazard
from tfp_joint.components.catalogue import describe_components
from tfp_joint.components.contracts import (
    Association,
    Component,
    Design,
    Hazard,
    MarkovProcess,
    Process,
    TermList,
    Values,
)
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.processes import Stationary
from tfp_joint.components.registry import load_plugin, register

__all__ = [
    "Association",
    "BaselineHazard",
    "Component",
    "Design",
    "Hazard",
    "LinearAssociation",
    "MarkovProcess",
    "Parameter",
    "Prior",
    "Process",
    "Scales",
    "Stationary",
    "TermList",
    "Values",
    "associations",
    "describe_components",
    "flexible_hazards",
    "hazards",
    "load_plugin",
    "processes",
    "register",
]
