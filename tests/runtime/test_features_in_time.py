"""A drive f(t) σx turns a qubit by its area, however narrow f is."""

import dynamiqs as dq
import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import erf, sici

import qenvs
import qenvs_gen
from qenvs import testing
from tests.language.specimens import qubit, qubit_file
from tests.support import some_slow

# A function of x = (t − centre) / width, and its integral.
SHAPES = {
    "exp(-x^2)": lambda x: np.sqrt(np.pi) / 2 * erf(x),
    "1 / (1 + x^2)": np.arctan,
    "exp(-abs(x))": lambda x: np.sign(x) * (1 - np.exp(-abs(x))),
    "1 - tanh(x)^2": np.tanh,
    "max(0, 1 - abs(x))": lambda x: np.clip(x, -1, 1) - np.sign(x) * np.clip(x, -1, 1) ** 2 / 2,
    "1 if -1 < x < 1 else 0": lambda x: np.clip(x, -1, 1),
    "max(0, 1 - sqrt(abs(x)))": lambda x: np.clip(x, -1, 1) * (1 - 2 / 3 * min(abs(x), 1) ** 0.5),
}
GAUSSIAN = "exp(-((t - {centre}) / {width})^2) / (sqrt(pi) * {width})"


def turned(env, action):
    """The angle, from ⟨y⟩ and ⟨z⟩: unlike a fidelity at 1, it is linear in an error."""
    info = env.info(env.rollout(jax.numpy.tile(action, (env.horizon, 1)))[0])
    return jax.numpy.arctan2(-info["y"], info["z"])


@pytest.mark.parametrize("shape", some_slow(SHAPES, every=2))
def test_drawn_features_have_their_areas(tmp_path, shape):
    """The controls set the centre and the width, so one compiled task plays every draw."""
    random = np.random.default_rng(list(SHAPES).index(shape))
    dt = float(f"{10 ** random.uniform(-3, 3):.3g}")
    limits = {"c": {"min": 0, "max": 3 * dt}, "w": {"min": 1e-6 * dt, "max": dt}}
    model = {"controls": ["c", "w"], "let": {"f(x)": shape}}
    model["hamiltonian"] = "f((t - c) / w) / w / 4 * q.x"
    env = qenvs.make(qubit(tmp_path, {"dt": dt, "actions": limits}, model))
    centres, widths = dt * random.uniform(0, 3, 24), dt * 10 ** random.uniform(-6, 0, 24)
    centres[:3], widths[:3] = [dt, 0, 2.9 * dt], dt * 1e-6
    area = SHAPES[shape]
    expected = [area((3 * dt - c) / w) - area(-c / w) for c, w in zip(centres, widths, strict=True)]
    found = jax.vmap(lambda action: turned(env, action))(np.stack([centres, widths], axis=1))
    np.testing.assert_allclose(2 * found, expected, rtol=0, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(42))
def test_drawn_features_that_are_written_out_have_their_areas(tmp_path, seed):
    random, (shape, area) = np.random.default_rng(seed), list(SHAPES.items())[seed % len(SHAPES)]
    dt = float(f"{10 ** random.uniform(-9, 3):.3g}")
    c, w = dt * random.uniform(0, 3), dt * 10 ** random.uniform(-6, 0)
    model = {"let": {"f(x)": shape}, "hamiltonian": f"u * f((t - {c}) / {w}) / {w} / 4 * q.x"}
    env = qenvs.make(qubit(tmp_path, {"dt": dt}, model))
    expected = area((3 * dt - c) / w) - area(-c / w)
    assert 2 * turned(env, np.ones(1)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("drive", "area"),
    [
        ("200 * cos(200 * t)", np.sin(300)),
        ("1e7 if abs(t - 0.537) < 0.5e-7 else 0", 1),
        ("sin(t - 0.7) / (t - 0.7)", sici(0.7)[0] + sici(0.8)[0]),
        ("cos(t) * (1 - 1 / (1 + exp((t - 0.537) / 1e-7)))", np.sin(1.5) - np.sin(0.537)),
    ],
)
def test_awkward_drives_have_their_areas(tmp_path, drive, area):
    env = qenvs.make(qubit(tmp_path, model={"hamiltonian": f"u * ({drive}) * q.x / 2"}))
    assert turned(env, np.ones(1)) == pytest.approx(area, abs=1e-8)


