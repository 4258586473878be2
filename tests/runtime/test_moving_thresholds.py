"""A gradient that would omit a threshold's motion is refused, and every other one is taken."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import qenvs
from qenvs import agents, testing
from qenvs.distributions import Normal
from qenvs.optimize import optimize
from qenvs.wrappers import ControlErrors
from tests.support import built

KEY = jax.random.key(0)
READ = {"measure": "q.z", "noise": 1, "as": "r"}  # normal around 1 in the first step
TURN = {"gate": "expm(-1j * u * q.x)"}
HOMODYNE = [{"operator": "q.a", "rate": 1, "monitor": "homodyne", "as": "y"}]
SWITCH = {
    "hamiltonian": "(1 if t < u else 0) * q.x",  # the fidelity is sin(u)²
    "actions": {"u": {"min": 0.1, "max": 2}},
    "dt": 2,
}


def make(folder, hamiltonian=0, dissipators=None, **keys):
    model = {"systems": {"q": {"levels": 2}}, "controls": ["u"], "initial_state": "ket(0)"}
    model |= {"hamiltonian": hamiltonian} | ({"dissipators": dissipators} if dissipators else {})
    task = {"target": {"state": "ket(1)"}, "horizon": 1, "dt": 1, "action_bound": 2}
    return qenvs.make(built(folder, {"model": model, **task, "reward": "fidelity", **keys}))


def of_a_pulse(env, episodes=2):
    return lambda u: qenvs.expected_return(env, jnp.full((env.horizon, 1), u), KEY, episodes)


MOVING = {
    "`when` of stage 2": {"step": [READ, {"when": "r > u", "gate": "q.x"}]},
    "`gate` of stage 2": {"step": [READ, {"gate": "expm(-1j * floor(r + u) * q.x)"}]},
    "the reward": {
        "step": [TURN],
        "random": {"g": {"normal": 1}},
        "reward": {"step": "sign(g - u)"},
    },
    "`stop_when`": {"step": [TURN, READ], "stop_when": "fidelity > 0.9", "horizon": 2},
    "the quantity hit": {
        "step": [TURN, READ],
        "quantities": {"hit": "1 if fidelity > 0.9 else 0", "twice": "2 * hit"},
        "reward": "twice",
    },
    "threshold on y": {
        "dissipators": HOMODYNE,
        "step": [TURN, {"evolve": 1}, {"when": "y > 0", "gate": "q.x"}],
    },
    "jumps at a time": SWITCH,
    "time that moves": {
        "hamiltonian": "(t > 0.5) * q.x",
        "step": [{"evolve": "u"}],
        "actions": {"u": {"min": 0, "max": 1}},
    },
}


@pytest.mark.parametrize("cause", MOVING)
def test_a_threshold_that_moves_is_refused_when_the_gradient_is_taken(tmp_path, cause):
    mean = of_a_pulse(make(tmp_path, **MOVING[cause]))
    assert jax.eval_shape(mean, 0.6).shape == ()
    with pytest.raises(ValueError, match=f"gradient.*{cause}.*ppo.*optimize"):
        jax.eval_shape(jax.grad(jax.jit(mean)), 0.6)


def test_a_switch_that_moves_is_refused_in_any_gradient(tmp_path):
    env = make(tmp_path, **SWITCH)
    with pytest.raises(ValueError, match="jumps at a time that moves"):
        jax.eval_shape(jax.grad(lambda u: env.rollout(u)[1].sum()), jnp.ones((1, 1)))
    results = testing.run(lambda: env, ["gradients"])
    assert [(r.status, "is refused" in r.message) for r in results] == [("skipped", True)]


@pytest.mark.parametrize(
    ("keys", "chance"),
    [
        ({"step": [READ, TURN | {"when": "r > 0"}]}, norm.cdf(1)),
        ({"step": [TURN | {"when": "u > 0"}], "stop_when": "fidelity > 0.9"}, 1),
        ({"step": [READ, TURN | {"when": "u < 3 + abs(r)"}]}, 1),
        ({"step": [READ, TURN], "quantities": {"unpaid": "fidelity > 0.9"}}, 1),
        ({"hamiltonian": "2 * u * (t < 0.5) * q.x"}, 1),
    ],
    ids=["a scored reading", "nothing random", "out of reach", "not paid", "a fixed switch"],
)
def test_a_threshold_without_such_a_term_keeps_its_gradient(tmp_path, keys, chance):
    slope = jax.grad(of_a_pulse(make(tmp_path, **keys), 8192))(0.6)
    assert slope == pytest.approx(chance * np.sin(1.2), abs=0.02 if chance < 1 else 1e-9)


def test_noise_gives_a_threshold_a_density(tmp_path):
    env = make(tmp_path, step=[TURN], stop_when="fidelity > 0.9", horizon=2)
    with pytest.raises(ValueError, match="`stop_when`"):
        jax.eval_shape(jax.grad(of_a_pulse(ControlErrors(env, Normal(0.1)))), 0.6)
    with pytest.raises(ValueError, match="`stop_when`.*ppo"):
        agents.train(env, "gradient", steps=100)


POLICIES = {
    "a step": (False, lambda w, seen, key: jnp.where(seen[:1] > w, 1.0, 0.0)),
    "a jump between lines": (False, lambda w, seen, key: jnp.where(w * seen[:1] > 1, w, -w)),
    "a draw": (False, lambda w, seen, key: 1.0 * jax.random.bernoulli(key, w, (1,))),
    "a choice": (False, lambda w, seen, key: 1.0 * jax.random.categorical(key, w * seen)[None]),
    "rounding": (False, lambda w, seen, key: jnp.round(w * seen[:1])),
    "a fixed step": (True, lambda w, seen, key: jnp.where(seen[:1] > 0, w, 0.0)),
    "a step in time": (True, lambda w, seen, key: jnp.where(seen[-1] > w, w * seen[:1], 0.0)),
    "a fixed draw": (True, lambda w, seen, key: w * jax.random.bernoulli(key, 0.3, (1,))),
    "kinks": (
        True,
        lambda w, seen, key: jax.nn.elu(jax.nn.leaky_relu(jax.nn.relu(w * seen[:1]) - w)),
    ),
}


@pytest.fixture(scope="module")
def reading(tmp_path_factory):
    keys = {"step": [TURN, READ], "horizon": 2, "observation": {"mode": "record"}}
    return make(tmp_path_factory.mktemp("reading"), **keys)


@pytest.mark.parametrize("name", POLICIES)
def test_a_policys_own_thresholds(reading, name):
    is_taken, policy = POLICIES[name]
    slope = jax.grad(lambda w: qenvs.expected_return(reading, lambda *a: policy(w, *a), KEY, 2))
    if is_taken:
        assert jax.eval_shape(slope, 0.5).shape == ()
    else:
        with pytest.raises(ValueError, match="the policy jumps"):
            jax.eval_shape(slope, 0.5)


def test_a_random_action_that_is_rounded(tmp_path):
    env = make(tmp_path, step=[TURN], actions={"u": {"values": [0, 1]}})

    def mean(w):
        return qenvs.expected_return(env, lambda _, key: w + jax.random.normal(key, (1,)), KEY, 2)

    with pytest.raises(ValueError, match="rounded to its `values`"):
        jax.eval_shape(jax.grad(mean), 0.5)


@pytest.mark.slow
def test_optimize_finds_a_switchs_time_by_itself(tmp_path):
    best = optimize(make(tmp_path, **SWITCH), starts=1)
    assert best.actions[0, 0] == pytest.approx(np.pi / 2, abs=1e-4)


def test_optimize_finds_a_threshold_by_itself(tmp_path):
    step = [READ, {"when": "abs(r - u) < 0.5", "gate": "q.x"}]
    best = optimize(make(tmp_path, step=step), starts=1, iterations=100)
    assert best.actions[0, 0] == pytest.approx(1, abs=0.2)
    assert "`when` of stage 2" in best.without_gradients
