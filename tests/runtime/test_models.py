import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import qutip

import qenvs
from qenvs.envs import BatteryCharging, StateTransfer
from qenvs.models import DickeBattery, HamiltonianModel, Model, ParameterSpec, Transmon, TwoLevel
from tests import oracle
from tests.oracle import X, Z, lowering, random_pulse


class Qubit(Model):
    detuning: float = 0.0
    decay: float = 0.0

    @property
    def dim(self):
        return 2

    def drift(self):
        return self.detuning / 2 * dq.sigmaz()

    def controls(self):
        return [dq.sigmax() / 2]

    def jump_ops(self):
        return [self.decay**0.5 * dq.destroy(2)] if self.decay else []

    def initial_state(self):
        return dq.basis(2, 0)

    def observables(self):
        return {"p1": dq.fock_dm(2, 1)}

    def battery_hamiltonian(self):
        return dq.number(2)

    def parameter_specs(self):
        return {"detuning": ParameterSpec("omega0", w_ref=0.05)}


def rabi(drive, detuning, time):
    rate = jnp.hypot(drive, detuning)
    return (drive / rate * jnp.sin(rate * time / 2)) ** 2


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray, dq.asqarray, qutip.Qobj])
def test_hamiltonian_model_takes_any_librarys_operators(convert):
    model = HamiltonianModel(convert(0.35 * Z), [convert(X / 2)], observables={"z": convert(Z)})
    env = StateTransfer(model, convert(np.array([[0.0], [1.0]])))
    info = env.info(env.rollout(np.full((20, 1), 1.3))[0])
    np.testing.assert_allclose(
        [info["fidelity"], (1 - info["z"]) / 2], rabi(1.3, 0.7, 2), atol=1e-12
    )


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"drift": lowering(2)}, "not Hermitian"),
        ({"controls": [np.eye(3)]}, r"controls\[0\] has size 3"),
        ({"jump_ops": [np.nan * X]}, "not finite"),
        ({"initial_state": [1, 1]}, "not normalised"),
        ({"observables": {"a": lowering(2)}}, "observable a is not Hermitian"),
        ({"battery_subsystems": (0,)}, "together"),
    ],
)
def test_hamiltonian_model_refuses(kwargs, message):
    with pytest.raises(ValueError, match=message):
        HamiltonianModel(**{"drift": Z, "controls": [X]} | kwargs)


def test_battery_on_a_subsystem_of_unequal_size():
    number, swap = np.diag([0.0, 1, 2.5]), np.kron(lowering(2), lowering(3).T)
    model = HamiltonianModel(
        np.kron(Z, np.eye(3)),
        [swap + swap.T, np.kron(np.eye(2), lowering(3) + lowering(3).T)],
        initial_state=np.eye(6)[3],
        dims=(2, 3),
        battery_subsystems=(1,),
        subsystem_hamiltonian=number,
    )
    env = BatteryCharging(model, horizon=5, reward="ergotropy")
    rho = oracle.density(oracle.final_value(env, random_pulse(env)))
    reduced = np.einsum("aiaj->ij", rho.reshape(2, 3, 2, 3))
    expected = np.trace(reduced @ number).real - np.linalg.eigvalsh(reduced)[::-1] @ np.diag(number)
    np.testing.assert_allclose(env.rollout(random_pulse(env))[1].sum(), expected, atol=1e-12)
    np.testing.assert_allclose(model.battery_reduced(rho)[0], reduced, atol=1e-12)


@pytest.mark.parametrize("kind", [Qubit, TwoLevel])
def test_gradient_in_a_traced_parameter(kind):
    def transfer(detuning):
        env = StateTransfer(kind().with_parameters(detuning=detuning), [0, 1], horizon=4, dt=0.5)
        return env.rollout(np.full((4, 1), 1.3))[1].sum()

    expected = jax.grad(lambda detuning: rabi(1.3, detuning, 2))(0.7)
    np.testing.assert_allclose(jax.jit(jax.grad(transfer))(0.7), expected, atol=1e-12)


def test_subclass_is_planned_like_a_generated_model():
    ours = BatteryCharging(Qubit(detuning=0.3, decay=0.2))
    assert "table" in ours.episode.engine.plans[0].describe()
    actions = random_pulse(ours)
    np.testing.assert_allclose(
        ours.rollout(actions)[0].qstate, oracle.final_value(ours, actions), atol=1e-12
    )


def test_generated_model_shows_its_operators():
    model = Transmon(t1_us=2.0)
    assert (model.dim, model.n_controls, model.is_open, model.t1_us) == (3, 2, True, 2.0)
    np.testing.assert_allclose(model.drift(), np.diag([0, 0, -0.68 * np.pi]), atol=1e-14)
    np.testing.assert_allclose(model.jump_ops()[0], lowering(3) / 2000**0.5)
    assert model.parameter_specs()["anharmonicity_ghz"] == ParameterSpec("GHz", (-np.inf, 0), 0.005)
    assert DickeBattery(n_cells=2, n_max=4).initial_state().dims == (3, 5)
    assert isinstance(qenvs.make("transmon/XGate-v0").model, Transmon)
