"""What programs for qenvs 0.3.2 use, against theory and values that 0.3.2 gave."""

import dataclasses
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import dynamiqs as dq
import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs import gates, pulses, robust
from qenvs.distributions import Distribution
from qenvs.envs import GateControl
from qenvs.models import HamiltonianModel, Model, QubitBattery, Transmon, TwoLevel
from qenvs.pulses import Pulse, parse_properties
from qenvs.wrappers import ControlErrors, Normal, ParameterRandomization, TruncatedNormal, Uniform
from tests.oracle import X, Z, liouvillian, lowering
from tests.support import cli

KEY, FLIP = jax.random.key(0), "qubit/StateTransfer-v0"
PULSE = Pulse(np.arange(6.0).reshape(3, 2), 2.0, ("a", "b"), "rad/ns", {"k": [1, 2]})
close = np.testing.assert_allclose


def test_import_paths_and_the_registry_stays_the_mapping():
    program = """
import qenvs
mapping = qenvs.registry
from qenvs.registry import make, register, TaskSpec
import qenvs.registry as imported
from qenvs import registry
assert imported is registry is qenvs.registry is mapping and make is qenvs.make
from qenvs.envs.gate import GateControl
from qenvs.models.transmon import Transmon, gaussian_drag
from qenvs.wrappers.core import Wrapper
assert type(make("transmon/XGate-v0")) is GateControl and "transmon/XGate-v0" in registry
assert qenvs.models.two_level.TwoLevel is qenvs.models.TwoLevel
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_pulse_keeps_its_area_and_its_record():
    longer = PULSE.resample(2 / 9).pad(multiple=16)
    assert (longer.n_samples, longer.n_channels, longer.metadata["unpadded_n_samples"]) == (
        32,
        2,
        27,
    )
    close([*longer.area(), longer.duration_ns], [12, 18, 64 / 9])
    close(Pulse.from_rabi_mhz([[1000, 50]], 1).samples, [[2 * np.pi, np.pi / 10]])
    close(PULSE.rabi_mhz()[0, 1], 1000 / (2 * np.pi))
    assert Pulse.from_dict(json.loads(json.dumps(PULSE.to_dict()))) == PULSE != longer
    for bad in (lambda: PULSE.resample(0.7), lambda: PULSE.pad(2), PULSE.pad):
        with pytest.raises(ValueError):
            bad()


def test_an_archive_is_the_one_that_the_peer_wrote():
    theirs = Path(__file__).parents[1] / "data" / "peer_pulse.npz"
    assert Pulse.from_npz(theirs) == PULSE and np.load(theirs)["schema"] == pulses.SCHEMA
    PULSE.to_npz(ours := io.BytesIO(), compressed=True)
    np.testing.assert_equal(dict(np.load(io.BytesIO(ours.getvalue()))), dict(np.load(theirs)))
    with pytest.raises(ValueError, match="not a pulse's"):
        Pulse.from_npz(io.BytesIO(ours.getvalue()[:-40]))


def test_shapes_have_the_peers_values():
    drag = pulses.gaussian_drag(4, 2.0, 1.0, 2.0, 0.5)
    close(drag[:2], [[0.21894866, 0.14079986], [0.86410559, 0.1275779]], atol=1e-8)
    close(pulses.gaussian_amplitude(1.0, 4, 2.0, 2.0), 0.230828694029097)
    close(pulses.drag_beta(-0.34), 0.4681027737996921)
    close(pulses.stirap_pulses(4, 1.0, 2.0, 1.0, 1.5)[0], [0.12435305, 1.78967863], atol=1e-8)


def test_a_calibration_in_either_units():
    given = {"T1": (5e-5, "2026-01-01"), "t2_us": 40, "anharmonicity": -3e8, "readout_error": 0.1}
    model = Transmon.from_properties(given, levels=4)
    close([model.t1_us, model.t2_us, model.anharmonicity_ghz, model.dim], [50, 40, -0.3, 4])
    for bad in ({"t1_ns": 1}, {"t1": 1}, {"T1": (50, "us")}, {"t1_us": 10, "t2_us": 30}):
        with pytest.raises(ValueError, match="(?i)t1"):
            parse_properties(bad)


def test_gate_measures():
    turn = expm(-0.3j * (lowering(3) + lowering(3).T))
    block = turn[np.ix_([2, 0], [2, 0])]
    kept, overlap = np.linalg.norm(block) ** 2, abs(np.trace(X @ block)) ** 2
    for measure, lost, given in (
        (gates.average_gate_fidelity, gates.leakage, turn),
        (
            gates.superop_average_gate_fidelity,
            gates.superop_leakage,
            gates.unitary_to_superop(turn),
        ),
    ):
        close(measure(given, gates.gate("X"), subspace=[2, 0]), (kept + overlap) / 6)
        close(lost(given, subspace=[2, 0]), 1 - kept / 2)
    damping = expm(liouvillian(0.5 * Z, [lowering(2)]))
    close(gates.superop_process_fidelity(damping, gates.rz(1.0)), (1 + np.exp(-0.5)) ** 2 / 4)
    close(gates.apply_superop(damping, np.full((2, 2), 0.5))[0, 1], np.exp(-0.5 - 1j) / 2)


def test_statistics():
    close(robust.cvar(np.arange(24.0).reshape(2, 12)), [0.5, 12.5])
    laws = Normal(1), Uniform(1), TruncatedNormal(1, -1, 2)
    moments = [(law.mean(2), law.stddev(2)) for law in laws]
    close(moments, [(0, 2), (0, 2 / 3**0.5), (0.4132624361230661, 0.8313200565040956)])
    found = robust.evaluate(qenvs.make(FLIP), np.ones((20, 1)), KEY, 256).as_dict()
    assert json.loads(json.dumps(found))["mean"] == pytest.approx(np.sin(1) ** 2)


def test_a_model_evolves_a_state():
    model = QubitBattery(gamma1=1.0)
    close(model.evolve(dq.basis(2, 1), model.drift(), 1.0).to_jax()[1, 1], np.exp(-1), atol=1e-9)
    plain = HamiltonianModel.from_operators(0 * Z, [X], parameters={"d": (0.0, Z, "", (-1, 1), 1)})
    drive = plain.pwc_hamiltonian(np.array([0, 1.0, 2]), np.array([[0.25, 0.5]]))
    close(plain.evolve(dq.basis(2, 0), drive, 2).to_jax()[0, 0], np.cos(0.75), atol=1e-8)
    assert plain.with_parameters(d=0.5).d == 0.5
    with pytest.raises(ValueError, match="outside its limits"):
        plain.check_parameters(d=2)


def test_a_subclass_may_have_fields_of_the_new_names_and_is_told_of_an_idle_override():
    class Own(Model):
        hamiltonian: np.ndarray
        drive: np.ndarray
        dim = 2

        def drift(self):
            return self.hamiltonian

        def controls(self):
            return [self.drive]

        def initial_state(self):
            return np.eye(2, 1)

    @dataclasses.dataclass(frozen=True)
    class Shifted(Distribution):
        mean: float
        width: float
        offset_range = sample = scaled = None

    class Stepping(TwoLevel):
        def evolve(self, *_):
            return None

    assert (Own(Z, X).drift() == Z).all() and Shifted(1.0, 2.0).mean == 1
    with pytest.warns(UserWarning, match="overrides evolve"):
        Stepping()


def test_what_wrappers_show_is_what_the_peer_gave():
    env, error = qenvs.make(FLIP), Normal(0.1)
    noisy = ControlErrors(env, amplitude_scale=error, offset=error, step_noise=error)
    applied, clipped = noisy.applied_action(noisy.reset(KEY)[0], np.ones(1))
    close([applied[0], clipped], [1.02520067, 0], atol=1e-8)
    drawn = ParameterRandomization(env, {"detuning": error})
    model = drawn.episode_model(drawn.reset(KEY)[0])
    close(model.drift().to_jax(), 0.05681004 / 2 * Z, atol=1e-8)
    seen = qenvs.make(FLIP, observation="expectations", observables=["p1"], shots=10)
    close(seen.outcome_probabilities(np.array([[0.6], [0.8j]])), [[0.36, 0.64]])


def test_replace():
    def fidelity(env):
        return env.rollout(np.ones((env.horizon, 1)))[1].sum()

    env = qenvs.make(FLIP, dt=0.2)
    short = pickle.loads(pickle.dumps(dataclasses.replace(env, horizon=7)))
    close(fidelity(short), np.sin(0.7) ** 2)
    detuned = dataclasses.replace(short, model=dataclasses.replace(env.model, detuning=1.0))
    close(fidelity(detuned), np.sin(0.7 * 2**0.5) ** 2 / 2)
    with pytest.raises(ValueError, match="fixes its target"):
        dataclasses.replace(env, target=np.eye(2, 1))
    by_hand = GateControl(TwoLevel(), X, 5, 0.2, 2.0)
    other = dataclasses.replace(by_hand, target=Z, horizon=3)
    close(fidelity(other), 0, atol=1e-12)
    close(fidelity(dataclasses.replace(by_hand, dt=0.1)), 2 / 3 * np.sin(0.25) ** 2)


def test_doctor():
    report = json.loads(cli("doctor", "--json").stdout)
    assert report["ok"] and report["versions"]["jax"] == jax.__version__
    assert report["precision"] == "float64" and len(report["devices"]) == jax.device_count()
