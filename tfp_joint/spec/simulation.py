"""The section of a spec that describes a cohort to simulate."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, FiniteFloat, PositiveFloat, model_validator

from tfp_joint import limits
from tfp_joint.components import Prior
from tfp_joint.spec.base import Count, Section, Text


class Draw(Section):
    """A number; a TFP `distribution` with its arguments; or the `levels` of a category."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, FiniteFloat]

    value: float | None = None
    """One number for everyone."""
    distribution: str | None = None
    """`Bernoulli` with `probs`, or any distribution that a prior can have."""
    levels: dict[Text, PositiveFloat] | None = None
    """Each level, with its share."""

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [{"type": "number"}, handler(schema)]}

    @model_validator(mode="before")
    @classmethod
    def _from_a_number(cls, given: Any) -> Any:
        return {"value": given} if isinstance(given, str | int | float) else given

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if [self.value, self.distribution, self.levels or None].count(None) != 2:
            raise ValueError("give a number, a `distribution` or `levels`.")
        if self.distribution == "Bernoulli":
            if self.arguments.keys() != {"probs"} or not 0 < self.arguments["probs"] < 1:
                raise ValueError("Bernoulli takes `probs`, between 0 and 1.")
        elif self.distribution == "LKJ" or (self.distribution is None and self.arguments):
            raise ValueError(f"{next(iter(self.arguments), 'LKJ')} has no meaning here.")
        elif self.distribution:
            self.__pydantic_extra__.update(Prior.of(self.distribution, **self.arguments).arguments)
        return self

    @property
    def arguments(self) -> dict[str, float]:
        """Of the distribution."""
        return dict(self.__pydantic_extra__)


class SimulatedCovariate(Draw):
    """A column of the simulated table, drawn at each subject's first visit."""

    per_time: float = 0
    """How much it rises in a unit of time: 1 for age."""
    each_visit: bool = False
    """Whether it is drawn afresh at every visit."""

    @model_validator(mode="after")
    def _moves_in_one_way(self) -> Self:
        if self.per_time and (self.levels or self.each_visit):
            raise ValueError("`per_time` is for a number that is drawn once.")
        return self


class Simulation(Section):
    """A cohort, and the true values of the parameters."""

    subjects: Count = Field(ge=1, le=limits.SIMULATED_SUBJECTS)
    """How many."""
    follow_up: Draw
    """The time from a subject's first visit to the end of follow-up."""
    start: Draw = Draw.model_validate(0)
    """The time of the first visit."""
    gap: Draw | None = None
    """The time between visits, for a model with no `visits`."""
    covariates: dict[Text, SimulatedCovariate] = {}
    """By column."""
    parameters: Annotated[dict[Text, FiniteFloat], Field(min_length=1)]
    """By the names that a fit reports."""
