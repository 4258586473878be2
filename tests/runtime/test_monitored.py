"""Monitored steps against the Lindblad equation and the record's exact moments."""

import math
from dataclasses import dataclass, field, replace

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from qenvs import language
from qenvs.definition.claims import Claim
from qenvs.definition.physics import Dissipator, MonitoredDissipator, Physics, control, time
from qenvs.engines.amplitudes.generator import depends_on_time
from qenvs.engines.amplitudes.monitored import linear, variates
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble, StepInputs
from qenvs.engines.amplitudes.plan import Plan
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.numerics.kernels import constant
from qenvs.operators import matrices, scalars
from qenvs.operators.systems import Levels, Space

U, u, t = Symbol("control", "u"), control("u"), time()
QUBIT, CAVITY = Space.of(q=Levels(2)), Space.of(c=Levels(5))
READ, BRIGHT = Space.of(s=Levels(2), r=Levels(5)), Space.of(b=Levels(24))
q, c, s, r, b = QUBIT["q"], CAVITY["c"], READ["s"], READ["r"], BRIGHT["b"]
SPREAD = (CAVITY.ket(1) + 1j * CAVITY.ket(3) + CAVITY.ket(4)) / math.sqrt(3)
TILTED = math.cos(1.1) * QUBIT.ket(0) + np.exp(0.4j) * math.sin(1.1) * QUBIT.ket(1)
MIXED = 0.7 * TILTED * TILTED.dag() + 0.15


def homodyne(operator, rate=1.0, efficiency=1, name="y"):
    return MonitoredDissipator(
        operator=operator, rate=rate, monitor="homodyne", name=name, efficiency=efficiency
    )


def counting(operator, rate=1.0, efficiency=1, name="n"):
    return replace(homodyne(operator, rate, efficiency, name), monitor="counting")


@dataclass(frozen=True)
class Case:
    hamiltonian: object
    dissipators: list
    start: object = TILTED
    space: Space = QUBIT
    dt: float = 0.5
    pulse: tuple = (0.8, -0.5)
    limits: tuple = (-1.0, 1.0)
    options: dict = field(default_factory=dict)

    @property
    def physics(self):
        return Physics(
            space=self.space,
            controls=["u"],
            hamiltonian=self.hamiltonian,
            dissipators=self.dissipators,
            initial_state=self.start,
        )

    def plan(self):
        ranges = {U: self.limits, TIME: (0, self.dt * len(self.pulse))}
        return Plan(
            self.physics, dt=self.dt, horizon=len(self.pulse), ranges=ranges, **self.options
        )


def episode(plan, pulse, key):
    """The last density matrix, the record (step, monitor) and the score."""

    def step(x, inputs):
        index, value = inputs
        bindings = {U: value, TIME: constant(index) * plan.dt}
        x, signals, score = plan.watch(x, bindings, index, jax.random.fold_in(key, index))
        return x, (jnp.stack([signals[m.name] for m in plan.physics.monitors]), score)

    x, (record, scores) = jax.lax.scan(step, plan.initial({}), (jnp.arange(len(pulse)), pulse))
    state = plan.layout.dense(x)
    return (state @ state.conj().T if state.shape[1] == 1 else state), record, scores.sum()


def statistics(state, record):
    """What the contract fixes the mean of."""
    flat = record.ravel()
    return jnp.concatenate(
        [state.real.ravel(), state.imag.ravel(), flat, jnp.outer(flat, flat).ravel()]
    )


