"""A conformance kit for hazards, associations and processes. Every built-in component passes it.

    from tfp_joint.testing import check_component

    def test_my_hazard():
        check_component(MyHazard())

Each check raises `AssertionError`, saying what is wrong. The component need not be registered.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tfp_joint.backend import Tensor, as_seed, tf, value_and_gradients
from tfp_joint.components import Association, Component, Design, Hazard, MarkovProcess, Process, Values
from tfp_joint.data import prepare_cohort
from tfp_joint.inference.target import Target
from tfp_joint.inference.whitening import laplace
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.model.compiler import Model, log_posterior
from tfp_joint.model.frailty import RULES
from tfp_joint.model.terms import Terms
from tfp_joint.spec import Spec
from tfp_joint.spec.schema import HAZARD, PROCESS

DRAWS = 3  # parameter values at which each identity is checked, as one batch
ROWS = 25


def check_component(component: Component) -> None:
    """Run every check. Terms in the component's options may use the columns `time`, `x`, `dose` and `group`."""
    check_identities(component)
    check_gradients(component)
    check_recovery(component)


def check_identities(component: Component) -> None:
    """Check shapes and batching, and that the component's methods agree with each other."""
    model = _model(component)
    structure = model.inputs.structure
    part = {"hazard": structure.hazard, "process": structure.process}.get(component.kind) or structure.associations[0]
    terms = Terms(structure, model.inputs.constrain(_coordinates(model, DRAWS))[0], model.inputs.blocks.at(0))
    design = Design(*(x[:ROWS] for x in terms.block.designs[part.design]))
    values, eta, prepared = terms.of(part), terms.linear_predictor()[:, :ROWS], part.component
    if isinstance(prepared, Hazard):
        _check_hazard(prepared, values, eta, design)
    elif isinstance(prepared, Association):
        _check_association(prepared, values, eta, design)
    elif isinstance(prepared, Process):
        _check_process(prepared, values)


def _batched(
    name: str, method: Callable[..., Tensor], values: Values, *arguments: Tensor, trailing: int = 0
) -> np.ndarray:
    """The method's result, once it is seen to be finite, and to treat each draw and row alone."""
    result = np.asarray(method(values, *arguments))
    assert result.dtype == np.float64, f"{name} must return float64, not {result.dtype}."
    shape = (DRAWS, ROWS, *result.shape[result.ndim - trailing :])
    assert result.ndim - trailing > 0 and result.shape[result.ndim - trailing - 1] == ROWS, (
        f"{name} must return [..., rows]{' and its own axes' * bool(trailing)}, not {list(result.shape)}."
    )
    assert np.isfinite(result).all(), f"{name} is not finite."
    some = tf.nest.map_structure(lambda x: x[..., :2] if x.shape[-1] == ROWS else x[:2], arguments)
    some = [x[:1] if tf.is_tensor(x) and len(x.shape) == 2 else x for x in some]
    alone = np.asarray(method({key: x[:1] for key, x in values.items()}, *some))
    together = np.broadcast_to(result, shape)[:1, :2]
    _agree(alone + np.zeros_like(together), together, 1e-9, f"{name} mixes draws or rows.")
    return np.broadcast_to(result, shape)


def _agree(found: object, expected: object, tolerance: float, message: str, floor: float = 1e-6) -> None:
    with np.errstate(invalid="ignore"):
        error = np.abs(np.subtract(found, expected)) / (np.abs(expected) + floor)  # type: ignore[call-overload]
    assert (error <= tolerance).all(), f"{message} The relative error is {np.max(error):.2g}."


def _check_hazard(hazard: Hazard, values: Values, eta: Tensor, design: Design) -> None:
    time = tf.constant(np.geomspace(0.01, 5, ROWS))
    _batched("log_hazard", hazard.log_hazard, values, time, eta, design)
    cumulative = _batched("cumulative_hazard", hazard.cumulative_hazard, values, time, eta, design)

    def at(method: Callable[..., Tensor], times: np.ndarray) -> np.ndarray:
        """[draws, len(times), rows], for times of [n, rows]."""
        tiled = Design(*(tf.tile(x, [len(times), *[1] * (len(x.shape) - 1)]) for x in design))
        found = method(values, tf.constant(times.ravel()), tf.tile(eta, [1, len(times)]), tiled)
        return np.broadcast_to(found, (DRAWS, times.size)).reshape(DRAWS, *times.shape)

    # The midpoint rule in v, where s = time·exp(−v³), copes with a hazard that jumps or is infinite at zero.
    v = ((np.arange(8000) + 0.5) / 2000)[:, None]
    nodes = np.asarray(time) * np.exp(-(v**3))
    integral = (np.exp(at(hazard.log_hazard, nodes)) * nodes * 3 * v**2 / 2000).sum(1)
    _agree(integral, cumulative, 2e-3, "The hazard does not integrate to the cumulative hazard.")
    steps = at(hazard.cumulative_hazard, np.asarray(time) * np.array([[1 - 1e-6], [1 + 1e-6]]))
    slope = (steps[:, 1] - steps[:, 0]) / 2e-6
    exact = np.exp(at(hazard.log_hazard, np.asarray(time)[None])[:, 0]) * np.asarray(time)
    _agree(slope, exact, 1e-5, "The hazard is not the slope of the cumulative hazard.", 1e-4)

    inverse = hazard.inverse_cumulative_hazard(values, tf.constant(cumulative), eta, design)
    again = hazard.cumulative_hazard(values, inverse, eta, design)
    _agree(again, cumulative, 1e-7, "inverse_cumulative_hazard does not invert the cumulative hazard.")

    extreme = tf.constant(np.geomspace(1e-8, 100, ROWS))
    for method in (hazard.log_hazard, hazard.cumulative_hazard):
        found, gradients = value_and_gradients(
            lambda *xs, method=method: method(dict(zip(values, xs, strict=True)), extreme, eta, design),
            list(values.values()),
        )
        assert all(np.isfinite(x).all() for x in (found, *gradients)), (
            f"{method.__name__} or its gradient is not finite at times from 1e-8 to 100, where the median gap is 0.5."
        )


