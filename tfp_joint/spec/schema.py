"""The spec: what can be declared, with its defaults."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    PrivateAttr,
    ValidationInfo,
    WithJsonSchema,
    WrapSerializer,
    field_validator,
    model_validator,
)

from tfp_joint import limits
from tfp_joint.components import Association, Component, Hazard, Prior, Process
from tfp_joint.components.registry import entry_of, look_up, registered
from tfp_joint.errors import SpecError
from tfp_joint.spec.base import Count, Section, Text
from tfp_joint.spec.simulation import Simulation

Key = tuple[str | int, ...]

HAZARD: Key = ("visits", "hazard")
PROCESS: Key = ("longitudinal", "random_effects", "process")
DEFAULT_COMPONENTS = {"hazard": "weibull", "association": "hazard_ratio"}


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | dict | Component) else value


def _as_terms(value: Any) -> Any:
    """YAML reads the interaction `a: b`, written with a space, as a mapping."""
    value = _as_list(value)
    if isinstance(value, list) and any(isinstance(term, dict) for term in value):
        raise ValueError('write an interaction with no space after the colon, and in quotes: "age:sex".')
    return value


def _component(kind: str) -> BeforeValidator:
    """Accept a registered name, or a mapping with `type` and that component's options."""

    def build(given: Any) -> Any:
        if isinstance(given, Component):
            entry_of(given)
            return given
        options = dict(given) if isinstance(given, dict) else {"type": given}
        if options.setdefault("type", DEFAULT_COMPONENTS.get(kind)) is None:
            raise ValueError(f"give the {kind} as a name, or as a mapping with `type` and its options.")
        return look_up(kind, options.pop("type")).model_validate(options)

    return BeforeValidator(build)


