"""Components by name: built in, from installed packages, or from scripts. A spec only picks from here."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

from tfp_joint.components.contracts import Component
from tfp_joint.errors import PluginError, suggest

GROUP = "tfp_joint.components"
KINDS = ("hazard", "association", "process")


class Entry(NamedTuple):
    """A registered component, and where it came from."""

    component: type[Component]
    package: str | None  # the name and version of an installed plug-in
    file: Path | None  # a script that was loaded as a plug-in

    @property
    def built_in(self) -> bool:
        """Whether it is one of ours."""
        return self.component.__module__.startswith("tfp_joint.")

    @property
    def provider(self) -> str:
        """Its source, in words."""
        if self.package or self.built_in:
            return f"the package {self.package or 'tfp-joint'}"
        return f"the script {self.file.name}" if self.file else f"the module {self.component.__module__}"


@dataclass
class _Registry:
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)
    clashes: dict[tuple[str, str], str] = field(default_factory=dict)  # between installed packages
    broken: list[str] = field(default_factory=list)
    discovered: bool = False
    # Whatever is being imported now.
    package: str | None = None
    file: Path | None = None


_REGISTRY = _Registry()


def register[C: Component](name: str) -> Callable[[type[C]], type[C]]:
    """A class decorator that lets specs ask for a hazard, association or process as `name`."""
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()) or name == "none":
        raise PluginError(f'Write @register("name"), with a name of letters, digits and underscores, not {name!r}.')

    def add(component: type[C]) -> type[C]:
        if getattr(component, "kind", None) not in KINDS or not issubclass(component, Component):
            raise PluginError(f"'{name}' must be a subclass of Hazard, Association or Process.")
        if inspect.isabstract(component):
            raise PluginError(f"'{name}' must define {', '.join(sorted(component.__abstractmethods__))}.")
        key, entry = (component.kind, name), Entry(component, _REGISTRY.package, _REGISTRY.file)
        earlier = _REGISTRY.entries.get(key)
        # The same class again, as when a notebook's cell is rerun, replaces itself.
        if earlier and repr(earlier.component) != repr(component):
            clash = f"Both {earlier.provider} and {entry.provider} define the {key[0]} '{name}'. Rename or remove one."
            if not entry.package:
                raise PluginError(clash)
            _REGISTRY.clashes[key] = clash
            return component
        component.name, _REGISTRY.entries[key] = name, entry
        return component

    return add


def _discover() -> None:
    """Import each installed plug-in, once. One that fails is noted, and harms no other."""
    if _REGISTRY.discovered:
        return
    _REGISTRY.discovered = True
    for point in entry_points(group=GROUP):
        _REGISTRY.package = f"{point.dist.name} {point.dist.version}" if point.dist else point.module
        try:
            loaded = point.load()
            if isinstance(loaded, type) and "name" not in vars(loaded):
                register(point.name)(loaded)
            # It may have been imported, and so registered, before now.
            for key, entry in _REGISTRY.entries.items():
                if f"{entry.component.__module__}.".startswith(f"{point.module}."):
                    _REGISTRY.entries[key] = entry._replace(package=_REGISTRY.package)
        except (Exception, SystemExit) as error:
            _REGISTRY.broken.append(f"The plug-in {_REGISTRY.package} failed to load: {type(error).__name__}: {error}")
        finally:
            _REGISTRY.package = None


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python script that registers components. A script that was already loaded is not run again."""
    path = Path(path).resolve()
    name = f"tfp_joint_plugin_{sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return
    found = importlib.util.spec_from_file_location(name, path)
    if found is None or found.loader is None or not path.is_file():
        raise PluginError(f"The plug-in {path} is not a Python file.")
    _discover()
    before, _REGISTRY.file = dict(_REGISTRY.entries), path
    sys.modules[name] = importlib.util.module_from_spec(found)
    try:
        found.loader.exec_module(sys.modules[name])
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        _REGISTRY.entries = before
        raise PluginError(f"The plug-in {path} failed to load: {type(error).__name__}: {error}") from error
    finally:
        _REGISTRY.file = None


def registered(kind: str) -> dict[str, Entry]:
    """The components of one kind, by name."""
    _discover()
    return {name: entry for (own, name), entry in _REGISTRY.entries.items() if own == kind}


def problems() -> list[str]:
    """What is wrong with the installed plug-ins."""
    _discover()
    return [*_REGISTRY.broken, *_REGISTRY.clashes.values()]


def look_up(kind: str, name: object) -> type[Component]:
    """The component of this kind and name."""
    known = registered(kind)
    if not isinstance(name, str) or name not in known:
        raise PluginError(
            " ".join([f"unknown {kind} '{name}'.", suggest(name, known), *_REGISTRY.broken])
            + " If a plug-in provides it, install that or give --plugin."
        )
    if clash := _REGISTRY.clashes.get((kind, name)):
        raise PluginError(clash)
    return known[name].component


def entry_of(component: Component) -> Entry:
    """Where a component was registered. A subclass of a registered component is not registered itself."""
    entry = registered(component.kind).get(component.name)
    if entry is None or repr(entry.component) != repr(type(component)):
        raise PluginError(f'{type(component).__name__} needs @register("name"), so that a saved fit can name it.')
    return entry


def reduce(component: Component) -> tuple[Any, ...]:
    """How to rebuild a component in another process."""
    entry = entry_of(component)
    return _rebuild, (entry.file, entry.component.__module__, component.kind, component.name, dict(component))


def _rebuild(file: Path | None, module: str, kind: str, name: str, options: dict[str, Any]) -> Component:
    if file:
        load_plugin(file)
    importlib.import_module(module)
    return look_up(kind, name)(**options)