def _check_association(association: Association, values: Values, eta: Tensor, design: Design) -> None:
    columns = _batched("columns", association.columns, values, eta, design, trailing=1)
    frailty = tf.constant(np.linspace(-6, 6, ROWS) * np.ones((DRAWS, 1)))
    weights = _batched("weights", association.weights, values, frailty, trailing=1)
    assert columns.shape[-1] == weights.shape[-1], "There must be one weight for each column."


def _check_process(process: Process, values: Values) -> None:
    times = np.cumsum(np.r_[0, np.random.default_rng(0).choice([0, 1e-3, 0.1, 0.5, 2], ROWS - 1)]) + 0.3
    columns = [
        _batched("covariance", process.covariance, values, tf.constant(times), tf.fill([ROWS], t)) for t in times
    ]
    dense = np.stack(columns, -1)
    size = np.abs(dense).max()
    _agree(dense, dense.swapaxes(1, 2), 1e-9, "The covariance is not symmetric.", size)
    assert np.linalg.eigvalsh(dense).min() > -1e-9 * size, "The covariance is not positive semi-definite."
    if not isinstance(process, MarkovProcess):
        return
    steps = tf.constant(np.r_[np.diff(times), 1])
    state = _batched("state_covariance", process.state_covariance, values, tf.constant(times), trailing=2)
    moves, gains = (
        _batched("transition", lambda *arguments, i=i: process.transition(*arguments)[i], values, steps, trailing=2)
        for i in range(2)
    )
    message = "The state-space form does not give the covariance."
    _agree(moves[:, :-1] @ state[:, :-1] @ moves[:, :-1].mT + gains[:, :-1], state[:, 1:], 1e-8, message, size)
    for first in range(ROWS):
        cross = state[:, first]
        for later in range(first, ROWS):
            _agree(cross[:, 0, 0], dense[:, later, first], 1e-8, message, size)
            cross = moves[:, later] @ cross


def check_gradients(component: Component) -> None:
    """Check the whole model's gradient under XLA against differences, and the quadrature against a finer rule."""
    model = _model(component)
    target, z = Target(log_posterior, model.inputs, model.dimension, "CPU:0"), np.asarray(_coordinates(model, 1)[0])
    value, gradient = target.value_and_gradient(z)
    assert np.isfinite(value), "The density or its gradient is not finite under XLA."
    slopes = [
        (target.value_and_gradient(z + h)[0] - target.value_and_gradient(z - h)[0]) / 2e-5
        for h in 1e-5 * np.eye(len(z))
    ]
    _agree(gradient, slopes, 1e-4, "The gradient under XLA is not the slope of the density.", 10)
    finer = float(log_posterior(tf.constant(z), model.inputs._replace(rule=RULES["thorough"])))
    assert abs(value - finer) < 0.01, (
        f"Uncompiled and with a finer rule, the log density differs by {value - finer:.2g}."
    )


def check_recovery(component: Component) -> None:
    """Simulate a cohort through the component, and check that the posterior leads back to the parameters."""
    model = _model(component)
    truth = _coordinates(model, 1)[0]
    # Every gap is cut off in the end, since some hazards leave a subject who never comes back.
    inputs = model.inputs._replace(
        blocks=model.inputs.blocks._replace(censoring=tf.minimum(model.inputs.blocks.censoring, 3))
    )
    simulated = inputs.observations(inputs.constrain(truth)[0]).sample(seed=as_seed([1, 2]))
    target = Target(log_posterior, inputs._replace(observed=simulated), model.dimension, "CPU:0")
    centre, factor = laplace(target)
    names = [variable.name for variable in model.inputs.variables for _ in range(variable.size)]
    distances = np.abs(centre - np.asarray(truth)) / np.linalg.norm(factor, axis=1)
    missed = [
        f"{name} by {distance:.1f} SDs" for name, distance in zip(names, distances, strict=True) if distance > 4.5
    ]
    assert not missed, f"Simulated data do not lead back to the parameters: {', '.join(missed)}."


def _coordinates(model: Model, draws: int) -> Tensor:
    """Parameters near their starting values, none of them exactly there."""
    random = np.random.default_rng(1)
    return tf.constant(random.uniform(0.2, 0.5, (draws, model.dimension)) * random.choice([-1, 1], model.dimension))


def _model(component: Component) -> Model:
    """A joint model with this component, for 250 subjects with eight visits each."""
    random, subjects, visits = np.random.default_rng(0), 250, 8
    time = np.cumsum(0.6 * random.weibull(1.5, (subjects, visits + 1)), 1)
    frame = pd.DataFrame({"id": np.repeat(np.arange(subjects), visits), "time": time[:, :-1].ravel()})
    frame["end"], frame["group"] = time[frame["id"], -1], frame["id"] % 2
    frame["x"], frame["dose"], frame["y"] = random.normal([[1], [2], [0]], [[1], [1], [3]], (3, len(frame)))
    spec = Spec.model_validate(
        {
            "data": {"subject": "id", "time": "time", "follow_up_end": "end"},
            "longitudinal": {"outcome": "y", "covariates": ["time"]},
            "visits": {"covariates": ["x", "group"]},
        }
    )
    key = {"hazard": HAZARD, "process": PROCESS}.get(component.kind, ("association", 0))
    spec = spec.with_components({key: component})
    return Model(Blueprint(spec, prepare_cohort(spec, frame)))
