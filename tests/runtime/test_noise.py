"""Control errors, drawn parameters, and a spec's own noise."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import keys
from qenvs.distributions import Normal, TruncatedNormal, Uniform
from qenvs.wrappers import ControlErrors, ParameterRandomization
from tests import oracle
from tests.runtime.specimens import DRIFTING
from tests.support import built

QUBIT, GATE = "qubit/StateTransfer-v0", "transmon/XGate-v0"
KEY = jax.random.key(11)


def leaf(*path):
    key = KEY
    for branch in path:
        key = jax.random.fold_in(key, branch)
    return key


def parameter_leaf(name):
    return leaf(0, zlib.crc32(name.encode()) & 0x7FFFFFFF)


@pytest.mark.parametrize("correlated", [False, True])
def test_control_errors_follow_their_formula(correlated):
    task, shape = qenvs.make(GATE, horizon=4), () if correlated else (2,)
    env = ControlErrors(task, Normal(0.2), Uniform(0.1), Normal(0.3), correlated=correlated)
    gain = 0.2 * jax.random.normal(leaf(1, 0, 0), shape)
    offset = 0.1 * jax.random.uniform(leaf(1, 0, 1), shape, minval=-1, maxval=1)
    state, pulse, applied = env.reset(KEY)[0], oracle.random_pulse(task, beyond=3), []
    for step, action in enumerate(pulse):
        noise = 0.3 * jax.random.normal(leaf(1, 1, step), shape)
        wanted = np.asarray((action * (1 + gain) + offset) * (1 + noise))
        applied.append(np.clip(wanted, -task.action_bound, task.action_bound))
        state, outcome = env.step(state, action)
        assert outcome.info["clip_fraction"] == np.mean(wanted != applied[-1])
    assert np.abs(applied).max() == task.action_bound
    np.testing.assert_allclose(
        state.qstate, oracle.final_value(task, np.array(applied)), atol=1e-11
    )


def test_a_draw_is_the_task_at_the_drawn_values(tmp_path):
    task_id = built(tmp_path, DRIFTING)
    draws = {"gamma1": TruncatedNormal(0.1, 0, 1), "detuning": Normal(0.4)}
    env = ParameterRandomization(qenvs.make(task_id), draws, strength=2.0, oracle=True)
    rate = 0.2 * float(jax.random.truncated_normal(parameter_leaf("gamma1"), 0, 5))
    detuning = 0.8 * float(jax.random.normal(parameter_leaf("detuning")))
    pulse, specs = oracle.random_pulse(env), env.model.parameter_specs()
    expected = oracle.final_value(qenvs.make(task_id, gamma1=rate, detuning=detuning), pulse)
    np.testing.assert_allclose(env.rollout(pulse, KEY)[0].qstate, expected, atol=1e-11)
    revealed = [rate / specs["gamma1"].w_ref, detuning / specs["detuning"].w_ref]
    np.testing.assert_allclose(env.reset(KEY)[1].observation[-2:], revealed)
    assert env.model.detuning == 0
    with pytest.raises(ValueError, match="never clipped"):
        ParameterRandomization(qenvs.make(task_id), {"gamma1": Normal(0.1)})


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("key", [jax.random.PRNGKey(5), jax.random.key(5, impl="rbg"), KEY])
def test_keys_and_draws_are_those_of_jax(key, x64):
    with jax.enable_x64(x64):
        ours, theirs = keys.episode_key(key, 2**32 - 1), jax.random.fold_in(key, 2**32 - 1)
        assert ours.dtype == theirs.dtype and (ours == theirs).all()
        drawn = Normal(1.0).sample(key, (3, 2))
        np.testing.assert_array_equal(drawn, jax.random.normal(key, (3, 2)))


def test_gradients_pass_through_noise():
    env = ParameterRandomization(qenvs.make(QUBIT, horizon=3), {"detuning": Normal(0.4)})
    env = ControlErrors(env, Normal(0.1), step_noise=Normal(0.1))
    pulse, step = jnp.full((3, 1), 0.7), 1e-6

    def total(actions):
        return env.rollout(actions, KEY)[1].sum()

    slope = (total(pulse + step) - total(pulse - step)) / (2 * step)
    assert jax.grad(total)(pulse).sum() == pytest.approx(float(slope), rel=1e-7)


def test_a_spec_carries_its_noise_and_its_observation(tmp_path):
    body = """
        model: TwoLevel-v0
        target: {state: ket(1)}
        horizon: 3
        dt: 0.5
        action_bound: 2
        observables: [p1]
        reward: fidelity
        noise:
          parameters: {detuning: {uniform: 0.5}}
          controls: {amplitude_scale: {normal: 0.1}}
        observation: {mode: expectations, shots: 40}
    """
    task_id, pulse = built(tmp_path, body), np.ones((3, 1))
    detuning = 0.5 * jax.random.uniform(parameter_leaf("detuning"), minval=-1, maxval=1)
    drive = 1 + 0.1 * jax.random.normal(leaf(1, 0, 0), (1,))[0]
    rabi = np.hypot(drive, detuning)
    noisy, quiet = qenvs.make(task_id), qenvs.make(task_id, noise=False)
    expected = (drive / rabi * np.sin(0.75 * rabi)) ** 2
    assert noisy.rollout(pulse, KEY)[1].sum() == pytest.approx(float(expected), abs=1e-12)
    assert quiet.rollout(pulse, KEY)[1].sum() == pytest.approx(np.sin(0.75) ** 2, abs=1e-12)
    assert (noisy.observation_dim, noisy.shots_per_step, quiet.shots_per_step) == (2, 40, 40)
    assert qenvs.make(task_id, shots=None).shots_per_step == 0
    assert qenvs.make(task_id, observation="state").observation_dim == 5
    with pytest.raises(ValueError, match="noise=False"):
        ControlErrors(noisy, Normal(0.1))
    with pytest.raises(ValueError, match="noise=False"):
        ParameterRandomization(noisy, {"detuning": Normal(0.1)})


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda e: ParameterRandomization(e, {"detunig": Normal(0.1)}), "Did you mean"),
        (lambda e: ParameterRandomization(e, {"detuning": 0.1}), "needs a distribution"),
        (lambda e: ParameterRandomization(e, {}, strength=-1), "at least 0"),
        (lambda e: ControlErrors(e, offset=0.1), "offset needs a distribution"),
        (lambda e: ControlErrors(QUBIT), "must be an environment"),
        (lambda e: qenvs.make(QUBIT, noise="off"), "True or False"),
    ],
)
def test_bad_noise_names_its_cause(wrap, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wrap(qenvs.make(QUBIT))
