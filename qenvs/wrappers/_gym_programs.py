"""The compiled calls behind the Gymnasium adapters.

A call returns packed arrays: the state, which stays on the device, and the report of observation,
reward, done and info, which is read on the host. What a drift keeps through an episode comes from
the reset alone, and lies beside the packed state, so that a step need not copy it.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.envs.base import Environment, TimeStep, required
from qenvs.envs.fixed_draws import passed_on
from qenvs.envs.stages.noise import with_kept, without_kept
from qenvs.envs.stages.subspace import without_inputs
from qenvs.numerics.kernels import real_dtype
from qenvs.wrappers._gym_packing import Packing

InfoPath = tuple[str, ...]  # the keys that lead to an entry of a nested info
Kept = list[Any]


class Programs:
    """An environment's reset and step, single and batched, in the precision they were made in."""

    def __init__(self, env: Environment) -> None:
        self.env, self.x64, self.dtype = env, jax.enable_x64.value, real_dtype()
        state, first = jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0)))
        action = jax.ShapeDtypeStruct((env.action_dim,), self.dtype)
        _, later = jax.eval_shape(lambda s, a: env.step(s, a), state, action)
        if first.observation.shape != (env.observation_dim,):
            raise ValueError(
                f"observation_dim is {env.observation_dim}, but the observation has shape "
                f"{first.observation.shape}."
            )
        self._tree: Any
        leaves, self._tree = jax.tree.flatten(without_kept(without_inputs(state))[0])
        self._state = Packing(leaves)
        # Both calls share one layout, so a batch can mix their rows even if their keys differ.
        self.reset_paths, self.step_paths = _entries(first.info), _entries(later.info)
        self._info = self.reset_paths | self.step_paths
        observation = jax.ShapeDtypeStruct(first.observation.shape, self.dtype)
        reward, done = (jax.ShapeDtypeStruct((), dtype) for dtype in (self.dtype, bool))
        self._report = Packing([observation, reward, done, *self._info.values()])

        self.reset, self.step = self._compile(self._reset), self._compile(self._step)
        self.reset_all = self._compile(jax.vmap(self._reset))
        self.step_all = self._compile(jax.vmap(self._step))
        self.reset_or_step = self._compile(jax.vmap(self._reset_or_step))
        self.select = self._compile(jax.vmap(_select))

    def __reduce__(self) -> tuple[Any, ...]:
        return programs_of, (self.env, self.x64)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # nothing here changes, and a copy would compile again

    def read(self, words: np.ndarray) -> tuple[Any, Any, Any, dict[InfoPath, np.ndarray]]:
        """The observation, reward, done and flat info of a report, as fresh NumPy arrays."""
        observation, reward, done, *info = self._report.on_host(words)
        return observation, reward, done, dict(zip(self._info, info, strict=True))

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function)

        def call(*arguments: Any) -> Any:
            if jax.enable_x64.value == self.x64:
                return compiled(*arguments)
            # As in a worker process that never turned x64 on: the words must keep their width.
            with jax.enable_x64(self.x64):
                return compiled(*arguments)

        return call

    def _reset(self, run_key: Array, episode: Array, draws: Any) -> tuple[Array, Kept, Array]:
        return self._packed(*self.env.reset(keys.episode_key(run_key, episode), **passed_on(draws)))

    def _step(self, row: Array, kept: Kept, action: Array) -> tuple[Array, Array]:
        state = with_kept(self._tree.unflatten(self._state.on_device(row)), kept)
        row, _, report = self._packed(*self.env.step(state, action))
        return row, report

    def _reset_or_step(
        self, run_key: Array, episode: Array, restart: Array, row: Array, kept: Kept, action: Array
    ) -> tuple[Array, Kept, Array]:
        row, report = self._step(row, kept, action)
        return _select(restart, self._reset(run_key, episode, {}), (row, kept, report))

    def _packed(self, state: Any, outcome: TimeStep) -> tuple[Array, Kept, Array]:
        given = _entries(outcome.info)
        info = [given.get(p, jnp.zeros(like.shape, like.dtype)) for p, like in self._info.items()]
        report = self._report.pack([outcome.observation, outcome.reward, outcome.done, *info])
        bare, kept = without_kept(without_inputs(state))
        return self._state.pack(self._tree.flatten_up_to(bare)), kept, report


def _select(is_fresh: Array, fresh: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, is_fresh), fresh, old)


def programs_of(env: Environment, x64: bool) -> Programs:
    """Adapters of one environment share their compiled code."""
    return _cached(_ByIdentity(id(env), required(env)), x64)


@dataclass(frozen=True)
class _ByIdentity:
    """A key for the cache, since an environment that holds arrays has no hash."""

    identity: int
    env: Environment = field(compare=False)


@functools.lru_cache(maxsize=16)
def _cached(held: _ByIdentity, x64: bool) -> Programs:
    with jax.enable_x64(x64):
        return Programs(held.env)


def _entries(info: Mapping[str, Any], above: InfoPath = ()) -> dict[InfoPath, Any]:
    flat: dict[InfoPath, Any] = {}
    for name, value in info.items():
        path = (*above, name)
        flat |= _entries(value, path) if isinstance(value, Mapping) else {path: value}
    return flat
