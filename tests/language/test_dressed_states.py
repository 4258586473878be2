"""`dressed` and `eigenvalue` against the Jaynes-Cummings model, and a control's unit."""

import jax
import numpy as np
import pytest

import qenvs
from tests.language.specimens import qubit
from tests.support import cli, write_spec

MODEL = {
    "parameters": {"delta": {"default": -0.6, "spread": 0.01}},
    "systems": {"q": {"levels": 2}, "c": {"levels": 3}},
    "let": {"H": "5 * (q.n + c.n) + delta * q.n + 0.4 * plus_hc(q.adag * c.a)"},
    "hamiltonian": "H + u * q.x",
    "initial_state": "dressed(H, 1j * ket(1, 0))",
    "observables": {"splitting": "(eigenvalue(H, 2) - eigenvalue(H, 1)) * (q.n + c.n)"},
}
TASK = {"target": {"state": "ket(1, 0)"}}


def test_the_dressed_state_and_its_splitting(tmp_path):
    env = qenvs.make(qubit(tmp_path, TASK, MODEL))
    state = env.reset(jax.random.key(0))[0]
    expected = 1j * np.array([0, -(0.2**0.5), 0, 0.8**0.5, 0, 0])
    np.testing.assert_allclose(np.asarray(state.qstate)[:, 0], expected, atol=1e-13)
    assert env.info(state)["splitting"] == pytest.approx(np.hypot(0.6, 0.8), abs=1e-13)

    noisy = qenvs.wrappers.ParameterRandomization(env, {"delta": qenvs.distributions.Uniform(0.2)})
    state = noisy.reset(jax.random.key(1))[0]
    delta = state.offsets["delta"] - 0.6
    rabi, info = np.hypot(delta, 0.8), noisy.info(state)
    np.testing.assert_allclose(
        [info["splitting"], info["fidelity"]], [rabi, (1 - delta / rabi) / 2]
    )


def test_on_resonance_it_is_refused_and_a_degenerate_level_is_not(tmp_path):
    with pytest.raises(ValueError, match="ambiguous: the largest overlap is 0.5"):
        qenvs.make(qubit(tmp_path, TASK, MODEL), delta=0)
    apart = MODEL | {"initial_state": "dressed(q.n + c.n, ket(1, 0))"}
    env = qenvs.make(qubit(tmp_path, TASK, apart))
    assert env.reset(jax.random.key(0))[1].info["fidelity"] == pytest.approx(1)


def test_a_spec_may_use_those_names_itself(tmp_path):
    model = {
        "let": {"eigenvalue": "0.5", "dressed": "q.x"},
        "hamiltonian": "u * eigenvalue * dressed",
    }
    env = qenvs.make(qubit(tmp_path, model=model))
    assert env.rollout(np.ones((3, 1)))[1].sum() == pytest.approx(np.sin(0.75) ** 2)


def test_a_unit_is_prose_to_the_review(tmp_path, monkeypatch):
    from tests.generator.specimens import task

    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.qenvs-gen]\nout = "lab"\npages = "pages"\n')
    write_spec(tmp_path, "tasks/lab/Flip-v0.yaml", task())
    assert cli("lock", "lab/Flip-v0").exit_code == 0
    write_spec(tmp_path, "tasks/lab/Flip-v0.yaml", task(actions="{u: {unit: mV}}"))
    assert cli("build").exit_code == 0
    assert "2 mV |" in (tmp_path / "pages/lab/Flip-v0.md").read_text("utf-8")
