"""The compiled calls behind the Gymnasium adapters.

Each returns two packed arrays: the state, which stays on the device, and the report of
observation, reward, done and info, which is read on the host. What a drift keeps lies beside the
packed state, in a pair with it, so that a step need not copy it.
"""

import functools
from collections.abc import Callable, Mapping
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
from qenvs.wrappers._gym_info import Path
from qenvs.wrappers._gym_packing import pack, slots_for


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
        bare, kept = without_kept(without_inputs(state))
        leaves, self._tree = jax.tree.flatten(bare)
        self._state = slots_for(leaves)
        # Both calls share one layout, so a batch can mix their rows even if their keys differ.
        self.reset_paths, self.step_paths = _entries(first.info), _entries(later.info)
        self._info = self.reset_paths | self.step_paths
        observation = jax.ShapeDtypeStruct(first.observation.shape, self.dtype)
        reward, done = (jax.ShapeDtypeStruct((), dtype) for dtype in (self.dtype, bool))
        self._report = slots_for([observation, reward, done, *self._info.values()])

        self._keeps = bool(kept)
        self.reset, self.step = self._compile(self._reset), self._stepping(self._step)
        self.reset_all = self._compile(jax.vmap(self._reset))
        self.step_all = self._stepping(jax.vmap(self._step))
        self.reset_or_step = self._compile(jax.vmap(self._reset_or_step))
        self.select = self._compile(jax.vmap(_select))

    def __reduce__(self) -> tuple[Any, ...]:
        return programs_of, (self.env, self.x64)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # nothing here changes, and a copy would compile again

    def read(self, words: np.ndarray) -> tuple[Any, Any, Any, dict[Path, np.ndarray]]:
        """The observation, reward, done and flat info of a report, as fresh NumPy arrays."""
        reals = words.view(self.dtype)
        observation, reward, done, *info = [slot.on_host(words, reals) for slot in self._report]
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

    def _stepping(self, step: Callable[..., Any]) -> Callable[..., Any]:
        if not self._keeps:
            return self._compile(step)

        def changed(state: Any, action: Array) -> tuple[Array, Array]:
            (row, _), report = step(state, action)
            return row, report

        compiled = self._compile(changed)

        def call(state: Any, action: Any) -> Any:
            row, report = compiled(state, action)
            return (row, state[1]), report

        return call

    def _reset(self, run_key: Array, episode: Array, draws: Any = None) -> tuple[Any, Array]:
        return self._packed(*self.env.reset(keys.episode_key(run_key, episode), **passed_on(draws)))

    def _step(self, packed: Any, action: Array) -> tuple[Any, Array]:
        row, kept = packed if self._keeps else (packed, [])
        state = self._tree.unflatten([slot.on_device(row) for slot in self._state])
        return self._packed(*self.env.step(with_kept(state, kept), action))

    def _reset_or_step(
        self, run_key: Array, episode: Array, restart: Array, packed: Any, action: Array
    ) -> tuple[Any, Array]:
        return _select(restart, self._reset(run_key, episode), self._step(packed, action))

    def _packed(self, state: Any, outcome: TimeStep) -> tuple[Any, Array]:
        given = _entries(outcome.info)
        info = [given.get(p, jnp.zeros(like.shape, like.dtype)) for p, like in self._info.items()]
        report = [outcome.observation, outcome.reward, outcome.done, *info]
        bare, kept = without_kept(without_inputs(state))
        row = pack(self._state, self._tree.flatten_up_to(bare))
        return (row, kept) if self._keeps else row, pack(self._report, report)


def _select(is_fresh: Array, fresh: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, is_fresh), fresh, old)


def programs_of(env: Environment, x64: bool) -> Programs:
    """Adapters of one environment share their compiled code."""
    return _cached(_Identity(required(env)), x64)


class _Identity:
    """Hashable, which an environment that holds arrays is not."""

    def __init__(self, env: Environment) -> None:
        self.env = env

    def __hash__(self) -> int:
        return id(self.env)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.env is self.env


@functools.lru_cache(maxsize=16)
def _cached(held: _Identity, x64: bool) -> Programs:
    with jax.enable_x64(x64):
        return Programs(held.env)


def _entries(info: Mapping[str, Any], above: Path = ()) -> dict[Path, Any]:
    flat: dict[Path, Any] = {}
    for name, value in info.items():
        path = (*above, name)
        flat |= _entries(value, path) if isinstance(value, Mapping) else {path: value}
    return flat
