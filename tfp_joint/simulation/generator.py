"""What to simulate: a model, values of its variables, and where its subjects come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_joint.backend import as_seed, tf, tfp
from tfp_joint.data import prepare_cohort
from tfp_joint.data.cells import DAYS
from tfp_joint.data.column import Column
from tfp_joint.data.expressions import Evaluator
from tfp_joint.data.panel import ColumnKey
from tfp_joint.data.plan import END, ENTRY, EXIT, ORIGIN, TIME
from tfp_joint.data.transform import Transform
from tfp_joint.errors import SpecError, listing, raise_all, suggest
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.results.summary import as_scalars
from tfp_joint.simulation.ending import column_of, event_columns
from tfp_joint.spec import Data, Spec
from tfp_joint.spec.simulation import Draw

PILOT_SUBJECTS, PILOT_VISITS = 2000, 12

Random = np.random.Generator


class Subjects(NamedTuple):
    """Each subject at its first visit."""

    columns: dict[ColumnKey, Column]
    start: np.ndarray
    end: np.ndarray
    origin: np.ndarray
    entry: np.ndarray  # and, for a terminal event, from when to when it would be recorded
    exit: np.ndarray


@dataclass(frozen=True)
class Generator:
    """A model to simulate from.

    Attributes:
        blueprint: The model, for a fitted cohort or a pilot one.
        values: Of its variables.
        size: The number of subjects.
        subjects: Draws that many.
        rates: How fast columns move with time.
        fresh: The columns that are drawn at every visit.
        gaps: Draws gaps, for a model with no visit hazard.
        drawn_groups: Whether each table has new group effects, in place of those in `values`.
    """

    blueprint: Blueprint
    values: dict[str, np.ndarray]
    size: int
    subjects: Callable[[Random, int], Subjects]
    rates: Mapping[ColumnKey, float]
    fresh: Mapping[ColumnKey, Draw]
    gaps: Callable[[Random, int], np.ndarray]
    drawn_groups: bool = False

    def __post_init__(self) -> None:
        _outcome(self.blueprint.spec)


def _outcome(spec: Spec) -> Transform:
    return Transform.of(spec, "to simulate")


def draw(what: Draw, random: Random, size: int) -> np.ndarray:
    """Numbers, or positions among the levels."""
    if what.levels:
        shares = np.array(list(what.levels.values()))
        return random.choice(len(shares), size, p=shares / shares.sum()).astype(float)
    if what.distribution is None:
        return np.full(size, what.value, float)
    arguments = {key: tf.constant(x, tf.float64) for key, x in what.arguments.items()}
    family = getattr(tfp.distributions, what.distribution)(**arguments)
    return np.asarray(family.sample(size, seed=as_seed(random.integers(2**31, size=2).tolist())), float)


def from_cohort(blueprint: Blueprint, values: dict[str, np.ndarray], size: int | None) -> Generator:
    """Subjects like those that were fitted, none of whom is a real one.

    What fixes a subject's times comes from one real subject, with its dates moved back by up to a year. Every other
    column comes from a different subject's first row.
    """
    cohort, data = blueprint.cohort, blueprint.spec.data
    first, spans = np.searchsorted(cohort.subject, np.arange(len(cohort.ids))), np.bincount(cohort.subject, cohort.gap)
    rates, expressions = cohort.rates(data.min_gap), cohort.recipe(blueprint.spec).plan.expressions
    timing = {
        name for key in (TIME, END, ORIGIN, EXIT, ENTRY) if key in expressions for name in expressions[key].columns()
    }
    # Only those who had no event show when follow-up would have ended.
    entry, exit_, cause = cohort.ending or np.zeros((3, len(first)))
    donors = np.flatnonzero(cause == 0) if not cause.all() else np.argsort(exit_)[-1:]

    def subjects(random: Random, size: int) -> Subjects:
        chosen, days = donors[random.integers(len(donors), size=size)], random.integers(1, 366, size)
        columns = {}
        for key, column in cohort.columns.items():
            together = key[0] in timing or column.kind == "date"
            drawn = column.take(first[chosen] if together else random.choice(first, size))
            columns[key] = drawn._replace(values=drawn.values - days * (column.kind == "date"))
        origin = cohort.origin[first[chosen]] - days * (
            ORIGIN not in expressions or bool(expressions[ORIGIN].columns())
        )
        evaluate = Evaluator(size, lambda name, _: columns[name, False], DAYS[data.time_unit], lambda: origin)
        start = evaluate.number(evaluate(expressions[TIME].node))
        end = evaluate.number(evaluate(expressions[END].node)) if END in expressions else np.nan
        end = np.where(np.isnan(end), exit_[chosen] if cohort.ending else start + spans[chosen], end)
        return Subjects(columns, start, end, origin, entry[chosen], exit_[chosen])

    return Generator(
        blueprint, values, size or len(first), subjects, rates, {}, lambda x, n: x.choice(cohort.scales.gaps, n)
    )


class _Stated:
    """The cohort that a spec's `simulation` describes."""

    def __init__(self, spec: Spec) -> None:
        if spec.simulation is None:
            raise SpecError(
                f"{spec.locate('simulation')}: this section is needed, with the cohort and the true values."
            )
        if (spec.visits is None) == (spec.simulation.gap is None):
            raise SpecError(
                f"{spec.locate('simulation', 'gap')}: give this if the model has no `visits`, and only then."
            )
        self.spec, self.about = spec, spec.simulation
        end = spec.data.follow_up_end
        self._end = end if end and end != "last_visit" and not end.replace(".", "", 1).isdigit() else None
        self._entry, self._exit = (column_of(spec, key) if spec.terminal else None for key in ("entry", "time"))
        self._events, own = event_columns(spec), {spec.data.subject, spec.data.time, _outcome(spec).column}
        if taken := {*own, self._end, self._entry, self._exit, *self._events} & self.about.covariates.keys():
            raise SpecError(
                f"{spec.locate('simulation', 'covariates')}: {listing(taken)} comes from the model. Remove it."
            )
        self.rates = {spec.data.time: 1.0} | {
            name: x.per_time for name, x in self.about.covariates.items() if x.per_time
        }

    def positive(self, key: str, random: Random, size: int) -> np.ndarray:
        """Draws of `follow_up` or `gap`."""
        if not ((found := draw(getattr(self.about, key), random, size)) > 0).all():
            raise SpecError(f"{self.spec.locate('simulation', key)}: it must always be above zero.")
        return found

    def subjects(self, random: Random, size: int) -> Subjects:
        """With every column of the table."""
        start = draw(self.about.start, random, size)
        end = start + self.positive("follow_up", random, size)
        if (
            not self._end
            and (given := self.spec.data.follow_up_end or "")[:1].isdigit()
            and not np.allclose(end, float(given))
        ):
            raise SpecError(
                f"{self.spec.locate('simulation', 'follow_up')}: it must end at `data.follow_up_end`, {given}."
            )
        columns = {self.spec.data.time: Column(start)}
        columns |= {name: Column(x) for name, x in ((self._entry, start), (self._end, end), (self._exit, end)) if name}
        columns |= {name: x.take(np.arange(size) % len(x.values)) for name, x in self._events.items()}
        for name, x in self.about.covariates.items():
            columns[name] = Column(draw(x, random, size), "label" if x.levels else "number", tuple(x.levels or ()))
        columns[_outcome(self.spec).column] = Column(np.full(size, np.nan))
        return Subjects(
            {(name, False): x for name, x in columns.items()},
            start,
            end,
            np.full(size, np.nan),
            np.maximum(start, 0),
            end,
        )

    def pilot(self) -> pd.DataFrame:
        """A table with these covariates, gaps of many sizes and an arbitrary outcome."""
        random, who = np.random.default_rng(0), np.repeat(np.arange(PILOT_SUBJECTS), PILOT_VISITS)
        columns, start, end, *_ = self.subjects(random, PILOT_SUBJECTS)
        shares = np.cumsum(random.gamma(0.7, size=(PILOT_SUBJECTS, PILOT_VISITS)), 1)
        elapsed = ((shares - shares[:, :1]) / (shares[:, -1:] - shares[:, :1]) * (end - start)[:, None]).ravel()
        table = {self.spec.data.subject: who}
        for (name, _), column in columns.items():
            values = column.values[who] + self.rates.get(name, 0) * elapsed
            if (about := self.about.covariates.get(name)) and about.each_visit:
                values = draw(about, random, len(who))
            table[name] = column._replace(values=values).to_pandas()  # type: ignore[assignment]
        return pd.DataFrame(table | {_outcome(self.spec).column: random.lognormal(size=len(who))})


