"""A task with stages or monitors, one step at a time: its programs, and its dense reference."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.definition.stages import MeasureStage
from qenvs.envs.replay import replaying
from qenvs.testing import needs, reference, strategies
from qenvs.testing.dense.step import DenseStep
from qenvs.testing.dense.work import TooMuchWork, Work
from qenvs.testing.property import Need, Profile
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, at, to_numpy

_DRY_RUN = 4e9  # multiply-adds, about two seconds. An example may take four times as many.
# Multiply-adds of a step. Above the first a comparison gets fewer episodes, above the second there
# are fewer comparisons, and above the third there are none.
_CHEAP, _COSTLY, _TOO_COSTLY = 2e5, 2e6, 5e7
_FEWEST_EPISODES = 1_024
_BATCH, _BATCH_NUMBERS = 256, 2_000_000


class Start(NamedTuple):
    """A step of a played episode, before it is taken."""

    state: Any
    density: np.ndarray
    actions: np.ndarray  # from this step on

    @property
    def step(self) -> int:
        return int(self.state.step)


def examples(tested: TaskUnderTest, *_: Any) -> dict[str, st.SearchStrategy]:
    return {
        "pulse": strategies.pulses(tested.env),
        "step": st.integers(0, tested.steps - 1),
        "seed": strategies.seeds(),
    }


def sampled_examples(tested: TaskUnderTest, profile: Profile, _: int) -> dict[str, Any]:
    share = min(1.0, _CHEAP / cost(tested))
    fewest = min(_FEWEST_EPISODES, profile.episodes)
    return examples(tested) | {"episodes": st.just(max(fewest, int(share * profile.episodes)))}


def effort(tested: TaskUnderTest) -> float:
    return 1 / 6 if cost(tested) > _COSTLY else 1 / 3


def can_be_sampled(tested: TaskUnderTest) -> str | None:
    return "a thousand episodes would take too long" if cost(tested) > _TOO_COSTLY else None


def cost(tested: TaskUnderTest) -> float:
    """Rough multiply-adds of one step."""

    def estimate() -> float:
        engine, products = tested.episode.engine, len(tested.task.stages)
        if not engine.cost:  # monitored and time-dependent methods state none
            is_small = needs.dense_operators(tested) is None
            products += math.ceil(20 * (1 + (turning(tested) if is_small else 100)))
        each = engine.storage.stored_numbers * tested.space.size
        return engine.cost + products * each + 20 * tested.entries

    return tested.once("cost", estimate)


def turning(tested: TaskUnderTest) -> float:
    return reference.turning(tested.episode.drawn, tested.env.action_high, tested.typical)


def measures(tested: TaskUnderTest) -> list[MeasureStage]:
    return [stage for stage in tested.task.stages if isinstance(stage, MeasureStage)]


def start_at(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> Start:
    """At `step`, or at the last step of an episode that ends before it."""
    states, timesteps = tested.play(pulse, seed)
    step = min(step, int(states.step[-1]) - 1)
    density = reference.density(tested.dense(timesteps.observation[step]))
    return Start(at(states, step), density, tested.actions(pulse)[step:])


def dense_step(tested: TaskUnderTest, state: Any, action: np.ndarray, work: Work) -> DenseStep:
    applied = reference.amplitudes(tested.task, action[None], state.applied)[0]
    return DenseStep(
        tested.task, applied, tested.drawn(state), int(state.step), float(state.t), work
    )


def allowance() -> Work:
    return Work(4 * _DRY_RUN)


def affordable(what: str, run: Callable[[TaskUnderTest, DenseStep, np.ndarray], Any]) -> Need:
    """That `run` stays within its bound on a step from a mixed state, at the controls' limits."""

    def dry_run(tested: TaskUnderTest) -> str | None:
        env, size = tested.env, tested.space.size
        ket = reference.random_ket(size, 0)
        state = (reference.density(ket) + np.eye(size) / size) / 2
        step = DenseStep(
            tested.episode.drawn, env.action_high, tested.typical, 0, 0.0, Work(_DRY_RUN)
        )
        try:
            run(tested, step, state)
        except TooMuchWork:
            return what
        return None

    return lambda tested: tested.once(("affordable", run), lambda: dry_run(tested))


def within_bounds(test: Callable[..., Any]) -> Callable[..., str | None]:
    """An example that costs far more than the dry run is left out, and that is said."""

    @functools.wraps(test)
    def bounded(tested: TaskUnderTest, **example: Any) -> str | None:
        try:
            return test(tested, **example)
        except TooMuchWork:
            return "An example was left out, since its reference would take too long."

    return bounded


def batch_size(tested: TaskUnderTest) -> int:
    return max(1, min(_BATCH, _BATCH_NUMBERS // tested.entries))


def replayed(env: Any, state: Any, action: Array, readings: dict[str, Array]) -> tuple[Any, Any]:
    tape = {name: reading[None] for name, reading in readings.items()}
    after, timestep = env.step(replaying(state, tape), action)
    return replaying(after, {}), timestep


def stepped(
    tested: TaskUnderTest, states: Any, actions: np.ndarray, readings: Mapping[str, np.ndarray]
) -> tuple[Any, Any]:
    """A step from each of a batch of states, which replays the `readings` or else draws them."""
    step = functools.partial(replayed, tested.env)
    program = tested.once("stepped", lambda: jax.jit(jax.vmap(step)))
    return in_batches(program, (states, actions, dict(readings)), batch_size(tested))


def in_batches(program: Callable[..., Any], rows: tuple, size: int) -> Any:
    """The last batch is filled up with repeats, so that one shape is compiled."""
    count, found = len(jax.tree.leaves(rows)[0]), []
    for first in range(0, count, size):
        places = np.minimum(first + np.arange(size), count - 1)
        found.append(to_numpy(program(*at(rows, places))))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)


def copies(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), tree)


def with_fields(state: Any, **fields: Any) -> Any:
    return eqx.tree_at(lambda s: [getattr(s, name) for name in fields], state, [*fields.values()])
