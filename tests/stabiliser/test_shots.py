"""Shots on stabiliser states that are too large for amplitudes."""

import functools
import pickle

import jax
import numpy as np
import pytest
import yaml
from scipy import stats

import qenvs
import qenvs_gen

EPISODES = 4000
# On the first 8 of `n` qubits, so that amplitudes can give the law too.
OBSERVABLES = {
    "certain": "2 - 3 * q[0].x * q[1].z",
    "coin": "1 + 2 * q[2].y",
    "constant": "3 + 0 * q[0].x",
    "tilted": "0.6 * q[0].x * q[1].z + 0.8 * q[0].y + 0.3 * q[1].y * q[2].x",
    "both": "q[0].proj(1) * q[3].proj(1)",
    "long": "prod(q[i].y for i in range(7)) + 2 * q[0].x * q[1].z"
    " + q[0].z * q[1].y * q[2].y * q[3].z",
    "many": "0.5 + sum((1 + i % 2) * q[i].x for i in range(8))",
    "ring": "sum(q[i].y * q[(i + 1) % 8].y for i in range(8)) + sum(q[i].y for i in range(8))",
}
_X, _Y, _Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])


def load(folder, observables=OBSERVABLES, parameters=None, **more):
    """A cluster state of 7 qubits with some signs flipped, beside qubits in |1⟩."""
    chain = "q[i].x * (q[i - 1].z if i > 0 else 1) * (q[i + 1].z if i < 6 else 1)"
    spec = {
        "spec": 1,
        "id": "test/Shots-v0",
        "description": "A cluster state.",
        "model": {
            "parameters": {"n": {"default": 40, "type": "int", "min": 8}} | (parameters or {}),
            "systems": {"q": {"levels": 2, "count": "n"}},
            "let": {"check(i)": f"(-1 if i % 3 == 1 else 1) * {chain} if i < 7 else -q[i].z"},
            "controls": ["turn"],
            "initial_state": "stabilized([check(i) for i in range(n)])",
            "observables": observables,
        },
        "let": {"moves": "[q[0].z, (q[0].x + q[0].z) / sqrt(2)]"},
        "step": [{"gate": "moves[turn]"}],
        "horizon": 2,
        "actions": {"turn": {"values": [0, 1]}},
        "reward": {"final": next(iter(observables))},
        "metric": "return",
        "observation": {"mode": "expectations"},
    }
    if spec["id"] in qenvs.registry:
        del qenvs.registry[spec["id"]]
    (path := folder / "Shots-v0.yaml").write_text(yaml.safe_dump(spec | more, sort_keys=False))
    return functools.partial(qenvs.make, qenvs_gen.load(path))


@pytest.fixture
def make(tmp_path):
    return load(tmp_path)


def first_observations(env, count=EPISODES):
    keys = jax.random.split(jax.random.key(0), count)
    seen = np.asarray(jax.jit(jax.vmap(lambda key: env.reset(key)[1].observation))(keys))
    return dict(zip(env.observable_names, seen.T, strict=False))


@functools.cache
def dense():
    """The ket on 8 qubits and the operators, in plain NumPy."""

    def on(*factors):
        placed = dict(factors)
        return functools.reduce(np.kron, [placed.get(i, np.eye(2)) for i in range(8)])

    ket = np.random.default_rng(0).normal(size=256) + 0j
    for i in range(7):
        check = on((i, _X), *((j, _Z) for j in (i - 1, i + 1) if 0 <= j < 7))
        ket += (-1 if i % 3 == 1 else 1) * check @ ket
    ket -= on((7, _Z)) @ ket
    one, first = np.diag([0, 1]), on((0, _X), (1, _Z))
    ys = on(*((i, _Y) for i in range(7)))
    return ket / np.linalg.norm(ket), {
        "certain": 2 * on() - 3 * first,
        "coin": on() + 2 * on((2, _Y)),
        "constant": 3 * on(),
        "tilted": 0.6 * first + 0.8 * on((0, _Y)) + 0.3 * on((1, _Y), (2, _X)),
        "both": on((0, one), (3, one)),
        "long": ys + 2 * first + on((0, _Z), (1, _Y), (2, _Y), (3, _Z)),
        "many": 0.5 * on() + sum((1 + i % 2) * on((i, _X)) for i in range(8)),
        "ring": sum(on((i, _Y), ((i + 1) % 8, _Y)) + on((i, _Y)) for i in range(8)),
    }


def born(name, error=0.0):
    ket, operators = dense()
    values, vectors = np.linalg.eigh(operators[name])
    values, labels = np.unique(values.round(9), return_inverse=True)
    chances = np.bincount(labels, abs(vectors.conj().T @ ket) ** 2).round(12)
    if len(values) > 1:
        chances = (1 - error) * chances + error * (1 - chances) / (len(values) - 1)
    return values, chances


def assert_drawn_from(found, values, chances):
    nearest = abs(found[:, None] - values[None]).argmin(axis=1)
    np.testing.assert_allclose(found, values[nearest], atol=1e-8)
    counts = np.bincount(nearest, minlength=len(values))
    assert not counts[chances == 0].any()
    tails = (
        stats.binom.cdf(counts, len(found), chances),
        stats.binom.sf(counts - 1, len(found), chances),
    )
    assert np.minimum(*tails).min() > 1e-5


