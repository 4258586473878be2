"""The auto-resetting batch, and strengths that are traced."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import distributions as laws
from qenvs.keys import episode_key
from qenvs.wrappers import (
    AutoResetBatch,
    ControlErrors,
    ObservationModel,
    ParameterRandomization,
    scale_noise,
)
from tests.generator.specimens import body
from tests.support import built

KEY = jax.random.key(3)
NOISE = {
    "a": laws.TruncatedNormal(0.3, -0.1, 0.2),
    "b": laws.OrnsteinUhlenbeck(0.1, 0.5),
    "c": laws.Telegraph(0.2, 2.0),
    "d": laws.SpectralNoise(lambda f: 0.01 / f, (0.1, 2)),
    "e": laws.Uniform(0.1),
}
ERRORS = (laws.Normal(0.1), laws.TruncatedNormal(0.2, -0.1, 0.3), laws.Uniform(0.1))


@pytest.fixture(scope="module")
def stopping(tmp_path_factory):
    text = body(
        controls="[u, v]",
        hamiltonian="u * q.x + v * q.z",
        step="[{gate: expm(-1j * angle * q.x)}, {evolve: dt}]",
        actions="{u: {min: 0, max: 4}, v: {values: [-1, 0, 5]}}",
        action_bound=None,
        random="{angle: {between: [0, 0.2]}}",
        stop_when="fidelity > 0.5",
        horizon="3",
    )
    return qenvs.make(built(tmp_path_factory.mktemp("batch"), text))


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    parameters = ", ".join(f"{name}: {{default: 0.1, spread: 0.1}}" for name in NOISE)
    text = body(parameters=f"{{{parameters}}}", hamiltonian="(a + b + c + d + e) * q.z + u * q.x")
    return qenvs.make(built(tmp_path_factory.mktemp("noise"), text))


def noisy(env, strength=1.0):
    drawn = ParameterRandomization(ObservationModel(env), NOISE, strength=strength, oracle=True)
    return ControlErrors(drawn, *ERRORS, strength=strength)


def seen_in(env):
    return qenvs.unroll(env, np.ones((4, 1)), KEY).observations


def test_a_batch_plays_one_episode_after_another(stopping):
    batch = AutoResetBatch(stopping, 2)
    actions = np.array([[1.0, 0.0], [-1.0, 0.0]])  # the first row stops at once
    state, first = batch.reset(KEY)
    _, steps = jax.device_get(jax.lax.scan(batch.step, state, np.tile(actions, (6, 1, 1))))
    assert steps.terminated.T.tolist() == [[True] * 6, [False] * 6]
    assert steps.at_horizon.T.tolist() == [[False] * 6, [False, False, True] * 2]
    assert (steps.done == steps.terminated | steps.at_horizon).all()
    assert steps.episode_length.T.tolist() == [[1] * 6, [1, 2, 3] * 2]
    assert len(set(steps.reward[:, 0])) == 6
    for number, span in enumerate([slice(0, 3), slice(3, 6)]):
        alone = qenvs.unroll(stopping, np.zeros((3, 2)), episode_key(episode_key(KEY, 1), number))
        start = steps.observation[2, 1] if number else first[1]
        shown = [start, *steps.final_observation[span, 1]]
        np.testing.assert_allclose(shown, alone.observations, atol=1e-12)
        np.testing.assert_allclose(steps.episode_return[span, 1], np.cumsum(alone.rewards))


@pytest.mark.parametrize("angle", [0.1, [0.05, 0.15]])
def test_fixed_draws_outlast_a_reset(stopping, angle):
    batch = AutoResetBatch(stopping, 2)
    state, step = batch.step(batch.reset(KEY, {"angle": angle})[0], [[1.0, 0.0]] * 2)
    assert step.done.all()
    np.testing.assert_allclose(stopping.draws(state.inner)["angle"], angle)


def test_normalised_actions_span_the_limits_and_the_values(stopping):
    batch = AutoResetBatch(stopping, 5)
    amplitudes = jax.jit(batch.amplitudes)(np.repeat([[-3], [-0.3], [0.5], [1], [np.nan]], 2, 1))
    np.testing.assert_allclose(amplitudes, [[0, -1], [1.4, 0], [3, 5], [4, 5], [np.nan] * 2])
    with pytest.raises(ValueError, match="not indices"):
        batch.amplitudes(np.zeros((5, 2), int))
    with pytest.raises(ValueError, match=r"shape \(5, 2\)"):
        batch.amplitudes(np.zeros(2))
    with pytest.raises(ValueError, match="where it can be drawn"):
        batch.reset(KEY, {"angle": 1.0})


@pytest.mark.slow
def test_a_traced_strength_gives_what_the_constant_gives(quiet):
    widest, traces = noisy(quiet), []

    @eqx.filter_jit
    def both(strength):
        traces.append(strength)
        halved = scale_noise(noisy(quiet, 2 * strength), 0.5)
        return seen_in(scale_noise(widest, strength)), seen_in(halved)

    wanted = seen_in(noisy(quiet, 0.4))
    for seen in both(jnp.asarray(0.4)):
        np.testing.assert_allclose(seen, wanted, atol=1e-9)
    for seen in both(jnp.asarray(0.0)):
        np.testing.assert_allclose(seen[:, :5], seen_in(quiet), atol=1e-9)
    assert len(traces) == 1


def test_a_scaled_environment_keeps_its_states_and_pickles(quiet):
    env = ControlErrors(ParameterRandomization(quiet, {"e": NOISE["e"]}), *ERRORS)
    scaled = pickle.loads(pickle.dumps(scale_noise(env, 0.5)))
    assert scaled.with_draws({"a": NOISE["a"]}).noise_shares == {"e": 0.5}
    assert scaled.error_share == 0.5 and jax.tree.leaves(env) == []
    shapes = (jax.eval_shape(each.reset, KEY) for each in (env, scaled))
    assert jax.tree.structure(next(shapes)) == jax.tree.structure(next(shapes))


@pytest.mark.parametrize("strength", [1.01, -0.1, np.nan])
def test_a_strength_that_was_not_planned_for_raises(quiet, strength):
    with pytest.raises(ValueError, match="strength"):
        scale_noise(ControlErrors(quiet, *ERRORS), strength)
    with pytest.raises(RuntimeError, match=r"must lie in \[0, 1\]"):
        jax.block_until_ready(_gain(quiet, jnp.asarray(strength)))


@eqx.filter_jit
def _gain(env, strength):
    return ControlErrors(env, ERRORS[0], strength=strength).reset(KEY)[0].own["gain"]


def test_what_cannot_be_scaled_is_refused(quiet):
    class Own(laws.Normal):
        pass

    with pytest.raises(TypeError, match="only a constant strength"):
        scale_noise(ControlErrors(quiet, Own(0.1)), 0.5)
    with pytest.raises(ValueError, match="no parameter noise"):
        scale_noise(quiet, 0.5)
    with pytest.raises(ValueError, match="one real number"):
        _gain(quiet, jnp.ones(2))
