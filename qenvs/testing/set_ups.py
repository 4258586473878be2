"""A task under noise and measurement, in a drawn order of wrappers."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st

from qenvs.definition.task import Noise
from qenvs.distributions import Distribution, Normal, TruncatedNormal
from qenvs.envs import Environment
from qenvs.measurement.outcomes import are_same
from qenvs.operators.qubits.forms import PauliForm
from qenvs.operators.tensor import Tensor
from qenvs.testing import needs, reference, strategies
from qenvs.testing.budget import compiled
from qenvs.testing.circuits import observables
from qenvs.testing.circuits.walk import form_of
from qenvs.testing.property import Profile
from qenvs.testing.pytrees import with_fields
from qenvs.testing.task_under_test import Played, Pulse, TaskUnderTest, per_task, played
from qenvs.wrappers import ControlErrors, ObservationModel, ParameterRandomization

Observing = dict[str, Any]  # the keywords of an `ObservationModel`
BATCH, STEPS = 3, 6


def _declared(tested: TaskUnderTest, name: str) -> Tensor:
    every = tested.task.all_observables | dict(tested.task.model.correlations)
    return tested.space.local_operator(every[name])


def distinct(tested: TaskUnderTest, names: Sequence[str]) -> list[str]:
    """Leave out repeats of one operator, and those that read a draw: shots refuse both."""
    operators = {name: _declared(tested, name) for name in names}
    if tested.is_circuit:  # it may have a thousand, too many to compare in pairs
        first: dict[frozenset, str] = {}
        for name in (name for name, operator in operators.items() if operator.is_constant):
            terms = form(tested, name).words.items()
            first.setdefault(frozenset((w, f"{np.real(np.array(c)):.9g}") for w, c in terms), name)
        return list(first.values())
    kept: list[str] = []
    for name, operator in operators.items():
        if operator.is_constant and not any(are_same(operator, operators[k]) for k in kept):
            kept.append(name)
    return kept


@per_task
def measured(tested: TaskUnderTest) -> list[str]:
    def possible(listed: Sequence[str]) -> list[str]:
        names = [] if tested.hides_draws else distinct(tested, listed)
        if tested.is_circuit and not needs.shots(tested) and needs.refused_shots(tested, names):
            return [name for name in names if not needs.refused_shots(tested, [name])]
        return names

    return possible(tested.task.default_observables) or possible([*tested.task.all_observables])


@per_task
def form(tested: TaskUnderTest, name: str) -> PauliForm:
    return form_of(_declared(tested, name), tested.space)


@per_task
def eigenvalues(tested: TaskUnderTest, name: str) -> tuple[np.ndarray | None, float]:
    """With their resolution. Those of a long sum on a tableau may be too many to list."""
    if not tested.is_circuit:
        return spectrum(tested, name).values, spectrum(tested, name).resolution
    own = form(tested, name)
    return observables.eigenvalues(own), 1e-9 * float(np.abs(np.array([*own.words.values()])).sum())


@per_task
def spectrum(tested: TaskUnderTest, name: str) -> reference.Eigenspaces:
    return reference.Eigenspaces(tested.space.operator(_declared(tested, name)))


def probes(tested: TaskUnderTest) -> list[np.ndarray] | None:
    """A gate is measured on two input states."""
    if not tested.is_map:
        return None
    kets = tested.task.target.kets(tested.space)  # type: ignore[union-attr]
    subspace = np.hstack([ket.at(tested.typical).toarray() for ket in kets])
    return [subspace[:, :1], subspace @ reference.random_ket(subspace.shape[1], 0)]


def inputs(tested: TaskUnderTest) -> int:
    """On how many states each observable is measured."""
    return 2 if tested.is_map else 1


@per_task
def _noise(tested: TaskUnderTest) -> Noise:
    """The task's own noise, with small errors where it has none."""
    own, env, model = tested.task.noise(), tested.env, tested.env.model
    parameters: dict[str, Distribution] = dict(own.parameters)
    for name, spec in () if parameters else model.parameter_specs().items():
        low, high = (end - float(model.parameter_values()[name]) for end in spec.support)
        width = spec.w_ref or 0.01
        # Half the room, so that rounding cannot take a draw past a limit.
        with contextlib.suppress(ValueError):  # a requirement rules this one out
            drawn = {name: TruncatedNormal(width, max(low / 2, -width), min(high / 2, width))}
            if env.with_draws(drawn).observation_dim == env.observation_dim:
                parameters = {**drawn}
                break
    errors: dict[str, Any] = {"amplitude_scale": Normal(0.05), "step_noise": Normal(0.05)}
    errors |= {"offset": Normal(0.02 * env.action_bound), **own.controls}
    try:
        ControlErrors(env, **errors)
    except ValueError:  # they reach nothing, or break a rule
        errors = dict(own.controls)
    return Noise(parameters=parameters, controls=errors)


