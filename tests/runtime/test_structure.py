"""Every rule of structure, and its gradient, against matrices that NumPy and SciPy build."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import expm

import qenvs
from qenvs import testing
from qenvs.definition.physics import control
from qenvs.engines.amplitudes.structured.actions import action
from qenvs.engines.amplitudes.structured.rotations import rotation
from qenvs.expressions.deferred import Symbol
from qenvs.numerics.split_complex import Split, phase_minus_one
from qenvs.operators import matrices, scalars, trees
from qenvs.operators.choices import pick
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.operators.systems import Levels, Space
from qenvs.operators.tensor import Tensor
from tests.support import built, cli, some_slow, write_spec

SIZES = {"q": 2, "c": 7, "r": 2, "d": 6}
SPACE = Space.of(**{name: Levels(size) for name, size in SIZES.items()})
NAMES = ("u", "v")


class Dense:
    """A NumPy matrix with the language's arithmetic."""

    __array_ufunc__ = None

    def __init__(self, matrix):
        self.matrix = matrix

    def __add__(self, other):
        return Dense(self.matrix + getattr(other, "matrix", None))

    def __mul__(self, other):
        return Dense(
            self.matrix @ other.matrix if isinstance(other, Dense) else self.matrix * other
        )

    def __sub__(self, other):
        return self + other * -1

    __rmul__ = __mul__


class Language(NamedTuple):
    lower: object  # by the name of a system
    dyad: object
    dag: object
    expm: object
    cos: object
    choose: object
    u: object
    v: object


def placed(name, matrix):
    factors = (matrix if own == name else np.eye(size) for own, size in SIZES.items())
    return Dense(functools.reduce(np.kron, factors))


def by_numpy(u, v):
    return Language(
        lambda s: placed(s, np.diag(np.sqrt(np.arange(1, SIZES[s])), 1)),
        lambda s, i, j: placed(s, np.outer(*np.eye(SIZES[s])[[i, j]])),
        lambda a: Dense(a.matrix.conj().T),
        lambda a: Dense(expm(a.matrix)),
        lambda a: Dense((expm(1j * a.matrix) + expm(-1j * a.matrix)) / 2),
        lambda index, *options: options[int(index)],
        u,
        v,
    )


OURS = Language(
    lambda s: SPACE[s].a,
    lambda s, i, j: SPACE[s].op(i, j),
    matrices.dag,
    matrices.expm,
    matrices.cos,
    lambda index, *options: pick(list(options), index),
    *map(control, NAMES),
)


def rules(w, s, t):
    """An operator of each kind, on the systems s and t."""
    a, b, z, qubit = w.lower(s), w.lower(t), w.u + 1j * w.v, w.lower("q")
    n, m, x = w.dag(a) * a, w.dag(b) * b, a + w.dag(a)

    def turned(raising, offset=0):
        return w.expm((z + offset) * raising - w.dag((z + offset) * raising))

    def flip(control, target):
        lower = w.lower(target)
        return w.dyad(control, 0, 0) + w.dyad(control, 1, 1) * (lower + w.dag(lower))

    small = [turned(qubit), flip("q", "r"), w.expm(0.4j * (x + n)), w.expm(1j * w.u * m)]
    hop, index = w.dag(a) * b, (w.u > 0.1) + 2 * (w.v < 0.2)
    return {
        "displacement": lambda: turned(w.dag(a)),
        "offset": lambda: turned(0.5j * w.dag(a), 0.3 - 0.2j),
        "squeezing": lambda: turned(a * a + a * 0),
        "beam splitter": lambda: turned(w.dag(a) * b),
        "conditional": lambda: turned((w.dyad("q", 0, 0) - w.dyad("q", 1, 1)) * w.dag(b)),
        "echoed": lambda: w.dyad("q", 1, 0) * turned(b) + w.dyad("q", 0, 1) * w.dag(turned(b)),
        "one axis": lambda: w.expm(1j * w.u * (x * (b + w.dag(b)) + n)),
        "diagonal": lambda: w.expm(1j * (w.u * n * m + w.v * m * m)),
        "cosine": lambda: w.cos(w.u * m) + w.cos(w.v * x),
        "commuting": lambda: w.expm(1j * (w.u * x + w.v * (b + w.dag(b)) + w.u * m)),
        "no rule": lambda: w.expm(1j * (w.u * x + w.v * n + x * m)),
        "decaying": lambda: w.expm(w.u * a - n),
        "sparse": lambda: w.u * x * b + w.v * n + qubit,
        "constant": lambda: w.expm(0.4j * (x + n)),
        "exchange": lambda: turned(w.dag(qubit) * a * b),
        "detuned pairs": lambda: w.expm(z * qubit * a - w.dag(z * qubit * a) + 1j * w.v * n * m),
        "controlled": lambda: turned(w.dyad("q", 0, 0) * hop + w.dyad("q", 1, 1) * (0.5j * a)),
        "by blocks": lambda: w.expm(z * hop - w.dag(z * hop) + 1j * w.v * n),
        "constant blocks": lambda: w.expm(0.7 * hop - w.dag(0.7 * hop)),
        "layer": lambda: small[0] * small[3] * turned(w.lower("r"), 0.2) * small[2] * small[0],
        "permutations": lambda: small[3] * flip("q", "r") * flip("r", "q") * turned(b),
        "choice": lambda: w.choose(index, *small),
        "fixed choice": lambda: w.choose(index, small[1], flip("r", "q"), n, small[2]),
        "choice of choices": lambda: w.choose(w.u < 0.5, w.choose(index, *small), qubit),
        "chosen exponent": lambda: w.expm(1j * w.v * w.choose(index, x, m, n, b + w.dag(b))),
    }


