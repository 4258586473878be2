"""Environments behind Gymnasium's stateful, NumPy interface."""

import numbers
import secrets
from typing import Any

import jax
import numpy as np

try:
    import gymnasium
    from gymnasium.vector import AutoresetMode, VectorEnv
    from gymnasium.vector.utils import batch_space
except ImportError as error:
    raise ImportError(
        "The Gymnasium adapters need gymnasium 1.1 or later: pip install 'qenvs-gen[gym]'"
    ) from error

from qenvs.envs.base import Environment
from qenvs.wrappers._gym_actions import actions_of
from qenvs.wrappers._gym_programs import Path, programs_of

__all__ = ["GymnasiumEnv", "GymnasiumVectorEnv"]


class _Adapter:
    """What both adapters hold: the compiled calls, the run key and the packed state."""

    def __init__(self, env: Environment, normalize_actions: bool) -> None:
        self._programs = programs_of(env, jax.enable_x64.value)
        self._actions = actions_of(env, self._programs.dtype, normalize_actions)
        self.normalize_actions = normalize_actions
        self._state: Any = None

    @property
    def env(self) -> Environment:
        """The functional environment."""
        return self._programs.env

    def __getstate__(self) -> dict[str, Any]:
        # A JAX array would be narrowed when loaded by a process without x64.
        return vars(self) | {"_state": jax.device_get(self._state)}

    def _observation_space(self) -> gymnasium.spaces.Box:
        shape, dtype = (self.env.observation_dim,), self._programs.dtype.type
        return gymnasium.spaces.Box(-np.inf, np.inf, shape, dtype)

    def _seed(self, seed: int | None) -> None:
        if seed is None:
            seed = secrets.randbits(63)
        if not _is_integer(seed) or not 0 <= seed < 2**64:
            raise ValueError(f"The seed must be one integer from 0 to 2**64 - 1, not {seed!r}.")
        with jax.enable_x64(True):  # or PRNGKey would drop the upper 32 bits
            self._run_key = np.asarray(jax.random.PRNGKey(np.uint64(seed)))
        self._np_random: Any = np.random.default_rng(int(seed))
        self._np_random_seed: int | None = int(seed)

    def _require_reset(self) -> None:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("No episode has started: call reset() first.")


class GymnasiumEnv(_Adapter, gymnasium.Env):
    """One environment. The i-th episode since seeding has `episode_key(PRNGKey(seed), i)`.

    With `normalize_actions`, [-1, 1] maps to each channel's limits; indices stay indices.
    The horizon is part of the task, so it terminates an episode and nothing truncates one.
    """

    metadata = {"render_modes": []}

    def __init__(
        self, env: Environment, *, seed: int | None = None, normalize_actions: bool = False
    ) -> None:
        super().__init__(env, normalize_actions)
        self.observation_space, self.action_space = self._observation_space(), self._actions.space
        self._seed(seed)
        self._episode = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._seed(seed)
            self._episode = 0
        self._state, report = self._programs.reset(self._run_key, np.uint32(self._episode))
        self._episode += 1
        observation, _, _, flat = self._programs.read(np.asarray(report))
        return observation, _nested(flat, self._programs.reset_paths)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._require_reset()
        amplitudes = self._actions.amplitudes(action, self._actions.space.shape)
        self._state, report = self._programs.step(self._state, amplitudes)
        observation, reward, done, flat = self._programs.read(np.asarray(report))
        info = _nested(flat, self._programs.step_paths)
        return observation, float(reward), bool(done), False, info


class GymnasiumVectorEnv(_Adapter, VectorEnv):
    """`num_envs` environments in one compiled call, each reset on the step after it ends.

    The j-th episode of sub-environment b is episode `j * num_envs + b` of a `GymnasiumEnv` with
    the same seed.
    """

    metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        env: Environment,
        num_envs: int,
        *,
        seed: int | None = None,
        normalize_actions: bool = False,
    ) -> None:
        if not _is_integer(num_envs) or num_envs < 1:
            raise ValueError(f"num_envs must be a positive integer, not {num_envs!r}.")
        super().__init__(env, normalize_actions)
        self.num_envs = int(num_envs)
        self.single_observation_space = self._observation_space()
        self.single_action_space = self._actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._action_shape = self.action_space.shape
        self._seed(seed)
        self._episodes = np.arange(self.num_envs, dtype=np.uint32)  # the next of each
        self._ended = np.zeros(self.num_envs, bool)
        self._report = np.zeros(0)  # the last one, for the rows that a partial reset leaves

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start new episodes: everywhere, or where `options["reset_mask"]` is true."""
        restart = self._reset_mask(options or {})
        if seed is not None:
            self._seed(seed)
            self._episodes = np.arange(self.num_envs, dtype=np.uint32)
        state, report = self._programs.reset_all(self._run_key, self._episodes)
        if not restart.all():
            state = self._programs.select(restart, state, self._state)
            report = np.where(restart[:, None], report, self._report)
        self._state, self._ended = state, self._ended & ~restart
        observations, _, _, info = self._read(report, restart, np.zeros_like(restart))
        return observations, info

    def step(
        self, actions: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._require_reset()
        amplitudes = self._actions.amplitudes(actions, self._action_shape)
        programs, restart = self._programs, self._ended
        # Episodes mostly run in lockstep, and then only one of the two calls has to be paid for.
        ended = np.count_nonzero(restart)
        if ended == 0:
            self._state, report = programs.step_all(self._state, amplitudes)
        elif ended == self.num_envs:
            self._state, report = programs.reset_all(self._run_key, self._episodes)
        else:
            self._state, report = programs.reset_or_step(
                self._run_key, self._episodes, restart, self._state, amplitudes
            )
        observations, rewards, done, info = self._read(report, restart, ~restart)
        if ended:
            rewards[restart], done[restart] = 0, False
        self._ended = done.copy()
        return observations, rewards, done, np.zeros(self.num_envs, bool), info

    def _reset_mask(self, options: dict[str, Any]) -> np.ndarray:
        if "reset_mask" not in options:
            return np.ones(self.num_envs, bool)
        mask = np.asarray(options["reset_mask"])
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be {self.num_envs} booleans, not {mask.dtype}{list(mask.shape)}."
            )
        if not mask.all():
            self._require_reset()
        return mask

    def _read(self, report: Any, restarted: np.ndarray, stepped: np.ndarray) -> tuple[Any, ...]:
        """Unpack a report, and count the episodes that it starts."""
        programs, self._report = self._programs, np.asarray(report)
        observations, rewards, done, flat = programs.read(self._report)
        masks: dict[Path, np.ndarray] = {}
        if np.count_nonzero(stepped):
            masks = dict.fromkeys(programs.step_paths, stepped)
        if np.count_nonzero(restarted):
            self._episodes = self._episodes + np.uint32(self.num_envs) * restarted
            masks |= {path: restarted | masks.get(path, False) for path in programs.reset_paths}
        info: dict[str, Any] = {}
        for path, mask in masks.items():
            level = info
            for name in path[:-1]:
                level[f"_{name}"] = mask | level.get(f"_{name}", False)
                level = level.setdefault(name, {})
            level[path[-1]], level[f"_{path[-1]}"] = flat[path], mask.copy()
        return observations, rewards, done, info


def _nested(flat: dict[Path, np.ndarray], paths: dict[Path, Any]) -> dict[str, Any]:
    info: dict[str, Any] = {}
    for path in paths:
        level = info
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = flat[path]
    return info


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
