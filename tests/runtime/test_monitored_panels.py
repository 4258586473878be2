"""A monitored step has enough panels: its mean, worked out without sampling, is Lindblad's."""

import math

import numpy as np
import pytest
from scipy.linalg import expm

from qenvs.definition.physics import Dissipator
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble, StepInputs
from qenvs.engines.amplitudes.monitored.estimate import worst_errors
from qenvs.engines.amplitudes.monitored.tiers import Tiered
from qenvs.expressions.evaluation import evaluate
from qenvs.operators.systems import Levels, Space
from tests.runtime.test_monitored import Case, U, counting, homodyne, oscillator, q, u


def turning(matrix):
    one = np.eye(len(matrix))
    return np.kron(matrix, one) - np.kron(one, matrix.T)


def dissipating(jump):
    one, number = np.eye(len(jump)), jump.conj().T @ jump
    return np.kron(jump, jump.conj()) - (np.kron(number, one) + np.kron(one, number.T)) / 2


def largest_error(case):
    """The trace distance in an episode of a splitting with the plan's panels and exact readings."""
    method, physics = case.plan().method(), case.physics
    panels = getattr(method, "panels", 0)
    panels = method.blocks * method.fine.panels if isinstance(method, Tiered) else panels

    def steps(value):
        def matrix(operator):
            return case.space.operator(operator).at({U: value}).toarray()

        drift, watched = -1j * turning(matrix(physics.hamiltonian)), 0
        for each in physics.dissipators:
            whole = evaluate([each.rate], {})[0] * dissipating(matrix(each.operator))
            seen = getattr(each, "efficiency", 0)
            drift, watched = drift + (1 - seen) * whole, watched + seen * whole
        h = case.dt / 2 / max(panels, 1)
        half, end = expm(h * drift), expm(h / 3 * watched)
        panel = end @ half @ expm(4 * h / 3 * watched) @ half @ end
        midpoint = half @ expm(2 * h * watched) @ half
        split = np.linalg.matrix_power(panel, panels) if panels else midpoint
        return np.stack([split, expm(case.dt * (drift + watched))])

    maps, side = {value: steps(value) for value in set(case.pulse)}, case.space.size
    start = (physics.start * physics.start.dag()).matrix.toarray().reshape(-1, 1)
    states, errors = np.stack([start, start]), []
    for value in case.pulse:
        states = maps[value] @ states
        errors.append(np.linalg.norm((states[0] - states[1]).reshape(side, side), "nuc") / 2)
    return max(errors)


def random_case(seed):
    """Rates, frequencies and steps over three decades, also with controls inside their limits."""
    random, space = np.random.default_rng(seed), Space.of(site=Levels(5))
    site = space["site"]

    def size(low, high):
        return float(10 ** random.uniform(low, high))

    def one_of(*options):
        return options[random.integers(len(options))]

    hops = sum(size(-0.5, 0.5) * (site.op(k, k + 1) + site.op(k + 1, k)) for k in range(4))
    kerr = size(-1, 1.5) * site.n + one_of(0, size(-1, 1)) * site.n**2
    quadrature, last = site.a + site.adag, site.proj(4)
    hamiltonian = one_of(hops + size(-1, 1.5) * u * last, kerr + size(-1.5, 1) * u * quadrature)
    operators = [site.a, site.n, quadrature, last, site.op(0, 4)]
    offset = one_of(0, 0, size(-0.5, 1), 1j * size(-0.5, 1))
    monitor = one_of(homodyne, counting)(one_of(*operators) + offset, size(-2.5, 0), one_of(1, 0.4))
    unseen = one_of([], [Dissipator(one_of(*operators), size(-2, 1))])
    pulse = tuple(random.choice([1, *random.uniform(-1, 1, 2)], one_of(1, 5, 40)).tolist())
    return Case(hamiltonian, [monitor, *unseen], space.ket(0), space, size(-1.7, 0.8), pulse)


@pytest.mark.parametrize("first", [0, 20])
def test_random_models_meet_the_tolerance(first):
    assert max(largest_error(random_case(seed)) for seed in range(first, first + 20)) <= 2e-3


@pytest.mark.parametrize(("rate", "drive"), [(1, 3), (8, 10), (16, 20)])
def test_the_record_of_a_driven_decay_meets_the_tolerance(rate, drive):
    """In a long step the mean current's error outgrows the noise, which sets the scale."""
    case = Case(drive * q.y, [homodyne(q.a, rate)], dt=2.0, pulse=(0.0,))
    panels, jump = case.plan().method().panels, math.sqrt(rate) * np.eye(2, k=1)
    # The generator with a source term for the current, to second order in that term.
    order, current = np.eye(3, k=-1), np.kron(jump, np.eye(2)) + np.kron(np.eye(2), jump)
    unseen = np.kron(np.eye(3), -1j * turning(drive * np.array([[0, -1j], [1j, 0]])))
    watched = np.kron(np.eye(3), dissipating(jump)) + np.kron(order, current)
    watched += np.kron(order @ order, np.eye(4)) / 2
    h = case.dt / 2 / panels
    half, end = expm(h * unseen), expm(h / 3 * watched)
    split = np.linalg.matrix_power(end @ half @ expm(4 * h / 3 * watched) @ half @ end, panels)
    found, wanted = (
        each[:, 0].real.reshape(3, 4) @ np.eye(2).ravel() * [1, 1, 2]
        for each in (split, expm(case.dt * (unseen + watched)))
    )
    assert (abs(found - wanted) <= 2e-3 * wanted[2] ** np.array([0, 0.5, 1])).all()


def test_the_turn_by_an_operators_offset_is_followed():
    """The offset is a Hamiltonian of 6 z, so a small relative error grows to a large angle."""
    case = Case(q.y, [homodyne(q.z + 600j, 0.01)], dt=2.0, pulse=(0.0,) * 10)
    assert largest_error(case) <= 2e-3


@pytest.mark.parametrize("force", [0.0, -9.0, 50.0])
def test_one_panel_is_taken_only_if_it_serves_every_state_on_the_way(force):
    plan = oscillator(20, (0,)).plan()
    method, levels = plan.method(), np.arange(20)
    errors = worst_errors(method.model).of_simpson(plan.dt, method.blocks) / 2e-3
    x = np.diag(np.sqrt(levels[1:] / 2), 1) + np.diag(np.sqrt(levels[1:] / 2), -1)
    generator = -1j * turning(np.pi * np.diag(levels) - force * x) + math.pi / 2 * dissipating(x)
    moved, diagonal = expm(method.coarse.dt / 4 * generator), 21 * levels
    states, worst = np.eye(20**2)[:, diagonal], errors
    for _ in range(4):
        states = moved @ states
        worst = np.maximum(worst, errors @ states[diagonal].real)
    ensemble = Ensemble(lambda _: StepInputs({U: force}, 0, None), [], 1)
    holds = np.asarray(method.bound.holds(np.eye(20), ensemble))[0]
    assert holds[0] and worst[~holds].max() > 1 >= worst[holds].max()
