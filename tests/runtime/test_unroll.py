"""The loop over steps, the three kinds of policy, and the stages of a step."""

import dataclasses
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import keys, robust
from qenvs.envs import StateTransfer
from qenvs.envs.stages.base import Stage
from qenvs.models import HamiltonianModel
from tests.runtime.test_robust import Walk, compilations  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:n = .* point estimate")
KEY, STEPS, DT = jax.random.PRNGKey(1), 4, 0.25


def rabi():
    """After a pulse of area θ the fidelity is sin²(θ / 2)."""
    model = HamiltonianModel(drift=np.zeros((2, 2)), controls=[np.array([[0, 0.5], [0.5, 0]])])
    return StateTransfer(model, np.array([[0.0], [1.0]]), horizon=STEPS, dt=DT, action_bound=5.0)


@pytest.fixture(scope="module")
def env():
    return rabi()


class Ramp(eqx.Module):
    """Plays slope × (1, 2, 3, ...), which it can know only by remembering."""

    slope: jax.Array

    def start(self):
        return {"level": 0}

    def __call__(self, memory, observation, key):
        level = memory["level"] + self.slope
        return {"level": level}, level[None]


def test_a_policy_with_memory_gives_the_rabi_formula_under_jit_vmap_and_grad(env):
    def total(slope):
        return qenvs.unroll(env, Ramp(slope), KEY).rewards.sum()

    slopes, area = np.array([0.3, 0.8]), DT * STEPS * (STEPS + 1) / 2
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(total)))(slopes)
    np.testing.assert_allclose(values, np.sin(area * slopes / 2) ** 2, atol=1e-12)
    np.testing.assert_allclose(gradients, area / 2 * np.sin(area * slopes), atol=1e-12)


@pytest.mark.parametrize("kind", ["pulse", "function", "memory"])
def test_the_three_kinds_play_the_same_episode(env, kind):
    pulse = 0.5 * np.arange(1.0, STEPS + 1)[:, None]
    policy = {
        "pulse": pulse,
        "function": lambda seen, key: 0.5 * (1 + STEPS * seen[-1:]),
        "memory": Ramp(jnp.asarray(0.5)),
    }[kind]
    played = qenvs.unroll(env, policy, KEY)
    half = np.append(0, DT * pulse.cumsum()) / 2
    seen = [np.cos(half), 0 * half, 0 * half, -np.sin(half), np.linspace(0, 1, STEPS + 1)]
    np.testing.assert_allclose(played.observations, np.transpose(seen), atol=1e-12)
    np.testing.assert_allclose(played.rewards, np.diff(np.sin(half) ** 2), atol=1e-12)
    np.testing.assert_array_equal(played.actions, pulse)
    assert played.outcomes == {} and played.state.done and played.state.step == STEPS


def test_a_gradient_reaches_what_a_function_closes_over(env):
    def total(u):
        return qenvs.unroll(env, lambda seen, key: u[None], KEY).rewards.sum()

    assert jax.grad(total)(0.7) == pytest.approx(np.sin(0.7) / 2, abs=1e-12)


def test_each_decision_has_its_key():
    played = qenvs.unroll(Walk(), lambda _, key: jax.random.uniform(key, (1,)), KEY)
    draws = [jax.random.uniform(keys.policy_key(KEY, t), (1,)) for t in range(3)]
    np.testing.assert_array_equal(played.actions, draws)


def test_an_environment_that_goes_on_after_its_end_is_held():
    played = qenvs.unroll(Walk(0.0), np.full((3, 1), 6.0), KEY)
    np.testing.assert_array_equal(played.observations[:, 0], [0, 6, 12, 12])
    np.testing.assert_array_equal(played.rewards, [6, 6, 0])
    assert played.state.step == 2


def test_evaluate_restarts_the_memory_and_compiles_it_once(compilations):  # noqa: F811
    first, second = Ramp(jnp.asarray(0.5)), Ramp(jnp.asarray(0.25))
    assert (robust.evaluate(Walk(), first, KEY, 4, batch_size=2).returns == 3).all()
    compilations.clear()
    assert (robust.evaluate(Walk(), second, KEY, 4, batch_size=2).returns == 1.5).all()
    assert not compilations


def remembering(decide):
    return type("Policy", (), {"start": lambda _: jnp.zeros(1), "__call__": staticmethod(decide)})()


@pytest.mark.parametrize(
    ("policy", "key", "message"),
    [
        (np.zeros((2, 1)), KEY, r"pulse must have shape \(3, 1\)"),
        ("ramp", KEY, "policy must be"),
        (np.zeros((3, 1)), 0, "one JAX random key"),
        (remembering(lambda m, x, key: x), KEY, r"the pair \(memory, action\)"),
        (remembering(lambda m, x, key: (m, x[0])), KEY, r"action must have shape \(1,\)"),
        (remembering(lambda m, x, key: (m[0], x)), KEY, "memory must keep"),
    ],
)
def test_bad_input_is_named(policy, key, message):
    with pytest.raises((TypeError, ValueError), match=message):
        qenvs.unroll(Walk(), policy, key)


class Area(Stage):
    carry_name = "area"

    def start(self, flow):
        return dataclasses.replace(flow, info={"area": flow.t}), flow.t

    def advance(self, flow, carry):
        area = flow.if_running(carry + DT * flow.action[0], carry)
        return dataclasses.replace(flow, info={"area": area}), area


def test_a_new_stage_brings_its_own_carry():
    env = rabi()
    env.episode.stages.insert(2, Area())
    state = env.rollout(np.full((STEPS, 1), 2.0))[0]
    state, timestep = env.step(pickle.loads(pickle.dumps(state)), np.ones(1))
    assert state.area == timestep.info["area"] == 2.0
    assert list(state.carries) == ["score", "applied", "offsets", "area"]
