"""Monitored steps against the Lindblad equation and the record's exact moments."""

import math
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from qenvs.algebra import matrices, scalars
from qenvs.algebra.deferred import TIME, Symbol
from qenvs.algebra.evaluation import evaluate
from qenvs.algebra.systems import Levels, Space
from qenvs.definition.physics import Dissipator, MonitoredDissipator, Physics, control, time
from qenvs.numerics.kernels import constant
from qenvs.solver.plan import Plan

U, u, t = Symbol("control", "u"), control("u"), time()
QUBIT, CAVITY = Space.of(q=Levels(2)), Space.of(c=Levels(5))
q, c = QUBIT["q"], CAVITY["c"]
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

    start = physics.start.matrix.toarray()
    states = np.zeros((1 + count + count**2, side, side), complex)
    states[0] = start @ start.conj().T if start.shape[1] == 1 else start
    for step in range(len(pulse)):
        span = (step * case.dt + 1e-12, (step + 1) * case.dt - 1e-12)
        options = {"rtol": 1e-9, "atol": 1e-11, "max_step": case.dt / 100, "args": (step,)}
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
    "populations": Case(
        c.n, [counting(c.a, 1, 0.8), Dissipator(c.adag, 0.3)], CAVITY.ket(3), CAVITY
    ),
    "narrow pulse": Case(80 * BUMP * q.x + u * scalars.cos(9 * t) * q.y, [homodyne(q.z)]),
    "unbounded": Case(3 * u * q.x, [counting(q.a, 1 + u * u)], limits=(-math.inf, math.inf)),
    "unbounded in time": Case(
        3 * u * scalars.cos(4 * t) * q.x, [homodyne(q.z)], limits=(-math.inf, math.inf)
    ),
    "opaque": Case(q.z, [homodyne(matrices.expm(1j * u * q.y) * q.a, 1, 0.8)]),
}
CASES = COMMUTING | GENERAL


@pytest.mark.parametrize("name", CASES)
def test_means_and_record(name):
    assert_right(CASES[name], 4096, 2e-4 if name in COMMUTING else 2e-3)
