"""A task, planned and assembled into the stages of its step."""

import dataclasses
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.claims import Claim, Faults, holds, undecided
from qenvs.definition.control_errors import ErrorRange, disturbed_ranges, disturbed_task
from qenvs.definition.distribution import Drift
from qenvs.definition.parameters import real_number
from qenvs.definition.random import domain_of
from qenvs.definition.rules import drawn_task, task_faults
from qenvs.definition.stages import STEP_INDEX
from qenvs.definition.targets import GateTarget
from qenvs.definition.task import Reward, Task
from qenvs.distributions import Distribution
from qenvs.engines.base import CircuitEngine, Engine, State
from qenvs.engines.choice import engine_for, stabiliser_for
from qenvs.envs.base import EnvState, Packed, TimeStep
from qenvs.envs.rescaling import rescaled_physics, scales_of
from qenvs.envs.shown import Shown
from qenvs.envs.stages.actuator import Actuator, RoundedErrors
from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.stages.draws import Draws
from qenvs.envs.stages.dynamics import Dynamics
from qenvs.envs.stages.noise import Drifting, NoisyParameters
from qenvs.envs.stages.objective import Lookback, Objective
from qenvs.envs.stages.observer import Observer
from qenvs.envs.stages.record import Playback, Recorder
from qenvs.envs.stages.subspace import subspace_stage
from qenvs.envs.stages.variables import Keeper, Variables
from qenvs.expressions.deferred import TIME, Symbol, symbols_of
from qenvs.expressions.intervals import Ranges
from qenvs.models.base import Model
from qenvs.numerics.arrays import DynamiqsMethod
from qenvs.numerics.kernels import constant, real_dtype

_warned: weakref.WeakSet[BoundDefinition] = weakref.WeakSet()  # adding draws plans a recipe again
# A pickled Gymnasium adapter holds a row of the state's leaves, so these must keep their places.
_FIRST_CARRIES = ("score", "applied", "offsets")


class EpisodeState(EnvState):
    """The state of a task's episode. Each stage's carry is also an attribute, by its name.

    Attributes:
        done: Whether the episode has ended.
        carries: Among them `score`, the value whose gain is rewarded; `applied`, the controls of
            the last step, of shape (action_dim,); and `offsets`, of the drawn parameters by name.
            A task that measures adds `record`, which `env.outcomes` reads, and one with
            variables adds `variables`, their values by name.
    """

    done: Array
    carries: OrderedDict[str, Any]

    def __init__(
        self, stored: Packed, t: Array, step: Array, key: Array, *, done: Array, **carries: Any
    ) -> None:
        super().__init__(stored, t, step, key)
        self.done, self.carries = done, _ordered(carries)

    def __getattr__(self, name: str) -> Any:
        if name == "carries" or name not in self.carries:
            raise AttributeError(f"An episode's state has no attribute {name!r}.")
        return self.carries[name]

    def carrying(self, **carries: Any) -> "EpisodeState":
        """This state with other carries."""
        place = (self.stored, self.t, self.step, self.key)
        return EpisodeState(*place, done=self.done, **self.carries | carries)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        fields = dict(fields)
        if "carries" not in fields:  # a pickle in which each carry was a field
            fields["carries"] = _ordered({name: fields.pop(name) for name in _FIRST_CARRIES})
        vars(self).update(fields)


def _ordered(carries: dict[str, Any]) -> OrderedDict[str, Any]:
    return OrderedDict({name: carries[name] for name in _FIRST_CARRIES} | carries)


