"""Hazards, associations and processes: their contracts, the registry and the built-in ones."""

from tfp_joint.components import associations, hazards, processes
from tfp_joint.components.contracts import Association, Component, Hazard, Process, Values
from tfp_joint.components.parameters import Parameter, Scales
from tfp_joint.components.priors import Prior
from tfp_joint.components.registry import register

__all__ = [
    "Association",
    "Component",
    "Hazard",
    "Parameter",
    "Prior",
    "Process",
    "Scales",
    "Values",
    "associations",
    "hazards",
    "processes",
    "register",
]
