"""`expected_return`, against sums over all outcomes."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import keys
from qenvs.distributions import Normal
from qenvs.envs import expectation
from qenvs.wrappers import ControlErrors, ParameterRandomization, Wrapper
from tests.support import built, some_slow

KEY = jax.random.key(7)
WEIGHTS = jnp.array([1.1, 0.8])
TURN = "{gate: expm(-0.5j * u * q.x)}"


def qubit(folder, step, rest, model="", **arguments):
    text = f"""
    model:
      parameters: {{gain: {{default: 1, spread: 0.1}}}}
      systems: {{q: {{levels: 2}}}}
      controls: [u]
      initial_state: ket(0)
      observables: {{z: q.z, excited: q.n}}
      {model}
    step: [{step}]
    horizon: 2
    action_bound: 4
    observables: [z]
    {rest}
    """
    return qenvs.make(built(folder, text), **arguments)


@pytest.fixture(scope="module")
def measuring(tmp_path_factory):
    step, folder = TURN + ", {measure: q.z, as: m}", tmp_path_factory.mktemp("measuring")
    return qubit(folder, step, "reward: {final: z}", observation="record")


@pytest.fixture(scope="module")
def turning(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turning")
    env = qubit(folder, "{gate: expm(-0.5j * gain * u * q.x)}", "reward: {final: z}")
    return lambda **arguments: qenvs.make(env.episode.recipe.owner, **arguments)


def reacting(w, place=0):
    """Turns by w₀, and then by w₁ times what it sees."""
    return lambda seen, key: jnp.where(seen[-1] == 0, w[0], w[1] * seen[place])[None]


def after_measuring(w):
    return (jnp.cos(w[0] / 2) ** 2 - jnp.sin(w[0] / 2) ** 2) * jnp.cos(w[1])


def over_shots(up, value, shots=3):
    """The mean of `value(estimate)`, if each shot reads +1 with the chance `up`."""
    return sum(
        math.comb(shots, k) * up**k * (1 - up) ** (shots - k) * value(2 * k / shots - 1)
        for k in range(shots + 1)
    )


def assert_unbiased(env, policy_of, exact, episodes=4, at=WEIGHTS, calls=4000, most=0.02):
    """Few episodes a call, where a baseline that held an episode's own reward would show."""

    def mean(w, key):
        return qenvs.expected_return(env, policy_of(w), key, episodes)

    found = jax.vmap(jax.value_and_grad(mean), (None, 0))(at, jax.random.split(KEY, calls))
    for samples, expected in zip(found, jax.value_and_grad(exact)(at), strict=True):
        error = np.std(samples, axis=0) / np.sqrt(calls)
        assert (abs(np.mean(samples, axis=0) - expected) <= 4 * error + 1e-12).all()
        assert error.max() < most


@pytest.mark.parametrize("episodes", some_slow([1, 3], 2))
def test_the_gradient_passes_through_outcomes(measuring, episodes):
    assert_unbiased(measuring, reacting, after_measuring, episodes)


def test_batches_share_a_baseline_and_the_last_may_be_ragged(measuring, monkeypatch):
    monkeypatch.setattr(expectation, "_BATCH_EPISODES", 2)
    assert_unbiased(measuring, reacting, after_measuring, episodes=5)
    policy = reacting(WEIGHTS)
    each = [qenvs.unroll(measuring, policy, keys.episode_key(KEY, i)) for i in range(5)]
    plain = np.mean([episode.rewards.sum() for episode in each])
    assert qenvs.expected_return(measuring, policy, KEY, 5) == pytest.approx(plain, abs=1e-15)


def test_certain_outcomes_give_no_nan(measuring):
    gradient = jax.grad(qenvs.expected_return, 1)(measuring, jnp.zeros((2, 1)), KEY, 3)
    assert abs(gradient).max() < 1e-15


@pytest.mark.slow
def test_second_derivatives_are_unbiased_too(measuring):
    def mean(w):
        return qenvs.expected_return(measuring, reacting(w), KEY, 200_000)

    exact = jax.hessian(after_measuring)(WEIGHTS)
    np.testing.assert_allclose(jax.hessian(mean)(WEIGHTS), exact, atol=0.02)


def test_a_module_with_memory_and_weak_outcomes(tmp_path):
    class Policy(eqx.Module):
        w: jax.Array

        def start(self):
            return 0

        def __call__(self, step, seen, key):
            return step + 1, jnp.where(step == 0, self.w[0], self.w[1] * seen[0])[None]

    def exact(w):
        # It pays the controls, and the first reading has the mean cos w₀.
        return w[0] + w[1] * jnp.cos(w[0])

    step = TURN + ", {measure: q.z, noise: 0.3, as: m}"
    env = qubit(tmp_path, step, "reward: {step: u}", observation="record")
    assert_unbiased(env, Policy, exact)


@pytest.mark.slow
def test_an_outcome_that_ends_the_episode(tmp_path):
    rest = "reward: {step: -1}\n    stop_when: m < 0"
    env = qubit(tmp_path, TURN + ", {measure: q.z, readout_error: 0.1, as: m}", rest)
    assert_unbiased(env, lambda w: w[:, None], lambda w: -1.1 - 0.8 * jnp.cos(w[0] / 2) ** 2)


