"""A qubit task to vary, and dense states to compare with."""

import jax
import numpy as np
import yaml
from scipy.special import factorial

from tests.support import built, write_spec

KEY = jax.random.PRNGKey(3)
QUBIT = """
description: A qubit that turns about x by the area of u.
model:
  systems: {q: {levels: 2}}
  controls: [u]
  hamiltonian: u * q.x / 2
  initial_state: ket(0)
  observables: {z: q.z, y: q.y}
target: {state: ket(1)}
horizon: 3
dt: 0.5
action_bound: 2
reward: fidelity
"""


def qubit_spec(task="{}", model="{}"):
    """`QUBIT` with keys replaced, from YAML text or dicts; a null removes one."""

    def changed(base, changes):
        changes = yaml.safe_load(changes) if isinstance(changes, str) else changes
        return {key: value for key, value in (base | changes).items() if value is not None}

    spec = yaml.safe_load(QUBIT)
    return changed(spec | {"model": changed(spec["model"], model)}, task)


def qubit_file(folder, task="{}", model="{}"):
    spec = {"spec": 1, "id": "test/Qubit-v0", **qubit_spec(task, model)}
    return write_spec(folder, "tasks/test/Qubit-v0.yaml", yaml.safe_dump(spec, sort_keys=False))


def qubit(folder, task="{}", model="{}"):
    return built(folder, qubit_spec(task, model))


def play(env, pulse):
    """Every `TimeStep` after the reset."""
    state, steps = env.reset(KEY)[0], []
    for action in np.reshape(pulse, (len(pulse), -1)).astype(float):
        state, step = env.step(state, action)
        steps.append(step)
    return steps


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11, equal_nan=False)


def assert_info(info, **expected):
    assert info.keys() == expected.keys()
    assert_close([info[name] for name in expected], list(expected.values()))


def basis(size, level):
    return np.eye(size)[:, [level]]


def projector(ket):
    return ket @ ket.conj().T


def normalised(state):
    return state / (np.linalg.norm(state) if state.shape[1] == 1 else np.trace(state))


def coherent(size, alpha):
    k = np.arange(size)[:, None]
    return normalised(alpha**k / np.sqrt(factorial(k)))


def thermal(size, nbar):
    return normalised(np.diag((1 + 1 / nbar) ** -np.arange(size)))
