"""`robust.evaluate`, against theory and recorded episodes."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import distributions, keys, robust
from qenvs.distributions import Normal
from qenvs.envs import Environment, EnvState, TimeStep
from qenvs.pulses import Pulse
from qenvs.robust import episodes
from qenvs.robust.ranges import metric_range
from qenvs.support import progress
from qenvs.wrappers.base import Wrapper
from qenvs.wrappers.control import ControlErrors
from qenvs.wrappers.randomization import ParameterRandomization
from tests.support import built, cli

pytestmark = pytest.mark.filterwarnings("ignore:n = .* point estimate")
PEER = json.loads((Path(__file__).parents[1] / "data" / "peer_evaluate.json").read_text())
KEY, STILL = jax.random.PRNGKey(3), np.zeros((3, 1))


class Walk(Environment):
    """Starts at U(0, `width`) and moves by the action. It ends at 10, and does not stop there."""

    width: float = 1.0
    size: int = 1
    action_dim = observation_dim = 1
    action_bound, horizon, performance_metric = 100.0, 3, "x"

    def reset(self, key):
        x = self.width * jax.random.uniform(key, (self.size,))
        return self._at(x, jnp.zeros((), int), key, jnp.zeros(()))

    def step(self, state, action):
        return self._at(state.qstate + action, state.step + 1, state.key, action[0])

    def info(self, state):
        return {"x": state.qstate[0], "steps": state.step}

    def _at(self, x, step, key, reward):
        done = (x[0] >= 10) | (step >= self.horizon)
        return EnvState(x, 1.0 * step, step, key), TimeStep(x[:1], reward, done, {})


def episode_keys(n, key=KEY):
    return jax.vmap(lambda i: keys.episode_key(jax.random.fold_in(key, 0), i))(jnp.arange(n))


def starts(n):
    return np.asarray(jax.vmap(jax.random.uniform)(episode_keys(n)))


@pytest.fixture
def compilations():
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_the_published_sample():
    task = qenvs.make("transmon/XGate-v0")
    actions = qenvs.registry["transmon/XGate-v0"].reference(task)
    noisy = ControlErrors(task, amplitude_scale=Normal(std=0.02), step_noise=Normal(std=0.01))
    result = robust.evaluate(noisy, actions, jax.random.PRNGKey(123), n=1024, nominal_env=task)
    assert result.metric == robust.performance_metric(noisy) == "fidelity"
    assert result.min < result.cvar_interval[0] < result.cvar < result.cvar_interval[1]
    assert result.mean_interval[0] < result.mean < result.mean_interval[1] < result.nominal
    # An angle error e π costs (2/3) sin²(e π / 2); the step noise adds 2% to the variance of e.
    assert result.nominal - result.mean == pytest.approx((np.pi * 0.02) ** 2 / 6, rel=0.2)
    # The identity has fidelity 1/3 with X.
    assert result.return_mean == pytest.approx(result.mean - 1 / 3, abs=1e-12)
    assert result.nominal_return == pytest.approx(result.nominal - 1 / 3, abs=1e-12)


class RoundedActions(Wrapper):
    """The peer's battery tasks round the applied action to float32, even under x64."""

    def step(self, state, action):
        return self.env.step(state, jax.lax.reduce_precision(action, 8, 23))


@pytest.mark.parametrize("case", PEER["cases"], ids=lambda case: case["task"])
def test_episodes_are_those_of_the_peer(case):
    def drawn(entries):
        return {name: getattr(distributions, d)(width) for name, (d, width) in entries.items()}

    def feedback(observation, key):
        return 1 + observation[:1] + 0.3 * jax.random.normal(key, (1,))

    task = qenvs.make(case["task"], **case["kwargs"])
    env = ParameterRandomization(task, drawn(case["parameters"]))
    env = RoundedActions(env) if case["task"].startswith("battery") else env
    env = ControlErrors(env, **drawn(case["controls"]))
    phases = np.arange(1, 1 + task.horizon * task.action_dim).reshape(task.horizon, -1) / 5
    policy = feedback if case["feedback"] else task.action_bound * np.sin(phases)
    result = robust.evaluate(env, policy, jax.random.key(case["seed"]), n=12)
    assert result.metric == case["metric"]
    for name in ("values", "returns", "mean", "cvar"):
        np.testing.assert_allclose(getattr(result, name), case[name], rtol=0, atol=1e-8)


