"""The keys from which an episode draws, and the first number that each of them gives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.testing import set_ups
from qenvs.testing.budget import compiled
from qenvs.testing.task_under_test import TaskUnderTest, episode_keys, per_task

_MOST_STAGES, _OF_A_KIND = 100, 6


def listing(tested: TaskUnderTest) -> Callable[..., dict[str, Array]]:
    """A function of an episode's key and some steps. It gives rows of keys, by what they decide."""
    places = np.arange(min(len(tested.task.stages), _MOST_STAGES))
    observing = {"observation": "expectations", "observables": set_ups.measured(tested)}
    observer = observing["observables"] and set_ups.wrapped(tested, ["observation"], observing)
    probes = range(set_ups.inputs(tested)) if tested.is_map else [None]

    def of_step(key: Array, t: Array) -> dict[str, Array]:
        found = {"control noise": keys.step_noise_key(key, t), "policy": keys.policy_key(key, t)}
        found["shots of the reward"] = keys.reward_key(key, t, 0)
        if observer:
            each = (observer.instrument.leaves(key, t, probe) for probe in probes)
            found["shots"] = jnp.vstack([leaf for leaves in each for leaf in leaves])
        if tested.task.outcome_names:
            for name, leaf in {"stages": keys.outcome_key, "monitors": keys.monitor_key}.items():
                found[f"outcomes of {name}"] = jax.vmap(leaf, (None, None, 0))(key, t, places)
        if tested.hides_draws:
            found["hidden draws"] = jax.vmap(keys.hidden_key, (None, None, 0))(key, t + 1, places)
        return found | {f"drift of {name}": keys.drift_key(key, name, t) for name in tested.noise}

    def of_episode(key: Array, steps: Array) -> dict[str, Array]:
        found = jax.vmap(of_step, (None, 0))(key, steps)
        found["gain"] = keys.calibration_key(key, keys.GAIN)
        found["offset"] = keys.calibration_key(key, keys.OFFSET)
        for name in tested.env.model.parameter_specs():
            found[f"parameter {name}"] = keys.parameter_key(key, name)
        found |= {f"draw {name}": keys.draw_key(key, name) for name in tested.task.draws}
        return {label: rows.reshape(-1, 2) for label, rows in found.items()}

    return of_episode


def of_a_run(
    tested: TaskUnderTest, seed: int, episodes: int, step: int, but: tuple[str, ...]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A run's episode keys, and the numbers of all leaves `but` the kinds that are under test."""
    batch, numbers = _first_numbers(tested)(episode_keys(seed, 1)[0], np.arange(episodes), step)
    others = {
        f"the {label} (key {place})": column
        for label, columns in numbers.items()
        if not label.startswith(but)
        for place, column in enumerate(columns.T)
    }
    return batch, others


@per_task
def _first_numbers(tested: TaskUnderTest) -> Callable[..., tuple[np.ndarray, dict]]:
    leaves, uniforms = listing(tested), jax.vmap(jax.random.uniform)

    def of_episode(run: Array, number: Array, step: Array) -> tuple[Array, dict[str, Array]]:
        key = keys.episode_key(run, number)
        found = leaves(key, step + jnp.arange(2))
        return key, {label: uniforms(rows[:_OF_A_KIND]) for label, rows in found.items()}

    return compiled(jax.vmap(of_episode, (None, 0, None)))
