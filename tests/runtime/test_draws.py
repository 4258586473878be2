"""The draws of `random`: against dense matrices, and against the same task with constants."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from scipy.linalg import expm, sqrtm
from scipy.stats import kstest, unitary_group

import qenvs
from qenvs.distributions import Normal
from qenvs.wrappers import ControlErrors, ObservationModel, ParameterRandomization
from tests.oracle import X, Y, Z, density, kron, liouvillian, lowering, random_pulse
from tests.support import built, some_slow

KEY = jax.random.key(3)
FORMS = {
    "e": {"between": [0.1, 0.9]},
    "w": {"normal": 0.3},
    "k": {"choice": [0, 1, 2], "weights": [1, 2, 5]},
    "psi": {"haar_ket": ["q"]},
    "phi": {"haar_ket": ["r", "q"]},
    "U": {"haar_unitary": 2},
    "V": {"haar_unitary": 3},
}
U, V, W = (unitary_group.rvs(size, random_state=size) for size in (2, 3, 6))
VALUES = {"e": 0.37, "w": -0.21, "k": 2, "psi": U.T[:, 1], "phi": W[:, 0], "U": U, "V": V}
_KETS = {
    "psi": [f"q.ket({i})" for i in range(2)],
    "phi": [f"tensor(r.ket({j}), q.ket({i}))" for j in range(3) for i in range(2)],
}
BASE = """
model:
  parameters: {gap: {default: 0.7, spread: 0.1}}
  systems: {q: {levels: 2}, r: {levels: 3}}
  controls: [u]
  let:
    on_q(m): kron(m, diag([1, 1, 1]))
    on_r(m): kron(gates.I, m)
  hamiltonian: gap * q.z + u * (q.x + r.a + r.adag) + 0.4 * q.y * r.n
  initial_state: ket(0, 0)
  observables: {z: q.z, n: r.n}
