"""Whether the gradient of a mean would leave out the motion of a threshold, which is refused.

That term is 0 unless the threshold's argument both moves and has a density. Outcomes, clicks and
shots do not move, since the score function carries their derivative.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import cast

import equinox as eqx
import jax
import numpy as np
from jax import Array

from qenvs.definition.distribution import Drift
from qenvs.definition.random import Choice
from qenvs.definition.stages import EvolveStage, MeasureStage, SetStage
from qenvs.definition.thresholds import of_dynamics, smooth_inputs, thresholds
from qenvs.engines.guards import MOVING_SWITCH, NoGradient
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.likelihood import may_reward_observations
from qenvs.envs.policies import Agent
from qenvs.expressions.deferred import TIME, Symbol, symbols_of
from qenvs.expressions.entries import owner_of
from qenvs.numerics.dependence import JUMPS, MOVES, RANDOM, dependence, is_moving_threshold
from qenvs.numerics.staging import Staged

Played = tuple[Environment, Array | Agent]
_RECORDED = ("control", "outcome")
_NAMED_UP_TO = 10_000  # entries of an observation


class _Dependence:
    """The bits of all that a task reads, from those of the actions and of the noise's size."""

    def __init__(self, env: Environment, actions: np.ndarray, noise: int) -> None:
        self.env, self.bits = env, dict[Symbol, int]()
        self.state = MOVES | RANDOM  # nothing is known of an environment that is written by hand
        if env.planned is None:
            return
        self.task = task = env.planned.drawn
        errors = RANDOM | noise if getattr(env, "control_errors", None) else 0
        for channel, action in zip(task.channels, actions.tolist(), strict=True):
            own = (0 if channel.values or channel.low == channel.high else action) | errors
            self.bits |= {Symbol(role, channel.name): own for role in ("control", "previous")}
        for name, draw in task.draws.items():
            self.bits[Symbol("draw", name)] = 0 if isinstance(draw, Choice) else RANDOM | noise
        self.stages = [stage for stage in task.stages if stage.can_act]
        self.state, earlier = 0, None
        while (now := (self.state, dict(self.bits))) != earlier:
            earlier = now
            self._spread(noise)

    def _spread(self, noise: int) -> None:
        task, bits = self.task, self.bits
        assert self.env.planned is not None
        bits[TIME] = self.of([s.evolve for s in self.stages if isinstance(s, EvolveStage)])
        for name, law in self.env.planned.draws.items():
            bits[Symbol("parameter", name)] = RANDOM | noise | (bits[TIME] * isinstance(law, Drift))
        is_weak = False
        for stage in self.stages:
            if isinstance(stage, MeasureStage):
                is_weak |= stage.noise is not None
                drawn = (key for key in symbols_of(stage.measure) if key.role == "parameter")
                weak = 0 if stage.noise is None else RANDOM
                bits[Symbol("outcome", stage.name)] = weak | self.of_symbols(drawn)
        setting = [stage.set for stage in self.stages if isinstance(stage, SetStage)]
        for name, variable in task.variables.items():
            own = self.of([vars(variable), [assigned.get(name) for assigned in setting]])
            bits[Symbol("variable", name)] = bits[Symbol("former", name)] = own
        on_the_state = [vars(stage) for stage in self.stages if not isinstance(stage, SetStage)]
        acting = [of_dynamics(task.model), on_the_state]
        judging = [*vars(task.target).values(), *task.all_observables.values()]
        self.state |= self.of([acting, task.physics.start, judging]) | bits[TIME]
        self.state |= RANDOM if is_weak or task.model.monitors else 0
        for monitor in task.model.monitors:
            bits[Symbol("outcome", monitor.name)] = self.state * (monitor.monitor == "homodyne")
        for name, value in task.quantities.items():
            bits[Symbol("measured", name)] = bits[Symbol("before", name)] = self.of(value)

    def of(self, value: object) -> int:
        return self.of_symbols(smooth_inputs(value))

    def of_symbols(self, symbols: Iterable[Symbol]) -> int:
        unlisted = dict.fromkeys(("measured", "before", "reduced"), self.state)
        each = (self.bits.get(owner_of(key)[0], unlisted.get(key.role, 0)) for key in symbols)
        return _joined(each)

    def observation(self) -> int | np.ndarray:
        env, everything = self.env, self.state | self.of_symbols(self.bits)
        if env.planned is None or may_reward_observations(env):
            return MOVES | RANDOM
        if env.observation_dim > _NAMED_UP_TO:
            return everything
        named = {key.name: bits for key, bits in self.bits.items() if key.role in _RECORDED}
        measured = 0 if getattr(env, "shots", None) else self.state
        names = env.observation_names[: env.observation_dim - env.appended_dim - 1]
        if getattr(env, "observation", None) == "record":
            own = [named[name.split("[-")[0]] for name in names]
        else:
            own = [measured] * len(names)
        drawn = self.of_symbols(key for key in self.bits if key.role in ("draw", "parameter"))

        def appended(name: str) -> int:
            kept = self.bits.get(Symbol("variable", name.partition("[")[0]), drawn)
            return everything if name.startswith("filtered ") else kept

        return np.array([*own, 0, *map(appended, env.appended_names)])

    def places(self, quantity: str) -> Iterator[tuple[str, object]]:
        """The expressions on which the mean of `quantity` rests."""
        task = self.task
        for number, stage in enumerate(task.stages, 1):
            for key, value in vars(stage).items() if stage.can_act else ():
                yield f"`{key}` of stage {number}", value != 0 if key == "when" else value
        for name, variable in task.variables.items():
            yield f"the variable {name}", vars(variable)
        yield "the Hamiltonian or a dissipator", of_dynamics(task.model)
        yield "`stop_when`", task.stop_when != 0
        paid = [task.reward.gain, task.reward.step, task.reward.final] if quantity == RETURN else []
        yield "the reward", paid
        read = {quantity, *(key.name for key in symbols_of(task.stop_when, *paid))}
        for name, value in reversed(list(task.quantities.items())):
            if name in read:
                read |= {key.name for key in symbols_of(value)}
                yield f"the quantity {name}", value


