"""A run's episode keys, and the first number that each of their leaves gives."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.testing.task_under_test import TaskUnderTest, episode_keys, quick_jit, to_numpy

_OF_A_KIND = 6  # the most names


def of_a_run(
    tested: TaskUnderTest, seed: int, episodes: int, step: int, but: Sequence[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """For an even number of episodes. `but` has the kinds of leaf that are under test."""
    each = jax.vmap(functools.partial(_of_episode, tested), (None, 0, None))
    program = tested.once("other leaves", lambda: quick_jit(each))
    batch, firsts = to_numpy(program(episode_keys(seed, 1)[0], np.arange(episodes // 2 * 2), step))
    return batch, {f"the {' '.join(k)}": first for k, first in firsts.items() if k[0] not in but}


def _of_episode(
    tested: TaskUnderTest, run: Array, number: Array, step: Array
) -> tuple[Array, dict[tuple[str, ...], Array]]:
    key = keys.episode_key(run, number)
    leaves: dict[tuple[str, ...], Array] = {
        ("control noise",): keys.step_noise_key(key, step),
        ("policy",): keys.policy_key(key, step),
        ("next decision",): keys.policy_key(key, step + 1),
        ("gain",): keys.calibration_key(key, keys.GAIN),
        ("offset",): keys.calibration_key(key, keys.OFFSET),
    }
    if tested.task.outcome_names:
        for place in range(min(len(tested.task.stages), _OF_A_KIND)):
            leaves["outcome", f"of stage {place}"] = keys.outcome_key(key, step, place)
            leaves["outcome", f"of a monitor in stage {place}"] = keys.monitor_key(key, step, place)
    else:
        leaves["shots", "of an observable"] = keys.measurement_key(key, step, 0)
        leaves["shots", "of the reward"] = keys.reward_key(key, step, 0)
    for name in list(tested.env.model.parameter_specs())[:_OF_A_KIND]:
        leaves["parameter", name] = keys.parameter_key(key, name)
    for name in list(tested.noise)[:_OF_A_KIND]:
        leaves["drift", f"of {name}"] = keys.drift_key(key, name, step)
    for name in list(tested.task.draws)[:_OF_A_KIND]:
        leaves["draw", name] = keys.draw_key(key, name)
    uniforms = jax.vmap(jax.random.uniform)(jnp.stack(list(leaves.values())))
    return key, dict(zip(leaves, uniforms, strict=True))
