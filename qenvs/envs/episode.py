"""The episode loop, written once for every task."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.algebra.deferred import TIME, Symbol
from qenvs.algebra.evaluation import Bindings
from qenvs.definition.parameters import real_number, varying
from qenvs.definition.recipe import Recipe
from qenvs.definition.rules import task_faults
from qenvs.definition.targets import BatteryTarget, GateTarget
from qenvs.definition.task import Channel, Reward, Task
from qenvs.distributions import Distribution
from qenvs.envs import objectives
from qenvs.envs.base import EnvState, Packed, TimeStep
from qenvs.envs.gate_objective import gate_objective
from qenvs.models.base import Model
from qenvs.solver.backend import numbers
from qenvs.solver.kernels import clip, constant
from qenvs.solver.plan import Plan

_CORNERS_UP_TO = 3  # drawn parameters; more are checked one at a time


class EpisodeState(EnvState):
    done: Array
    score: Array  # the value whose gain is rewarded
    applied: Array  # the controls of the last step
    offsets: dict[str, Array]  # of the drawn parameters

    def __init__(self, stored: Packed, t: Array, step: Array, key: Array, **rest: Any) -> None:
        super().__init__(stored, t, step, key)
        self.done, self.score = rest["done"], rest["score"]
        self.applied, self.offsets = rest["applied"], rest["offsets"]


class Episode:
    """A task, planned. It holds only NumPy constants, so one serves both precisions.

    `task` is nominal, and gives the timing, the limits and a target state or gate. `drawn` is
    the same task with the parameters in `draws` deferred, and gives everything physical.
    """

    def __init__(
        self,
        recipe: Recipe[Task],
        model: Model,
        reward: str | None = None,
        method: Any = None,
        draws: Mapping[str, Distribution] | None = None,
    ) -> None:
        self.recipe, self.model, self.reward, self.method = recipe, model, reward, method
        self.draws = dict(draws or {})
        self.task = self.drawn = self._rewarded(recipe.built)
        task_faults(self.task).raise_if_any()
        ranges = self.task.ranges | self._ranges_of_draws()
        if self.draws:
            self.drawn = self._rewarded(recipe.at(**{name: varying(name) for name in self.draws}))
        self.plan = Plan(
            self.drawn.physics,
            dt=self.task.dt,
            horizon=self.task.horizon,
            ranges=ranges,
            is_map=isinstance(self.task.target, GateTarget),
            solver=method,
        )
        self.layout, space = self.plan.layout, self.task.model.space
        self._observables = {
            name: objectives.expectation(space.operator(operator), self.layout)
            for name, operator in self.drawn.reported_observables.items()
        }
        self.objective = self._objective()
        self.filtered = [k for k, c in enumerate(self.task.channels) if c.lowpass is not None]
        self.reset, self.step = _compiled(self._reset), _compiled(self._step)
        self.info = _compiled(self._info)

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.recipe, self.model, self.reward, self.method, self.draws)

    def __repr__(self) -> str:
        return repr(self.recipe)

    def bindings(self, state: EpisodeState) -> dict[Symbol, Array]:
        """The time, and this episode's parameters."""
        return self._parameters(state.offsets) | {TIME: state.t}

    def controls(self, applied: Array, role: Any = "control") -> dict[Symbol, Array]:
        return {Symbol(role, name): applied[k] for k, name in enumerate(self.task.model.controls)}

    def applied(self, action: Array, before: Array) -> Array:
        pairs = enumerate(self.task.channels)
        return jnp.stack([_amplitude(c, action[k], before[k], self.task.dt) for k, c in pairs])

    def evolved(self, x: Array, bindings: Bindings) -> Array:
        """The stored state; for a gate, the map applied to the initial state."""
        if not self.plan.is_map:
            return x
        return self.layout.compose(x, self.plan.stored(self.drawn.physics.start, bindings))

    def score(self, state: EpisodeState, measured: dict[Symbol, Array]) -> Array:
        """The value whose gain is rewarded, if the quantities were `measured`."""
        return numbers([self.drawn.reward.gain], self.bindings(state) | measured)[0]

    def pay(
        self, before: EpisodeState, after: EpisodeState, score: Array, measured: dict[Symbol, Array]
    ) -> tuple[Array, Array]:
        """The next score and the reward of a step, if the quantities were `measured`."""
        controls = self.controls(after.applied) | self.controls(before.applied, "previous")
        bindings = self.bindings(after) | controls | measured
        return self._paid(bindings, score, ~before.done, after.done)

    def _reset(self, key: Array) -> tuple[EpisodeState, TimeStep]:
        offsets = {name: d.sample(keys.parameter_key(key, name)) for name, d in self.draws.items()}
        zero, no = constant(0), jnp.asarray(False)
        bindings = self._parameters(offsets) | {TIME: zero}
        x = self.plan.initial(bindings)
        info, bindings = self._read(x, bindings)
        (score,) = numbers([self.drawn.reward.gain], bindings)
        applied = constant(np.zeros(len(self.task.channels)))
        rest = {"done": no, "score": score, "applied": applied, "offsets": offsets}
        state = EpisodeState(Packed(x, self.layout), zero, jnp.zeros((), int), key, **rest)
        return state, TimeStep(self._observe(state), zero, no, info)

    def _step(self, state: EpisodeState, action: Array) -> tuple[EpisodeState, TimeStep]:
        task, running = self.drawn, ~state.done
        applied = jnp.where(running, self.applied(action, state.applied), state.applied)
        bindings = self.bindings(state) | self.controls(applied)
        moved = self.plan.method().advance(state.stored.values, bindings, state.step)
        x, step = jnp.where(running, moved, state.stored.values), state.step + running.astype(int)
        t = constant(step) * self.task.dt
        after = self.controls(state.applied, "previous") | {TIME: t}
        info, bindings = self._read(x, bindings | after)
        (stop,) = numbers([task.stop_when], bindings)
        done = state.done | (step >= self.task.horizon) | (stop != 0)
        score, reward = self._paid(bindings, state.score, running, done)
        rest = {"done": done, "score": score, "applied": applied, "offsets": state.offsets}
        state = EpisodeState(Packed(x, self.layout), t, step, state.key, **rest)
        return state, TimeStep(self._observe(state), reward, done, info)

    def _paid(
        self, bindings: Bindings, score_before: Array, running: Array, done: Array
    ) -> tuple[Array, Array]:
        reward = self.drawn.reward
        score, each_step, final = numbers([reward.gain, reward.step, reward.final], bindings)
        total = score - score_before + each_step + jnp.where(done, final, 0)
        return score, jnp.where(running, total, 0)

    def _info(self, state: EpisodeState) -> dict[str, Array]:
        return self._read(state.stored.values, self.bindings(state))[0]

    def _read(
        self, x: Array, bindings: dict[Symbol, Array]
    ) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """`info`, and `bindings` with its entries added."""
        evolved = self.evolved(x, bindings)
        info = {name: read(evolved, bindings) for name, read in self._observables.items()}
        info |= self.objective(x, bindings)
        bindings = bindings | {Symbol("measured", name): value for name, value in info.items()}
        for name, value in self.drawn.quantities.items():
            info[name] = bindings[Symbol("measured", name)] = numbers([value], bindings)[0]
        return info, bindings

    def _observe(self, state: EpisodeState) -> Array:
        elapsed = constant(state.step)[None] / self.task.horizon
        flat = self.layout.flat(state.stored.values)
        return jnp.concatenate([flat, elapsed, *(state.applied[k, None] for k in self.filtered)])

    def _parameters(self, offsets: Mapping[str, Array]) -> dict[Symbol, Array]:
        nominal = self.model.parameter_values()
        return {Symbol("parameter", n): nominal[n] + offsets[n] for n in self.draws}

    def _rewarded(self, task: Task) -> Task:
        if self.reward is None:
            return task
        return dataclasses.replace(task, reward=Reward.gain_of(self.reward))

    def _objective(self) -> objectives.Objective:
        target, space = self.task.target, self.task.model.space
        if isinstance(target, GateTarget):
            return gate_objective(target, space, self.layout)
        if isinstance(target, BatteryTarget):
            assert isinstance(self.drawn.target, BatteryTarget)
            return objectives.battery_objective(self.drawn.target, space, self.layout)
        return objectives.state_objective(target, space, self.layout)

    def _ranges_of_draws(self) -> dict[Symbol, tuple[float, float]]:
        """Where each drawn parameter can land; the task must be valid at the ends."""
        self.model.refuse_unknown_parameters(*self.draws)
        ends = {}
        for name, distribution in self.draws.items():
            nominal = real_number(self.model.parameter_values()[name], name)
            distribution.check_support(name, nominal, self.model.parameter_specs()[name])
            ends[name] = (nominal + distribution.reach[0], nominal + distribution.reach[1])
        extremes = [{name: end} for name in ends for end in ends[name]]
        if 1 < len(ends) <= _CORNERS_UP_TO:
            extremes = [dict(zip(ends, c, strict=True)) for c in itertools.product(*ends.values())]
        for values in extremes:
            try:
                task_faults(self.recipe.at(**values)).raise_if_any()
            except ValueError as error:
                raise ValueError(
                    f"A draw could reach {values}, which is invalid. {error}"
                ) from None
        return {Symbol("parameter", name): span for name, span in ends.items()}


def _compiled(function: Callable[..., Any]) -> Any:
    """Products inside a spec's own expressions must not fall to a GPU's TF32 either."""

    @functools.wraps(function)
    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(precise)


def _amplitude(channel: Channel, action: Array, before: Array, dt: float) -> Array:
    amplitude = clip(action, channel.low, channel.high)
    if channel.values is not None:
        allowed = constant(channel.values)
        nearest = allowed[jnp.argmin(abs(allowed - amplitude))]
        amplitude = jnp.where(jnp.isnan(action), jnp.nan, nearest)
    if channel.lowpass is None:
        return amplitude
    memory = float(np.exp(-dt / channel.lowpass))
    return memory * before + (1 - memory) * amplitude
