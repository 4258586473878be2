"""Subclasses of the ready-made models, and the tensor factors of what users hand in."""

import pickle

import dynamiqs as dq
import jax
import numpy as np
import pytest
import qutip
from numpy.testing import assert_allclose
from scipy.linalg import expm

from qenvs.definition.parameters import varying
from qenvs.distributions import Normal, Uniform
from qenvs.envs import BatteryCharging, GateControl, StateTransfer
from qenvs.language import Dissipator, Levels, Physics, Space, control, time
from qenvs.models import DickeBattery, HamiltonianModel, Model, ParameterSpec, Transmon, TwoLevel
from qenvs.models.defined import DefinedModel
from qenvs.trajectories import rollout_metrics
from qenvs.wrappers import ObservationModel, ParameterRandomization
from tests.oracle import X, Z, lowering

ONE_STEP = {"horizon": 1, "dt": 1.0}
KEY = jax.random.PRNGKey(3)


def played(env, *action):
    state, _ = env.rollout(np.array([action], float), KEY)
    return state, env.info(state)


def subclass(base, **members):
    return type("Changed", (base,), members)


class Amplified:
    def controls(self):
        return [self.gain * operator for operator in super().controls()]


class Miscalibrated(Amplified, TwoLevel):
    gain: float

    def __init__(self, gain, **arguments):
        super().__init__(**arguments)
        self.gain = gain

    def parameter_specs(self):
        return super().parameter_specs() | {"gain": ParameterSpec("", w_ref=0.1)}


class Swept(DefinedModel):
    @staticmethod
    def define(given):
        space, rate = Space.of(q=Levels(2)), given.real("rate", 0.0, min=0, spread=0.1)
        q = space["q"]
        return Physics(
            space=space,
            controls=["drive"],
            hamiltonian=(time() + control("drive")) * q.x,
            dissipators=[Dissipator(q.a, rate)],
            initial_state=space.ket(0),
        )


def rabi(drive, detuning):
    rate = np.hypot(drive, detuning)
    return (drive / rate * np.sin(rate / 2)) ** 2


def test_every_operator_of_a_hamiltonian_model_can_be_overridden():
    class Changed(HamiltonianModel):
        def drift(self):
            return super().drift() + 0.3 * dq.sigmaz()

        def controls(self):
            return [*super().controls(), dq.sigmay()]

        def jump_ops(self):
            return [0.5 * lowering(2)]

        def initial_state(self):
            return qutip.basis(2, 1)

        def observables(self):
            return {"x": X}

        def correlation_observables(self):
            return {"z": Z}

    model = Changed(0.1 * Z, [X])
    hamiltonian = 0.4 * qutip.sigmaz() + 0.7 * qutip.sigmax() - 0.2 * qutip.sigmay()
    propagator = qutip.liouvillian(hamiltonian, [0.5 * qutip.destroy(2)]).expm()
    rho = propagator(qutip.fock_dm(2, 1)).full()
    env = StateTransfer(model, [1, 0], **ONE_STEP)
    assert_allclose(played(env, 0.7, -0.2)[1]["x"], np.trace(X @ rho).real, atol=1e-12)
    assert_allclose(model.hamiltonian([0.7, -0.2]), hamiltonian.full(), atol=1e-15)
    assert (model.n_controls, model.is_open) == (2, True)
    start = ObservationModel(env, "correlations", 10).reset(KEY)[1].observation
    assert start[1] == -1


def test_a_new_field_survives_copies_draws_and_gradients():
    model = pickle.loads(pickle.dumps(Miscalibrated(2.0).with_parameters(detuning=0.4)))
    metrics = {"p1": lambda _, state: abs(state.to_jax()[1, 0]) ** 2}
    _, read = rollout_metrics(model, np.ones((1, 1)), dt=1.0, metrics=metrics)
    assert_allclose(read["p1"], rabi(2, 0.4), atol=1e-12)
    draws = {"gain": Normal(std=0.1), "detuning": Normal(std=0.1)}
    env = ParameterRandomization(StateTransfer(model, [0, 1], **ONE_STEP), draws)
    state, info = played(env, 1)
    expected = rabi(2 + state.offsets["gain"], 0.4 + state.offsets["detuning"])
    assert_allclose(info["fidelity"], expected, atol=1e-12)

    def transfer(gain, detuning):
        changed = model.with_parameters(gain=gain, detuning=detuning)
        return played(StateTransfer(changed, [0, 1], **ONE_STEP), 1)[1]["fidelity"]

    assert_allclose(jax.grad(transfer, (0, 1))(2.0, 0.0), [np.sin(2) / 2, 0], atol=1e-10)