@pytest.mark.parametrize(("n", "tail"), [(1, 1), (10, 1), (11, 2), (30, 3)])
def test_point_estimates(n, tail):
    result, x = robust.evaluate(Walk(), STILL + 0.5, KEY, n, batch_size=1), starts(30)[:n] + 1.5
    np.testing.assert_allclose(result.values, x, rtol=1e-15)
    expected = n, x.mean(), np.sort(x)[:tail].mean(), x.min(), 1.5, 1.5
    found = result.n, result.mean, result.cvar, result.min, result.return_mean, result.return_min
    assert found == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("n", "given", "warning"),
    [(255, 0, "no interval"), (256, 1, "CVaR as a"), (1023, 1, "CVaR as a"), (1024, 2, None)],
)
def test_intervals_need_enough_episodes(n, given, warning, recwarn):
    result = robust.evaluate(Walk(), STILL, KEY, n, batch_size=128)
    present = [result.mean_interval is not None, result.cvar_interval is not None]
    assert present == [given >= 1, given >= 2]
    assert [warning in str(w.message) for w in recwarn] == ([True] if warning else [])
    assert all(w.filename == __file__ for w in recwarn)


def test_batches_and_the_kind_of_key_change_nothing():
    whole = robust.evaluate(Walk(), STILL, KEY, 300)
    ragged = robust.evaluate(Walk(), STILL, jax.random.key(3), 300, batch_size=128)
    np.testing.assert_array_equal(ragged.values, whole.values)
    assert ragged.mean_interval == whole.mean_interval


def test_large_states_get_small_batches():
    small, large = (episodes.player(Walk(size=size), STILL, "x", KEY) for size in (1, 2**20))
    assert episodes._default_batch_size(small, KEY) == 1024
    assert episodes._default_batch_size(large, KEY) * 8 * 2**20 <= 2**25


def test_a_stochastic_policy_has_a_key_for_each_decision():
    result = robust.evaluate(Walk(), lambda _, key: jax.random.uniform(key, (1,)), KEY, 2)
    draws = [[jax.random.uniform(keys.policy_key(k, t)) for t in range(3)] for k in episode_keys(2)]
    np.testing.assert_allclose(result.returns, np.sum(draws, axis=1), rtol=1e-15)


def test_an_early_end_is_final():
    def policy(x, key):
        return jnp.where(x >= 10, jnp.nan, 4.75)

    result = robust.evaluate(Walk(), policy, KEY, 30, metric="steps")
    steps = np.where(starts(30) >= 0.5, 2, 3)
    np.testing.assert_array_equal([result.values, result.returns], [steps, 4.75 * steps])


def test_nan_stays_in_its_episode_and_is_counted():
    spoiled = starts(1024) > 0.99
    with pytest.warns(RuntimeWarning, match=f"^{spoiled.sum()} of 1024 episodes") as caught:
        result = robust.evaluate(Walk(), lambda x, _: jnp.where(x > 0.99, jnp.nan, 0), KEY)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(result.values, np.where(spoiled, np.nan, starts(1024)))
    assert np.isnan([result.mean, result.cvar, result.min, *result.cvar_interval]).all()


class Gain(eqx.Module):
    weight: jax.Array

    def __call__(self, observation, key):
        return self.weight * observation


def closure(weight):
    return lambda observation, key: weight * observation


@pytest.mark.parametrize(
    "make", [lambda w: STILL + w, lambda w: Gain(jnp.asarray(w)), lambda w: closure(np.array([w]))]
)
def test_a_new_key_pulse_or_weight_compiles_nothing(make, compilations):
    first, second, other_key = make(np.float64(0.1)), make(np.float64(0.2)), jax.random.PRNGKey(4)
    before = robust.evaluate(Walk(), first, KEY, 14, batch_size=7)
    assert compilations
    compilations.clear()
    robust.evaluate(Walk(), second, other_key, 17, batch_size=7)
    after = robust.evaluate(Walk(), second, KEY, 14, batch_size=7)
    assert not compilations
    assert (after.returns > before.returns).all()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("kind", [float, lambda w: np.array([w])], ids=["number", "array"])