target: {state: "ket(1, 0)"}
horizon: 3
dt: 0.3
action_bound: 1
reward: fidelity
"""
H = "gap * q.z + u * (q.x + r.a + r.adag) + "
DECAY = "dissipators: [{operator: q.a, rate: 0.3}]"
PLACES = {  # the draws, changes to the model, and changes to the task
    "goal of": ("psi", "", "target: {state: psi, of: [q]}"),
    "goal": ("phi", "", "target: {state: phi}"),
    "mixed goal": ("psi e", "", "target: {state: e * dm(psi) + (1 - e) / 2, of: [q]}"),
    "rank one goal": ("psi", DECAY, "target: {state: dm(psi), of: [q]}"),
    "turned goal": (
        "U e", "", "target: {state: 'on_q(U) * (cos(e) * ket(0, 0) + sin(e) * ket(1, 2))'}",
    ),
    "gate": ("V", "", "target: {gate: V}"),
    "channel": ("U", DECAY, "target: {gate: U}"),
    "local z": ("U e", "", "target: {gate: 'kron(U, expm(1j * e * gates.X))', up_to: local_z}"),
    "local z of a channel": ("U", DECAY, "target: {gate: U, up_to: local_z}"),
    "subspace": (
        "psi", "", "target: {gate: gates.H, subspace: '[tensor(psi, r.ket(j)) for j in [0, 2]]'}",
    ),
    "subspace of a channel": (
        "V", DECAY, "target: {gate: gates.H, subspace: '[on_r(V) * ket(0, j) for j in [0, 2]]'}",
    ),
    "battery": (
        "e V", "", "{target: {battery: e * on_r(V) * r.n * dag(on_r(V))}, reward: ergotropy}",
    ),
    "battery of": ("V", "", "{target: {battery: on_r(V) * r.n * dag(on_r(V)), of: [r]}, "
                   "reward: ergotropy}"),
    "scaled battery": ("e", "", "{target: {battery: e * r.n + q.n}, reward: ergotropy}"),
    "start": ("psi", "initial_state: tensor(psi, r.ket(1))", ""),
    "start in another order": ("phi", DECAY, "initial_state: phi"),
    "mixed start": ("psi e", "", "initial_state: tensor(psi, r.thermal(e))"),
    "start of a gate": ("phi", "", "{initial_state: phi, target: {gate: gates.X}}"),
    "rate": ("e k", "dissipators: [{operator: q.a, rate: e}, {operator: r.a, rate: k / 4}]", ""),
    "jump": ("U", "dissipators: [{operator: on_q(U) * q.a * dag(on_q(U)), rate: 0.3}]", ""),
    "unitary in H": ("V", f"hamiltonian: {H}u * on_r(V) * r.n * dag(on_r(V))", ""),
    "ket in H": ("psi", f"hamiltonian: {H}dm(psi) * r.n", ""),
    "expm": ("w", f"hamiltonian: {H}u * plus_hc(expm(1j * w * (r.a + r.adag)) * q.a)", ""),
    "expm of a sum": ("w e", f"hamiltonian: {H}plus_hc(expm(1j * (w * q.x + e * q.z)) * r.a)", ""),
    "expm beside t": (
        "w", f"hamiltonian: {H}cos(t) * plus_hc(expm(1j * (w * q.x + q.z)) * r.a)", "",
    ),
    "expm of t": ("e", f"hamiltonian: {H}plus_hc(expm(1j * e * t * q.x) * r.a)", ""),
    "expm of a sum in t": (
        "e", f"hamiltonian: {H}plus_hc(expm(1j * (e * q.x + t * q.z)) * r.a)", "",
    ),
    "observables": (
        "U psi e", "observables: {a: on_q(U) * q.z * dag(on_q(U)), b: dm(psi), c: e * q.x + q.z}",
        "observation: {mode: expectations}",
    ),
    "stages": (
        "U k e", "",
        """{dt: null, step: [{gate: on_q(U)}, {evolve: e}, {gate: '[q.x, q.y, q.z][k]'},
        {gate: q.x, when: e > 0.5}, {channel: '[sqrt(e) * q.z, sqrt(1 - e) * q.x]'}]}""",
    ),
    "measured": (
        "U psi e", "",
        """{dt: null, step: [{evolve: 0.3}, {measure: on_q(U) * q.z * dag(on_q(U)), as: m},
        {measure: dm(psi), noise: e, as: s}, {reset: q, to: psi, when: m > 0}]}""",
    ),
    "readout": (
        "e", "", "{dt: null, step: [{evolve: 0.3}, {measure: q.n, readout_error: e / 2, as: m}]}",
    ),
    "wait": (
        "V w", f"hamiltonian: {H}w * on_r(V) * r.n * dag(on_r(V))",
        "{dt: null, step: [{evolve: abs(u)}, {measure: q.n, as: m}]}",
    ),
    "reward": ("e k", "", "{reward: {gain: e * z, step: k * u^2, final: e}, stop_when: z < e}"),
    "reward by shots": ("psi", "", "target: {state: psi, of: [q]}"),
    "noise": ("psi w", f"hamiltonian: {H}w * gap * r.n", "{target: {state: psi, of: [q]}, "
              "noise: {parameters: {gap: {normal: 0.1, correlation_time: 1}}}}"),
}  # fmt: skip


def written(name):
    """`VALUES[name]` in the spec's language."""
    value = VALUES[name]
    if name in _KETS:
        return " + ".join(
            f"{complex(a)} * {ket}" for a, ket in zip(value, _KETS[name], strict=True)
        )
    return f"matrix({value.tolist()})" if np.ndim(value) else value


def spec_of(names, model="", task="", *, drawn=True, shown=()):
    spec = yaml.safe_load(BASE) | (yaml.safe_load(task) or {})
    spec["model"] |= yaml.safe_load(model) or {}
    if drawn:
        spec["model"]["random"] = {n: FORMS[n] | {"shown": n in shown} for n in names.split()}
    else:
        spec["model"]["let"] |= {name: written(name) for name in names.split()}
    return {key: value for key, value in spec.items() if value is not None}