def test_an_override_may_read_traced_matrices():
    class Doubled(Amplified, HamiltonianModel):
        gain = 2

    def transfer(scale):
        env = StateTransfer(Doubled(0 * Z, [scale * X / 2]), [0, 1], **ONE_STEP)
        return played(env, 1)[1]["fidelity"]

    assert_allclose(jax.grad(transfer)(0.3), np.sin(0.6), atol=1e-10)


def test_what_is_not_overridden_keeps_its_time_dependence_and_its_draws():
    class Reversed(Swept):
        def initial_state(self):
            return dq.basis(2, 1)

        def controls(self):
            return [-super().controls()[0]]

    info = played(StateTransfer(Reversed(), [1, 0], **ONE_STEP), 0.2)[1]
    assert_allclose(info["fidelity"], np.sin(0.5 - 0.2) ** 2, atol=1e-8)
    physics = Reversed().physics(rate=varying("rate"))
    assert physics.start.is_constant
    assert physics.whole_hamiltonian.opaque is None


def test_a_draw_wakes_a_jump_whose_nominal_rate_is_zero():
    class Doubled(Swept):
        def jump_ops(self):
            return [*(2 * jump for jump in super().jump_ops()), dq.sigmaz()]

    rate = varying("rate")
    jumps = Doubled().physics(rate=rate).jumps
    for value in (0.0, 0.09):
        read = [jump.at(dict.fromkeys(rate.symbols, value)).toarray() for jump, _ in jumps]
        assert_allclose(read, [2 * value**0.5 * lowering(2), Z], atol=1e-15)


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda i, q: [2 * i, q], ["omega_i", "omega_q"]),
        (lambda i, q: [q, i], ["omega_q", "omega_i"]),
        (lambda i, q: [q], ["omega_q"]),
        (lambda i, q: [i, q, i @ i], ["omega_i", "omega_q", "u2"]),
    ],
)
def test_a_controls_name_follows_its_operator(change, names):
    model = subclass(Transmon, controls=lambda self: change(*Transmon.controls(self)))()
    assert list(model.physics().controls) == names


def test_a_gate_obeys_an_overridden_with_parameters():
    class Tied(TwoLevel):
        def with_parameters(self, /, **values):
            return super().with_parameters(detuning=3 * values["detuning"])

    env = GateControl(Tied(), X, action_bound=2, **ONE_STEP)
    state, info = played(ParameterRandomization(env, {"detuning": Normal(std=0.3)}), 1)
    expected = (1 + 2 * rabi(1, 3 * state.offsets["detuning"])) / 3
    assert_allclose(info["fidelity"], expected, atol=1e-12)


@pytest.mark.parametrize("method", ["battery_hamiltonian", "observables", "battery_reduced"])
def test_an_overridden_battery_keeps_its_systems_under_a_draw(method):
    def scaled(self, *state):
        own = getattr(DickeBattery, method)(self, *state)
        if method == "observables":
            return own | {"energy": self.omega_c * own["energy"]}
        return (own[0], self.omega_c * own[1]) if state else self.omega_c * own

    model = subclass(DickeBattery, **{method: scaled})(n_cells=1, omega_c=1.2)
    env = BatteryCharging(model, reward="ergotropy", **ONE_STEP)
    state, info = played(ParameterRandomization(env, {"omega_c": Uniform(0.05)}), 1.1)
    omega = 1.2 + state.offsets["omega_c"]
    excited = abs(expm(-1j * np.array([[omega, 1.1], [1.1, 1]]))[1, 0]) ** 2
    assert_allclose(info["ergotropy"], omega * (2 * excited - 1), atol=1e-10)
    assert_allclose(model.battery_reduced(model.initial_state())[1], np.diag([0, 1.2]), atol=1e-14)