@pytest.mark.parametrize("wrong", some_slow([0.1, None], 2))
def test_shots_that_a_policy_reacts_to(turning, wrong):
    def exact(w):
        up = (1 + (1 - 2 * (wrong or 0)) * jnp.cos(w[0])) / 2
        return over_shots(up, lambda estimate: jnp.cos(w[0] + w[1] * estimate))

    env = turning(observation="expectations", shots=3, readout_error=wrong)
    assert_unbiased(env, reacting, exact)


@pytest.mark.slow
def test_shared_shots_inside_other_wrappers(turning):
    def exact(w):
        up = (1 + 0.8 * jnp.cos(w[0])) / 2
        return over_shots(up, lambda estimate: jnp.cos(w[0] + w[1] * estimate))

    options = {"observables": ["z", "excited"], "share_shots": True, "readout_error": 0.1}
    env = turning(observation="expectations", shots=3, **options)
    env = ControlErrors(ParameterRandomization(env, {"gain": Normal(1e-6)}), offset=Normal(1e-6))
    assert_unbiased(env, reacting, exact)


@pytest.mark.slow
def test_shots_on_the_probes_of_a_gate(tmp_path):
    def exact(w):
        def gain(estimate):  # of the fidelity with X, from the identity's 1 / 3
            return 2 / 3 * jnp.sin((w[0] + w[1] * estimate) / 2) ** 2

        return over_shots(jnp.sin(w[0] / 2) ** 2, gain)  # the second probe is |1⟩

    rest = "target: {gate: q.x}\n    reward: fidelity"
    env = qubit(tmp_path, TURN, rest, observation="expectations", shots=3)
    assert_unbiased(env, lambda w: reacting(w, place=1), exact)


def test_an_estimated_reward_has_the_exact_gradient(turning):
    env = turning(observation="expectations", shots=3, reward_shots=5)
    mean, gradient = jax.value_and_grad(qenvs.expected_return, 1)(env, WEIGHTS[:, None], KEY, 1)
    assert mean == pytest.approx(env.rollout(WEIGHTS[:, None], keys.episode_key(KEY, 0))[1].sum())
    np.testing.assert_allclose(gradient, -np.sin(WEIGHTS.sum()), atol=1e-12)


def test_a_wrapper_that_bends_an_estimated_reward(tmp_path):
    class Squared(Wrapper):
        def step(self, state, action):
            state, seen = self.env.step(state, action)
            return state, eqx.tree_at(lambda s: s.reward, seen, seen.reward**2)

    def exact(u):
        """The mean square of the share of two shots."""
        chance = jnp.sin(u / 2) ** 2
        return chance**2 + chance * (1 - chance) / 2

    rest = "target: {state: ket(1)}\n    reward: fidelity"
    env = Squared(qubit(tmp_path, TURN, rest, horizon=1, reward_shots=2))
    slope = jax.grad(lambda u: qenvs.expected_return(env, u[None, None], KEY, 20_000))(0.7)
    assert slope == pytest.approx(float(jax.grad(exact)(0.7)), abs=0.025)


def test_a_wrapper_that_rewards_the_shots(turning):
    class Squared(Wrapper):
        def step(self, state, action):
            state, seen = self.env.step(state, action)
            return state, eqx.tree_at(lambda s: s.reward, seen, seen.observation[0] ** 2)

    def exact(w):
        return sum(over_shots(jnp.cos(a / 2) ** 2, jnp.square) for a in jnp.cumsum(w))

    env = Squared(turning(observation="expectations", shots=3))
    assert_unbiased(env, lambda w: w[:, None], exact)


@pytest.mark.parametrize("episodes", [0, -1, 2.5, True, None, "8", 10**10])
def test_bad_episodes_are_refused(measuring, episodes):
    with pytest.raises((TypeError, ValueError), match="episodes"):
        qenvs.expected_return(measuring, jnp.zeros((2, 1)), KEY, episodes)


def test_traced_episodes_are_refused(measuring):
    with pytest.raises(TypeError, match="episodes cannot be traced"):
        jax.jit(lambda n: qenvs.expected_return(measuring, jnp.zeros((2, 1)), KEY, n))(4)


@pytest.mark.parametrize(
    ("monitor", "exact"),
    [
        # It pays the controls, and the second is w₁ times the first step's signal.
        ("counting", lambda w: w[0] + w[1] * jnp.sin(w[0] / 2) ** 2 * (1 - np.exp(-1))),
        pytest.param(
            "homodyne",
            lambda w: w[0] + w[1] * jnp.sin(w[0]) * 2 * (1 - np.exp(-0.5)),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_gradient_passes_through_monitors(tmp_path, monitor, exact):
    model = f"dissipators: [{{operator: q.a, rate: 1, monitor: {monitor}, as: signal}}]"
    step = "{gate: expm(-0.5j * u * q.y)}, {evolve: 1}"
    env = qubit(tmp_path, step, "reward: {step: u}", model, observation="record")
    assert_unbiased(env, reacting, exact, at=jnp.array([1.1, 0.5]))


def test_a_batch_is_differentiated_through_a_reset_and_a_table():
    """The fast form of a small map and the form that is differentiated must batch alike."""
    env = qenvs.make("sensing/Bayes-v0", points=100, horizon=2, dephasing=0)
    slope = jax.grad(lambda p: qenvs.expected_return(env, p, jax.random.key(0), 8))
    assert jax.eval_shape(slope, np.ones((2, 1))).shape == (2, 1)