def test_a_function_is_never_evaluated_with_stale_weights(wrap, kind):
    weights = {}

    def policy(observation, key):
        return wrap(lambda x: weights["w"] + 0 * x)(observation)

    for weight in (0.1, 0.1 + 1e-12):
        weights["w"] = kind(weight)
        result = robust.evaluate(Walk(), policy, KEY, 2)
        assert result.return_mean == pytest.approx(3 * weight, abs=1e-15)


def test_a_metric_function_reads_the_final_state():
    result = robust.evaluate(Walk(), STILL, KEY, 30, lambda state: state.qstate[0] > 0.5)
    np.testing.assert_array_equal(result.values, starts(30) > 0.5)


def test_a_random_nominal_task_is_reported():
    with pytest.warns(UserWarning, match="not deterministic"):
        robust.evaluate(Walk(), STILL, KEY, nominal_env=Walk())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["guarded", "percentile", "bca"])
def test_equal_episodes_give_intervals_of_no_width(method):
    result = robust.evaluate(Walk(0.0), STILL + 0.1, KEY, nominal_env=Walk(0.0), interval=method)
    assert result.mean_interval == result.cvar_interval == (result.nominal, result.nominal)


FLIP = "qubit/StateTransfer-v0"
UNSEEN = 1 - 0.025 ** (1 / 1024)  # the largest chance that 1,024 episodes may well miss


def flipping(env):
    return np.full((env.horizon, 1), np.pi / (env.horizon * env.dt))


def test_a_failure_too_rare_to_be_drawn_is_allowed_for(tmp_path):
    spec = """
    model: {systems: {q: {levels: 2}}, controls: [u], hamiltonian: 0, initial_state: ket(0)}
    step: [{gate: "expm(-1j * u * q.x)"}, {measure: q.n, as: bit}]
    observables: {height: 3 * q.n - 1}
    target: {state: ket(1)}
    horizon: 1
    dt: 1
    action_bound: 2
    reward: fidelity
    """
    task_id = built(tmp_path, spec)
    env, pulse = qenvs.make(task_id), np.arccos([[1e-4]])
    found = robust.evaluate(env, pulse, KEY, metric="height")
    assert found.min == pytest.approx(2)
    assert found.mean_interval == pytest.approx((2 - 3 * UNSEEN, 2), abs=0.4 * UNSEEN)
    assert found.cvar_interval == pytest.approx((2 - 30 * UNSEEN, 2), abs=4 * UNSEEN)
    with pytest.warns(UserWarning, match="agree on return.*no known range") as caught:
        found = robust.stability(env, pulse, KEY, [1024], "return").results[1024]
    assert found.mean_interval is found.cvar_interval is None and caught[0].filename == __file__

    Pulse(pulse, 1.0).to_json(file := tmp_path / "flip.json")
    printed = cli("run", task_id, "--pulse", file).stdout
    lowest = re.search("All 1024 episodes agree on fidelity.* from (.*) to 1", printed)[1]
    assert 1 - float(lowest) == pytest.approx(UNSEEN, rel=0.15)
    assert "agree" not in cli("run", FLIP, "--episodes", 256).stdout


def test_a_policy_that_uses_its_key_may_fail_unseen_among_smooth_noise():
    task = qenvs.make(FLIP, horizon=2, dt=1.0)
    env, action = ControlErrors(task, amplitude_scale=Normal(1e-3)), flipping(task)[0]
    steady = robust.evaluate(env, lambda _, key: action, KEY, 256)
    lapsing = robust.evaluate(env, lambda _, key: action * (jax.random.uniform(key) > 1e-9), KEY)
    assert np.ptp(steady.mean_interval) < 1e-5
    assert lapsing.mean - lapsing.mean_interval[0] == pytest.approx(UNSEEN, rel=0.15)


@pytest.mark.parametrize("jitter", [1e-16, 1e-15])
def test_values_that_differ_by_rounding_agree(jitter):
    with pytest.warns(UserWarning, match="no interval: all 1024"):
        found = robust.evaluate(Walk(jitter), STILL + 0.1, KEY)
    assert np.ptp(found.values) > 0 and found.mean_interval is None


