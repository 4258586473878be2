"""Errors on a control with `values`: it is rounded, then disturbed, and never clipped."""

import pickle

import jax
import numpy as np
import pytest
import yaml

import qenvs
from qenvs import keys, robust
from qenvs.distributions import Normal, TruncatedNormal, Uniform
from qenvs.wrappers import ControlErrors, ObservationModel, scale_noise
from tests.support import built, cli, write_spec

KEY, PULSE = jax.random.key(3), np.array([[1.9], [0.2], [7.0], [1.2]])
ROUNDED = np.array([2, 0, 2, 2])
TURN = "expm(-0.05j * u * q.x)"


def spec(hamiltonian=0, dissipators=None, action=None, **keys):
    model = {"systems": {"q": {"levels": 2}}, "controls": ["u"], "initial_state": "ket(0)"}
    model |= {"hamiltonian": hamiltonian} | ({"dissipators": dissipators} if dissipators else {})
    task = {"target": {"state": "ket(1)"}, "horizon": 4, "dt": 0.1, "reward": "fidelity"}
    return {"model": model, **task, "actions": {"u": {"values": [0, 2], **(action or {})}}, **keys}


def make(folder, **keys):
    return qenvs.make(built(folder, spec(**keys)))


def disturbed(strength=1.0):
    gain = Uniform(0.3).sample(keys.calibration_key(KEY, keys.GAIN), (1,))
    offset = Uniform(0.2).sample(keys.calibration_key(KEY, keys.OFFSET), (1,))
    noise = np.ravel([Uniform(0.1).sample(keys.step_noise_key(KEY, k), (1,)) for k in range(4)])
    return np.asarray(
        (ROUNDED * (1 + strength * gain) + strength * offset) * (1 + strength * noise)
    )


def with_errors(env):
    return ControlErrors(env, Uniform(0.3), Uniform(0.2), Uniform(0.1))


def fidelity(env):
    return env.info(env.rollout(PULSE, KEY)[0])["fidelity"]


@pytest.mark.parametrize(
    ("keys", "angles"),
    [
        ({"hamiltonian": "u/2 * q.x"}, lambda u: u),
        ({"hamiltonian": "(u/2 if u == 2 else 0) * q.x"}, lambda u: u * (ROUNDED == 2)),
        ({"hamiltonian": "[0, 0, u/2][u] * q.x"}, lambda u: u * (ROUNDED == 2)),
        ({"step": [{"gate": TURN, "when": "u == 2"}]}, lambda u: u * (ROUNDED == 2)),
        ({"step": [{"gate": "cos(u/20) - 1j * sin(u/20) * q.x"}]}, lambda u: u),
        ({"step": [{"gate": TURN}, {"gate": "u/2 + (1 - u/2) * 1j * q.x^2"}]}, lambda u: u),
        (
            {"hamiltonian": "u/2 * q.x", "action": {"lowpass": "0.1 / log(2)"}},
            lambda u: np.convolve(u, 0.5 ** np.arange(1, 5))[:4],
        ),
    ],
    ids=["drive", "condition", "index", "when", "cosine", "no angle", "filter"],
)
def test_the_error_reaches_the_dynamics_and_the_angles(tmp_path, keys, angles):
    env = with_errors(make(tmp_path, **keys))
    assert fidelity(env) == pytest.approx(np.sin(angles(disturbed()).sum() / 20) ** 2, abs=1e-12)


def test_it_holds_through_wrappers_copies_and_sweeps(tmp_path):
    task = make(tmp_path, hamiltonian="u/2 * q.x", reward={"step": "u"})
    gain = ControlErrors(task, Uniform(0.3), Uniform(0.2))
    stacked = ControlErrors(ObservationModel(task, "record"), step_noise=Uniform(0.1))
    stacked = ControlErrors(stacked, Uniform(0.3), Uniform(0.2))
    for env, strength in [(stacked, 1), (scale_noise(with_errors(task), 0.5), 0.5)]:
        assert fidelity(env) == pytest.approx(np.sin(disturbed(strength).sum() / 20) ** 2)
    np.testing.assert_array_equal(stacked.rollout(PULSE, KEY)[1], ROUNDED)
    assert fidelity(gain.unobserved(noise=False)) == pytest.approx(np.sin(0.3) ** 2)
    state = with_errors(task).reset(KEY)[0]
    assert with_errors(task).applied_action(state, PULSE[0]) == (pytest.approx(disturbed()[0]), 0)
    swept = robust.sweep(task, PULSE, {"amplitude_scale": (-0.5, 0.5, 3)}, "fidelity")
    np.testing.assert_allclose(swept.values, np.sin([0.15, 0.3, 0.45]) ** 2)


def test_a_pickle_whose_task_was_not_planned_for_the_errors():
    task = qenvs.make("spin/BangBang-v0", horizon=4)
    env, older = ControlErrors(task, Normal(0.1)), ControlErrors(task, Normal(0.1))
    vars(older).update(env=task)
    del vars(older)["follows_rounding"]
    assert fidelity(pickle.loads(pickle.dumps(older))) == fidelity(env) != fidelity(task)


def test_the_rules_are_proved_over_the_wider_range(tmp_path):
    task = make(tmp_path, dissipators=[{"operator": "q.adag", "rate": "u"}])
    with pytest.raises(ValueError, match="control error could break a rule.*cannot be negative"):
        ControlErrors(task, offset=Normal(0.01))
    law = TruncatedNormal(0.1, 0, 0.2)
    offset = law.sample(keys.calibration_key(KEY, keys.OFFSET), (1,))[0]
    assert fidelity(ControlErrors(task, offset=law)) == pytest.approx(
        1 - np.exp(-0.6 - 0.4 * offset)
    )


def test_errors_that_reach_nothing_are_refused(tmp_path):
    step = [{"gate": "[1, 1, q.x][u]"}, {"gate": "q.z", "when": "u > 1"}]
    task = make(tmp_path, step=step, reward={"step": "-u"})
    with pytest.raises(ValueError, match="would change nothing"):
        ControlErrors(task, Normal(0.1))
    with pytest.raises(ValueError, match="would change nothing"):
        robust.sweep(task, PULSE, {"offset": (-0.1, 0.1, 3)})
    noisy = spec(step=step, noise={"controls": {"offset": {"normal": 0.1}}})
    file = write_spec(
        tmp_path, "tasks/t/N-v0.yaml", yaml.dump({"spec": 1, "id": "t/N-v0", **noisy})
    )
    assert "would change nothing" in cli("check", file).output