@dataclass(frozen=True)
class _Choices:
    """The JSON Schema of a component: whatever is registered when the schema is asked for."""

    kind: str

    def __get_pydantic_json_schema__(self, _: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        known = registered(self.kind)
        forms: list[dict[str, Any]] = [{"enum": [*known, *["none"] * (self.kind != "hazard")]}]
        for name, (component, *_) in known.items():
            options = handler.resolve_ref_schema(handler(component.__pydantic_core_schema__))
            required = [*options.get("required", []), *["type"] * (name != DEFAULT_COMPONENTS.get(self.kind))]
            forms.append(
                options | {"properties": {"type": {"const": name}, **options["properties"]}, "required": required}
            )
        return {"anyOf": forms}


class _OneOrMore:
    """In the JSON Schema, one entry may stand for a list of one."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many, many["items"], {"type": "null"}]}


def _write_component(component: Component) -> Any:
    options = component.model_dump(mode="json")
    return {"type": component.name, **options} if options else component.name


def _none_for_none(value: Any) -> Any:
    return None if value == "none" else value


Terms = Annotated[tuple[Text, ...], BeforeValidator(_as_terms), Field(max_length=limits.DESIGN_COLUMNS), _OneOrMore()]
Groups = Annotated[tuple[Text, ...], BeforeValidator(_as_list), Field(max_length=limits.GROUPINGS), _OneOrMore()]
HazardChoice = Annotated[Hazard, _component("hazard"), PlainSerializer(_write_component), _Choices("hazard")]
ProcessChoice = Annotated[Process, _component("process"), PlainSerializer(_write_component), _Choices("process")]
AssociationChoice = Annotated[
    Association, _component("association"), PlainSerializer(_write_component), _Choices("association")
]


class Data(Section):
    """Where the visits are, and which columns say who and when."""

    path: Path | None = None
    """The visit table, one row a measurement. Relative to the spec."""
    subject: Text
    """The column of subject ids."""
    time: Text
    """The column of visit times: numbers or dates."""
    follow_up_end: Text | None = None
    """When follow-up ends: a column, a term, one number or date, or `last_visit`. Needed with `visits`."""
    subjects: Path | None = None
    """A second table with one row a subject, joined on `subject`."""
    time_unit: Literal["years", "months", "weeks", "days", "hours"] = "years"
    """What dates become."""
    time_origin: Text | None = None
    """Where dates count from: a column or one date. The default is the subject's first visit."""
    where: Text | None = None
    """Which rows to use, such as `age >= 6`."""
    excluded_visits: Literal["measured", "all", "none"] = "measured"
    """Which of the rows that `where` leaves out were still visits, and so end the gap before them."""
    missing: Literal["error", "carry_forward", "drop_subject"] = "error"
    """What to do about empty covariates."""
    min_gap: float = Field(default=0, ge=0)
    """Rows closer than this are one visit, such as a hospital stay."""
    reference: dict[Text, Text] = {}
    """The reference level of categorical columns. The default is the first in sorted order."""
    date_format: Text | None = None
    """How dates are written, such as `%d/%m/%Y`. Needed only where they can be read in two ways."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where numbers can be read in two ways."""
    encoding: Text | None = None
    """The encoding of text files, if it is not UTF-8, UTF-16 or Western European Windows."""
    sheet: Text | None = None
    """The worksheet of `path`. Needed only where several could be the visit table."""
    subjects_sheet: Text | None = None
    """The worksheet of `subjects`."""

    @field_validator("date_format")
    @classmethod
    def _is_a_date_format(cls, form: str | None) -> str | None:
        codes = re.findall("%(.?)", form := (form and form.replace("%-", "%")) or "")
        known = set(codes) <= set("YymbBdjaAHIMSfp") and len(set(codes)) == len(codes)
        dated = {"Y", "y"} & set(codes) and {*"mbBj"} & set(codes) and ("M" not in codes or {"H", "I"} & set(codes))
        if form and not (known and dated):
            raise ValueError(
                "give the year (%Y or %y), month (%m, %b or %B) and any day (%d), once each. %M is minutes."
            )
        return form or None


class RandomEffects(Section):
    """What varies from subject to subject in the outcome."""

    intercept: bool = True
    """Whether each subject has its own level."""
    slopes: Terms = ()
    """Terms whose coefficients vary by subject, correlated with the intercept."""
    process: Annotated[ProcessChoice | None, BeforeValidator(_none_for_none)] = None
    """A Gaussian process over time."""
    groups: Groups = ()
    """Columns such as the centre, each of whose levels has its own random intercept."""


class Longitudinal(Section):
    """The model of the outcome."""

    outcome: Text
    """A column or a term, such as `log(bilirubin)`."""
    covariates: Terms = ()
    """Columns or terms. The intercept is implied."""
    random_effects: RandomEffects = RandomEffects()
    residual: Literal["normal", "student_t", "none"] = "normal"
    """The distribution of measurement error. With `none`, the process is measured exactly."""

    @field_validator("residual")
    @classmethod
    def _needs_a_process(cls, residual: str, info: ValidationInfo) -> str:
        if residual == "none" and "random_effects" in info.data and info.data["random_effects"].process is None:
            raise ValueError(
                "with no error, a subject's outcomes would have to lie exactly on a line. Add a "
                "`random_effects.process`, or keep the error."
            )
        return residual


class Visits(Section):
    """The model of the gaps between visits."""

    covariates: Terms = ()
    """Columns or terms. A gap takes those of the visit that opens it."""
    hazard: HazardChoice = DEFAULT_COMPONENTS["hazard"]  # type: ignore[assignment]
    """The baseline distribution of a gap."""
    groups: Groups = ()
    """Columns such as the centre, each of whose levels has its own random log hazard ratio."""


class Terminal(Section):
    """The model of an event that ends follow-up, such as death, transplant or informative dropout."""

    name: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9_]{0,40}$")
    """In its parameters' names. Needed where several causes compete."""
    time: Text
    """When the event happened, or the subject was last known to be free of it: a column or a term."""
    event: Text
    """Whether it happened then: a column of 0 and 1, or a term such as `I(status == "dead")`."""
    entry: Text | None = None
    """From when an event would have been recorded. By default, the subject's first visit."""
    covariates: Terms = ()
    """Columns or terms, as they were at the first visit."""
    hazard: HazardChoice = DEFAULT_COMPONENTS["hazard"]  # type: ignore[assignment]
    """The baseline distribution of the event's time, which counts from time zero."""
    association: Annotated[
        tuple[Literal["current_value", "frailty"], ...],
        BeforeValidator(lambda given: _as_list(_none_for_none(given))),
        AfterValidator(lambda links: tuple(sorted(set(links)))),
        PlainSerializer(lambda links: list(links) or "none"),
        WithJsonSchema(
            {
                "anyOf": [
                    {"enum": ["current_value", "frailty", "none"]},
                    {"type": "array", "items": {"enum": ["current_value", "frailty"]}},
                ]
            }
        ),
    ] = ("current_value",)
    """What multiplies the hazard: the outcome's `current_value`, the visit `frailty`, a list of both, or `none`."""