def made(folder, *parts, drawn=True, shown=(), **arguments):
    return qenvs.make(built(folder, spec_of(*parts, drawn=drawn, shown=shown)), **arguments)


def given(names):
    return {name: VALUES[name] for name in names.split()}


def results(env, draws=None):
    played = qenvs.unroll(env, random_pulse(env), KEY, draws)
    final = density(np.asarray(played.state.qstate.to_jax()))
    seen = played.observations if getattr(env, "instrument", None) else 0
    return played.rewards, played.outcomes, env.info(played.state), final, seen


def assert_same(found, expected, tolerance):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), found, expected)


@pytest.mark.parametrize("place", some_slow(PLACES, every=17))
def test_a_fixed_draw_gives_what_the_constant_gives(tmp_path, place):
    shots = {"reward_shots": 50} if place == "reward by shots" else {}
    drawn, fixed = (made(tmp_path, *PLACES[place], drawn=flag, **shots) for flag in (True, False))
    is_inside = place in ("expm of t", "expm of a sum in t")
    assert_same(
        results(drawn, given(PLACES[place][0])), results(fixed), 1e-7 if is_inside else 1e-10
    )
    assert ("dynamiqs" in drawn.episode.engine.plans[0].describe()) == is_inside
    assert ("dense exponential" in drawn.episode.engine.plans[0].describe()) == (place == "jump")


@pytest.mark.slow
@pytest.mark.parametrize(
    "place", ["mixed goal", "channel", "expm of a sum", "expm of t", "unitary in H", "measured"]
)
def test_draws_work_in_float32(tmp_path, place):
    env, draws = made(tmp_path, *PLACES[place]), given(PLACES[place][0])
    pulse, record = random_pulse(env), {"m": [1, -1, 1], "s": [0.2, 0.9, 0.4]}
    options = {"outcomes": record if env.outcome_names else None, "draws": draws}
    exact = env.rollout(pulse, **options)[1]
    with jax.enable_x64(False):
        rewards, own = env.rollout(pulse, **options)[1], env.rollout(pulse, KEY)[1]
    assert rewards.dtype == own.dtype == np.float32 and np.isfinite(own).all()
    np.testing.assert_allclose(rewards, exact, atol=2e-5)


