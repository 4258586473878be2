"""The offsets of a task's drifts in many episodes of one pulse."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.definition.stages import EvolveStage
from qenvs.distributions import SpectralNoise
from qenvs.expressions.deferred import symbols_of
from qenvs.testing import staged_setups, strategies
from qenvs.testing.drift_laws import Known
from qenvs.testing.property import Profile
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, quick_jit

_NUMBERS = 128  # offsets in an episode, at which a comparison has the profile's episodes
_FEWEST_EPISODES, _MOST_TIMES = 512, 8
_BATCH, _BATCH_NUMBERS = 2_048, 2_000_000
_MOST_CYCLES = 2_000  # of a band's top, over the steps that are followed
_FOLLOWING_STEPS = 3  # where the clock follows the state, each step has to be simulated


class Sample(NamedTuple):
    """A row for each episode, and a column for each step."""

    times: np.ndarray  # at which the steps start
    offsets: dict[str, np.ndarray]


def drifts(tested: TaskUnderTest) -> dict[str, Known]:
    """Those of the built-in kinds that are not 0."""
    return {n: d for n, d in tested.noise.items() if isinstance(d, Known) and d.reach[1] > 0}


def drifting(tested: TaskUnderTest) -> str | None:
    return None if drifts(tested) else "no parameter drifts"


def follows_the_noise(tested: TaskUnderTest) -> bool:
    """Whether a wait can depend on an offset. Later offsets are then no fair sample of a drift."""
    waits = [s for s in tested.noisy.episode.drawn.stages if isinstance(s, EvolveStage)]
    read = symbols_of(*(part for stage in waits for part in (stage.evolve, stage.when)))
    return any(key.role in ("outcome", "parameter") for key in read)


def examples(tested: TaskUnderTest, profile: Profile, seed: int) -> dict[str, Any]:
    drawn = {"pulse": strategies.pulses(tested.env), "seed": strategies.seeds()}
    if follows_the_noise(tested):
        return drawn | {
            "episodes": staged_setups.sampled_examples(tested, profile, seed)["episodes"]
        }
    count = int(profile.episodes * min(_MOST_TIMES, _NUMBERS / _size(tested)))
    return drawn | {"episodes": st.just(max(_FEWEST_EPISODES, count))}


def sample(tested: TaskUnderTest, pulse: Pulse, batch: np.ndarray) -> Sample:
    """The episodes share their `random`, so that a wait that reads it is the same in all."""
    draws = {key.name: value for key, value in tested.typical.items()}
    each = jax.vmap(functools.partial(_offsets, tested.noisy.env, draws), (None, 0))
    program = tested.once("drifts", lambda: quick_jit(each))
    size = min(_BATCH, max(1, _BATCH_NUMBERS // _size(tested)))
    size = min(size, staged_setups.batch_size(tested)) if follows_the_noise(tested) else size
    actions = strategies.stretched(pulse, _steps(tested))
    return Sample(*staged_setups.in_batches(functools.partial(program, actions), (batch,), size))


def _offsets(env: Any, draws: Any, actions: Array, key: Array) -> tuple[Array, dict[str, Array]]:
    def step(state: Any, action: Array) -> tuple[Any, Any]:
        # Episodes that `stop_when` lets go on would be no fair sample.
        after = env.step(staged_setups.with_fields(state, done=jnp.asarray(False)), action)[0]
        return after, (state.t, after.offsets)

    return jax.lax.scan(step, env.reset(key, draws)[0], actions)[1]


def _steps(tested: TaskUnderTest) -> int:
    def count() -> int:
        clock = tested.task.schedule().clock
        tops = [d.band[1] for d in drifts(tested).values() if isinstance(d, SpectralNoise)]
        cycles = max(tops, default=0) * clock.longest_step
        most = _FOLLOWING_STEPS if follows_the_noise(tested) else tested.steps
        return min(tested.env.horizon, max(2, int(min(most, _MOST_CYCLES / (cycles or 1e-9)))))

    return tested.once("drifting steps", count)


def _size(tested: TaskUnderTest) -> int:
    """The numbers that an episode's drifts take. A spectrum is drawn for all its steps at once."""

    def count() -> int:
        state = jax.eval_shape(tested.noisy.env.reset, jax.random.PRNGKey(0))[0]
        kept = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(state.drift.kept))
        return kept + _steps(tested) * len(drifts(tested))

    return tested.once("drifting size", count)