class Sampler(Section):
    """How NUTS runs. Where `warmup`, `draws`, `target_accept` or `quadrature` is left out, the fit finds a value."""

    chains: int = Field(default=4, ge=1, le=limits.CHAINS)
    """The number of chains."""
    warmup: Count | None = Field(default=None, ge=0, le=limits.DRAWS)
    """Transitions of each chain that tune the sampler and are not kept. By default 250, or 40 for a large cohort."""
    draws: Count | None = Field(default=None, ge=4, le=limits.DRAWS)
    """Draws kept from each chain. By default sampling goes on, up to a cap, until the diagnostics pass."""
    seed: int = Field(default=1, ge=0, lt=2**63)
    """The same seed gives the same draws."""
    target_accept: float | None = Field(default=None, ge=0.5, le=0.999)
    """The mean acceptance probability to tune for. By default 0.6 to 0.9, and raised if there are divergences."""
    max_tree_depth: int = Field(default=10, ge=1, le=12)
    """A transition takes at most 2 to this power steps."""
    quadrature: Literal["fast", "thorough"] | None = None
    """The rule for the frailty integral. By default `fast`, unless its check fails."""


@dataclass
class Origin:
    """Where a spec was read from, for messages. Specs that differ only in this are equal."""

    file: str = field(default="", compare=False)
    lines: dict[Key, int | None] = field(default_factory=dict, compare=False)  # None: set by an override

    def locate(self, key: Key) -> str:
        """`model.yaml, line 7, longitudinal.covariates`."""
        if key[1:2] == (0,) and key[:2] not in self.lines:  # a list of one, written as its entry
            key = (key[0], *key[2:])
        known = next((key[:n] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        line = "" if known is None else "--set" if self.lines[known] is None else f"line {self.lines[known]}"
        path = ".".join(part for part in key if isinstance(part, str))
        return ", ".join(part for part in (self.file, line, path) if part)


class Spec(Section):
    """A joint model of an outcome and the times at which it is measured."""

    data: Data
    longitudinal: Longitudinal
    visits: Visits | None = None
    """Leave out for an outcome-only model."""
    association: Annotated[
        tuple[AssociationChoice, ...],
        BeforeValidator(lambda given: _as_list(_none_for_none(given))),
        PlainSerializer(lambda parts: [_write_component(part) for part in parts] or "none"),
        _OneOrMore(),
    ] = Field(default=(), max_length=limits.ASSOCIATIONS)
    """How the visit process enters the outcome: one association, a list, or `none`. By default `hazard_ratio`."""
    terminal: Annotated[
        tuple[Terminal, ...],
        BeforeValidator(lambda given: [given] if isinstance(given, Terminal) else _as_list(_none_for_none(given))),
        WrapSerializer(lambda causes, write: write(causes)[0] if len(causes) == 1 else write(causes)),
        _OneOrMore(),
    ] = Field(default=(), max_length=limits.CAUSES)
    """An event that ends follow-up, or a list of competing causes."""
    priors: Annotated[dict[Text, Prior], BeforeValidator(lambda given: {} if given is None else given)] = {}
    """By parameter name, with TFP's names for distributions and their arguments."""
    sampler: Annotated[Sampler, BeforeValidator(lambda given: {} if given is None else given)] = Sampler()
    simulation: Simulation | None = None
    """A cohort and true values, for `simulate` and `study`. Fitting ignores it."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @model_validator(mode="before")
    @classmethod
    def _default_association(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("visits") is not None and given.get("association") is None:
            return {**given, "association": DEFAULT_COMPONENTS["association"]}
        return given

    @field_validator("visits")
    @classmethod
    def _needs_an_end(cls, visits: Visits | None, info: ValidationInfo) -> Visits | None:
        if visits is not None and "data" in info.data and info.data["data"].follow_up_end is None:
            raise KeyedError(
                ("data", "follow_up_end"),
                "a visit model must know when follow-up ends, or it is biased. Give a column, a term, one "
                "number or date, or `last_visit` if follow-up really ends there.",
            )
        return visits

    @field_validator("association")
    @classmethod
    def _needs_visits(cls, parts: tuple[Association, ...], info: ValidationInfo) -> tuple[Association, ...]:
        if parts and info.data.get("visits", "invalid") is None:
            raise ValueError("an association needs a `visits` submodel. Add one, or remove this.")
        if len({part.name for part in parts}) < len(parts):
            raise ValueError("each kind of association can be listed once. To let one differ by a covariate, use `by`.")
        return parts

    @field_validator("terminal")
    @classmethod
    def _causes_fit_together(cls, causes: tuple[Terminal, ...], info: ValidationInfo) -> tuple[Terminal, ...]:
        for index, cause in enumerate(causes):
            if "frailty" in cause.association and info.data.get("visits", "invalid") is None:
                raise KeyedError(
                    ("terminal", index, "association"),
                    "the frailty is that of the visits, so this link needs a `visits` submodel. Add one, or use "
                    "`current_value`.",
                )
            if len(causes) > 1 and cause.name in (None, *(x.name for x in causes[:index])):
                raise KeyedError(("terminal", index, "name"), "each competing cause needs a name of its own.")
            if (cause.time, cause.entry) != (causes[0].time, causes[0].entry):
                raise KeyedError(
                    ("terminal", index, "time"),
                    "competing causes share one `time` and one `entry`: follow-up ends at whichever comes first.",
                )
        return causes

    @property
    def follows_current_value(self) -> bool:
        """Whether a terminal hazard depends on the outcome's current value."""
        return any("current_value" in cause.association for cause in self.terminal)

    def locate(self, *key: str | int) -> str:
        """The file, line and name of a key, to start a message with."""
        return self._origin.locate(key)

    @contextmanager
    def blame(self, key: Key) -> Iterator[None]:
        """Report a component's `ValueError` at its key."""
        try:
            yield
        except ValueError as error:
            raise SpecError(f"{self.locate(*key)}: {error}") from error

    def components(self) -> dict[Key, Component]:
        """The process, hazards and associations that it has, by key."""
        found = {PROCESS: self.longitudinal.random_effects.process, HAZARD: self.visits.hazard if self.visits else None}
        associations: dict[Key, Component] = {("association", i): part for i, part in enumerate(self.association)}
        causes: dict[Key, Component] = {("terminal", i, "hazard"): x.hazard for i, x in enumerate(self.terminal)}
        return {key: component for key, component in found.items() if component is not None} | associations | causes

    @property
    def importable(self) -> bool:
        """Whether another process can load its components, as it cannot a class that was defined in a notebook."""
        return all(type(x).__module__ != "__main__" for x in self.components().values())

    def with_components(self, components: Mapping[Key, Component]) -> Self:
        """A copy with other components at these keys."""

        def put(holder: Any, key: Key, component: Component) -> Any:
            if not key:
                return component
            if isinstance(key[0], int):
                return (*holder[: key[0]], put(holder[key[0]], key[1:], component), *holder[key[0] + 1 :])
            return holder.model_copy(update={key[0]: put(getattr(holder, key[0]), key[1:], component)})

        spec = self
        for key, component in components.items():
            spec = put(spec, key, component)
        return spec

    def with_data(self, **changes: Any) -> Self:
        """A copy with other `data` settings."""
        return self.model_copy(update={"data": Data(**{**dict(self.data), **changes})})


class KeyedError(ValueError):
    """A fault between keys, and the key at which to report it."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key
