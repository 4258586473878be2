"""How an environment behaves under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs import Environment, TimeStep
from qenvs.envs.episode import EpisodeState
from qenvs.testing import needs, set_ups, strategies
from qenvs.testing.budget import compiled
from qenvs.testing.property import drawing, holds, playing
from qenvs.testing.pytrees import assert_same, at, require
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys

_STEPS = 3


@holds("shapes", drawing(order=lambda *_: strategies.wrapper_orders()), at="defaults")
def shapes(tested: TaskUnderTest, order: list[str]) -> None:
    """`reset` and `step` give the declared shapes and dtypes, in both precisions and in every
    order of wrappers."""
    mode = "record" if needs.the_time_mode(tested) else "time"
    _has_shapes(set_ups.wrapped(tested, order, {"observation": mode}), np.float64)
    if order == list(strategies.WRAPPERS):
        with jax.enable_x64(False):
            _has_shapes(tested.make(**tested.arguments), np.float32)
        _has_shapes(tested.make(**tested.arguments), np.float64)


def _has_shapes(env: Environment, dtype: type) -> None:
    state, first = jax.eval_shape(env.reset, jax.random.key(0))
    after, later = jax.eval_shape(env.step, state, jnp.zeros(env.action_dim))
    require(jax.tree.flatten(after) == jax.tree.flatten(state), "step changes the state's types.")
    declared = {"observation": ((env.observation_dim,), dtype), "reward": ((), dtype)}
    for outcome in (first, later):
        for name, (shape, kind) in (declared | {"done": ((), np.bool_)}).items():
            found = getattr(outcome, name)
            require((found.shape, found.dtype) == (shape, kind), f"{name} is {found}.")
    is_same = jax.tree.flatten(first.info) == jax.tree.flatten(later.info)
    require(is_same, "step changes info's types.")


@holds("transforms", drawing("pulse"), needs=[needs.a_dense_state], at="defaults", work=playing(2))
def transforms(tested: TaskUnderTest, pulse: Pulse) -> None:
    """Eager calls, `jit` and `vmap` agree, and `step` compiles once."""
    env, traces = tested.env, tested.once("traces", list[None])

    def counted(state: EpisodeState, action: Array) -> tuple[EpisodeState, TimeStep]:
        traces.append(None)
        return env.step(state, action)

    batched = tested.once("batched", lambda: compiled(jax.vmap(counted)))
    actions, scanned = tested.actions(pulse), tested.play(pulse).timesteps
    state = env.reset(episode_keys(0, 1)[0])[0]
    states = jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), state)
    for index, action in enumerate(actions[:_STEPS]):
        state, eager = env.step(state, action)
        states, mapped = batched(states, np.stack([env.action_low, action, env.action_high]))
        expected = at(scanned, index + 1)
        assert_same(eager, expected, "Eager against jit: ", 1e-11)
        assert_same(at(mapped, 1), expected, "vmap against jit: ", 1e-11)
    require(len(traces) == 1, f"step was compiled {len(traces)} times.")
