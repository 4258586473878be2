"""A task at one set of arguments, with the programs that properties share."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs import Environment
from qenvs.envs.loop import prepended, run_steps
from qenvs.envs.task import TaskEnvironment
from qenvs.expressions.deferred import Symbol
from qenvs.testing.strategies import stretched

Made = TypeVar("Made")
Pulse = Sequence[Sequence[float]]
_SMALL = 4_000  # numbers in the state or map on the whole space
_MOST_STEPS = 200
_MOST_NUMBERS = 5_000_000  # in the observations of one recorded episode


class Record(NamedTuple):
    """NumPy arrays, with time on the first axis from the reset on."""

    states: Any
    outcomes: Any


class TaskUnderTest:
    """`env` has no wrappers, and unless `noisy` none of the task's offsets of parameters."""

    def __init__(
        self, make: Callable[..., Environment], arguments: Mapping[str, Any], noisy: bool = False
    ) -> None:
        self.make, self.arguments, self._whole = make, dict(arguments), make(**arguments)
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
        self.entries = env.observation_dim - 1 - env.appended_dim
        self.is_small = self.entries <= _SMALL
        self.steps = max(1, min(env.horizon, _MOST_STEPS, _MOST_NUMBERS // self.entries))
        self._made: dict[Hashable, Any] = {}

    def once(self, label: Hashable, make: Callable[[], Made]) -> Made:
        """`make()`, kept under `label`, so that further examples compile nothing."""
        if label not in self._made:
            self._made[label] = make()
        return self._made[label]

    @property
    def noisy(self) -> "TaskUnderTest":
        """The same task, whose parameters get their offsets."""
        return self.once("noisy", lambda: TaskUnderTest(lambda: self._whole, {}, noisy=True))

    def drawn(self, state: Any) -> dict[Symbol, np.ndarray]:
        """The draws and the noisy parameters, as the step that led to `state` had them."""
        found = {Symbol("draw", name): value for name, value in self.env.draws(state).items()}
        for name in self.episode.draws:
            nominal = float(self.env.model.parameter_values()[name])
            found[Symbol("parameter", name)] = nominal + state.offsets[name]
        return to_numpy(found)

    @property
    def typical(self) -> dict[Symbol, np.ndarray]:
        """`drawn`, of one episode that is as good as any."""
        if not (self.task.draws or self.episode.draws):
            return {}
        return self.once("typical", lambda: self.drawn(self.env.reset(episode_keys(0, 1)[0])[0]))

    def actions(self, pulse: Pulse) -> np.ndarray:
        return stretched(pulse, self.steps)

    def play(self, pulse: Pulse, seed: int = 0) -> Record:
        """An episode without wrappers, with the first of the seed's keys."""
        program = self.once("play", lambda: jax.jit(functools.partial(record, self.env)))
        return to_numpy(program(self.actions(pulse), episode_keys(seed, 1)[0]))

    def dense(self, observation: np.ndarray) -> np.ndarray:
        """The ket, density matrix or map that a "state" observation shows."""
        real, imag = observation[: self.entries].reshape(2, *self.episode.engine.storage.shape)
        return real + 1j * imag


def record(env: Any, actions: Array, key: Array, start: Array | None = None) -> Record:
    """An episode; from the stored values `start` in place of the initial state, unless NaN."""
    state, first = env.reset(key)
    if start is not None:
        values = jnp.where(jnp.isnan(start), state.stored.values, start)
        state = eqx.tree_at(lambda s: s.stored.values, state, values)
    # Not frozen: the properties check what the environment itself does after its end.
    run = run_steps(env, actions, key, lambda s: (s.state, s.timestep), start=(state, first))
    return Record(*prepended((state, first), run.records))


def quick_jit(function: Callable[..., Any]) -> Any:
    """For programs that run for milliseconds, where optimising costs more than it saves."""
    return jax.jit(function, compiler_options=_quick_options())


@functools.cache
def _quick_options() -> dict[str, Any]:
    options = {"xla_backend_optimization_level": 0}
    quicker = options | {"xla_cpu_use_fusion_emitters": False}
    quicker |= {"xla_cpu_parallel_codegen_split_count": 1}
    try:
        jax.jit(lambda: 0, compiler_options=quicker).lower().compile()
    except jax.errors.JaxRuntimeError:  # an XLA without those options
        return options
    return quicker


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def episode_keys(seed: int, count: int) -> np.ndarray:
    """Raw keys, made without JAX so that no fault of the keys under test can hide in them."""
    return np.random.default_rng(seed).integers(0, 2**32, (count, 2), np.uint32)


def assert_close(found: Any, expected: Any, tolerance: float, what: str) -> None:
    """To an absolute tolerance, which NaN never meets."""
    error = np.abs(np.asarray(found) - np.asarray(expected))
    if not (error <= tolerance).all():
        raise AssertionError(f"{what} is off by {error.max():.3g}, above {tolerance:.3g}.")


def assert_same(found: Any, expected: Any, what: str, tolerance: float = 0.0) -> None:
    """Of two trees of arrays."""
    leaves, others = (dict(jax.tree.leaves_with_path(tree)) for tree in (found, expected))
    if leaves.keys() != others.keys():
        raise AssertionError(f"{what}: the parts differ.")
    for path, other in others.items():
        scale = max(1.0, float(np.abs(other).max(initial=0)))
        pair = np.asarray(leaves[path], float), np.asarray(other, float)
        assert_close(*pair, tolerance * scale, f"{what}{jax.tree_util.keystr(path)}")
