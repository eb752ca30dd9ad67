"""The model's parameters as they are declared: each one's variable, its prior, and how it is reported."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tfp_joint.components import Parameter, Prior
from tfp_joint.errors import SpecError, raise_all, suggest
from tfp_joint.model.variables import (
    UNCHANGED,
    Pooling,
    Rescaling,
    Variable,
    bounds_of,
    coefficient_variable,
    make_piece,
    scalar_variable,
    vector_variable,
)
from tfp_joint.spec import Spec


class Ledger:
    """Matches the spec's priors to parameters, and collects the faults in them.

    Attributes:
        variables: In the order of the joint distribution.
        priors: Each reported parameter's prior, in words.
        labels: The coordinates of each reported vector.
    """

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.variables: list[Variable] = []
        self.priors: dict[str, str] = {}
        self.labels: dict[str, list[str]] = {}
        self._reported: dict[str, tuple[str, Rescaling]] = {}
        self._accepted: list[str] = []
        self._problems: list[str] = []

    def fault(self, key: tuple[str | int, ...], message: str) -> None:
        """Note a problem, for `close` to raise."""
        self._problems.append(f"{self.spec.locate(*key)}: {message}")

    def accepts(self, name: str) -> bool:
        """Whether some parameter has asked for a prior under this name."""
        return _squeeze(name) in map(_squeeze, self._accepted)

    def close(self) -> None:
        """Raise every problem found, including priors that matched nothing."""
        for name in self.spec.priors:
            if not self.accepts(name):
                self.fault(("priors", name), f"the model has no such parameter. {suggest(name, self._accepted)}")
        for name, count in Counter(variable.name for variable in self.variables).items():
            if count > 1:
                self.fault(("terminal",), f"two parameters would be called '{name}'. Rename a cause.")
        raise_all(SpecError, self._problems)

    def given(self, support: str, *names: str) -> Prior | None:
        """The user's prior under the first of `names` that has one."""
        self._accepted += [name for name in names if name not in self._accepted]
        for name in names:
            found = [("priors", key) for key in self.spec.priors if _squeeze(key) == _squeeze(name)]
            if len(found) > 1:
                self.fault(found[1], f"this parameter already has a prior, as '{found[0][1]}'.")
            if not found:
                continue
            prior = self.spec.priors[found[0][1]]
            low, high = bounds_of(prior, support)
            if (prior.distribution == "LKJ") != (name == "random_corr"):
                self.fault(found[0], "LKJ is the prior for the whole of `random_corr`, and for nothing else.")
            elif low >= high:
                self.fault(found[0], f"{prior} gives no weight to any value that this parameter can have.")
            else:
                return prior
        return None

    def add_coefficients(
        self, name: str, labels: Sequence[str], centred: np.ndarray, unit: float, scale: float
    ) -> None:
        """Regression coefficients, if there are any; see `coefficient_variable`."""
        if not labels:
            return
        if "Intercept" in labels or len(set(labels)) < len(labels):
            self.fault((name, "covariates"), "two design columns have one name. Rename a column.")
        given = [self.given("real", f"{name}[{label}]", name) for label in labels]
        variable, spreads = coefficient_variable(name, centred, unit, scale, given)
        self.variables.append(variable)
        self.labels[name], self._reported[name] = list(labels), (name, UNCHANGED)
        for label, prior, spread in zip(labels, given, spreads, strict=True):
            self.priors[f"{name}[{label}]"] = in_words(prior, Prior.of("Normal", loc=0, scale=spread), "real")

    def add_scalar(
        self,
        reported: str,
        name: str,
        parameter: Parameter,
        anchor: Rescaling = UNCHANGED,
        reporting: Rescaling = UNCHANGED,
    ) -> None:
        """The variable `name`, whose default prior is for `anchor`, and which `reporting` turns into `reported`."""
        self._reported[reported] = name, reporting
        given, subject = self.given(parameter.support, reported), reported
        if parameter.centring == "divide":  # exp(−m) can be astronomical, so both scales are reported
            self._reported[name] = name, UNCHANGED
            if (at_mean := self.given(parameter.support, name)) and given:
                both = f"give a prior for '{name}' or for '{reported}', not both: each fixes the other."
                self.fault(("priors", name), both)
            if not given:
                given, subject, reporting = at_mean, name, UNCHANGED
        self.variables.append(scalar_variable(name, parameter, anchor, reporting, given))
        plus = "".join(
            f" + multiples of {other}" if x.ndim else f" {'−+'[int(x >= 0)]} {abs(x):.4g}·{other}"
            for other, x in anchor.shift.items()
        )
        where = (f", for {subject}{plus}" if plus else "") + (", at mean covariates" if any(reporting) else "")
        self.priors[subject] = in_words(given, parameter.prior, parameter.support, where)

    def add_vector(self, reported: str, name: str, entries: Sequence[Parameter], reporting: Rescaling) -> None:
        """A vector with independent priors, which are for the variable `name` itself."""
        pieces = []
        for entry in entries:
            given = self.given(entry.support, f"{name}[{entry.label}]", name)
            pieces.append(make_piece(given or entry.prior, entry.support, entry.start, entry.unit))
            self.priors[f"{name}[{entry.label}]"] = in_words(given, entry.prior, entry.support)
        self.variables.append(vector_variable(name, pieces))
        for shown, rescaling in ((reported, reporting), (name, UNCHANGED)):
            self.labels[shown], self._reported[shown] = [str(entry.label) for entry in entries], (name, rescaling)

    def add_group_effects(self, name: str, sd: str, labels: Sequence[str], information: np.ndarray) -> None:
        """Independent normal effects whose SD is the one entry of the variable `sd`; see `Pooling`."""
        piece = make_piece(Prior.of("Normal", loc=0, scale=1), "real", 0, 1, len(labels))
        self.variables.append(Variable(name, False, (piece,), pooling=Pooling(sd, information)))
        self.labels[name], self._reported[name] = list(labels), (name, UNCHANGED)
        self.priors[name] = f"Normal(0, {sd}), for each level"

    def sample_with_mean_of(self, effects: str, names: Sequence[str]) -> None:
        """Have the sampler move each of these levels plus the mean of the `effects`, which is what the data show."""
        size = len(self.labels[effects])
        for index, variable in enumerate(self.variables):
            if variable.name in names and variable.pieces[0].link == "identity":
                shift = {**variable.to_sampler.shift, effects: np.full(size, 1 / size)}
                self.variables[index] = variable._replace(to_sampler=variable.to_sampler._replace(shift=shift))

    def report(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What was added here, on the user's scale."""
        found = {}
        for reported, (name, rescaling) in self._reported.items():
            shift, stretch = (
                np.asarray(x)[(..., *[None] * (reported in self.labels))] for x in rescaling.terms(values, np.sum)
            )
            with np.errstate(over="ignore"):
                found[reported] = (values[name] + shift) * np.exp(stretch)
        return found

    def unreport(self, reported: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `report`, for one draw. Of two scales for one variable, the first that is given counts."""
        values: dict[str, np.ndarray] = {}
        for shown, (name, rescaling) in self._reported.items():
            if name not in values and shown in reported:
                shift, stretch = rescaling.terms(values, np.sum)
                values[name] = np.asarray(reported[shown] * np.exp(-stretch) - shift)
        return values


def _squeeze(name: str) -> str:
    return "".join(name.split())


def in_words(given: Prior | None, default: Prior, support: str, where: str = "") -> str:
    """The prior that applies."""
    if given is None:
        return f"{default}{where} (default)"
    low, high = bounds_of(given, support)
    return str(given) + ("" if (low, high) == given.support else f", truncated to ({low:g}, {high:g})")