def omitted_term(
    env: Environment, actions: int | np.ndarray = MOVES, quantity: str = RETURN, noise: int = 0
) -> str | None:
    """Why the mean of `quantity` has no gradient that can be taken; None if it has one.

    `actions` has the bits of each channel, and `noise` is MOVES if the noise's size is varied.
    """
    actions = np.broadcast_to(actions, env.action_dim)
    if (actions & JUMPS).any():
        return "the policy jumps where a random number passes a threshold that moves"
    for entry, values in enumerate(env.action_values):
        if values and len(values) > 1 and is_moving_threshold(actions[entry]):
            return f"entry {entry} of the action is random, and is rounded to its `values`"
    if env.planned is None:
        return None
    found, ranges = _Dependence(env, actions, noise), env.planned.drawn.ranges
    for sides in thresholds(of_dynamics(found.task.model), ranges):
        if TIME in sides and found.of_symbols(sides) & MOVES:
            return MOVING_SWITCH
    for place, value in found.places(quantity):
        for sides in thresholds(value, ranges):
            if is_moving_threshold(found.of_symbols(sides)):
                names = ", ".join(sorted(key.name for key in sides))
                return f"{place} has a threshold on {names}, which is random and moves"
    return None


def _actions(env: Environment, agent: Agent, tangent: Agent, noise: int) -> np.ndarray:
    """The bits of each channel, once they have gone round through the task and the memory."""

    def moving(leaves: object) -> list[int]:
        listed = jax.tree.leaves(leaves, is_leaf=lambda leaf: leaf is None)
        return [0 if leaf is None else MOVES for leaf in listed]

    assert isinstance(agent.decide, Staged) and isinstance(tangent.decide, Staged)
    constants, weights = moving(tangent.decide.constants), moving(tangent.decide.weights)
    first = _joined(moving(tangent.memory))
    memory = [first] * len(jax.tree.leaves(agent.memory))
    actions = np.zeros(env.action_dim, int)
    while True:
        seen = _Dependence(env, actions, noise).observation()
        arguments = [*weights, *memory, seen, RANDOM]
        *later, action = dependence(agent.decide.program.jaxpr, constants, arguments)
        grown = [
            old | _joined(np.ravel(new).tolist()) for old, new in zip(memory, later, strict=True)
        ]
        if grown == memory and ((actions | action) == actions).all():
            return actions
        memory, actions = grown, actions | action


def _joined(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)


@eqx.filter_custom_jvp
def refusing_wrong_gradients(played: Played) -> Played:
    """An environment and a policy as they are, but it raises if a gradient would omit a term."""
    return played


@refusing_wrong_gradients.def_jvp
def _checked(primals: tuple[Played], tangents: tuple[Played]) -> tuple[Played, Played]:
    (env, policy), (env_tangent, tangent) = primals[0], tangents[0]
    noise = MOVES if jax.tree.leaves(env_tangent) else 0
    if isinstance(policy, Agent):
        actions = _actions(env, policy, cast(Agent, tangent), noise)
    else:
        actions = np.asarray(0 if tangent is None else MOVES)
    if cause := omitted_term(env, actions, RETURN, noise):
        raise NoGradient(cause)
    return primals[0], tangents[0]
