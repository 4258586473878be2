"""`rollout_metrics` against Rabi's formula, SciPy and finite differences."""

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

from qenvs.models import HamiltonianModel, TwoLevel
from qenvs.observables import energy
from qenvs.trajectories import rollout_metrics

ENERGY = {"energy": lambda m, state: energy(state, m.battery_hamiltonian())}
X, N, LOWER = np.array([[0, 1.0], [1, 0]]), np.diag([0, 1.0]), np.array([[0, 1.0], [0, 0]])


def test_the_published_sample():
    model = TwoLevel()
    actions = jnp.zeros((4, model.n_controls))
    times, values = rollout_metrics(
        model,
        actions,
        dt=0.1,
        metrics={"energy": lambda m, state: energy(state, m.battery_hamiltonian())},
        method=dq.method.Tsit5(rtol=1e-7, atol=1e-9),
    )
    np.testing.assert_allclose(times, [0.1, 0.2, 0.3, 0.4], rtol=1e-15)
    np.testing.assert_allclose(values["energy"], np.zeros(4), atol=1e-14)


def test_values_and_gradient_follow_rabi_at_any_amplitude():
    actions = np.array([[1e-3], [0.0], [7.0], [-40.0], [1e3]])

    def final(actions):
        values = rollout_metrics(TwoLevel(), actions, dt=0.3, metrics=ENERGY)[1]["energy"]
        return values[-1], values

    gradient, values = jax.jit(jax.grad(final, has_aux=True))(actions)
    angles = 0.3 * np.cumsum(actions)
    np.testing.assert_allclose(values, np.sin(angles / 2) ** 2, rtol=0, atol=1e-12)
    np.testing.assert_allclose(gradient, np.full((5, 1), 0.15 * np.sin(angles[-1])), atol=1e-11)


@pytest.mark.parametrize("rate", [0.0, 0.4])
def test_a_mixed_state_follows_the_master_equation(rate):
    start, one = np.diag([0.8, 0.2]), np.eye(2)
    jumps = [np.sqrt(rate) * LOWER] if rate else []
    model = HamiltonianModel(0.7 * N, [X], jumps, start, battery_hamiltonian=N)
    actions, rho, expected = np.array([[0.5], [-3.0], [9.0]]), start.ravel(), []
    decay = rate * (np.kron(LOWER, LOWER) - (np.kron(N, one) + np.kron(one, N)) / 2)
    for (u,) in actions:
        h = 0.7 * N + u * X
        rho = expm(0.4 * (decay - 1j * (np.kron(h, one) - np.kron(one, h)))) @ rho
        expected.append(rho[3].real)
    _, values = rollout_metrics(model, actions, dt=0.4, metrics=ENERGY)
    np.testing.assert_allclose(values["energy"], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": np.zeros(3)}, r"shape \(steps, 1\)"),
        ({"actions": np.zeros((0, 1))}, "steps >= 1"),
        ({"actions": np.zeros((3, 1), complex)}, "real floating"),
        ({"dt": 0.0}, "dt must be above 0"),
        ({"dt": np.inf}, "dt must be a finite"),
        ({"metrics": {}}, "empty"),
        ({"metrics": {"energy": 1.0}}, "functions"),
        ({"metrics": {"ket": lambda m, state: state.to_jax()}}, "'ket' must return a real"),
        ({"method": "Tsit5"}, "dynamiqs method"),
        ({"model": "TwoLevel"}, "model must be"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"model": TwoLevel(), "actions": np.zeros((3, 1)), "dt": 0.1, "metrics": ENERGY}
    with pytest.raises((TypeError, ValueError), match=message):
        rollout_metrics(**good | change)
