"""Specs from and to YAML, with every problem reported at once."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from tfp_joint import limits
from tfp_joint.components.registry import look_up
from tfp_joint.errors import SpecError, raise_all, suggest
from tfp_joint.spec.base import Section
from tfp_joint.spec.schema import DEFAULT_COMPONENTS, Key, KeyedError, Origin, Spec
from tfp_joint.spec.yaml_text import Document, parse_yaml

_PATHS = ("path", "subjects")


def load_spec(path: str | os.PathLike[str], overrides: Iterable[str] | Mapping[str, Any] = ()) -> Spec:
    """Read a YAML spec.

    Args:
        path: The file. Paths inside it are relative to its folder.
        overrides: Keys to change, as `["sampler.seed=2"]` or `{"sampler.seed": 2}`. Paths given here are
            relative to the working directory.
    """
    return parse_spec(read_yaml(Path(path)), str(path), Path(path).parent, overrides)


def read_yaml(path: Path) -> bytes:
    """The text of a spec or a study."""
    try:
        with path.open("rb") as file:
            text = file.read(limits.SPEC_BYTES + 1)
    except OSError as error:
        raise SpecError(f"{path}: cannot read the spec: {error.strerror}.") from None
    if len(text) > limits.SPEC_BYTES:
        raise SpecError(f"{path}: past the limit of {limits.SPEC_BYTES:,} bytes for a spec. Is it the data file?")
    return text.replace("\u00a0".encode(), b" ")


def parse_spec(text: str | bytes, name: str, folder: Path, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Spec:
    """A spec from YAML text, which messages call `name`, with paths relative to `folder`."""
    document = parse_yaml(text, name)
    if not isinstance(document.value, dict):
        raise SpecError(f"{name}: a spec is a YAML mapping, with the keys `data` and `longitudinal` at least.")
    if ("visits",) in document.bare:  # it asks for the submodel, with its defaults
        document.value["visits"] = {}
    changes = overrides.items() if isinstance(overrides, Mapping) else map(_split_override, overrides)
    for dotted, value in changes:
        _override(document, dotted, value)
    if isinstance(data := document.value.get("data"), dict):
        for key in _PATHS:
            if isinstance(data.get(key), str | Path):
                overridden = document.lines.get(("data", key), 0) is None
                data[key] = ((Path() if overridden else folder) / os.path.expanduser(data[key])).absolute()  # noqa: PTH111

    origin = Origin(name, document.lines)
    try:
        spec = Spec.model_validate(document.value)
    except ValidationError as error:
        document.problems += explain(error, document.value, origin)
    raise_all(SpecError, document.problems)
    spec._origin = origin
    return spec


def dump_spec(spec: Spec) -> str:
    """YAML that gives the same spec from any folder, with every default written out."""
    paths = {key: path.resolve() for key in _PATHS if (path := getattr(spec.data, key))}
    content = spec.with_data(**paths).model_dump(mode="json", exclude_none=True)
    if not spec.terminal:
        del content["terminal"]
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec, for editors."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Spec.model_json_schema()}


def _split_override(override: str) -> tuple[str, Any]:
    parts = re.fullmatch(r"([^=\[]+(?:\[.*?\](?:\.\w+)?)?) ?=(.*)", override[: limits.SPEC_BYTES], re.DOTALL)
    if not parts:
        raise SpecError(f"--set {override}: write KEY=VALUE, such as sampler.seed=2.")
    if not (text := parts[2].strip()).startswith(("[", "{", "'", '"')) and text not in ("", "~", "null"):
        return parts[1].strip(), text
    document = parse_yaml(parts[2], f"--set {parts[1]}")
    raise_all(SpecError, document.problems)
    return parts[1].strip(), document.value


def _override(document: Document, dotted: str, value: Any) -> None:
    key = tuple(re.findall(r"[^.\[]+(?:\[.*\])?", dotted))
    if not key:
        raise SpecError(f"--set '{dotted}': name a key, such as sampler.seed.")
    target = document.value
    if value is None:
        _remove(document, key)
        return
    for part in key[:-1]:
        # Copied, because an alias may share it. A component that is only a name takes options beside it.
        if isinstance(inner := target.get(part), list) and part == "terminal":
            raise SpecError(f"--set {dotted}: `terminal` is a list of causes, so set the whole of it.")
        target[part] = dict(inner) if isinstance(inner, dict) else {"type": inner} if isinstance(inner, str) else {}
        target = target[part]
    target[key[-1]] = value
    document.lines = {k: line for k, line in document.lines.items() if k[: len(key)] != key} | {key: None}


def _remove(document: Document, key: tuple[str, ...]) -> None:
    """Take a key out, if it is there. The association goes with the visit model."""
    target = document.value
    model: type[BaseModel] | None = Spec
    for part in key:
        if part in target:
            if part == key[-1]:
                del target[part]
            elif isinstance(target[part], dict):
                target[part] = dict(target[part])
        elif part not in (valid := list(model.model_fields) if model else list(target)):
            raise SpecError(f"--set {'.'.join(key)}: there is no key '{part}' to remove. {suggest(part, valid)}")
        target, model = inner if isinstance(inner := target.get(part), dict) else {}, model and _section(model, part)
    if key == ("visits",):
        document.value.pop("association", None)


def _section(model: type[BaseModel], name: str) -> Any:
    """The section that is under this key, if it is one."""
    annotation = model.model_fields[name].annotation if name in model.model_fields else None
    return next(
        (x for x in (annotation, *get_args(annotation)) if isinstance(x, type) and issubclass(x, Section)), None
    )


def explain(error: ValidationError, content: Any, origin: Origin, root: type[BaseModel] = Spec) -> list[str]:
    """Pydantic's errors as sentences that start with the file, line and key."""
    problems, offered = [], set()
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] == "missing"):
        key, kind, given = detail["loc"], detail["type"], detail["input"]
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, KeyedError):
            key = cause.key
        if kind == "extra_forbidden":
            advice = suggest(key[-1], _valid_keys(key[:-1], content, root))
            offered.add((key[:-1], advice))
            message = f"unknown key. {advice}"
        elif kind == "missing":
            if (key[:-1], suggest(key[-1], [str(key[-1])])) in offered:
                continue
            message = "this key is required."
        elif kind == "literal_error":
            message = f"'{given}' is not an option. " + suggest(
                given, re.findall(r"'(.*?)'", detail["ctx"]["expected"])
            )
        elif kind in ("model_type", "dict_type"):
            message = "should be a mapping of keys to values."
        elif given is None:
            message = "has no value."
        elif cause:
            message = str(cause)
        else:
            found = f", not '{given[:60]}'" if isinstance(given, str) else ""
            message = (
                detail["msg"].replace("Input should", "should").replace("tuple", "list").split(",")[0] + f"{found}."
            )
        problems.append(f"{origin.locate(key)}: {message}")
    return problems


def _valid_keys(key: Key, content: Any, model: type[BaseModel]) -> list[str]:
    """The keys that the mapping at `key` may have."""
    for place, name in enumerate(key):
        if isinstance(name, int):
            continue
        section, content = _section(model, name), content[name]
        if isinstance(content, list):
            content = content[int(key[place + 1])]
        if section is None:  # a component
            return ["type", *look_up(name, content.get("type", DEFAULT_COMPONENTS.get(name))).model_fields]
        model = section
    return list(model.model_fields)