def test_an_observable_may_be_made_of_the_battery():
    def observables(self):
        return TwoLevel.observables(self) | {"twice": 2 * self.battery_hamiltonian()}

    model = subclass(TwoLevel, observables=observables)()
    assert_allclose(model.observables()["twice"], 2 * TwoLevel().battery_hamiltonian())


def test_a_subclass_may_enlarge_the_space():
    class Qutrit(HamiltonianModel):
        dim = 3

        def drift(self):
            return np.zeros((3, 3))

        def controls(self):
            return [np.eye(3)[::-1]]

        def initial_state(self):
            return np.eye(3)[0]

    info = played(StateTransfer(Qutrit(Z, [X]), np.eye(3)[2], **ONE_STEP), 0.7)[1]
    assert_allclose(info["fidelity"], np.sin(0.7) ** 2, atol=1e-12)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"drift": lambda _: lowering(2)}, "not Hermitian"),
        ({"initial_state": lambda _: np.ones(2)}, "not normalised"),
        ({"jump_ops": lambda _: [np.eye(3)]}, r"jump_ops\[0\] has size 3"),
        ({"controls": lambda _: []}, "at least one"),
        ({"controls": lambda self: [X] * self.n_controls}, "derived from it"),
        ({"hamiltonian": lambda *_: X}, "overrides hamiltonian"),
        ({"dim": 3}, "dims"),
        ({"n_controls": 2}, "n_controls"),
        ({"is_open": True}, "is_open"),
        ({"detuning": 0.5}, "hides the parameter detuning"),
        ({"parameter_values": lambda _: {"detuning": 0.5}}, "hides the parameter detuning"),
    ],
)
def test_an_override_that_cannot_be_obeyed_is_refused(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        subclass(TwoLevel, **members)()


@pytest.fixture(params=["qutip", "dynamiqs"])
def shaped(request):
    def make(array, *dims):
        if request.param == "dynamiqs":
            return dq.asqarray(array, dims=dims)
        return qutip.Qobj(array, dims=[list(dims), list(dims) if array.shape[1] > 1 else [1]])

    return make


EYE, KET = np.eye(6), np.eye(6, 1)


def test_crossed_dims_are_refused_everywhere(shaped):
    right, crossed, ket = shaped(EYE, 2, 3), shaped(EYE, 3, 2), shaped(KET, 3, 2)
    for wrong in [
        {"drift": crossed},
        {"jump_ops": [crossed]},
        {"initial_state": ket},
        {"observables": {"a": crossed}},
        {"battery_hamiltonian": crossed},
        {"parameters": {"a": (0, crossed, "", (-1, 1), 1)}},
        {"dims": (3, 2)},
        {"battery_subsystems": (1, 0), "subsystem_hamiltonian": right},
    ]:
        with pytest.raises(ValueError, match="dims"):
            HamiltonianModel(**{"drift": EYE, "controls": [right]} | wrong)
    model = HamiltonianModel(shaped(EYE, 6), [right], initial_state=KET, observables={"a": EYE})
    members = {"dim": 6, "drift": lambda _: EYE, "controls": lambda _: [right]}
    for make in [
        lambda: StateTransfer(model, ket),
        lambda: GateControl(model, crossed),
        lambda: ObservationModel(GateControl(model, right), "expectations", probes=[ket]),
        lambda: subclass(HamiltonianModel, jump_ops=lambda _: [crossed])(right, [right]),
        lambda: subclass(Model, initial_state=lambda _: ket, **members)().physics(),
    ]:
        with pytest.raises(ValueError, match="dims"):
            make()
    assert StateTransfer(model, shaped(KET, 6)).target.dims == (2, 3)


@pytest.mark.parametrize("factors", [1, [1.0], [True], "1", ["1"], [1, 1], [], [2], [[1]]])
def test_battery_subsystems_are_distinct_integers(factors):
    def model(factors):
        battery = {"battery_subsystems": factors, "subsystem_hamiltonian": np.eye(3)}
        return HamiltonianModel(EYE, [EYE], dims=(2, 3), **battery)

    with pytest.raises(ValueError, match="battery_subsystems.*distinct integers"):
        model(factors)
    assert model(np.array([1])).physics().names["battery"].size == 3
