"""The model that a spec and a cohort imply: its variables, their priors and how they are reported.

Nothing here needs TensorFlow, so every mistake in the priors is found before it loads.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfp_joint.components import Component, Parameter, Prior, Scales
from tfp_joint.components.parameters import Covariate
from tfp_joint.data import Cohort
from tfp_joint.data.plan import GROUPS, VISIT_GROUPS
from tfp_joint.errors import SpecError
from tfp_joint.linalg import triangle
from tfp_joint.model.ledger import Ledger, in_words
from tfp_joint.model.variables import UNCHANGED, Links, Rescaling, correlation_factor, make_piece, vector_variable
from tfp_joint.spec import Spec
from tfp_joint.spec.schema import HAZARD, PROCESS, Key

JITTER = 1e-4  # of the outcome's SD
WARMUP, WARMUP_IF_LARGE, LARGE_SUBJECTS, LARGE_ROWS = 250, 40, 300, 30_000


class Part(NamedTuple):
    """A component, the variable that holds each of its parameters, and which design is its own."""

    component: Component
    variables: dict[str, str]
    design: int


class Cause(NamedTuple):
    """One cause of the terminal event: its hazard, and the variables of its coefficients and links, if it has them."""

    hazard: Part
    coefficients: str | None
    current_value: str | None
    frailty: str | None


class Structure(NamedTuple):
    """Which variables play which role in the likelihood."""

    random_intercept: bool
    random_sd: str | None
    random_corr: str | None
    process: Part | None
    hazard: Part | None
    associations: tuple[Part, ...]
    in_association: tuple[np.ndarray, ...]  # for each association, 1 for the visit covariates that it sees
    groups: tuple[tuple[str, str], ...]  # for each grouping, its submodel and the variable that holds its effects
    causes: tuple[Cause, ...]
    outcome_mean: np.ndarray  # what a terminal hazard takes off the current value
    jitter: np.ndarray  # stands in for the residual SD of a model that has none

    @property
    def follows_current_value(self) -> bool:
        """Whether a terminal hazard does."""
        return any(cause.current_value for cause in self.causes)


class Blueprint:
    """Everything about the model but its tensors.

    Attributes:
        spec: With its components prepared for this cohort.
        scales: What each component was told of the data, by its key in the spec.
        variables, priors, labels: As in `Ledger`.
        structure: The variables' roles.
        fixed_mean, slope_mean, visit_mean: What is taken off each design matrix to centre it.
        groups: Each grouping, as the key of its design and its column there.
        terminal_means: As `fixed_mean`, for each cause.
        prior_spread: The scale of the default prior of each association parameter that has one.
    """

    def __init__(self, spec: Spec, cohort: Cohort) -> None:
        self.cohort = cohort
        self.groups = [
            (key, i)
            for key in (GROUPS, VISIT_GROUPS)
            if key in cohort.designs
            for i in range(len(cohort.designs[key].labels))
        ]
        self.scales = {key: _scales_for(key, component, cohort) for key, component in spec.components().items()}
        self.spec = spec = spec.with_components({key: _prepare(spec, key, x) for key, x in self.scales.items()})
        self._ledger = ledger = Ledger(spec)
        self.variables, self.priors, self.labels = ledger.variables, ledger.priors, ledger.labels
        self.prior_spread: dict[str, float] = {}
        self._in_intercept: dict[str, Mapping[str, np.ndarray]] = {}
        outcome_sd = cohort.scales.outcome_sd

        self.fixed_mean = cohort.fixed.matrix[cohort.measured].mean(0)
        self.visit_mean = cohort.visits.matrix.mean(0)
        self.priors["longitudinal[Intercept]"] = ""  # listed first, though it comes last
        centred = cohort.fixed.matrix[cohort.measured] - self.fixed_mean
        ledger.add_coefficients("longitudinal", cohort.fixed.labels, centred, outcome_sd, 2.5)
        random_sd, random_corr = self._add_random_effects()
        process = self._add_component(PROCESS, "process", self._visit_centring()) if PROCESS in self.scales else None
        if spec.longitudinal.residual != "none":
            ledger.add_scalar("residual_sd", "residual_sd", Parameter.sd("sd", outcome_sd))
        if spec.longitudinal.residual == "student_t":
            freedom = Parameter("df", Prior.of("Gamma", concentration=2, rate=0.1), "positive", 6)
            ledger.add_scalar("residual_df", "residual_df", freedom)
        groups = tuple((str(key[0]), self._add_groups(key, index)) for key, index in self.groups)
        hazard, associations = None, []
        if spec.visits:
            at_risk = cohort.visits.matrix[cohort.gap > 0]
            ledger.add_coefficients("visits", cohort.visits.labels, at_risk - at_risk.mean(0), 1, 2)
            hazard = self._add_component(HAZARD, "visits", self._visit_centring())
            frailty_sd = Parameter("sd", Prior.of("HalfNormal", scale=1.5), "sd", 0.5, 0.15)
            ledger.add_scalar("frailty_sd", "frailty_sd", frailty_sd)
            for index, (component, seen) in enumerate(zip(spec.association, cohort.in_association, strict=True)):
                prefix = "association" if len(spec.association) == 1 else f"association_{component.name}"
                associations.append(self._add_component(("association", index), prefix, self._visit_centring(seen)))
        self._add_intercept()
        first = np.searchsorted(cohort.subject, np.arange(len(cohort.ids)))
        baselines = [cohort.designs["terminal", i, "covariates"].matrix[first] for i in range(len(spec.terminal))]
        self.terminal_means = [x.mean(0) for x in baselines]
        causes = tuple(self._add_cause(i, x - x.mean(0)) for i, x in enumerate(baselines))
        for submodel, name in groups:
            levels = [x for x in hazard.variables.values() if x.startswith("visits_log_rate")] if hazard else []
            ledger.sample_with_mean_of(name, ["intercept_at_mean"] if submodel == "longitudinal" else levels)
        ledger.close()
        intercept, masks = spec.longitudinal.random_effects.intercept, tuple(x * 1.0 for x in cohort.in_association)
        self.structure = Structure(
            *(intercept, random_sd, random_corr, process, hazard, tuple(associations), masks, groups, causes),
            outcome_mean=np.asarray(cohort.scales.outcome_mean),
            jitter=np.asarray(JITTER * outcome_sd),
        )

    @property
    def is_large(self) -> bool:
        """Whether the posterior will be so near its normal approximation that there is little to tune."""
        latent = self.groups or self.spec.follows_current_value or self.spec.longitudinal.residual == "student_t"
        return len(self.cohort.ids) >= LARGE_SUBJECTS and len(self.cohort.time) >= LARGE_ROWS and not latent

    @property
    def warmup(self) -> int:
        """The transitions that tune each chain."""
        given = self.spec.sampler.warmup
        return given if given is not None else WARMUP_IF_LARGE if self.is_large else WARMUP

    def _visit_centring(self, seen: np.ndarray | float = 1) -> Links:
        """What centring has added to the visits' linear predictor, over the covariates that are `seen`."""
        return {"visits": -self.visit_mean * seen} if self.cohort.visits.labels else {}

    def _add_groups(self, key: Key, index: int) -> str:
        """An SD, and an effect for each level: the name of those."""
        cohort, design, prefix = self.cohort, self.cohort.designs[key], "visits_" * (key == VISIT_GROUPS)
        label, codes = design.labels[index], design.matrix[:, index].astype(int)
        levels = cohort.encodings[design.products[index][0][0]].levels
        unit = cohort.scales.outcome_sd if key == GROUPS else 0.6
        # Roughly the precision that a level's subjects give its effect: each subject is worth about one `unit`.
        share = 1 / np.bincount(cohort.subject)[cohort.subject]
        information = np.bincount(codes, share, len(levels)) * 1.5 / unit**2
        suffix = f"_{index + 1}" * (index > 0)
        sd, name = f"{prefix}group_sd{suffix}", f"{prefix}group_effect{suffix}"
        self._ledger.add_vector(sd, sd, [replace(Parameter.sd("sd", unit), start=unit / 4, label=label)], UNCHANGED)
        self._ledger.add_group_effects(name, sd, [f"{label}, {level}" for level in levels], information)
        return name

    def _add_cause(self, index: int, centred: np.ndarray) -> Cause:
        ledger, cause, scales = self._ledger, self.spec.terminal[index], self.cohort.scales
        prefix = f"terminal_{cause.name}" if cause.name else "terminal"
        ledger.add_coefficients(prefix, self.cohort.designs["terminal", index, "covariates"].labels, centred, 1, 2)
        centre = {prefix: -self.terminal_means[index]} if centred.shape[1] else {}
        links = {x: f"{prefix}_association" + f"_{x}" * (len(cause.association) > 1) for x in cause.association}
        for link, name in links.items():
            unit = 1 / scales.outcome_sd if link == "current_value" else 1
            ledger.add_scalar(name, name, Parameter("link", Prior.of("Normal", loc=0, scale=2.5 * unit), unit=unit))
        if "current_value" in links:
            centre[links["current_value"]] = np.asarray(-scales.outcome_mean)
        # The current value multiplies the hazard, so its centring can be undone only where covariates do too.
        keep = "current_value" in links and not cause.hazard.is_proportional()
        hazard = self._add_component(("terminal", index, "hazard"), prefix, centre, keep=keep)
        return Cause(hazard, prefix if centred.shape[1] else None, links.get("current_value"), links.get("frailty"))

    def _add_intercept(self) -> None:
        scales, labels = self.cohort.scales, self.cohort.fixed.labels
        prior = Prior.of("Normal", loc=scales.outcome_mean, scale=5 * scales.outcome_sd)
        intercept = Parameter("intercept", prior, start=scales.outcome_mean, unit=scales.outcome_sd)
        reporting = Rescaling({"longitudinal": -self.fixed_mean} if labels else {}, {}, self._in_intercept)
        self._ledger.add_scalar("longitudinal[Intercept]", "intercept_at_mean", intercept, reporting=reporting)
        self.labels["longitudinal"] = ["Intercept", *labels]

    def _add_random_effects(self) -> tuple[str | None, str | None]:
        ledger = self._ledger
        cohort, intercept = self.cohort, self.spec.longitudinal.random_effects.intercept
        labels = ["Intercept"] * intercept + list(cohort.slopes.labels)
        pairs = list(combinations(range(len(labels)), 2))
        pair_labels = [f"{labels[j]}, {labels[i]}" for j, i in pairs]
        given_sds = [ledger.given("sd", f"random_sd[{label}]", "random_sd") for label in labels]
        given_lkj = ledger.given("correlation", "random_corr") if pairs else None
        # Only the first effect's correlations are free of the others, so only they can have their own priors.
        given_pairs = [ledger.given("correlation", f"random_corr[{x}]") for x in pair_labels[: len(labels) - 1]]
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
            ledger.priors[f"random_sd[{label}]"] = in_words(given, default.prior, "sd", "" if i else where)
        ledger.variables.append(vector_variable(f"random_sd{suffix}", pieces))
        ledger.labels["random_sd"] = labels
        if not pairs:
            return "random_sd", None

        lkj, pieces = given_lkj or Prior.of("LKJ", concentration=1), []
        for (j, _), label, given in zip(pairs, pair_labels, given_pairs, strict=True):
            # Under LKJ, partial correlations are independent, each as the correlation of a 2 × 2 LKJ.
            partial = Prior.of("LKJ", concentration=lkj.arguments["concentration"] + (len(labels) - 2 - j) / 2)
            pieces.append(make_piece(given or partial, "correlation", 0, 1))
            ledger.priors[f"random_corr[{label}]"] = in_words(given or given_lkj, lkj, "correlation", where)
        ledger.variables.append(vector_variable(f"random_partial_corr{suffix}", pieces))
        ledger.labels["random_corr"] = pair_labels
        return f"random_sd{suffix}", f"random_partial_corr{suffix}"

    def _add_component(self, key: Key, prefix: str, centre: Links, *, keep: bool = False) -> Part:
        """`centre` is what centring has added to its linear predictor. With `keep`, that is never undone."""
        component, is_association = self.spec.components()[key], key[0] == "association"
        undo = {"subtract": UNCHANGED._replace(shift=centre), "divide": UNCHANGED._replace(stretch=centre)}
        groups: dict[str, list[Parameter]] = {}
        with self.spec.blame(key):
            for parameter in component.parameters(self.scales[key]):
                kept = replace(parameter, centring="keep") if keep and parameter.centring else parameter
                groups.setdefault(parameter.name, []).append(kept)

        names: dict[str, str] = {}
        for own, entries in groups.items():
            first = entries[0]
            reported = prefix if own == "association" and is_association else f"{prefix}_{own}"
            name = reported + "_at_mean" * (first.centring not in (None, "intercept"))
            reported = name if first.centring == "keep" else reported
            labels = {entry.label for entry in entries}
            if len(labels) < len(entries) or (None in labels and len(labels) > 1) or first.anchor.keys() - names.keys():
                raise SpecError(f"{self.spec.locate(*key)}: '{own}' is declared twice, or before its anchor.")
            names[own], reporting = name, undo.get(str(first.centring), UNCHANGED)
            if first.label is not None:
                self._ledger.add_vector(reported, name, entries, reporting)
                continue
            anchor = UNCHANGED._replace(shift={names[x]: np.asarray(by, float) for x, by in first.anchor.items()})
            self._ledger.add_scalar(reported, name, first, anchor, reporting)
            if first.centring == "intercept" and centre:
                self._in_intercept[name] = centre
            if is_association and first.support == "real" and not {name, reported} & self.spec.priors.keys():
                self.prior_spread[name] = math.inf if first.anchor else first.prior.arguments.get("scale", math.inf)
        return Part(component, names, list(self.scales).index(key))

    def report(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The parameters on the user's scale, from draws of the joint distribution's variables."""
        found = self._ledger.report(values)
        intercept = found.pop("longitudinal[Intercept]")[..., None]
        result = {"longitudinal": np.concatenate([intercept, found.pop("longitudinal", intercept[..., :0])], -1)}
        return result | self._report_random_effects(values) | found

    def unreport(self, reported: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `report`, for one draw."""
        own = {
            **reported,
            "longitudinal[Intercept]": reported["longitudinal"][0],
            "longitudinal": reported["longitudinal"][1:],
        }
        values, (intercept, sd_name, corr_name) = self._ledger.unreport(own), self.structure[:3]
        if sd_name and not corr_name:
            values[sd_name] = reported["random_sd"]
        elif sd_name and corr_name:
            size = len(sd := reported["random_sd"])
            correlation = np.eye(size)
            correlation[np.triu_indices(size, 1)[::-1]] = reported["random_corr"]
            factor = sd[:, None] * np.linalg.cholesky(correlation)
            if intercept:
                factor[0] += self.slope_mean @ factor[1:]
            factor = triangle(factor.T).T
            left = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, 1))[:, ::-1]
            values[sd_name] = left[:, 0]
            values[corr_name] = np.array([factor[i, j] / (left[i, j] or 1) for j, i in combinations(range(size), 2)])
        return values

    def accepts_prior(self, name: str) -> bool:
        """Whether a prior under this name would match a parameter."""
        return self._ledger.accepts(name)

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


def _scales_for(key: Key, component: Component, cohort: Cohort) -> Scales:
    design, origin = cohort.designs[key], component.time_origin()
    columns = zip(design.labels, design.matrix.mean(0).tolist(), design.matrix.std(0).tolist(), strict=True)
    times = cohort.scales.times if origin is None else cohort.time - origin
    scales = replace(cohort.scales, times=times, covariates=tuple(Covariate(*column) for column in columns))
    if key[0] != "terminal" or cohort.ending is None:
        return scales
    # To a terminal hazard, the times of its events are what completed gaps are to the visits'.
    entry, time, cause = cohort.ending
    events = time[cause == int(key[1]) + 1]
    return replace(scales, gaps=events, gap=float(np.median(events)), visit_rate=len(events) / (time - entry).sum())


def _prepare(spec: Spec, key: Key, scales: Scales) -> Component:
    with spec.blame(key):
        return spec.components()[key].prepare(scales)