@per_task
def wrapped(tested: TaskUnderTest, order: Sequence[str], observing: Observing) -> Any:
    """`order` names the wrappers from the innermost on."""
    if not order:
        return tested.env
    env = wrapped(tested, order[:-1], observing if "observation" in order[:-1] else {})
    if order[-1] == "parameters":
        return ParameterRandomization(env, _noise(tested).parameters)
    if order[-1] == "controls":
        return ControlErrors(env, **_noise(tested).controls)  # type: ignore[arg-type]
    is_probed = observing["observation"] in ("expectations", "correlations")
    return ObservationModel(env, **observing, probes=probes(tested) if is_probed else None)


@per_task
def _programs(
    tested: TaskUnderTest, order: Sequence[str], observing: Observing
) -> tuple[Callable[..., Any], Callable[..., Played]]:
    env: Environment = wrapped(tested, order, observing)
    steps = jax.vmap(functools.partial(played, env, readings={}), (None, 0))
    return compiled(jax.vmap(env.reset)), compiled(steps, BATCH * STEPS * tested.cost)


def play(
    tested: TaskUnderTest,
    order: Sequence[str],
    observing: Observing,
    pulse: Pulse,
    keys: np.ndarray,
    **changes: object,
) -> Played:
    """`BATCH` episodes, on the axis before time, with `changes` to their first states."""
    reset, steps = _programs(tested, order, observing)
    states, first = reset(keys)
    return steps(actions(tested, pulse), (with_fields(states, **changes), first))


def actions(tested: TaskUnderTest, pulse: Pulse) -> np.ndarray:
    return strategies.stretched(pulse, min(tested.steps, STEPS))


def with_shots(tested: TaskUnderTest, shots: int, sampler: str = "default") -> Observing:
    observing = {"observation": "expectations", "observables": measured(tested)}
    return observing | {"shots": shots, "sampler": sampler}


def partial_view(tested: TaskUnderTest, set_up: dict[str, Any]) -> Observing:
    """What an experiment sees: the record of a task that measures, or else shots, or the time."""
    if tested.task.outcome_names:
        return {"observation": "record", "history": set_up["history"], "delay": set_up["delay"]}
    if measured(tested):
        return with_shots(tested, set_up["shots"], set_up.get("sampler", "default"))
    return {"observation": "time"}


def choices(tested: TaskUnderTest, profile: Profile, seed: int) -> st.SearchStrategy:
    """Each order, number of shots and history is compiled, so the seed picks one of each."""
    generator = np.random.default_rng([seed, tested.entries, len(str(tested.arguments))])
    order = generator.permutation(strategies.WRAPPERS).tolist()
    # Few shots keep the lattice of their means small enough to list.
    shots = int(generator.integers(1, 3))
    views: list[dict[str, Any]] = [{"shots": shots}, {"shots": shots, "sampler": "fast"}]
    if tested.task.outcome_names:
        history, delay = generator.integers([2, 1], [4, 3]).tolist()
        delay = 0 if needs.the_time_mode(tested) else delay
        views = [{"history": history, "delay": delay}, {"history": 1, "delay": 0}]
    return st.sampled_from([{"order": order} | view for view in views[: 1 + profile.is_thorough]])