def for_simulated_data(spec: Spec) -> Spec:
    """The spec without the keys that are about a particular file."""
    keys = ("subject", "time", "follow_up_end", "time_unit", "reference", "min_gap")
    return spec.model_copy(update={"data": Data(**{key: getattr(spec.data, key) for key in keys})})


def pilot_table(spec: Spec) -> pd.DataFrame:
    """A table with the columns that the spec's `simulation` gives."""
    return _Stated(spec).pilot()


def from_spec(spec: Spec, size: int | None = None) -> Generator:
    """The cohort and values in the spec's `simulation`. Levels, knots and centring come from a pilot cohort."""
    stated, spec = _Stated(spec), for_simulated_data(spec).model_copy(update={"priors": {}})
    blueprint = Blueprint(spec, prepare_cohort(spec, stated.pilot()))
    rates = {(name, False): x for name, x in stated.rates.items()}
    fresh = {(name, False): x for name, x in stated.about.covariates.items() if x.each_visit}
    values = _values(blueprint, stated.about.parameters)
    return Generator(
        blueprint,
        values,
        size or stated.about.subjects,
        stated.subjects,
        rates,
        fresh,
        partial(stated.positive, "gap"),
        True,
    )


def _values(blueprint: Blueprint, given: Mapping[str, float]) -> dict[str, np.ndarray]:
    """The variables, from the parameters as a fit reports them."""
    anything = {x.name: np.full(() if x.scalar else x.size, 0.5) for x in blueprint.variables}
    shapes, labels, place = (
        blueprint.report(anything),
        blueprint.labels,
        partial(blueprint.spec.locate, "simulation", "parameters"),
    )
    effects = {name: 0 * shapes.pop(name) for _, name in blueprint.structure.groups}
    names = {"".join(name.split()): name for name in as_scalars(shapes, labels)}
    problems = [
        f"{place(x)}: the model has no such parameter. {suggest(x, names.values())}"
        for x in given
        if "".join(x.split()) not in names
    ]
    given = {names.get("".join(name.split()), name): x for name, x in given.items()}
    stems = [name.replace("_at_mean", "") for name in given]
    if absent := [
        x
        for x in names.values()
        if x.replace("_at_mean", "") not in stems and not ("_at_mean" in x and x.replace("_at_mean", "") in names)
    ]:
        problems.append(f"{place()}: no value for {listing(absent, 30)}.")
    if len(set(stems)) < len(stems):
        problems.append(f"{place()}: give a parameter or its twin that ends in _at_mean, not both.")
    raise_all(SpecError, problems)
    entries = {name: [f"{name}[{x}]" for x in labels[name]] if name in labels else [name] for name in shapes}
    reported = {
        name: np.reshape([given[x] for x in own], shapes[name].shape)
        for name, own in entries.items()
        if set(own) <= given.keys()
    }
    try:
        values = blueprint.unreport(reported | effects)
    except (np.linalg.LinAlgError, KeyError):
        raise SpecError(f"{place()}: these correlations are impossible, or a vector is given on two scales.") from None
    for variable in blueprint.variables:
        floors = np.concatenate([np.where(x.link in ("exp", "softplus"), x.low, -np.inf) for x in variable.pieces])
        shown = variable.name.removesuffix("_at_mean")
        if np.isfinite(floors).any() and (reported.get(shown, values[variable.name]) < floors).any():
            raise SpecError(f"{place()}: {shown} cannot be negative.")
    return values