def test_pieces_found_ahead_serve_a_batch_at_different_steps(tmp_path):
    drive = f"u * {GAUSSIAN.format(centre=0.75, width=1e-3)} * q.x / 2"
    env = qenvs.make(qubit(tmp_path, model={"hamiltonian": drive}))
    assert "pieces a step" in env.episode.engine.plans[0].describe()
    first = env.reset(jax.random.key(0))[0]
    second = env.step(first, np.ones(1))[0]
    states = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), first, second, second)
    info = jax.vmap(env.step)(states, np.array([[1], [0.3], [-1]]))[1].info
    np.testing.assert_allclose(np.arctan2(-info["y"], info["z"]), [0, 0.3, -1], atol=1e-10)


def test_a_batch_follows_a_chirp_beside_a_large_ladder(tmp_path):
    """A forced oscillator stays coherent, with α = −i u ∫ f(s) exp(−i (t − s)) ds."""
    model = {"systems": {"q": {"levels": 40}}, "observables": {"n": "q.n"}}
    model["hamiltonian"] = "q.n + u * cos(3 * t^2) * (q.a + q.adag)"
    env = qenvs.make(qubit(tmp_path, model=model))
    assert type(env.episode.engine.plans[0].method()).__name__ == "TimedSeries"
    sizes = np.array([1, -0.4, 0.1])
    found = jax.vmap(lambda u: env.info(env.rollout(u * np.ones((3, 1)))[0])["n"])(sizes)
    area = quad(lambda s: np.cos(3 * s**2) * np.exp(1j * s), 0, 1.5, complex_func=True)[0]
    np.testing.assert_allclose(found, abs(sizes * area) ** 2, rtol=0, atol=1e-11)


def test_a_burst_of_decay_has_its_area_and_its_slope(tmp_path):
    rate = "u * " + GAUSSIAN.format(centre=0.537, width=1e-5)
    model = {"hamiltonian": 0, "initial_state": "ket(1)"}
    model["dissipators"] = [{"operator": "q.a", "rate": rate}]
    env = qenvs.make(qubit(tmp_path, {"actions": {"u": {"min": 0, "max": 2}}}, model))

    def left(u):
        return env.info(env.rollout(u * np.ones((3, 1)))[0])["fidelity"]

    found = jax.value_and_grad(left)(0.7)
    np.testing.assert_allclose(found, [np.exp(-0.7), -np.exp(-0.7)], rtol=0, atol=1e-9)


def test_dynamiqs_is_stopped_at_a_narrow_pulse_and_has_forward_derivatives(tmp_path):
    drive = GAUSSIAN.format(centre=0.537, width=1e-4)
    task = qubit(tmp_path, {"horizon": 2}, {"hamiltonian": f"u * {drive} * q.x / 2"})
    env = qenvs.make(task, method=dq.method.Tsit5(rtol=1e-10, atol=1e-10))
    found = jax.jvp(lambda u: turned(env, u), [np.array([0.7])], [np.ones(1)])
    np.testing.assert_allclose(found, [0.7, 1], rtol=0, atol=1e-7)


def test_the_propagator_property_meets_a_narrow_pulse(tmp_path, monkeypatch):
    drive = GAUSSIAN.format(centre=0.537, width=1e-4)
    task = qubit(tmp_path, {"horizon": 2}, {"hamiltonian": f"({drive} + u) * q.x / 2"})
    blind = qenvs.make(qubit(tmp_path, {"horizon": 2}))
    example = {"arguments": {}, "pulse": [[1.0]], "step": 0}
    subject = testing.Subject(task)
    assert testing.replay(subject, "propagator", example).status == "passed"
    # A propagator that steps over the pulse gives the states of the task without it.
    monkeypatch.setattr(subject.bench({}), "play", testing.Subject(blind).bench({}).play)
    assert "after step 2 is off" in testing.replay(subject, "propagator", example).message


@pytest.mark.parametrize(
    ("drive", "cause"),
    [
        ("1 / (t - 0.537)", r"not finite at t = 0\.537,"),
        ("tan(2 * t)", r"not finite at t = 0\.785398"),
        (GAUSSIAN.format(centre=0.537, width=1e-14), r"float64 can resolve t at t = 0\.537"),
        ("1e9 * (2 + cos(t))", "Shorten dt"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, drive, cause):
    file = qubit_file(tmp_path, model={"hamiltonian": f"({drive}) * q.x + u * q.z"})
    with pytest.raises(qenvs_gen.SpecError, match=cause):
        qenvs_gen.load(file)
