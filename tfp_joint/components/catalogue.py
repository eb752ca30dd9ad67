"""The registered components, in words."""

from tfp_joint.components.contracts import Component
from tfp_joint.components.registry import KINDS, problems, registered
from tfp_joint.errors import printable


def meaning(component: type[Component]) -> str:
    """The first line of its docstring."""
    return (component.__doc__ or "").strip().partition("\n")[0]


def describe_components() -> str:
    """Every hazard, association and process that a spec can name, with its options, and any broken plug-ins."""
    lines = []
    for kind in KINDS:
        lines.append(f"{kind}:")
        for name, entry in registered(kind).items():
            lines.append(f"  {name}{'' if entry.built_in else f' (from {entry.provider})'}: {meaning(entry.component)}")
            for option, field in entry.component.model_fields.items():
                default = "required" if field.is_required() else field.get_default(call_default_factory=True)
                shown = list(default) if isinstance(default, tuple) else default
                lines.append(f"      {option} ({shown}){f': {field.description}' if field.description else ''}")
        if kind != "hazard":
            lines.append(f"  none: No {kind}.")
    return printable("\n".join([*lines, *(f"Warning: {problem}" for problem in problems())]))
