"""A study file, resolved into the specs that it simulates from and those that it fits."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from tfp_joint import limits
from tfp_joint.api import make_blueprint
from tfp_joint.comparing import paper_grid
from tfp_joint.errors import SpecError, raise_all
from tfp_joint.simulation.generator import for_simulated_data, from_spec, pilot_table
from tfp_joint.spec import Spec, dump_spec, load_spec
from tfp_joint.spec.base import Count, Section, Text
from tfp_joint.spec.loading import explain, read_yaml
from tfp_joint.spec.schema import Origin
from tfp_joint.spec.yaml_text import parse_yaml

Changes = Annotated[dict[Text, Any], BeforeValidator(lambda given: {} if given is None else given)]


class StudyFile(Section):
    """What a study file holds. Changes are keys of the spec, as for `--set`."""

    spec: Path
    scenarios: dict[Text, Changes] = Field(default={"default": {}}, min_length=1)
    models: Annotated[dict[Text, Changes], Field(min_length=1)] | Literal["grid"] = {"model": {}}
    replicates: Count = Field(ge=1)
    seed: int = Field(default=1, ge=0)


@dataclass(frozen=True)
class Plan:
    """What to simulate and fit."""

    scenarios: dict[str, Spec]
    models: dict[str, Spec]
    replicates: int
    seed: int

    def seed_of(self, scenario: str, replicate: int) -> tuple[int, int, int]:
        """It depends on nothing else in the study."""
        return self.seed, zlib.crc32(scenario.encode()), replicate

    @property
    def fingerprint(self) -> str:
        """Of all that decides the fits' results. More replicates may be added."""
        specs = [(name, dump_spec(x)) for group in (self.scenarios, self.models) for name, x in group.items()]
        return hashlib.sha256(repr((self.seed, specs)).encode()).hexdigest()


def load_plan(path: Path, replicates: int | None) -> Plan:
    """Read a study, and check every model against every scenario's columns."""
    document = parse_yaml(read_yaml(path), str(path))
    if not isinstance(document.value, dict):
        raise SpecError(f"{path}: a study is a YAML mapping, with the keys `spec` and `replicates` at least.")
    try:
        study = StudyFile.model_validate(document.value | ({} if replicates is None else {"replicates": replicates}))
    except ValidationError as error:
        document.problems += explain(error, document.value, Origin(str(path), document.lines), StudyFile)
    raise_all(SpecError, document.problems)

    def changed(kind: str, name: str, changes: dict[str, Any]) -> Spec:
        try:
            return for_simulated_data(load_spec(path.parent / study.spec, changes))
        except SpecError as error:
            raise SpecError(f"{Origin(str(path), document.lines).locate((kind, name))}: {error}") from None

    if (
        len(study.scenarios) * study.replicates * (9 if study.models == "grid" else len(study.models))
        > limits.STUDY_FITS
    ):
        raise SpecError(f"{path}: past the limit of {limits.STUDY_FITS:,} fits.")
    scenarios = {name: changed("scenarios", name, x) for name, x in study.scenarios.items()}
    pilots = [pilot_table(spec) for spec in scenarios.values()]
    if study.models == "grid":
        models = paper_grid(changed("models", "grid", {}), pilots[0])
    else:
        models = {name: changed("models", name, x | {"simulation": None}) for name, x in study.models.items()}
    for spec, pilot in zip(scenarios.values(), pilots, strict=True):
        from_spec(spec)
        for model in models.values():
            make_blueprint(model, pilot)
    return Plan(scenarios, models, study.replicates, study.seed)