class Episode:
    """A task, planned. It holds only NumPy constants, so one serves both precisions.

    `task` is nominal, and gives the timing, the limits and a target state or gate. `drawn` is
    the same task with the parameters in `draws` deferred, and gives everything physical.
    `errors` says how far the controls with `values` can be disturbed. With
    `may_drop_amplitudes`, a stabiliser circuit runs on a tableau even where amplitudes would fit.
    """

    def __init__(
        self,
        recipe: BoundDefinition[Task],
        model: Model,
        reward: str | None = None,
        method: DynamiqsMethod = None,
        draws: Mapping[str, Distribution] | None = None,
        tolerance: float | None = None,
        errors: ErrorRange | None = None,
        trajectories: bool | None = None,
        may_drop_amplitudes: bool = False,
    ) -> None:
        self.may_drop_amplitudes = may_drop_amplitudes
        self.trajectories = trajectories  # in place of the task's own choice
        self.recipe, self.model, self.reward, self.method = recipe, model, reward, method
        self.draws, self.tolerance, self.errors = dict(draws or {}), tolerance, errors
        self.task = self.drawn = self._overridden(recipe.built)
        faults = task_faults(self.task)
        faults.raise_if_any()
        reach = self._reach_of_draws()
        drawn_ranges = {Symbol("parameter", name): reach[name] for name in reach}
        pending = [holds(*each) for each in recipe.parameters.pending]
        faults.undecided += undecided(pending, domain_of(self.task.draws))
        if self.draws:
            self.drawn, faults = drawn_task(recipe, reach, self._overridden)
        stepped = self.drawn
        if errors:
            stepped = disturbed_task(self.drawn)
            drawn_ranges |= disturbed_ranges(self.task, errors)
            faults = _faults_under_errors(stepped, drawn_ranges, faults)
        schedule = stepped.quick_schedule(drawn_ranges)
        self.scales, self._outputs = scales_of(self.drawn, schedule.ranges)
        physics = rescaled_physics(stepped.physics, self.scales)
        self._variables = variables = Variables(stepped, self.scales)
        is_map = isinstance(self.task.target, GateTarget)
        stabiliser = stabiliser_for(stepped, schedule, self.scales.rescaled, may_drop_amplitudes)
        if stabiliser is None and schedule.as_circuit:
            schedule = stepped.schedule(drawn_ranges)
            schedule.errors.raise_if_any()
        dynamics = Dynamics(physics, schedule, self.scales, faults, variables)
        self.engine: Engine[State]
        self.engine = engine = stabiliser or engine_for(
            physics,
            dynamics.on_the_state,
            is_map=is_map,
            trajectories=self.task.trajectories,
            solver=method,
            tolerance=tolerance,
        )
        acting, outcomes = dynamics.acting(engine), self.task.outcome_names
        self.recorder = recorder = Recorder(outcomes, in_a_row=isinstance(engine, CircuitEngine))
        self.subspace = subspace_stage(self.task.target, engine, dynamics.acting)
        actuator = Actuator(self.task)
        drifts = {
            n: d.process(schedule.clock) for n, d in self.draws.items() if isinstance(d, Drift)
        }
        self._objective = objective = Objective(self.task, self.drawn, engine, self.scales)
        self.stages: list[Stage] = [
            actuator,
            *([RoundedErrors(self.task)] if errors else []),
            *([Drifting(drifts)] if drifts else []),
            NoisyParameters(model, self.draws),
            *([Draws(self.drawn.draws, self.scales)] if self.drawn.draws else []),
            *([variables] if variables.declared else []),
            *([Lookback(objective)] if objective.looks_back else []),
            dynamics.preparation(engine),
            *([self.subspace] if self.subspace else []),
            *([Playback(recorder)] if outcomes else []),
            *acting,
            *([recorder] if outcomes or engine.hides_draws else []),
            *([Keeper(stepped)] if variables.declared else []),
            objective,
            Observer(engine.storage, self.task.horizon),
        ]
        # For measurements and wrappers, which work between steps.
        self.controls, self.applied = actuator.controls, actuator.applied
        self.numbers, self.evolved = objective.numbers, objective.evolved
        self.objective, self.filtered = objective.of_target, actuator.filtered
        self.reset, self.step = _compiled(self._reset), _compiled(self._step)
        self.shown = Shown(self.task.draws, self.task.variables)
        self.info = _compiled(self._info)
        self._warn_of_float32()

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, self._arguments(self.draws, self.errors)

    def drawing(self, draws: Mapping[str, Distribution]) -> "Episode":
        """The same task, planned for other draws."""
        return Episode(*self._arguments(draws, self.errors))

    def disturbed(self, errors: ErrorRange) -> "Episode":
        """The same task, planned for other errors."""
        return Episode(*self._arguments(self.draws, errors))

    def sampling(self, trajectories: bool) -> "Episode":
        """The same task, with sampled trajectories or without."""
        same = self._arguments(self.draws, self.errors)
        return Episode(*same[:-2] + (trajectories, self.may_drop_amplitudes))

    def without_noise(self) -> "Episode":
        return Episode(*self._arguments({}, None))

    def _arguments(
        self, draws: Mapping[str, Distribution], errors: ErrorRange | None
    ) -> tuple[Any, ...]:
        options = (self.reward, self.method, draws, self.tolerance, errors, self.trajectories)
        return self.recipe, self.model, *options, self.may_drop_amplitudes

    def __repr__(self) -> str:
        return repr(self.recipe)

    def bindings(self, state: EpisodeState) -> dict[Symbol, Array]:
        """The time, and what the stages bind between steps, such as this episode's parameters."""
        bindings = {TIME: state.t}
        for stage in self.stages:
            bindings |= stage.bindings(_carry(state, stage))
        return bindings

    def score(self, state: EpisodeState, measured: dict[Symbol, Array]) -> Array:
        """The value whose gain is rewarded, if the quantities were `measured`."""
        return self.numbers([self.drawn.reward.gain], self.bindings(state) | measured)[0]

    def pay(
        self, before: EpisodeState, after: EpisodeState, score: Array, measured: dict[Symbol, Array]
    ) -> tuple[Array, Array]:
        """The next score and the reward of a step, if the quantities were `measured`."""
        controls = self.controls(after.applied) | self.controls(before.applied, "previous")
        controls |= self._variables.entries.bindings(before.carries.get("variables", {}), "former")
        bindings = self.bindings(after) | controls | measured | {STEP_INDEX: constant(before.step)}
        return self._objective.paid(bindings, score, ~before.done, after.done)

    def _reset(
        self, key: Array, fixed: dict[str, Array] | None = None, shares: Any = None
    ) -> tuple[EpisodeState, TimeStep]:
        self._warn_of_float32()
        zero, no, unprepared = constant(0), jnp.asarray(False), (State(None), State(None))
        flow = Flow(*unprepared, zero, jnp.zeros((), int), key, running=no, done=no, reward=zero)
        flow = dataclasses.replace(flow, fixed=fixed or {}, shares=shares or {})
        return self._through(flow, lambda stage, flow: stage.start(flow))

    def _step(
        self,
        state: EpisodeState,
        action: Array,
        shares: Any = None,
        errors: tuple[Array, Array] | None = None,
    ) -> tuple[EpisodeState, TimeStep]:
        place = (state.stored.values, state.stored.values, state.t, state.step, state.key)
        flow = Flow(*place, running=~state.done, done=state.done, reward=constant(0), action=action)
        flow = dataclasses.replace(flow, shares=shares or {}, errors=errors)
        return self._through(flow, lambda stage, flow: stage.advance(flow, _carry(state, stage)))

    def _through(
        self, flow: Flow, run: Callable[[Stage, Flow], tuple[Flow, Any]]
    ) -> tuple[EpisodeState, TimeStep]:
        # A batch goes on stepping its ended episodes, and nothing is proved past the horizon.
        index = constant(jnp.minimum(flow.step, self.task.horizon - 1))
        flow, carries = flow.bound({TIME: flow.t, STEP_INDEX: index}), {}
        for stage in self.stages:
            with jax.named_scope(type(stage).__name__):
                flow, carry = run(stage, flow)
            if stage.carry_name is not None:
                carries[stage.carry_name] = carry
        stored = Packed(flow.x, self.engine.storage)
        state = EpisodeState(stored, flow.t, flow.steps_taken, flow.key, done=flow.done, **carries)
        return state, TimeStep(jnp.concatenate(flow.observation), flow.reward, flow.done, flow.info)

    def _info(self, state: EpisodeState) -> dict[str, Array]:
        judged = self.subspace.as_map(_carry(state, self.subspace)) if self.subspace else None
        return self._objective.read(state.stored.values, self.bindings(state), judged)[0]

    def _warn_of_float32(self) -> None:
        is_due = real_dtype() == np.float32 and self.recipe not in _warned
        if is_due and self.engine.warn_of_float32(self.task, self.scales, self._outputs):
            _warned.add(self.recipe)

    def _overridden(self, task: Task) -> Task:
        if self.trajectories not in (None, task.trajectories):
            task = dataclasses.replace(task, trajectories=not task.trajectories)
        if self.reward is None:
            return task
        return dataclasses.replace(task, reward=Reward.gain_of(self.reward))

    def _reach_of_draws(self) -> dict[str, tuple[float, float]]:
        """Where each drawn parameter can land."""
        self.model.refuse_unknown_parameters(*self.draws)
        ends = {}
        for name, distribution in self.draws.items():
            nominal = real_number(self.model.parameter_values()[name], name)
            distribution.check_support(name, nominal, self.model.parameter_specs()[name])
            ends[name] = (nominal + distribution.reach[0], nominal + distribution.reach[1])
        return ends


def _faults_under_errors(task: Task, ranges: Ranges, nominal: Faults) -> Faults:
    faults = task_faults(task, ranges)
    try:
        faults.raise_if_any()
    except ValueError as error:
        raise ValueError(f"A control error could break a rule. {error}") from None
    faults.undecided += (c for c in nominal.undecided if not _reads_controls(c))
    return faults


def _reads_controls(claim: Claim) -> bool:
    return any(key.role == "control" for key in symbols_of(claim.margin()))


def _compiled(function: Callable[..., Any]) -> Any:
    """Products inside a spec's own expressions must not fall to a GPU's TF32 either."""

    @functools.wraps(function)
    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(precise)


def _carry(state: EpisodeState, stage: Stage) -> Any:
    return None if stage.carry_name is None else state.carries.get(stage.carry_name)