def exact(case, pulse=None):
    """The means of `statistics`, from the tilted generator's first two derivatives."""
    physics, pulse = case.physics, case.pulse if pulse is None else pulse
    side, monitors = case.space.size, physics.monitors
    count = len(pulse) * len(monitors)

    def slope(now, flat, step):
        states, bindings = flat.reshape(-1, side, side), {U: pulse[step], TIME: now}

        def value(operator, rate=1.0):
            root = math.sqrt(evaluate([rate], bindings)[0])
            return root * case.space.operator(operator).at(bindings).toarray()

        half = -1j * value(physics.hamiltonian) @ states
        for jump in (value(*each) for each in physics.dissipators):
            half += (jump @ states @ jump.conj().T - jump.conj().T @ jump @ states) / 2
        change = half + half.conj().swapaxes(1, 2)
        second = change[1 + count :].reshape(count, count, side, side)
        for k, monitor in enumerate(monitors, step * len(monitors)):
            a, lower = (
                value(monitor.operator, monitor.rate * monitor.efficiency),
                states[: 1 + count],
            )
            is_counting = monitor.monitor == "counting"
            read = a @ lower @ a.conj().T if is_counting else a @ lower + lower @ a.conj().T
            change[1 + k] += read[0]
            second[k] += read[1:]
            second[:, k] += read[1:]
            second[k, k] += read[0] if is_counting else states[0]
        return change.ravel()

    longest = case.dt / 100 if depends_on_time(physics) else case.dt
    start = physics.start.matrix.toarray()
    states = np.zeros((1 + count + count**2, side, side), complex)
    states[0] = start @ start.conj().T if start.shape[1] == 1 else start
    for step in range(len(pulse)):
        span = (step * case.dt + 1e-12, (step + 1) * case.dt - 1e-12)
        options = {"rtol": 1e-9, "atol": 1e-11, "max_step": longest, "args": (step,)}
        states = solve_ivp(slope, span, states.ravel(), **options).y[:, -1].reshape(states.shape)
    moments = np.trace(states[1:], axis1=1, axis2=2).real
    return np.concatenate([states[0].real.ravel(), states[0].imag.ravel(), moments])


def sampled(function, episodes):
    keys = jax.random.split(jax.random.key(0), episodes)
    return jax.tree.map(
        np.asarray, jax.jit(lambda k: jax.lax.map(function, k, batch_size=2048))(keys)
    )


def assert_mean(samples, wanted, slack):
    samples = samples.astype(float)
    allowed = slack * np.maximum(1, abs(wanted)) + 4.5 * samples.std(axis=0) / len(samples) ** 0.5
    assert (abs(samples.mean(axis=0) - wanted) / allowed).max() <= 1


def assert_right(case, episodes, slack=2e-3, rounding=1e-11):
    plan = case.plan()

    def play(key):
        state, record, _ = episode(plan, constant(case.pulse), key)
        return state, statistics(state, record)

    states, samples = sampled(play, episodes)
    assert_mean(samples, exact(case), slack)
    np.testing.assert_allclose(np.trace(states, axis1=1, axis2=2), 1, atol=rounding)
    assert np.linalg.eigvalsh(states).min() > -rounding


def readout(*monitors):
    """A qubit that shifts the frequency of a driven cavity, whose light is watched."""
    hamiltonian = u / 2 * s.x + 1.5 * s.z * r.n + u * (r.a + r.adag)
    return Case(hamiltonian, list(monitors), READ.ket(0, 0), READ, 0.7, (2.5, -1.0), (-2.5, 2.5))


