"""Prior distributions as data: TFP's names and arguments, checked without TensorFlow."""

import math
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

from tfp_joint.errors import suggest

# Each distribution's arguments, and its support: numbers, or the arguments that hold them.
DISTRIBUTIONS: dict[str, tuple[tuple[str, ...], float | str, float | str]] = {
    "Normal": (("loc", "scale"), -math.inf, math.inf),
    "StudentT": (("df", "loc", "scale"), -math.inf, math.inf),
    "Cauchy": (("loc", "scale"), -math.inf, math.inf),
    "Laplace": (("loc", "scale"), -math.inf, math.inf),
    "Logistic": (("loc", "scale"), -math.inf, math.inf),
    "HalfNormal": (("scale",), 0, math.inf),
    "HalfStudentT": (("df", "loc", "scale"), "loc", math.inf),
    "HalfCauchy": (("loc", "scale"), "loc", math.inf),
    "LogNormal": (("loc", "scale"), 0, math.inf),
    "Exponential": (("rate",), 0, math.inf),
    "Gamma": (("concentration", "rate"), 0, math.inf),
    "InverseGamma": (("concentration", "scale"), 0, math.inf),
    "Weibull": (("concentration", "scale"), 0, math.inf),
    "Beta": (("concentration1", "concentration0"), 0, 1),
    "Uniform": (("low", "high"), "low", "high"),
    "TruncatedNormal": (("loc", "scale", "low", "high"), "low", "high"),
    "LKJ": (("concentration",), -1, 1),
}
_SIGNED = ("loc", "low", "high")


class Prior(BaseModel):
    """A TFP distribution, such as `Prior(distribution="Normal", loc=0, scale=5)`."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, FiniteFloat]

    distribution: str

    @classmethod
    def of(cls, distribution: str, **arguments: float) -> Self:
        """`Prior.of("Normal", loc=0, scale=5)`."""
        return cls.model_validate({"distribution": distribution, **arguments})

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        forms = [
            {
                "properties": {"distribution": {"const": name}, **{key: {"type": "number"} for key in keys}},
                "required": ["distribution"],
                "additionalProperties": False,
            }
            for name, (keys, *_) in DISTRIBUTIONS.items()
        ]
        return {"type": "object", "anyOf": forms}

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(name := given.get("distribution"), str):
            return given
        if name not in DISTRIBUTIONS:
            raise ValueError(f"unknown distribution '{name}'. {suggest(name, DISTRIBUTIONS)}")
        wanted = DISTRIBUTIONS[name][0]
        if name in ("HalfStudentT", "HalfCauchy"):
            given = {"loc": 0, **given}
        for key in given.keys() - {"distribution", *wanted}:
            raise ValueError(f"{name} has no argument '{key}'. {suggest(key, wanted)}")
        if absent := [key for key in wanted if key not in given]:
            raise ValueError(f"{name} needs {' and '.join(absent)}.")
        return given

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for key, value in self.arguments.items():
            if key not in _SIGNED and value <= 0:
                raise ValueError(f"{key} must be above zero, not {value:g}.")
        if self.support[0] >= self.support[1]:
            raise ValueError("low must be below high.")
        return self

    @property
    def arguments(self) -> dict[str, float]:
        """The keyword arguments of the TFP distribution."""
        return {key: self.__pydantic_extra__[key] for key in DISTRIBUTIONS[self.distribution][0]}

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest value that has any density."""
        low, high = (self.arguments[x] if isinstance(x, str) else x for x in DISTRIBUTIONS[self.distribution][1:])
        return low, high

    def __str__(self) -> str:
        return f"{self.distribution}({', '.join(f'{key}={x:.4g}' for key, x in self.arguments.items())})"