@pytest.mark.parametrize("n", [40, pytest.param(8, marks=pytest.mark.slow, id="amplitudes")])
def test_one_shot_follows_the_born_rule_and_observables_are_independent(make, n):
    seen = first_observations(make(n=n, shots=1))
    for name, found in seen.items():
        assert_drawn_from(found, *born(name))
    noisy = np.corrcoef([found for found in seen.values() if found.std() > 1e-9])
    assert abs(noisy - np.eye(len(noisy))).max() < 4.5 / EPISODES**0.5


def test_readout_errors_spread_each_outcome_over_the_others(make):
    errors = {name: 0.3 for name in OBSERVABLES if name != "ring"}
    seen = first_observations(make(shots=1, readout_error=errors, sampler="fast"))
    exact = first_observations(make(readout_error=errors), 1)
    for name, found in seen.items():
        values, chances = born(name, errors.get(name, 0))
        assert_drawn_from(found, values, chances)
        assert exact[name][0] == pytest.approx(values @ chances, abs=1e-8)


def test_the_encoder_has_the_mean_and_the_variance_of_its_checks(float32):
    # |0...0⟩ meets the 26 checks of Z, and each of the 5 of X is a fair coin.
    env = qenvs.make("code/Encoder-v0", r=5, shots=333)
    seen = first_observations(pickle.loads(pickle.dumps(env)), 2000)
    assert env.shots_per_step == 32 * 333
    for i in range(31):
        if (i + 1) & i:
            assert (seen[f"s{i}"] == 1).all()
        else:
            assert seen[f"s{i}"].var() == pytest.approx(1 / 333, rel=0.15)
    variance = 5 / 31**2 / 333
    assert seen["met"].mean() == pytest.approx(26 / 31, abs=4.5 * (variance / 2000) ** 0.5)
    assert seen["met"].var() == pytest.approx(variance, rel=0.15)


def test_shared_shots_read_one_joint_outcome(tmp_path):
    zs = {f"z{i}": f"q[{i}].z" for i in range(7)} | {"total": "sum(q[i].z for i in range(n))"}
    xs = {"x0": "q[0].x", "rest": "q[0].x * q[2].x", "x2": "q[2].x"}
    env = load(tmp_path, zs | xs)(shots=1, share_shots=True)
    seen = first_observations(env, 200)
    assert env.shots_per_step == 2
    assert seen["total"].std() > 2
    np.testing.assert_allclose(seen["total"], sum(seen[f"z{i}"] for i in range(7)) - 33)
    np.testing.assert_allclose(seen["rest"], seen["x0"] * seen["x2"])


@pytest.mark.slow
def test_leaving_an_observable_out_changes_no_other(make):
    few = first_observations(make(shots=50, observables=["many", "coin"]), 8)
    more = first_observations(make(shots=50, observables=["both", "coin", "ring", "many"]), 8)
    for name, found in few.items():
        np.testing.assert_allclose(found, more[name], atol=1e-12)


@pytest.mark.slow
def test_estimated_rewards_have_the_variance_of_their_shots(tmp_path):
    target = {"state": "stabilized([q[0].z, q[1].z] + [check(i) for i in range(2, n)])"}
    make = load(tmp_path, {"total": "sum(q[i].z for i in range(n))"}, target=target,
                reward={"final": "100 * fidelity + total"})  # fmt: skip
    env, keys = make(reward_shots=10, observation="time"), jax.random.split(jax.random.key(1), 2000)
    paid = np.asarray(jax.vmap(lambda key: env.rollout(np.zeros((2, 1)), key)[1][-1])(keys))
    # The target's first two products each anticommute with one check, so the fidelity is 1/4.
    variance = (100**2 * 3 / 16 + 7) / 10
    assert paid.mean() == pytest.approx(25 - 33, abs=4.5 * (variance / 2000) ** 0.5)
    assert paid.var() == pytest.approx(variance, rel=0.15)
    assert (paid * 10 % 100 != paid[0] * 10 % 100).any()  # `total` is drawn too


@pytest.mark.slow
def test_a_nan_state_reads_nan(make):
    env = make(shots=5, observables=["coin", "many", "ring"], readout_error={"many": 0.1})
    seen = env.step(env.reset(jax.random.key(0))[0], np.array([np.nan]))[1].observation
    assert np.isnan(seen[:3]).all()


@pytest.mark.parametrize(
    ("operator", "options", "cause"),
    [
        ("sum(q[i].x + q[i].z for i in range(n))", {"shots": 9}, "do not all commute"),
        ("sum(q[i].x for i in range(n))", {"shots": 10**9}, "Take fewer shots"),
        ("sum(q[i].z * q[i - 1].z for i in range(n))", {"readout_error": 0.1}, "of others"),
        ("sum(sqrt(i) * q[i].z for i in range(n))", {"readout_error": 0.1}, "more than 500"),
        (
            "sum(q[i].z for i in range(n))",
            {"readout_error": np.eye(41)[np.arange(41) // 2]},
            "sampled",
        ),
        ("(1 - q[0].z * q[n - 1].z) / 2 + q[0].z * q[n - 1].z * 1.5 - 0.5", {}, "same operator"),
    ],
)
def test_what_cannot_be_measured_is_refused_with_its_cause(tmp_path, operator, options, cause):
    make = load(
        tmp_path, {"ends": "q[0].z * q[n - 1].z", "hard": operator}, observation={"mode": "time"}
    )
    if "readout_error" in options:
        options = {"readout_error": {"hard": options["readout_error"]}}
    with pytest.raises(ValueError, match=f"hard.*{cause}"):
        make(observation="expectations", **options)