BUMP = scalars.exp(-(((t - 0.31) / 0.01) ** 2))
COMMUTING = {
    "strong": Case(u * q.z, [homodyne(q.z, 9, 0.6), Dissipator(q.z, 0.1)], dt=0.3),
    "phase": Case(0, [homodyne(scalars.exp(1j * u) * q.x + 0.3j)]),
    "displaced": Case(0, [counting(0.5 * q.z + 3 * u)], MIXED),
    "many clicks": Case(q.y, [counting(0.4j * q.y + u, 200)]),
    "varying rate": Case(0, [homodyne(q.z, 30 * BUMP + (t > 0.5)), counting(q.z + 1, t)]),
    "silent": Case(q.x, [homodyne(q.z, 0), counting(q.a, 1, 0), homodyne(q.a, 1, 0, "z")]),
}
GENERAL = {
    "fluorescence": Case(3 * u * q.y, [homodyne(q.a, 2, 0.5)]),
    "short steps": Case(0, [homodyne(q.a, 1, 0.5)], dt=0.05),
    "antibunching": Case(4 * u * q.x + q.z, [counting(q.a, 2)], dt=2.0),
    "zeno": Case(2 * u * q.x, [homodyne(q.z, 6)]),
    "three monitors": Case(
        u * q.y,
        [homodyne(q.z), homodyne(q.x, 2, 0.7, "z"), counting(q.a + u), Dissipator(q.adag, 0.3)],
        MIXED,
    ),
    "cavity": Case(u * (c.a + c.adag) + c.n**2 / 2, [homodyne(1j * c.a)], CAVITY.ket(2), CAVITY),
    "readout": readout(homodyne(r.a, 2, 0.4), homodyne(-1j * r.a, 2, 0.4, "z")),
    "counted readout": readout(counting(r.a, 4, 0.8)),
    "shared light": Case(
        0,
        [homodyne(c.a, 0.4), counting(u * c.a, 0.3), homodyne((1 + 1j) * c.a, 0.1, 1, "z")],
        SPREAD,
        CAVITY,
    ),
    "decay beside z": Case(0, [homodyne(q.a), counting(q.a), homodyne(q.z, 1, 1, "z")]),
    "varying decay": Case(0, [homodyne(q.a, 1 + language.cos(9 * t))]),
    "bright": Case(u * (b.a + b.adag), [homodyne(b.a, 2)], BRIGHT.ket(20), BRIGHT, 0.2, (0.8,)),
    "transmon and qubit": Case(u * (r.a + r.adag), [counting(r.a + s.a)], READ.ket(1, 1), READ),
    "populations": Case(
        c.n, [counting(c.a, 1, 0.8), Dissipator(c.adag, 0.3)], CAVITY.ket(3), CAVITY
    ),
    "narrow pulse": Case(80 * BUMP * q.x + u * language.cos(9 * t) * q.y, [homodyne(q.z)]),
    "unbounded": Case(3 * u * q.x, [counting(q.a, 1 + u * u)], limits=(-math.inf, math.inf)),
    "unbounded in time": Case(
        3 * u * language.cos(4 * t) * q.x, [homodyne(q.z)], limits=(-math.inf, math.inf)
    ),
    "opaque": Case(q.z, [homodyne(matrices.expm(1j * u * q.y) * q.a, 1, 0.8)]),
}
CASES = COMMUTING | GENERAL
QUICK = {"strong", "displaced", "silent", "fluorescence", "antibunching", "unbounded"}
QUICK |= {"shared light"}
slow = pytest.mark.slow


def marked(names, quick):
    return [pytest.param(name, marks=() if name in quick else slow) for name in names]


@pytest.mark.parametrize("name", sorted(QUICK))
def test_means_and_record(name):
    assert_right(CASES[name], 4096, 2e-4 if name in COMMUTING else 2e-3)


@slow
@pytest.mark.parametrize("name", CASES)
def test_means_and_record_closely(name, optimised):
    assert_right(CASES[name], 2**16, 2e-4 if name in COMMUTING else 2e-3)


@pytest.mark.parametrize(
    "name", marked([*COMMUTING, "zeno", "three monitors", "readout", "bright"], {"phase"})
)
def test_single_precision(name, float32):
    assert_right(CASES[name], 4096, rounding=1e-4)


