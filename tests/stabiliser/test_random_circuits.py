"""Both stabiliser engines on random specs, against the amplitudes and against Stim."""

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import qenvs
from qenvs.engines.amplitudes.engine import Amplitudes
from qenvs.engines.stabiliser.frames import Frames
from qenvs.engines.stabiliser.own_tableaux import OwnTableaux
from tests.stabiliser.random_circuits import HORIZON, VALUES, RandomCircuit, Run
from tests.support import built

EPISODES, SAMPLES = 40, 3000


def played(env, actions, records=None):
    """A batch of episodes, each with its own actions."""

    def play(key, actions, record):
        if record is None:
            run = qenvs.unroll(env, actions, key)
            state, found = run.state, {"rewards": run.rewards, "outcomes": run.outcomes}
        else:
            state, rewards = env.rollout(actions, outcomes=record)
            found = {"rewards": rewards}
        found["info"] = env.info(state)
        if len(actions_of_all) <= EPISODES:
            found["log_probability"] = env.log_probability(state)
            if env.planned.engine.storage.has_amplitudes:
                ket = state.qstate.to_jax()
                found["projector"] = ket @ ket.conj().T
        return found

    actions_of_all, keys = actions, jax.random.split(jax.random.key(len(actions)), len(actions))
    # Large batches of density matrices have stalled here, so amplitudes play one at a time.
    size = None if isinstance(env.planned.engine, Amplitudes) else len(actions)
    every = jax.jit(lambda *each: jax.lax.map(lambda own: play(*own), each, batch_size=size))
    return jax.tree.map(np.asarray, every(keys, 1.0 * actions, records))


def assert_same(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), found, expected)


def assert_same_law(*both):
    """The means of the outcomes, of the values that rest on the state, and of their products.

    No two of the latter are multiplied, since a density matrix gives only their conditional means.
    """
    means, variances = [], []
    for outcomes, values in both:
        left, right = np.c_[outcomes, np.ones(len(outcomes))], np.c_[outcomes, values]
        means.append(left.T @ right / len(left))
        variances.append((left**2).T @ right**2 / len(left) - means[-1] ** 2)
    # The larger variance stands for both, as a few samples may miss a rare event.
    error = np.sqrt(np.maximum(*variances).clip(0) * sum(1 / len(each) for each, _ in both))
    np.testing.assert_array_less(abs(means[0] - means[1]), 5.5 * error + 1e-9)


def samples(circuit, env, count=SAMPLES):
    found = played(env, np.broadcast_to(circuit.actions, (count, HORIZON, 2)))
    outcomes = np.stack([found["outcomes"][name] for name in circuit.outcomes], axis=-1)
    means = [found["info"][name] for name in circuit.observables]
    return outcomes.reshape(count, -1), np.c_[found["rewards"], np.array(means).T]


def holds_in_law(circuit, env, task):
    found = samples(circuit, env)
    runs = [circuit.play(Run(circuit.start, k), circuit.actions) for k in range(SAMPLES)]
    outcomes = np.array([outcomes.ravel() for outcomes, _, _ in runs])
    assert_same_law(found, (outcomes, np.array([[*r, *m.values()] for _, r, m in runs])))
    if circuit.qubits <= 8:
        mixed = qenvs.make(task, trajectories=False)
        assert isinstance(mixed.planned.engine, Amplitudes)
        assert_same_law(found, samples(circuit, mixed, 128))


def holds_exactly(circuit, env, task):
    actions = np.random.default_rng(0).integers(VALUES, size=(EPISODES, HORIZON, 2))
    actions[::4] = circuit.actions  # for which the target and the observables are made
    found = played(env, actions)
    records = found["outcomes"]
    for k in range(EPISODES):
        run, record = Run(circuit.start), {name: each[k] for name, each in records.items()}
        outcomes, rewards, means = circuit.play(run, actions[k], record)
        assert_same(np.array([record[name] for name in circuit.outcomes]).T, outcomes)
        assert_same(found["rewards"][k], rewards)
        assert_same(found["log_probability"][k], run.log_probability)
        assert run.log_probability > -np.inf
        means["fidelity"] = circuit.fidelity(run)
        np.testing.assert_allclose([found["info"][n][k] for n in means], [*means.values()], 1e-12)
    assert_same(played(env, actions, records), {n: found[n] for n in found if n != "outcomes"})
    if circuit.qubits <= 8:
        amplitudes = qenvs.make(task, observation="state")
        assert isinstance(amplitudes.planned.engine, Amplitudes)
        assert_same(found, played(amplitudes, actions))


def check(folder, engine, sizes, hides_draws, examples, number):
    @seed(number)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def holds(chance):
        chance.seed(f"{chance.random()} {number} {engine.__name__}")  # the first draw is always 0
        circuit = RandomCircuit(chance, chance.randint(*sizes), engine is Frames, hides_draws)
        env = qenvs.make(task := built(folder, circuit.spec))
        assert isinstance(env.planned.engine, engine)
        (holds_in_law if hides_draws else holds_exactly)(circuit, env, task)

    holds()


@pytest.mark.parametrize(
    ("engine", "sizes", "hides_draws"),
    [(OwnTableaux, (33, 40), False), (Frames, (33, 40), True)],
)
def test_a_random_circuit(tmp_path, engine, sizes, hides_draws):
    check(tmp_path, engine, sizes, hides_draws, examples=1, number=0)


@pytest.mark.slow
@pytest.mark.parametrize("engine", [Frames, OwnTableaux])
@pytest.mark.parametrize(
    ("sizes", "hides_draws", "examples"),
    [
        ((6, 8), False, 1),
        ((6, 6), True, 1),
        ((19, 131), False, 1),
        ((200, 200), False, 1),
        ((65, 70), True, 1),
    ],
)
def test_random_circuits(tmp_path, engine, sizes, hides_draws, examples):
    check(tmp_path, engine, sizes, hides_draws, examples, number=1)
