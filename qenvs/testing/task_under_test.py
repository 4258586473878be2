"""A task at one set of arguments, with the programs that properties share."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from jax.typing import ArrayLike

from qenvs.engines.base import CircuitEngine
from qenvs.envs import Environment, TimeStep
from qenvs.envs.episode import EpisodeState
from qenvs.envs.loop import prepended, run_steps
from qenvs.envs.outcomes import ALL
from qenvs.envs.replay import replaying
from qenvs.envs.task import TaskEnvironment
from qenvs.expressions.deferred import Symbol
from qenvs.testing import reference
from qenvs.testing.budget import WORK, compiled, work_of
from qenvs.testing.pytrees import to_numpy
from qenvs.testing.strategies import stretched

Made = TypeVar("Made")
Rest = ParamSpec("Rest")
Pulse = Sequence[Sequence[float]]
Named = Mapping[str, Any]  # arrays, by name
MOST_STEPS = 200
_SMALL = 4_000  # numbers in the state or map on the whole space
_MOST_NUMBERS = 5_000_000  # in the observations of one recorded episode


class Played(NamedTuple):
    """NumPy arrays, with time on the first axis from the reset on."""

    states: EpisodeState
    timesteps: TimeStep


class TaskUnderTest:
    """`env` has no wrappers, and unless `noisy` none of the task's offsets of parameters."""

    def __init__(
        self, make: Callable[..., Environment], arguments: Mapping[str, Any], noisy: bool = False
    ) -> None:
        self.make, self.arguments, self._whole = make, dict(arguments), make(**arguments)
        own = self._whole.planned
        if own and own.task.trajectories and not isinstance(own.engine, CircuitEngine):
            # The properties are those of the density matrix, to which one of them holds the kets.
            unsampled = functools.partial(make, trajectories=False)
            with contextlib.suppress(TypeError, ValueError):
                self._whole, self.make = unsampled(**arguments), unsampled
        env = self._whole.unwrapped
        if not isinstance(env, TaskEnvironment):
            raise TypeError(
                f"{type(env).__name__} is not built on a model. The properties need a generated "
                "task, or a StateTransfer, GateControl or BatteryCharging."
            )
        planned = self._whole.planned or env.episode
        self.noise = planned.draws  # the distribution of each parameter's offset
        env = cast(
            TaskEnvironment, env.from_episode(planned) if noisy else env.unobserved(noise=False)
        )
        self.env, self.episode, self.task = env, env.episode, env.task
        self.space, self.is_open = self.task.model.space, self.task.physics.is_open
        self.is_circuit = isinstance(env.episode.engine, CircuitEngine)
        self.hides_draws = env.episode.engine.hides_draws
        self.is_map = env.observation_kind != "state"
        self.entries = env.observation_dim - 1 - env.appended_dim
        # About as many numbers as a step's results hold.
        self.numbers = self.entries or len(self.space.sites) ** 2 // 8 + len(env.outcome_names)
        self.is_small = self.entries <= _SMALL
        self._made: dict[Hashable, Any] = {}

    def once(self, label: Hashable, make: Callable[[], Made]) -> Made:
        """`make()`, kept under `label`, so that further examples compile nothing."""
        if label not in self._made:
            self._made[label] = make()
        return self._made[label]

    @functools.cached_property
    def cost(self) -> float:
        """The work of one step."""
        return self.work_of(self.env.step)

    def work_of(self, step: Callable[[EpisodeState, Array], object], prune: bool = False) -> float:
        """The work of a function of a state and an action; with `prune`, of its results alone."""
        try:
            state = jax.eval_shape(self.env.reset, episode_keys(0, 1)[0])[0]
            program = jax.make_jaxpr(step)(state, self.env.action_high).jaxpr
            return work_of(
                dce_jaxpr(program, [True] * len(program.outvars))[0] if prune else program
            )
        except Exception:  # an example raises the same, and reports it as a finding
            return 1.0

    @functools.cached_property
    def steps(self) -> int:
        """How far an episode is followed."""
        affordable = min(_MOST_NUMBERS / self.numbers, WORK / 4 / self.cost)
        return max(1, min(self.env.horizon, MOST_STEPS, int(affordable)))

    @functools.cached_property
    def noisy(self) -> "TaskUnderTest":
        """The same task, whose parameters get their offsets."""
        return TaskUnderTest(lambda: self._whole, {}, noisy=True)

    def drawn(self, state: EpisodeState) -> dict[Symbol, np.ndarray]:
        """The draws and the noisy parameters, as the step that led to `state` had them."""
        found = {Symbol("draw", name): value for name, value in self.env.draws(state).items()}
        for name in self.episode.draws:
            nominal = float(self.env.model.parameter_values()[name])
            found[Symbol("parameter", name)] = nominal + state.offsets[name]
        return to_numpy(found)

    def kept(self, state: EpisodeState, role: str = "variable") -> dict[Symbol, np.ndarray]:
        """The variables, as `state` holds them."""
        return reference.kept(self.episode.drawn, state.carries.get("variables", {}), role)

    @functools.cached_property
    def typical(self) -> dict[Symbol, np.ndarray]:
        """`drawn`, of one episode that is as good as any."""
        if not (self.task.draws or self.episode.draws):
            return {}
        return self.drawn(self.env.reset(episode_keys(0, 1)[0])[0])

    def actions(self, pulse: Pulse) -> np.ndarray:
        return stretched(pulse, self.steps)

    def stirred(self, pulse: Pulse, seed: int) -> Pulse:
        """With random actions in most steps, since a few held gates make a trivial circuit."""
        random, actions = np.random.default_rng([seed, 2]), self.actions(pulse)
        drawn = random.uniform(self.env.action_low, self.env.action_high, actions.shape)
        return np.where(random.random((len(actions), 1)) < 0.75, drawn, actions).tolist()

    def tape(self, readings: Named) -> Named:
        """A record as the episode replays it."""
        if not (readings and self.episode.recorder.in_a_row):
            return readings
        return {ALL: np.stack([readings[name] for name in self.task.outcome_names], axis=-1)}

    def play(
        self, pulse: Pulse, seed: int = 0, draws: Named | None = None, readings: Named | None = None
    ) -> Played:
        """An episode without wrappers. It may be given its draws, or readings to replay."""

        def episode(actions: Array, key: Array, draws: Named | None, readings: Named) -> Played:
            return played(self.env, actions, self.env.reset(key, draws), readings)

        program = self.once("play", lambda: compiled(episode, self.steps * self.cost))
        return program(
            self.actions(pulse), episode_keys(seed, 1)[0], draws, self.tape(readings or {})
        )

    def dense(self, observations: ArrayLike) -> np.ndarray:
        """The ket, density matrix or map that each "state" observation shows."""
        rows = self.space.size ** (2 if self.env.observation_kind == "superoperator" else 1)
        real, imag = np.split(np.asarray(observations)[..., : self.entries], 2, axis=-1)
        return (real + 1j * imag).reshape(*real.shape[:-1], rows, -1)


def per_task(
    function: Callable[Concatenate[TaskUnderTest, Rest], Made],
) -> Callable[Concatenate[TaskUnderTest, Rest], Made]:
    """Keep the function's results in the task that it is given, by its other arguments."""

    def kept(tested: TaskUnderTest, /, *arguments: Rest.args, **keywords: Rest.kwargs) -> Made:
        label = function, repr((arguments, sorted(keywords.items())))
        return tested.once(label, lambda: function(tested, *arguments, **keywords))

    return kept


def played(env: Environment, actions: Array, start: tuple, readings: Named) -> Played:
    """It is not frozen, since the properties check what the environment does after its end."""
    loaded, key = (replaying(start[0], dict(readings)), start[1]), start[0].key
    run = run_steps(env, actions, key, lambda s: (replaying(s.state, {}), s.timestep), start=loaded)
    return Played(*prepended(start, run.records))


def episode_keys(seed: int, count: int) -> np.ndarray:
    """Raw keys, made without JAX so that no fault of the keys under test can hide in them."""
    return np.random.default_rng(seed).integers(0, 2**32, (count, 2), np.uint32)