def mean_of_a_reading(case, patch):
    """By quadrature over its two normal numbers, and a sum over the outcomes that it picks from."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(24)
    grid = np.meshgrid(np.arange(24), np.arange(32), [-1.0, 1.0])
    node, outcome, spare = (each.reshape(1, -1) for each in grid)
    plan = case.plan()
    (detector,), frame = plan.method().model.detectors, plan.method().model.frame

    @jax.jit
    def read():
        chances = [masses[node]]

        def picked(weights, _):
            assert len(weights) <= 32
            chances.append(jnp.pad(weights[:, 0], (0, 32))[outcome])
            return constant(np.arange(len(weights))[:, None] == outcome)

        patch.setattr(linear, "picked", picked)
        patch.setattr(variates, "picked", picked)
        ensemble = Ensemble(lambda _: StepInputs({U: case.pulse[0]}, 0, None), [], 1)
        drawn = [variates.Variates(None, None, normal) for normal in (nodes[node], spare)]
        start = frame.matrix(jnp.tile(plan.initial({}), node.size))
        matrix, signal, _ = detector.read(start, ensemble, constant(case.dt), drawn.__getitem__)
        signal = signal if detector.monitor.is_counting else signal * case.dt**0.5
        x = frame.coordinates(frame.normalised(matrix))
        states = jax.vmap(plan.layout.dense, 2)(x[:, None])
        states = states @ states.conj().mT if frame.is_ket else states
        return math.prod(chances)[0], jax.vmap(statistics)(states, signal.T)

    weights, samples = map(np.asarray, read())
    return np.average(samples[weights > 0], axis=0, weights=weights[weights > 0])


@pytest.mark.parametrize("monitor", [homodyne, counting])
@pytest.mark.parametrize("start", [SPREAD, 0.7 * SPREAD * SPREAD.dag() + 0.06], ids=["ket", "rho"])
def test_a_reading_has_an_error_of_third_order(monitor, start, monkeypatch):
    case = Case(0, [monitor((c.a + 0.3j * c.adag + u) / 3)], start, CAVITY, 0.02, (0.8,))
    found = mean_of_a_reading(case, monkeypatch)
    np.testing.assert_allclose(found, exact(case), atol=case.dt**3 / 3, rtol=0)


LINEAR = {
    "cavity": (np.exp(0.7j) * c.a, SPREAD, CAVITY),
    "mixed and controlled": (u * c.a, 0.7 * SPREAD * SPREAD.dag() + 0.06, CAVITY),
    "in another basis": ((q.z + 1j * q.y) / 2, TILTED, QUBIT),
    "entangled": (r.a, (READ.ket(0, 1) + READ.ket(0, 2) + READ.ket(1, 4)) / 3**0.5, READ),
}


@pytest.mark.parametrize("monitor", [homodyne, counting])
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_monitor_is_read_exactly(monitor, name, monkeypatch):
    operator, start, space = LINEAR[name]
    case = Case(0, [monitor(operator)], start, space, 0.45, (-0.8,))
    assert "once in a step" in case.plan().describe() and "closed form" in case.plan().describe()
    np.testing.assert_allclose(mean_of_a_reading(case, monkeypatch), exact(case), atol=1e-7, rtol=0)


GRADIENTS = {
    "weak": Case(u * q.x, [homodyne(q.z, 0.6 + u * u / 2)]),
    "across a gap": Case(0, [homodyne(q.z * (3 + u) + 1j * u * q.z, 1, 0.9)]),
    "strong and driven": Case(u * q.x / 4, [homodyne(q.z, 8)]),
    "displaced": COMMUTING["displaced"],
    "nulled": Case(0, [counting(q.z + u)], pulse=(1.0, -1.0)),
    "complex clicks": Case(0, [counting(1j * q.y + u, 2 + u)]),
    "clicks": Case(2 * u * q.x, [counting(q.a, 1 + u / 2)]),
    "vanishing rate": Case(q.x * u, [counting(q.a, u * u)], pulse=(0.0, 0.9)),
    "efficiency": Case(q.y, [homodyne(q.a, 1, 0.5 + 0.4 * u)]),
    "shared light": GENERAL["shared light"],
    "vanishing coupling": Case(0, [homodyne(u * c.a)], SPREAD, CAVITY, pulse=(0.0, 0.9)),
    "displaced decay": Case(u * q.x, [homodyne(q.a + u * q.z / 2, 1, 0.7)]),
    "unbounded": GENERAL["unbounded"],
}


@pytest.mark.parametrize("name", marked(GRADIENTS, {"weak", "nulled"}))
def test_gradients_are_unbiased(name):
    case = GRADIENTS[name]
    plan, pulse = case.plan(), np.array(case.pulse)
    mix = np.random.default_rng(0).normal(size=(3, len(baseline := exact(case))))

    def surrogate(pulse, key):
        state, record, score = episode(plan, pulse, key)
        values = mix @ (statistics(state, record) - baseline)
        return values + jax.lax.stop_gradient(values) * score

    slopes = sampled(lambda key: jax.jacrev(surrogate)(pulse, key), 8192)
    shifts = 1e-3 * np.eye(len(pulse))
    wanted = [mix @ (exact(case, pulse + h) - exact(case, pulse - h)) / 2e-3 for h in shifts]
    assert_mean(slopes, np.transpose(wanted), 4e-3)


@pytest.mark.parametrize("gap", [1.0, 12.0])
def test_a_mixture_has_the_exact_gradient(gap):
    """By quadrature, whether the draw moves with the weights or is scored."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(60)

    def parts(theta):
        return jnp.stack([theta, 1 - theta]), jnp.stack([theta**2, gap])

    def surrogate(theta, chosen, normal):
        value, score = variates.mixture(*parts(theta), chosen, normal)
        return (value**2 + jax.lax.stop_gradient(value**2) * score)[0]

    slope = jax.jit(jax.vmap(jax.grad(surrogate), (None, None, 0)))
    found = [masses @ slope(0.3, chosen, nodes) / masses.sum() for chosen in np.eye(2)]
    assert np.dot([0.3, 0.7], found) == pytest.approx(5 * 0.3**4 - gap**2, rel=1e-8)


