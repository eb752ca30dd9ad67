"""YAML text to plain values, with the line of each key.

The values are built from PyYAML's events, so no tag is ever constructed. Scalars stay text, and the schema
decides what each means: `1e-3` is a number where one is wanted, and `no` or `007` a name where one is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from tfp_joint import limits
from tfp_joint.errors import SpecError
from tfp_joint.spec.schema import Key

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass
class Document:
    """What a YAML text holds."""

    value: Any = None
    lines: dict[Key, int | None] = field(default_factory=dict)
    bare: set[Key] = field(default_factory=set)  # keys with nothing after their colon
    problems: list[str] = field(default_factory=list)


def parse_yaml(text: str | bytes, name: str) -> Document:
    """Read one YAML document. `name` starts each message."""
    document = Document()
    try:
        reader = _Reader(text, name, document)
        for event in reader.events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(reader.events)
                if document.value is not None:
                    raise reader.error(first, "a spec is one YAML document; remove the `---`.")
                document.value = reader.node(first, ())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        hint = " Check the indentation, and put quotes around a value that has any of [ ] { } % ` : inside it."
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else hint
        context = f"{error.context}, " if error.context else ""
        raise SpecError(f"{name}{line}: not valid YAML: {context}{error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise SpecError(f"{name}: not UTF-8 text ({' '.join(str(error).split())}). Save it as UTF-8.") from None
    return document


class _Reader:
    def __init__(self, text: str | bytes, name: str, document: Document) -> None:
        self.events: Iterator[Any] = yaml.parse(text, yaml.BaseLoader)
        self.name, self.document = name, document
        self.anchors: dict[str, tuple[Any, int]] = {}  # the value, and how many nodes it expands to
        self.nodes = 0

    def place(self, event: Any) -> str:
        return f"{self.name}, line {event.start_mark.line + 1}"

    def error(self, event: Any, message: str) -> SpecError:
        return SpecError(f"{self.place(event)}: {message}")

    def count(self, event: Any, nodes: int) -> None:
        self.nodes += nodes
        if self.nodes > limits.SPEC_NODES:
            raise self.error(event, f"past the limit of {limits.SPEC_NODES:,} keys and values, aliases expanded.")

    def node(self, event: Any, key: Key) -> Any:
        if len(key) > limits.SPEC_DEPTH:
            raise self.error(event, f"nested past the limit of {limits.SPEC_DEPTH} levels.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"the alias *{event.anchor} has no finished anchor before it.")
            value, size = self.anchors[event.anchor]
            self.count(event, size)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, f"YAML tags such as '{event.tag}' are not allowed in a spec.")
        before = self.nodes
        self.count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            self.document.bare |= set() if event.value else {key}
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(key)
        else:
            value = self.mapping(key)
        if event.anchor:
            self.anchors[event.anchor] = value, self.nodes - before
        return value

    def sequence(self, key: Key) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.document.lines[(*key, len(items))] = event.start_mark.line + 1
            item = self.node(event, (*key, len(items)))
            # In [age, bs(age, df=4)], YAML splits the second term at its comma.
            if items and isinstance(item, str) and isinstance(items[-1], str) and _is_open(items[-1]):
                items[-1] += f", {item}"
            else:
                items.append(item)
        return items

    def mapping(self, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            name = self.node(event, (*key, "?"))
            if not isinstance(name, str):
                raise self.error(event, "a key must be a name.")
            value = self.node(next(self.events), (*key, name))
            if name == "<<" and isinstance(value, dict):
                merged |= value
            elif name in own:
                first = self.document.lines[(*key, name)]
                self.document.problems.append(f"{self.place(event)}: duplicate key '{name}', first on line {first}.")
            else:
                own[name] = value
                self.document.lines[(*key, name)] = event.start_mark.line + 1
        return merged | own


def _is_open(term: str) -> bool:
    return term.count("(") > term.count(")")
