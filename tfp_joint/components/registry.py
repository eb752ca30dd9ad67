"""Components by name. A spec can only pick from here; it never imports anything."""

from collections.abc import Callable
from typing import TypeVar

from tfp_joint.components.contracts import Component
from tfp_joint.errors import suggest

C = TypeVar("C", bound=Component)

_REGISTERED: dict[str, dict[str, type[Component]]] = {"hazard": {}, "association": {}, "process": {}}


def register(name: str) -> Callable[[type[C]], type[C]]:
    """A class decorator that lets specs ask for a hazard, association or process as `name`."""

    def add(component: type[C]) -> type[C]:
        known = _REGISTERED[component.kind]
        if name in known or name == "none":
            raise ValueError(f"The {component.kind} name '{name}' is already taken.")
        component.name = name
        known[name] = component
        return component

    return add


def registered(kind: str) -> dict[str, type[Component]]:
    """The components of one kind, by name."""
    return dict(_REGISTERED[kind])


def look_up(kind: str, name: object) -> type[Component]:
    """The component of this kind and name."""
    known = _REGISTERED[kind]
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"unknown {kind} '{name}'. {suggest(name, known)}")
    return known[name]