def oscillator(levels, pulse):
    space = Space.of(mode=Levels(levels))
    mode = space["mode"]
    x = (mode.a + mode.adag) / math.sqrt(2)
    hamiltonian, watched = math.pi * mode.n - u * x, [homodyne(x, math.pi / 2)]
    return Case(hamiltonian, watched, space.ket(0), space, 1 / 18, pulse, (-50, 50))


def test_an_episode_does_not_depend_on_its_batch():
    """One of these reaches the cutoff, where it needs finer panels."""
    plan = oscillator(14, (0, 0, 0)).plan()
    assert "if the state needs it" in plan.describe()
    pulses, key = np.array([[1.0, -2, 1], [50, 50, 50]]), jax.random.key(1)
    play = jax.jit(lambda pulse: episode(plan, pulse, key)[0])
    np.testing.assert_allclose(jax.vmap(play)(pulses), list(map(play, pulses)), atol=1e-11)


def test_a_normal_number_does_not_depend_on_how_it_is_compiled(optimised):
    """Fused multiply-adds round differently, which single precision would show in the signal."""
    keys = jax.random.split(jax.random.key(0), 1000)
    lowered = jax.jit(jax.vmap(lambda key: variates.variates(key, 0).normal)).lower(keys)
    plain, fused = (lowered.compile({"xla_backend_optimization_level": k})(keys) for k in (0, 3))
    np.testing.assert_allclose(plain, fused, atol=1e-13, rtol=0)


@slow
@pytest.mark.parametrize("dt", [1 / 18, 1 / 6])
def test_an_oscillator_that_is_pushed_to_its_cutoff(dt, optimised):
    assert_right(replace(oscillator(14, (50, 50, -20)), dt=dt), 2**13)


def arrival(watched, dt):
    """An excitation starts six sites away from the watched one, and gets there within a step."""
    space = Space.of(site=Levels(7))
    site = space["site"]
    hops = sum(site.op(k, k + 1) + site.op(k + 1, k) for k in range(6))
    monitor = watched(site.proj(6))
    return Case(hops + u * site.proj(0), [monitor], space.ket(0), space, dt, (0.0,))


@pytest.mark.parametrize(
    "case",
    [
        arrival(lambda last: homodyne(1 - 2 * last, 2), 4.5),
        arrival(lambda last: counting(last, 8, 0.7), 4.5),
    ],
    ids=["homodyne", "counting"],
)
def test_a_state_that_arrives_within_a_step_is_measured(case):
    assert_right(case, 1024)


def test_tolerance_sets_the_panels():
    def panels(tolerance):
        return replace(GENERAL["zeno"], options={"tolerance": tolerance}).plan().method().panels

    assert panels(None) == panels(2e-3)
    assert panels(2e-5) == pytest.approx(10 * panels(None), rel=0.1)


def test_a_switch_between_steps_costs_nothing():
    assert Case(0, [homodyne(q.z, 1 + (t > 0.5))]).plan().method().panels == 1


def test_a_rule_is_guarded_inside_a_step():
    rule = Claim(0.2 - t, 1.0, 0.0, "Too late.")
    plan = Case(0, [homodyne(q.z, 1 + t)], options={"claims": [rule]}).plan()
    with pytest.raises(Exception, match="Too late"):
        jax.block_until_ready(episode(plan, np.zeros(1), jax.random.key(0)))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (replace(GENERAL["zeno"], options={"solver": dq.method.Tsit5()}), "Use tolerance="),
        (replace(GENERAL["zeno"], options={"tolerance": 0.0}), "between 0 and 1"),
        (replace(GENERAL["zeno"], dt=1e5), "panels.*the limit is 20,000"),
        (Case(0, [homodyne(q.z, 1e7 * (scalars.abs(t - 0.3) < 1e-7))]), "too sharply"),
        (Case(0, [homodyne(q.z, scalars.exp(u * t))], limits=(0, math.inf)), "needs a bound"),
    ],
)
def test_refusals(case, message):
    with pytest.raises(ValueError, match=message):
        case.plan()
