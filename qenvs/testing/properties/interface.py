"""How an environment behaves under JAX's transformations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from qenvs.testing import needs, noisy_setups, strategies
from qenvs.testing.noisy_setups import a_pulse
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import (
    Pulse,
    TaskUnderTest,
    assert_same,
    at,
    episode_keys,
    quick_jit,
    to_numpy,
)

_STEPS = 3


def _order(*_: Any) -> dict[str, st.SearchStrategy]:
    return {"order": strategies.wrapper_orders()}


@holds("shapes", _order, at="defaults")
def shapes(tested: TaskUnderTest, order: list[str]) -> None:
    """`reset` and `step` give the declared shapes and dtypes, in both precisions and in every
    order of wrappers."""
    _has_shapes(noisy_setups.wrapped(tested, order, observation="time"), np.float64)
    if order == list(strategies.WRAPPERS):
        with jax.enable_x64(False):
            _has_shapes(tested.make(**tested.arguments), np.float32)
        _has_shapes(tested.make(**tested.arguments), np.float64)


def _has_shapes(env: Any, dtype: type) -> None:
    state, first = jax.eval_shape(env.reset, jax.random.key(0))
    after, later = jax.eval_shape(env.step, state, jnp.zeros(env.action_dim))
    if jax.tree.flatten(after) != jax.tree.flatten(state):
        raise AssertionError("step changes the state's types.")
    declared = {"observation": ((env.observation_dim,), dtype), "reward": ((), dtype)}
    for outcome in (first, later):
        for name, (shape, kind) in (declared | {"done": ((), np.bool_)}).items():
            found = getattr(outcome, name)
            if (found.shape, found.dtype) != (shape, kind):
                raise AssertionError(f"{name} is {found}.")
    if jax.tree.flatten(first.info) != jax.tree.flatten(later.info):
        raise AssertionError("step changes info's types.")


@holds("transforms", a_pulse, needs=[needs.a_dense_state], at="defaults")
def transforms(tested: TaskUnderTest, pulse: Pulse) -> None:
    """Eager calls, `jit` and `vmap` agree, and `step` compiles once."""
    env, traces = tested.env, tested.once("traces", list[None])

    def counted(state: Any, action: Any) -> Any:
        traces.append(None)
        return env.step(state, action)

    batched = tested.once("batched", lambda: quick_jit(jax.vmap(counted)))
    actions, scanned = tested.actions(pulse), tested.play(pulse).outcomes
    state = env.reset(episode_keys(0, 1)[0])[0]
    states = jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), state)
    for index, action in enumerate(actions[:_STEPS]):
        state, eager = env.step(state, action)
        states, mapped = batched(states, np.stack([env.action_low, action, env.action_high]))
        expected = at(scanned, index + 1)
        assert_same(to_numpy(eager), expected, "Eager against jit: ", 1e-11)
        assert_same(at(to_numpy(mapped), 1), expected, "vmap against jit: ", 1e-11)
    if len(traces) != 1:
        raise AssertionError(f"step was compiled {len(traces)} times.")
