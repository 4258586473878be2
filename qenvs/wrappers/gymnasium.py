"""Environments behind Gymnasium's stateful, NumPy interface."""

import copy
from collections.abc import Iterable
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
from qenvs.envs.fixed_draws import fixed_draws
from qenvs.wrappers._gym_actions import actions_of
from qenvs.wrappers._gym_programs import InfoPath, Kept, programs_of
from qenvs.wrappers._gym_seeds import Runs, Seeds, is_integer, seed_list
from qenvs.wrappers.batch import split_draws

__all__ = ["GymnasiumEnv", "GymnasiumVectorEnv"]


class _Adapter:
    """What both adapters hold: the compiled calls, the seeds and the packed state."""

    _np_random: Any
    _np_random_seed: Any
    _kept: Kept = []

    def __init__(self, env: Environment, normalize_actions: bool) -> None:
        self._programs = programs_of(env, jax.enable_x64.value)
        self._actions = actions_of(env, self._programs.dtype, normalize_actions)
        self.normalize_actions = normalize_actions
        self._state: Any = None

    @property
    def env(self) -> Environment:
        """The functional environment."""
        return self._programs.env

    @property
    def np_random(self) -> np.random.Generator:
        """Episodes never draw from it, but setting it seeds them."""
        return self._np_random

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._seed(Runs.shared(copy.deepcopy(value).integers(2**63), len(self._runs.seeds)))
        self._np_random, self._np_random_seed = value, -1

    def __getstate__(self) -> dict[str, Any]:
        # A JAX array would be narrowed when loaded by a process without x64.
        return vars(self) | jax.device_get({"_state": self._state, "_kept": self._kept})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._state, tuple):  # an older pickle of a task that drifts
            self._state, self._kept = self._state
        if "_run_key" in state:  # an older pickle, which doesn't say who chose its seed
            episodes = np.array(state.get("_episodes", [state.get("_episode")]), np.uint32)
            keys = np.tile(vars(self).pop("_run_key"), (len(episodes), 1))
            runs = Runs.shared(max(state["_np_random_seed"], 0), len(episodes))
            self._runs = runs._replace(keys=keys, episodes=episodes)
        elif self._runs.drawn.any():
            self._seed(self._runs.redrawn())

    def _observation_space(self) -> gymnasium.spaces.Box:
        shape, dtype = (self.env.observation_dim,), self._programs.dtype.type
        return gymnasium.spaces.Box(-np.inf, np.inf, shape, dtype)

    def _seed(self, runs: Runs) -> None:
        self._runs = runs
        self._np_random = np.random.default_rng(runs.seed)
        self._np_random_seed = runs.seed

    def _checked_draws(self, given: Any) -> dict[str, np.ndarray]:
        with jax.enable_x64(self._programs.x64):
            return jax.device_get(fixed_draws(self.env, given))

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
        self._seed(Runs.shared(seed, 1))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start the next episode. `options["draws"]` fixes some of its draws."""
        draws = self._checked_draws(options.get("draws")) if options else {}
        if seed is not None:
            self._seed(Runs.shared(seed, 1))
        key, episode = self._runs.keys[0], self._runs.episodes[0]
        self._state, self._kept, report = self._programs.reset(key, episode, draws)
        self._runs = self._runs.advanced()
        observation, _, _, flat = self._programs.read(np.asarray(report))
        return observation, _nested(flat, self._programs.reset_paths)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._require_reset()
        amplitudes = self._actions.amplitudes(action, self._actions.space.shape)
        self._state, report = self._programs.step(self._state, self._kept, amplitudes)
        observation, reward, done, flat = self._programs.read(np.asarray(report))
        info = _nested(flat, self._programs.step_paths)
        return observation, float(reward), bool(done), False, info

    def render(self) -> None:
        """Nothing, as `render_mode` is None."""


class GymnasiumVectorEnv(_Adapter, VectorEnv):
    """`num_envs` environments in one compiled call.

    With one seed, the j-th episode of sub-environment b is episode `j * num_envs + b` of a
    `GymnasiumEnv` with that seed. With a list, it is episode j of one with `seed[b]`.
    `max_episode_steps` truncates as `TimeLimit` does; None and -1 set no limit.
    """

    metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.NEXT_STEP}
    # Older pickles hold neither.
    autoreset_mode = AutoresetMode.NEXT_STEP
    max_episode_steps: int | None = None

    def __init__(
        self,
        env: Environment,
        num_envs: int,
        *,
        seed: Seeds = None,
        normalize_actions: bool = False,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        if not is_integer(num_envs) or num_envs < 1:
            raise ValueError(f"num_envs must be a positive integer, not {num_envs!r}.")
        super().__init__(env, normalize_actions)
        self.num_envs = int(num_envs)
        self.max_episode_steps = _step_limit(max_episode_steps)
        self.autoreset_mode = _mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = self._observation_space()
        self.single_action_space = self._actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._action_shape = self.action_space.shape
        self._seed(Runs.shared(None, self.num_envs))
        self._reseed(seed, np.ones(self.num_envs, bool))
        self._ended = np.zeros(self.num_envs, bool)
        self._elapsed = np.zeros(self.num_envs, int)  # counted only under max_episode_steps
        self._report = np.zeros(0)  # the last one, for the rows that a partial reset leaves

    def reset(
        self, *, seed: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start new episodes: everywhere, or where `options["reset_mask"]` is true.

        `options["draws"]` fixes some of their draws, each with one value or a row for each
        sub-environment. Later episodes draw their own.
        """
        restart = self._reset_mask(options or {})
        draws = self._draws_of_each(options.get("draws")) if options else {}
        self._reseed(seed, restart)
        return self._restart(restart, np.zeros_like(restart), draws)

    def step(
        self, actions: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._require_reset()
        amplitudes = self._actions.amplitudes(actions, self._action_shape)
        programs, runs, restart = self._programs, self._runs, self._ended
        # Episodes mostly run in lockstep, and then only one of the two calls has to be paid for.
        ended = np.count_nonzero(restart)
        if ended == 0:
            self._state, report = programs.step_all(self._state, self._kept, amplitudes)
        elif self.autoreset_mode is AutoresetMode.DISABLED:
            raise gymnasium.error.ResetNeeded(
                f"Sub-environments {np.flatnonzero(restart).tolist()} have ended, and autoreset is "
                'disabled: call reset(options={"reset_mask": terminated | truncated}) first.'
            )
        elif ended == self.num_envs:
            self._state, self._kept, report = programs.reset_all(runs.keys, runs.episodes, {})
        else:
            self._state, self._kept, report = programs.reset_or_step(
                runs.keys, runs.episodes, restart, self._state, self._kept, amplitudes
            )
        observations, rewards, done, info = self._read(report, restart, ~restart)
        if ended:
            rewards[restart], done[restart] = 0, False
        if self.max_episode_steps is None:
            truncated = np.zeros(self.num_envs, bool)
        else:
            self._elapsed = np.where(restart, 0, self._elapsed + 1)
            truncated = self._elapsed >= self.max_episode_steps
        self._ended = over = done | truncated
        if self.autoreset_mode is AutoresetMode.SAME_STEP and over.any():
            final = self._final(over)
            observations, info = self._restart(over, ~over, {})
            info |= final
        return observations, rewards, done, truncated, info

    def render(self) -> tuple[Any, ...]:
        """None for each sub-environment, as `render_mode` is None."""
        return (None,) * self.num_envs

    def close_extras(self, **kwargs: Any) -> None:
        """There is nothing to release, whatever `close` was told."""

    def _reseed(self, seed: Any, rows: np.ndarray) -> None:
        if (seeds := seed_list(seed, self.num_envs)) is not None:
            self._seed(self._runs.reseeded(seeds, rows))
        elif seed is not None:
            self._seed(self._runs.merged(Runs.shared(seed, self.num_envs), rows))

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

    def _draws_of_each(self, given: Any) -> dict[str, np.ndarray]:
        shared, rows = split_draws(self.env, given, self.num_envs)
        draws = {n: np.stack([v] * self.num_envs) for n, v in self._checked_draws(shared).items()}
        for name, values in rows.items():
            draws[name] = np.stack([self._checked_draws({name: v})[name] for v in np.array(values)])
        return draws

    def _final(self, ended: np.ndarray) -> dict[str, Any]:
        """What a reset in the same step would hide: each episode's last observation and info."""
        observations, _, _, flat = self._programs.read(self._report * ended[:, None])
        last = np.full(self.num_envs, None, object)
        for b in np.flatnonzero(ended):
            last[b] = observations[b]
        info = _masked(flat, dict.fromkeys(self._programs.step_paths, ended))
        final: dict[InfoPath, Any] = {("final_obs",): last, ("final_info",): info}
        return _masked(final, dict.fromkeys(final, ended))

    def _restart(
        self, rows: np.ndarray, stepped: np.ndarray, draws: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """New episodes in `rows`. Of the others, only those that just `stepped` report info."""
        state, kept, report = self._programs.reset_all(self._runs.keys, self._runs.episodes, draws)
        if not rows.all():
            state, kept = self._programs.select(rows, (state, kept), (self._state, self._kept))
            report = np.where(rows[:, None], report, self._report)
        self._state, self._kept, self._ended = state, kept, self._ended & ~rows
        if self.max_episode_steps is not None:
            self._elapsed = np.where(rows, 0, self._elapsed)
        observations, _, _, info = self._read(report, rows, stepped)
        return observations, info

    def _read(self, report: Any, restarted: np.ndarray, stepped: np.ndarray) -> tuple[Any, ...]:
        """Unpack a report, and count the episodes that it starts."""
        programs, self._report = self._programs, np.asarray(report)
        observations, rewards, done, flat = programs.read(self._report)
        masks: dict[InfoPath, np.ndarray] = {}
        if np.count_nonzero(stepped):
            masks = dict.fromkeys(programs.step_paths, stepped)
        if started := np.count_nonzero(restarted):
            self._runs = self._runs.advanced(restarted)
            masks |= {path: restarted | masks.get(path, False) for path in programs.reset_paths}
            if started < self.num_envs:
                for path, mask in masks.items():
                    flat[path][~mask] = 0
        return observations, rewards, done, _masked(flat, masks)


def _nested(flat: dict[InfoPath, np.ndarray], paths: Iterable[InfoPath]) -> dict[str, Any]:
    info: dict[str, Any] = {}
    for path in paths:
        level = info
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = flat[path]
    return info


def _masked(flat: dict[InfoPath, Any], masks: dict[InfoPath, np.ndarray]) -> dict[str, Any]:
    """A vector env's info: beside each key, `_key` says which sub-environments have it."""
    info: dict[str, Any] = {}
    for path, mask in masks.items():
        level = info
        for name in path[:-1]:
            level[f"_{name}"] = mask | level.get(f"_{name}", False)
            level = level.setdefault(name, {})
        level[path[-1]], level[f"_{path[-1]}"] = flat[path], mask.copy()
    return info


def _step_limit(steps: Any) -> int | None:
    if steps is not None and not (is_integer(steps) and (steps > 0 or steps == -1)):
        raise ValueError(f"max_episode_steps must be a positive integer or -1, not {steps!r}.")
    return None if steps in (None, -1) else int(steps)


def _mode(mode: Any) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        known = ", ".join(repr(each.value) for each in AutoresetMode)
        raise ValueError(f"autoreset_mode must be one of {known}, not {mode!r}.") from None
