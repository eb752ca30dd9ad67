"""The model that a spec and a cohort imply: its variables, their priors and how they are reported.

Nothing here needs TensorFlow, so every mistake in the priors is found before it loads.
"""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfp_joint.components import Component, Parameter, Prior
from tfp_joint.data import Cohort
from tfp_joint.errors import SpecError, raise_all, suggest
from tfp_joint.model.variables import (
    UNCHANGED,
    Rescaling,
    Variable,
    bounds_of,
    coefficient_variable,
    correlation_factor,
    make_piece,
    scalar_variable,
)
from tfp_joint.spec import Spec


class Part(NamedTuple):
    """A component, and the variable that holds each of its parameters."""

    component: Component
    variables: dict[str, str]


class Structure(NamedTuple):
    """Which variables play which role in the likelihood."""

    random_intercept: bool
    random_sd: str | None
    random_corr: str | None
    process: Part | None
    hazard: Part | None
    associations: tuple[Part, ...]
    in_association: tuple[np.ndarray, ...]  # for each association, 1 for the visit covariates that it sees


class Blueprint:
    """Everything about the model but its tensors.

    Attributes:
        variables: In the order of the joint distribution.
        structure: Their roles.
        priors: Each reported parameter's prior, in words.
        labels: The coordinates of each reported vector.
        fixed_mean, slope_mean, visit_mean: What is taken off each design matrix to centre it.
        prior_spread: The SD of the default prior of each association parameter that has one.
    """

    def __init__(self, spec: Spec, cohort: Cohort) -> None:
        self.spec, self.cohort = spec, cohort
        self.variables: list[Variable] = []
        self.priors: dict[str, str] = {}
        self.labels: dict[str, list[str]] = {}
        self.prior_spread: dict[str, float] = {}
        self._reported: dict[str, tuple[str, Rescaling]] = {}
        self._accepted: list[str] = []
        self._problems: list[str] = []
        scales, effects = cohort.scales, spec.longitudinal.random_effects

        self.fixed_mean = cohort.fixed.matrix[cohort.measured].mean(0)
        self.visit_mean = cohort.visits.matrix.mean(0)
        self._add_fixed_effects()
        random_sd, random_corr = self._add_random_effects()
        process = self._add_component(effects.process, "process_") if effects.process else None
        self._add_scalar("residual_sd", Parameter.sd("sd", scales.outcome_sd))
        hazard, associations = None, []
        if spec.visits:
            at_risk = cohort.visits.matrix[cohort.gap > 0]
            self._add_coefficients("visits", cohort.visits.labels, at_risk - at_risk.mean(0), 1, 2)
            hazard = self._add_component(spec.visits.hazard, "visits_")
            self._add_scalar("frailty_sd", Parameter("sd", Prior.of("HalfNormal", scale=1.5), "sd", 0.5, 0.15))
            associations = [
                self._add_component(component, "", seen)
                for component, seen in zip(spec.association, cohort.in_association, strict=True)
            ]
        seen = tuple(x.astype(float) for x in cohort.in_association)
        self.structure = Structure(
            effects.intercept, random_sd, random_corr, process, hazard, tuple(associations), seen
        )

        for name in spec.priors:
            if _squeeze(name) not in map(_squeeze, self._accepted):
                self._fault(name, f"the model has no such parameter. {suggest(name, self._accepted)}")
        raise_all(SpecError, self._problems)

    def _fault(self, name: str, message: str) -> None:
        self._problems.append(f"{self.spec.locate('priors', name)}: {message}")

    def _given(self, support: str, *names: str) -> Prior | None:
        """The user's prior under the first of `names` that has one."""
        self._accepted += [name for name in names if name not in self._accepted]
        for name in names:
            found = [key for key in self.spec.priors if _squeeze(key) == _squeeze(name)]
            if len(found) > 1:
                self._fault(found[1], f"this parameter already has a prior, as '{found[0]}'.")
            if not found:
                continue
            prior = self.spec.priors[found[0]]
            low, high = bounds_of(prior, support)
            if (prior.distribution == "LKJ") != (name == "random_corr"):
                self._fault(found[0], "LKJ is the prior for the whole of `random_corr`, and for nothing else.")
            elif low >= high:
                self._fault(found[0], f"{prior} gives no weight to any value that this parameter can have.")
            else:
                return prior
        return None

    def _add_fixed_effects(self) -> None:
        cohort, scales = self.cohort, self.cohort.scales
        self.priors["longitudinal[Intercept]"] = ""  # listed first
        centred = cohort.fixed.matrix[cohort.measured] - self.fixed_mean
        self._add_coefficients("longitudinal", cohort.fixed.labels, centred, scales.outcome_sd, 2.5)
        prior = Prior.of("Normal", loc=scales.outcome_mean, scale=5 * scales.outcome_sd)
        intercept = Parameter("intercept", prior, start=scales.outcome_mean, unit=scales.outcome_sd)
        reporting = Rescaling({"longitudinal": -self.fixed_mean} if cohort.fixed.labels else {}, {})
        self._add_scalar("longitudinal[Intercept]", intercept, "intercept_at_mean", reporting=reporting)
        self.labels["longitudinal"] = ["Intercept", *cohort.fixed.labels]

    def _add_coefficients(
        self, name: str, labels: tuple[str, ...], centred: np.ndarray, unit: float, scale: float
    ) -> None:
        if not labels:
            return
        if "Intercept" in labels or len(set(labels)) < len(labels):
            self._problems.append(
                f"{self.spec.locate(name, 'covariates')}: two design columns have one name. Rename a column."
            )
        given = [self._given("real", f"{name}[{label}]", name) for label in labels]
        variable, spreads = coefficient_variable(name, centred, unit, scale, given)
        self.variables.append(variable)
        self.labels[name] = list(labels)
        self._reported[name] = name, UNCHANGED
        for label, prior, spread in zip(labels, given, spreads, strict=True):
            self.priors[f"{name}[{label}]"] = _words(prior, Prior.of("Normal", loc=0, scale=spread), "real")

    def _add_random_effects(self) -> tuple[str | None, str | None]:
        cohort, intercept = self.cohort, self.spec.longitudinal.random_effects.intercept
        labels = ["Intercept"] * intercept + list(cohort.slopes.labels)
        pairs = list(combinations(range(len(labels)), 2))
        pair_labels = [f"{labels[j]}, {labels[i]}" for j, i in pairs]
        given_sds = [self._given("sd", f"random_sd[{label}]", "random_sd") for label in labels]
        given_lkj = self._given("correlation", "random_corr") if pairs else None
        # Only the first effect's correlations are free of the others, so only they can have their own priors.
        given_pairs = [self._given("correlation", f"random_corr[{x}]") for x in pair_labels[: len(labels) - 1]]
        given_pairs += [None] * (len(pairs) - len(given_pairs))

        # Centring the slopes changes the intercept's SD and correlations, so a prior on those rules it out.
        slopes = cohort.slopes.matrix[cohort.measured]
        centre = intercept and bool(pairs) and not (given_sds[0] or given_lkj or any(given_pairs))
        self.slope_mean = slopes.mean(0) * centre
        if not labels:
            return None, None
        spread = slopes.std(0) if intercept else np.sqrt((slopes**2).mean(0))
        reach = math.hypot(1, *((slopes.mean(0) - self.slope_mean) / spread))
        typical = cohort.scales.outcome_sd * np.r_[[reach] * intercept, 1 / spread]
        suffix, where = ("_at_mean", ", at mean covariates") if centre else ("", "")

        pieces = []
        for i, (label, given) in enumerate(zip(labels, given_sds, strict=True)):
            default = Parameter.sd("sd", typical[i])
            pieces.append(make_piece(given or default.prior, "sd", default.start, default.unit))
            self.priors[f"random_sd[{label}]"] = _words(given, default.prior, "sd", "" if i else where)
        self.variables.append(Variable(f"random_sd{suffix}", False, tuple(pieces)))
        self.labels["random_sd"] = labels
        if not pairs:
            return "random_sd", None

        lkj, pieces = given_lkj or Prior.of("LKJ", concentration=1), []
        for (j, _), label, given in zip(pairs, pair_labels, given_pairs, strict=True):
            # Under LKJ, partial correlations are independent, each as the correlation of a 2 × 2 LKJ.
            partial = Prior.of("LKJ", concentration=lkj.arguments["concentration"] + (len(labels) - 2 - j) / 2)
            pieces.append(make_piece(given or partial, "correlation", 0, 1))
            self.priors[f"random_corr[{label}]"] = _words(given or given_lkj, lkj, "correlation", where)
        self.variables.append(Variable(f"random_partial_corr{suffix}", False, tuple(pieces)))
        self.labels["random_corr"] = pair_labels
        return f"random_sd{suffix}", f"random_partial_corr{suffix}"

    def _add_component(self, component: Component, prefix: str, seen: np.ndarray | None = None) -> Part:
        """`seen` marks the visit covariates in an association's linear predictor."""
        centre = {"visits": -self.visit_mean * (1 if seen is None else seen)} if self.cohort.visits.labels else {}
        names: dict[str, str] = {}
        for parameter in component.parameters(self.cohort.scales):
            reported = prefix + parameter.name
            name = names[parameter.name] = reported + "_at_mean" * bool(parameter.centring)
            anchor = Rescaling({names[key]: np.asarray(x, float) for key, x in parameter.anchor.items()}, {})
            reporting = {None: UNCHANGED, "subtract": Rescaling(centre, {}), "divide": Rescaling({}, centre)}
            self._add_scalar(reported, parameter, name, anchor, reporting[parameter.centring])
            if seen is not None and name not in self.spec.priors and reported not in self.spec.priors:
                self.prior_spread[name] = parameter.prior.arguments.get("scale", math.inf)
        return Part(component, names)

    def _add_scalar(
        self,
        reported: str,
        parameter: Parameter,
        name: str | None = None,
        anchor: Rescaling = UNCHANGED,
        reporting: Rescaling = UNCHANGED,
    ) -> None:
        name = name or reported
        self._reported[reported] = name, reporting
        given, subject = self._given(parameter.support, reported), reported
        if parameter.centring == "divide":  # exp(−m) can be astronomical, so both scales are reported
            self._reported[name] = name, UNCHANGED
            if (at_mean := self._given(parameter.support, name)) and given:
                self._fault(name, f"give a prior for '{name}' or for '{reported}', not both: each fixes the other.")
            if not given:
                given, subject, reporting = at_mean, name, UNCHANGED
        self.variables.append(scalar_variable(name, parameter, anchor, reporting, given))
        plus = "".join(f" {'−+'[int(x >= 0)]} {abs(x):.4g}·{other}" for other, x in anchor.shift.items())
        where = (f", for {subject}{plus}" if plus else "") + (", at mean covariates" if any(reporting) else "")
        self.priors[subject] = _words(given, parameter.prior, parameter.support, where)

    def report(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The parameters on the user's scale, from draws of the joint distribution's variables."""
        found = {}
        for reported, (name, rescaling) in self._reported.items():
            shift, stretch = rescaling.terms(values, np.sum)
            with np.errstate(over="ignore"):
                found[reported] = (values[name] + shift) * np.exp(stretch)
        intercept = found.pop("longitudinal[Intercept]")[..., None]
        result = {"longitudinal": np.concatenate([intercept, found.pop("longitudinal", intercept[..., :0])], -1)}
        return result | self._report_random_effects(values) | found

    def _report_random_effects(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.structure.random_sd is None:
            return {}
        sd = values[self.structure.random_sd]
        if self.structure.random_corr is None:
            return {"random_sd": sd}
        size = sd.shape[-1]
        factor = np.zeros((*sd.shape, size))
        for i, row in enumerate(correlation_factor(list(np.moveaxis(values[self.structure.random_corr], -1, 0)), size)):
            for j, entry in enumerate(row):
                factor[..., i, j] = sd[..., i] * entry
        if self.structure.random_intercept:
            factor[..., 0, :] -= self.slope_mean @ factor[..., 1:, :]
        sd = np.linalg.norm(factor, axis=-1)
        correlation = (factor / sd[..., None]) @ np.swapaxes(factor / sd[..., None], -1, -2)
        return {"random_sd": sd, "random_corr": correlation[(..., *np.triu_indices(size, 1))]}


def _squeeze(name: str) -> str:
    return "".join(name.split())


def _words(given: Prior | None, default: Prior, support: str, where: str = "") -> str:
    if given is None:
        return f"{default}{where} (default)"
    low, high = bounds_of(given, support)
    return str(given) + ("" if (low, high) == given.support else f", truncated to ({low:g}, {high:g})")