def test_an_episodes_own_draws_match_dense_matrices(tmp_path):
    env = made(
        tmp_path,
        "e w psi phi V",
        f"""{{hamiltonian: {H}on_r(V) * r.n * dag(on_r(V))
        + plus_hc(expm(1j * (w * q.x + q.z)) * r.a),
        dissipators: [{{operator: q.a, rate: e}}], initial_state: phi}}""",
        "target: {state: e * dm(psi) + (1 - e) / 2, of: [q]}",
    )
    pulse, a, one = random_pulse(env), lowering(3), np.eye(3)
    state, _ = env.rollout(pulse, KEY)
    e, w, psi, phi, v = map(np.asarray, env.draws(state).values())
    rho = density(phi.reshape(3, 2).T.reshape(6, 1))
    coupling = kron(expm(1j * (w * X + Z)), a)
    steady = 0.7 * kron(Z, one) + kron(np.eye(2), v @ a.T @ a @ v.conj().T) + coupling
    for (u,) in pulse:
        hamiltonian = steady + coupling.conj().T + u * (kron(X, one) + kron(np.eye(2), a + a.T))
        step = expm(0.3 * liouvillian(hamiltonian, [np.sqrt(e) * kron(lowering(2), one)]))
        rho = (step @ rho.ravel("F")).reshape(6, 6, order="F")
    np.testing.assert_allclose(state.qstate.to_jax(), rho, atol=1e-11)
    root = sqrtm(e * density(psi[:, None]) + (1 - e) / 2 * np.eye(2))
    reduced = np.einsum("iaja->ij", rho.reshape(2, 3, 2, 3))
    exact = np.trace(sqrtm(root @ reduced @ root)).real ** 2
    assert env.info(state)["fidelity"] == pytest.approx(exact, abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("monitor", ["homodyne", "counting"])
def test_a_monitor_has_its_drawn_rate_and_efficiency(tmp_path, monitor):
    jump = f"{{operator: q.a, rate: k / 2, efficiency: e, monitor: {monitor}, as: m}}"
    model = f"{{hamiltonian: w * r.n + 0 * u * q.x, dissipators: [{jump}]}}"
    env = made(tmp_path, "e k w psi", model, "initial_state: tensor(psi, r.ket(0))")
    keys, draws = jax.random.split(KEY, 2000), given("e k psi")
    signals = jax.vmap(lambda key: qenvs.unroll(env, np.zeros((3, 1)), key, draws).outcomes["m"])(
        keys
    )
    rho, times = density(draws["psi"][:, None]), 0.3 * np.arange(4)
    if monitor == "counting":
        exact = -0.37 * rho[1, 1].real * np.diff(np.exp(-times))
    else:
        exact = -np.sqrt(0.37) * np.trace(rho @ X).real * 2 * np.diff(np.exp(-times / 2)) / 0.3
    assert (abs(signals.mean(axis=0) - exact) < 4.5 * signals.std(axis=0) / np.sqrt(2000)).all()


@pytest.fixture(scope="module")
def showing(tmp_path_factory):
    """The id of a task with every form. Its reward is w."""
    model = "{hamiltonian: gap * q.z + u * q.x, initial_state: 'tensor(psi, r.ket(0))'}"
    spec = spec_of("U e w k psi V", model, "reward: {step: w}", shown=("U", "e", "psi"))
    spec["actions"] = {"u": {"lowpass": 2}}
    return built(tmp_path_factory.mktemp("draws"), spec)


def test_each_form_has_its_distribution(showing):
    env, count = qenvs.make(showing), 20_000
    draws = jax.vmap(lambda key: env.draws(env.reset(key)[0]))(jax.random.split(KEY, count))
    v, rho = np.asarray(draws["V"]), np.einsum("ni,nj->nij", draws["psi"], draws["psi"].conj())
    tests = [
        (draws["e"], "uniform", (0.1, 0.8)),
        (draws["w"], "norm", (0, 0.3)),
        *((np.einsum("nij,ji->n", rho, axis).real, "uniform", (-1, 2)) for axis in (X, Y, Z)),
        (abs(v[:, 1, 2]) ** 2, "beta", (1, 2)),
        (np.angle(v[:, 2, 2]), "uniform", (-np.pi, 2 * np.pi)),
    ]
    assert min(kstest(*each).pvalue for each in tests) > 1e-4
    np.testing.assert_allclose(v @ v.conj().swapaxes(1, 2) - np.eye(3), 0, atol=1e-14)
    shares = np.bincount(np.asarray(draws["k"], int)) / count
    np.testing.assert_allclose(shares, np.array([1, 2, 5]) / 8, atol=2.5 / np.sqrt(count))


@pytest.mark.parametrize("mode", some_slow(["time", "state", "expectations", "record"], every=4))
def test_shown_draws_stand_last_through_all_wrappers(showing, mode):
    env = ParameterRandomization(qenvs.make(showing), {"gap": Normal(0.1)}, oracle=True)
    env = pickle.loads(pickle.dumps(ObservationModel(ControlErrors(env, Normal(0.1)), mode)))
    traces = []

    @jax.jit
    @jax.vmap
    def begin(key, e, unitary):
        traces.append(1)
        state, first = env.reset(key, draws={"e": e, "U": unitary, "psi": VALUES["psi"]})
        return env.draws(state), first, env.step(state, jnp.ones(1))[1]

    keys, unitaries = jax.random.split(KEY, 2), np.stack([U, U.T])
    for e in np.array([[0.2, 0.3], [0.4, 0.5]]):
        draws, *timesteps = begin(keys, e, unitaries)
    assert len(traces) == 1
    psi = VALUES["psi"]
    shown = np.hstack([U.T.real.ravel(), U.T.imag.ravel(), 0.5, psi.real, psi.imag])
    for timestep in timesteps:
        assert timestep.observation.shape == (2, env.observation_dim)
        np.testing.assert_allclose(timestep.observation[1, -13:], shown, atol=1e-14)
        assert not np.isin(draws["w"], timestep.observation).any()
        assert not timestep.info.keys() & draws.keys()
    names = env.observation_names
    assert len(names) == env.observation_dim
    assert names[-16:-11] == ("t/T", "filtered u", "offset of gap", "real U[0, 0]", "real U[0, 1]")
    assert names[-5:] == ("e", "real psi[0]", "real psi[1]", "imag psi[0]", "imag psi[1]")
    # Fixing some draws leaves the others alone, and so does leaving out the noise.
    plain = qenvs.make(showing, noise=False)
    np.testing.assert_allclose(draws["V"][0], plain.draws(plain.reset(keys[0])[0])["V"], atol=1e-14)


@pytest.mark.parametrize(
    ("draws", "cause"),
    [
        ({"pis": [1, 0]}, "no draw 'pis'.*psi"),
        ({"psi": [1, 0, 0]}, r"shape \(2,\), not \(3,\)"),
        ({"psi": [1, 1]}, "a normalised ket"),
        ({"psi": [np.nan, 0]}, "a normalised ket"),
        ({"U": [[1, 1], [0, 1]]}, "a unitary matrix"),
        ({"e": 1j}, "a real number"),
        ({"e": "0.5"}, "a real number"),
        ({"e": [0.5]}, r"shape \(\)"),
        ({"e": 2}, "from 0.1 to 0.9, not 2"),
        ({"k": 0.5}, "one of 0, 1, 2"),
    ],
)
def test_a_bad_draw_is_refused_also_inside_jit(showing, draws, cause):
    env = qenvs.make(showing, observation="time")
    for reset in (lambda key: env.reset(key, draws), jax.jit(lambda key: env.reset(key, draws))):
        with pytest.raises(ValueError, match=cause):
            reset(KEY)


@pytest.mark.slow
def test_a_traced_draw_has_a_gradient_and_is_checked_as_it_runs(showing):
    env = qenvs.make(showing)
    total = jax.jit(lambda w: env.rollout(np.zeros((3, 1)), KEY, draws={"w": w})[1].sum())
    assert jax.grad(total)(0.1) == pytest.approx(3)
    with pytest.raises(Exception, match="The draw w must be"):
        total(np.nan).block_until_ready()


@pytest.mark.slow
def test_the_gradient_is_unbiased_with_a_telegraph_and_a_wait(tmp_path):
    spec = """
    model:
      parameters: {gap: {default: 0, spread: 1}}
      systems: {q: {levels: 2}}
      controls: [wait]
      hamiltonian: gap * q.z / 2
      initial_state: (ket(0) + ket(1)) / sqrt(2)
      observables: {x: q.x}
    noise: {parameters: {gap: {telegraph: 1.5, rate: 0.6}}}
    step: [{evolve: wait}]
    horizon: 2
    actions: {wait: {min: 0, max: 1}}
    reward: {final: x}
    """
    env, waits = qenvs.make(built(tmp_path, spec)), jnp.array([[0.6], [0.8]])

    def exact(waits):
        first, second = 1.5 * waits[:, 0]
        agreement = jnp.exp(-1.2 * waits[0, 0])
        return jnp.cos(first) * jnp.cos(second) - agreement * jnp.sin(first) * jnp.sin(second)

    slope = jax.grad(lambda waits, key: qenvs.expected_return(env, waits, key, 1024))
    found = jax.vmap(slope, (None, 0))(waits, jax.random.split(KEY, 100))
    error = found.std(axis=0) / 10
    assert error.max() < 0.005
    assert (abs(found.mean(axis=0) - jax.grad(exact)(waits)) < 4.5 * error).all()