@pytest.mark.filterwarnings("error")
def test_chance_that_cannot_reach_the_metric_leaves_no_width():
    task = qenvs.make(FLIP, horizon=2, observation="expectations", shots=10)
    env = ControlErrors(task, amplitude_scale=Normal(0.1), step_noise=Normal(0.1), strength=0)
    found = robust.evaluate(
        ParameterRandomization(env, {"detuning": Normal(0)}), STILL[1:] + 1, KEY
    )
    assert found.mean_interval == (found.mean,) * 2 and found.cvar_interval == (found.cvar,) * 2


def test_the_ranges_of_metrics(tmp_path):
    spec = """
    model:
      systems: {q: {levels: 2}, r: {levels: 3}}
      controls: [u]
      hamiltonian: u * q.x
      initial_state: ket(0, 0)
    random: {g: {between: [1, 2]}}
    observables: {tilted: 3 * q.x + 4 * q.z, drawn: g * r.n}
    quantities: {twice: 2 * tilted, own: purity(q)}
    target: {battery: 2 * r.n + 1}
    horizon: 1
    dt: 1
    action_bound: 2
    reward: energy
    """
    planned, unknown = qenvs.make(built(tmp_path, spec)).planned, (-np.inf, np.inf)
    expected = {"tilted": (-5, 5), "drawn": (0, 4), "energy": (1, 5), "ergotropy": (0, 4)}
    expected |= {"purity": (0, 1), "power": unknown, "twice": unknown, "return": unknown}
    for name, ends in (expected | {"own": (0, 1)}).items():
        assert metric_range(planned, name) == pytest.approx(ends), name


def test_stability_is_evaluate_on_prefixes():
    found = robust.stability(Walk(), STILL, KEY, sizes=(1024, 30, 256), batch_size=128)
    alone = [robust.evaluate(Walk(), STILL, KEY, n, batch_size=128) for n in (30, 256, 1024)]
    assert [repr(found.results[r.n]) for r in alone] == list(map(repr, alone))
    assert found.mean_spread == np.ptp([r.mean for r in alone])
    assert found.cvar_spread == np.ptp([r.cvar for r in alone])
    with pytest.raises(ValueError, match="sizes is empty"):
        robust.stability(Walk(), STILL, KEY, sizes=())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policy": np.zeros((4, 1))}, r"pulse must have shape \(3, 1\)"),
        ({"policy": np.zeros(3)}, r"pulse must have shape \(3, 1\)"),
        ({"policy": STILL + 0j}, "must be real"),
        ({"policy": None}, "policy must be"),
        ({"policy": lambda x, key: x[0]}, r"action must have shape \(1,\)"),
        ({"metric": "step"}, "'step' is not in env.info.*steps"),
        ({"metric": lambda state: state.qstate}, r"metric must have shape \(\)"),
        ({"metric": 3}, "metric must be"),
        ({"n": 0}, "n must be at least 1"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"interval": "basic"}, "interval must be"),
        ({"key": 0}, "one JAX random key"),
        ({"key": jnp.stack([KEY, KEY])}, "one JAX random key"),
        ({"env": "transmon/XGate-v0"}, "must be an environment"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        robust.evaluate(**{"env": Walk(), "policy": STILL, "key": KEY, "n": 2} | change)


@pytest.mark.parametrize(("terminal", "quiet"), [(True, 0), (False, 0), (True, np.inf)])
def test_progress_shows_for_long_runs_on_a_terminal(terminal, quiet, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    robust.evaluate(Walk(), STILL, KEY, 3, batch_size=1)
    assert ("Episodes" in sys.stderr.getvalue()) == (terminal and not quiet)


LARGE_RUN = """
import re, jax, jax.numpy as jnp, qenvs
jax.config.update("jax_enable_x64", True)
env = qenvs.make("battery/Dicke-v1", n_cells=4, observation="expectations", shots=1000)
policy = lambda observation, key: 0.5 * jnp.cos(observation[:4].sum())[None]
result = qenvs.robust.evaluate(env, policy, jax.random.key(0), n=100_000)
assert result.min < result.cvar < result.mean  # the shots reach the policy
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_large_run_stays_in_bounded_memory():
    run = subprocess.run([sys.executable, "-c", LARGE_RUN], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    peak = int(run.stdout) * 1024
    print(f"peak resident memory: {peak / 1e6:.0f} MB")
    assert peak < 1.5e9