RULES = list(rules(OURS, "c", "d"))


def random_tree(w, seed, depth=2):
    random = np.random.default_rng(seed)
    if not depth:
        return rules(w, *random.permutation(["c", "r", "d"])[:2].tolist())[random.choice(RULES)]()
    a, b = (random_tree(w, [*np.ravel(seed), k], depth - 1) for k in range(2))
    joined = [a * b, w.dag(a) * b, a + (0.5j * w.v) * b, w.choose(w.u > 0.1, a, b)]
    return joined[random.integers(len(joined))]


def assert_as_dense(build, point):
    operator = SPACE.local_operator(build(OURS))
    planned, shape = action(trees.tree_of(operator), SPACE.sites), (2, *SIZES.values())
    kets = np.random.default_rng(0).normal(size=(2, SPACE.size, 2)) @ [1, 1j] / SPACE.size**0.5

    def ours(point):
        bindings = {Symbol("control", name): point[k] for k, name in enumerate(NAMES)}
        return jnp.stack(planned.at(bindings)(Split.of(kets).reshape(*shape))).ravel()

    def dense(point):
        moved = kets @ build(by_numpy(*point)).matrix.T
        return np.stack([moved.real, moved.imag]).ravel()

    mix = np.random.default_rng(1).normal(size=kets.size * 2)
    found, slope = jax.jit(lambda p: (ours(p), jax.grad(lambda p: mix @ ours(p))(p)))(point)
    scale = max(1, abs(wanted := dense(point)).max())
    np.testing.assert_allclose(found, wanted, atol=1e-12 * scale)
    slopes = [mix @ (dense(point + h) - dense(point - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(slope, slopes, rtol=1e-6, atol=1e-6 * scale)


@pytest.mark.parametrize("name", RULES)
def test_each_rule(name):
    assert_as_dense(lambda w: rules(w, "c", "d")[name](), np.array([0.7, -0.4]))


@pytest.mark.parametrize("point", [(0.0, 0.0), (1e-13, 0.0), (0.0, -1e-8), (-0.5, 0.0)])
@pytest.mark.parametrize("name", ["displacement", "exchange"])
def test_a_rotation_has_its_gradient_where_its_angle_has_none(name, point):
    assert_as_dense(lambda w: rules(w, "c", "d")[name](), np.array(point))


@pytest.mark.parametrize(("u", "v"), some_slow([(0.7, 0.4), (0.0, -0.4), (0.0, 0.4)], 1))
def test_each_option_of_a_choice(u, v):
    assert_as_dense(lambda w: rules(w, "c", "d")["choice"](), np.array([u, v]))


@pytest.mark.parametrize("seed", some_slow(range(8), 4))
def test_random_trees(seed):
    point = np.random.default_rng(seed).uniform(-1, 1, 2)
    assert_as_dense(lambda w: random_tree(w, seed), point)


@pytest.mark.parametrize("name", RULES[:5])
def test_the_families_are_recognised(name):
    tree = trees.tree_of(rules(OURS, "c", "d")[name]())
    assert rotation(1j * tree.exponent) is not None


def test_a_family_that_no_turn_reduces_is_not_taken_for_one():
    ring = sum(SPACE["d"].op(k, (k + 1) % 6) for k in range(6))
    assert rotation(matrices.plus_hc(scalars.exp(1j * OURS.u) * ring)) is None


@pytest.mark.parametrize(("dtype", "eps"), [(np.float64, 2e-16), (np.float32, 1e-7)])
def test_phases(dtype, eps):
    angles = np.outer([-1, 1], np.geomspace(1e-12, 1e5, 999)).ravel().astype(dtype)
    real, imag = phase_minus_one(jnp.asarray(angles))
    errors = abs(np.asarray(real) + 1j * np.asarray(imag) - np.expm1(1j * angles.astype(float)))
    assert (errors <= 8 * eps * abs(angles)).all()


CAVITY = """
model:
  systems: {q: {levels: 2}, c: {levels: 34}}
  let:
    D(z): expm(z * c.adag - dag(z * c.adag))
  controls: [u, v]
  initial_state: tensor(q.ket(0), c.coherent(0.5))
  observables: {n: c.n, x: q.x}
  LOSS
step:
  - evolve: 0.3
  - gate: expm(-1j * u * q.y)
  - gate: q.op(1, 0) * D(u + 1j * v) + q.op(0, 1) * D(-u)
    when: v > -0.5
  - {measure: "[cos(v * c.n), sin(v * c.n)]", as: k}
  - {measure: q.n, as: click}
  - LAST
  - gate: expm(1j * v * c.n) * D(k / 4)
horizon: 3
action_bound: 1
reward: n
"""


@pytest.mark.parametrize(
    ("loss", "last", "stored"),
    [
        pytest.param("hamiltonian: q.z * c.n", "gate: q.x", 2 * 68, marks=pytest.mark.slow),
        ("dissipators: [{operator: c.a, rate: 0.1}]", "reset: q", 34**2),
        pytest.param("", "{reset: q, when: u > 0}", 68**2, marks=pytest.mark.slow),
    ],
    ids=["ket", "ancilla", "density"],
)
def test_stages_agree_with_the_dense_reference(tmp_path, loss, last, stored):
    task = built(tmp_path, CAVITY.replace("LOSS", loss).replace("LAST", last))
    assert qenvs.make(task).episode.engine.storage.size == stored
    results = testing.run(task, ["propagator"], profile=testing.Profile(6, 0, 1024))
    assert [result.status for result in results] == ["passed"]


LAYER = """
model:
  systems: {s: {levels: 2, count: 13}}
  controls: [u]
  initial_state: ket(0)
  observables: {first: "s[0].z", last: "s[-1].z"}
step: STEP
horizon: 1
action_bound: 1
reward: last
"""


@pytest.mark.parametrize(
    "step",
    some_slow(
        [
            '[{gate: "expm(-1j * u * sum(s[i].x for i in range(13)))"}]',
            '[{gate: "prod(expm(-1j * u * s[i].y) for i in range(13))"}]',
            '[{gate: "prod(cos(u) - 1j * sin(u) * s[i].x for i in range(13))"}]',
            '[{gate: "expm(-1j * u * s[i].x)", for: "i in range(13)"}]',
        ],
        2,
    ),
)
def test_a_layer_beyond_the_dense_limit_in_any_spelling(tmp_path, step):
    env = qenvs.make(built(tmp_path, LAYER.replace("STEP", step)), observation="time")
    info = env.info(env.rollout(np.array([[0.4]]))[0])
    assert info["first"] == pytest.approx(np.cos(0.8)) == info["last"]


def test_a_skipped_gate_that_is_not_finite_leaves_those_like_it_alone(tmp_path):
    step = """
  - {gate: "expm(-1j * s[i].z / u)", for: "i in range(3)", when: u > 0.1}
  - {gate: "expm(-1j * (u + 0.4) * s[i].y)", for: "i in range(13)"}
  - {gate: "expm(-1j * u * s[i].z)", for: "i in range(3)"}"""
    env = qenvs.make(built(tmp_path, LAYER.replace("STEP", step)), observation="time")
    assert env.info(env.rollout(np.zeros((1, 1)))[0])["first"] == pytest.approx(np.cos(0.8))


def test_an_option_that_is_not_finite_leaves_the_gradient_of_another_alone(tmp_path):
    body = {
        "model": {
            "systems": {"q": {"levels": 2}, "c": {"levels": 17}},
            "controls": ["u", "v"],
            "initial_state": "ket(0, 0)",
            "observables": {"z": "q.z"},
        },
        "step": [
            {"gate": "expm(-1j * v * q.x)"},
            {"gate": "expm((c.adag - c.a) / u) if u > 0.1 else q.z"},
        ],
        "horizon": 1,
        "action_bound": 1,
        "reward": "z",
    }
    env = qenvs.make(built(tmp_path, body))
    slopes = jax.jit(jax.grad(lambda p: env.rollout(p)[1].sum()))(jnp.array([[0, 0.3]]))
    np.testing.assert_allclose(slopes, [[0, -2 * np.sin(0.6)]], atol=1e-12)


def test_a_system_on_which_two_branches_cancel_is_not_trimmed():
    space = Space.of(q=Levels(2), r=Levels(2))
    drawn = Tensor("operator", 2, opaque=DrawnArray(2, 2).named(Symbol("draw", "turn")))
    on_q, z = space.local_operator(matrices.kron(drawn, matrices.gates.I)), space["r"].z
    either = scalars.where(OURS.u > 0, lambda: on_q * (1 + z), lambda: on_q * (1 - z))
    assert matrices.trimmed(on_q).sites == space.sites[:1]
    assert matrices.trimmed(either).sites == space.sites


def test_a_plain_matrix_forgets_the_systems_of_its_summands():
    space = Space.of(c=Levels(5), d=Levels(5))
    total = matrices.kron(space["c"].n + matrices.plus_hc(space["d"].a))
    found = matrices.expm(1j * total).matrix.toarray()
    np.testing.assert_allclose(found, expm(1j * total.matrix.toarray()), atol=1e-13)


def test_a_final_reward_of_a_large_state_is_paid_once_with_its_gradient(tmp_path):
    text = LAYER.replace("STEP", '[{gate: "expm(-1j * u * sum(s[i].x for i in range(13)))"}]')
    text = text.replace("reward: last", "reward: {final: last}\nmetric: last")
    env = qenvs.make(built(tmp_path, text), observation="time", horizon=2)
    pulses = jnp.array([[[0.1], [0.3]]])
    paid, slopes = jax.jvp(jax.vmap(lambda p: env.rollout(p)[1]), (pulses,), (1 + 0 * pulses,))
    np.testing.assert_allclose(paid, [[0, np.cos(0.8)]], atol=1e-12)
    np.testing.assert_allclose(slopes, [[0, -4 * np.sin(0.8)]], atol=1e-12)


def test_a_channel_that_loses_photons_shrinks_a_coherent_state(tmp_path):
    losses = "sqrt(0.2^l / prod(range(1, l + 1))) * expm(log(0.8) / 2 * c.n) * c.a^l"
    body = {
        "model": {
            "systems": {"c": {"levels": 24}},
            "controls": ["u"],
            "initial_state": "c.coherent(1 + 0.5j)",
            "observables": {"n": "c.n", "p": "plus_hc(1j * c.adag)"},
        },
        "step": [{"channel": f"[{losses} for l in range(24)]"}, {"gate": "expm(1j * u * c.n)"}],
        "horizon": 2,
        "action_bound": 1,
        "reward": "n",
    }
    env = qenvs.make(built(tmp_path, body))
    info = env.info(env.rollout(np.zeros((2, 1)))[0])
    assert (info["n"], info["p"]) == pytest.approx((1.25 * 0.8**2, 0.8), abs=1e-12)


SPINS = """
model:
  systems: {s: {levels: 2, count: 12}}
  let:
    coupling: sum((i + 1) * s[i].z * s[(i + 1) % 12].z for i in range(12))
    moves: "[[s[i].x, s[i].y, s[i].z, (s[i].x + s[i].z) / sqrt(2)] for i in range(12)]"
  controls: [u, place, kind]
  initial_state: expm(-0.25j * pi * sum(s[i].y for i in range(12))) * ket(0)
  observables:
    energy: coupling + sum(s[i].x + s[i].y * s[(i + 1) % 12].z for i in range(12))
step:
  - gate: prod(expm(-1j * u * (i + 1) * s[i].z * s[(i + 1) % 12].z) for i in range(12))
  - gate: moves[place][kind]
  - {gate: "expm(1j * u * coupling / 2)", when: u > 0}
  - {gate: "s[i].proj(0) + s[i].n * s[i + 1].x", for: "i in range(11)"}
horizon: 3
actions:
  u: {min: -1, max: 1}
  place: {values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]}
  kind: {values: [0, 1, 2, 3]}
reward: energy
observation: {mode: time}
"""


def test_a_circuit_on_many_spins_against_numpy(tmp_path):
    x, y, z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    states, pulse = np.arange(2**12), [(0.3, 11, 3), (-0.2, 4, 1), (0.5, 0, 3)]
    bits = states >> np.arange(11, -1, -1)[:, None] & 1
    coupling = np.arange(1, 13) @ ((1 - 2 * bits) * (1 - 2 * np.roll(bits, -1, 0)))

    def on(i, matrix, ket):
        return (matrix @ ket.reshape(2 ** (i % 12), 2, -1)).ravel()

    ket = np.full(2**12, 2.0**-6)
    for u, place, kind in pulse:
        ket = on(place, [x, y, z, (x + z) / 2**0.5][kind], np.exp(-1j * u * coupling) * ket)
        ket = ket * np.exp(0.5j * max(u, 0) * coupling)
        for i in range(11):
            ket = np.where(bits[i], on(i + 1, x, ket), ket)
    moved = coupling * ket + sum(on(i, x, ket) + on(i, y, on(i + 1, z, ket)) for i in range(12))
    env = qenvs.make(built(tmp_path, SPINS))
    state = env.rollout(np.array(pulse))[0]
    np.testing.assert_allclose(state.qstate.to_numpy().ravel(), ket, atol=1e-13)
    assert env.info(state)["energy"] == pytest.approx(np.vdot(ket, moved).real, abs=1e-11)


def test_a_large_sum_has_the_matrices_of_its_summands():
    s = Space.of(s=Levels(2, count=11))["s"]
    parts = [OURS.u * s[10].x * s[0].y, s[4].n, *(s[i].z for i in range(11)), -OURS.u * s[3].x]
    total, point = 2j * (sum(parts) + 3).dag(), {Symbol("control", "u"): 0.3}

    def spread(part):
        one = np.eye(2)
        if len(part.sites) == 2:
            return 0.3 * sparse.kron(sparse.kron(s[0].y.matrix, sparse.eye(2**9)), s[10].x.matrix)
        factors = (part.at(point) if (site,) == part.sites else one for site in s.sites)
        return functools.reduce(sparse.kron, factors)

    wanted = 2j * (sum(map(spread, parts)) + 3 * sparse.eye(2**11))
    assert len(total.stored_parts()) > 1
    assert abs(total.on(s.sites).at(point) - wanted).max() < 1e-14


DIAGONAL = """
model:
  systems: {c: {levels: 18}}
  controls: [u, v]
  initial_state: START
  observables: {n: c.n}
step:
  - gate: expm(1j * u * c.n^2)
  - {measure: "[cos(u * c.n + v), expm(1j * v * c.n) * sin(u * c.n + v)]", as: k}
horizon: 2
action_bound: 1
reward: n
"""


@pytest.mark.parametrize(
    "start",
    ["(dm(c.coherent(1j)) + c.thermal(1)) / 2", "(dm(unit(ket(1) + ket(4))) + dm(ket(2))) / 2"],
    ids=["every entry", "a few entries"],
)
def test_diagonal_operators_on_a_density_matrix(tmp_path, start):
    task = built(tmp_path, DIAGONAL.replace("START", start))
    results = testing.run(task, ["propagator"], profile=testing.Profile(6, 0, 1024))
    assert [result.status for result in results] == ["passed"]


def test_a_large_gate_that_is_not_unitary_is_refused(tmp_path):
    text = CAVITY.replace("LOSS", "").replace("LAST", "gate: q.x").replace("op(0, 1)", "op(1, 1)")
    file = write_spec(tmp_path, "tasks/t/A-v0.yaml", f"spec: 1\nid: t/A-v0{text}")
    assert "The gate is not unitary" in cli("check", file).output


@pytest.mark.parametrize("re", [0.3, 0.0])
def test_two_like_gates_have_the_right_gradient_under_jit(re):
    # Two gates of two coefficients each make a square batch, whose axes can be confused.
    env = qenvs.make("cavity/Snap-v0", levels=16, photons=2, horizon=1)
    pulse = np.random.default_rng(0).uniform(-1, 1, (1, env.action_dim))
    pulse[0, 0] = re
    score = jax.jit(lambda actions: env.rollout(actions)[1].sum())
    nudges = 1e-6 * np.eye(env.action_dim)[:2, None]
    expected = [(score(pulse + nudge) - score(pulse - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(jax.jit(jax.grad(score))(pulse)[0, :2], expected, atol=1e-7)
