"""The physics of an episode."""

import functools
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.definition.stages import STEP_INDEX
from qenvs.definition.targets import BatteryTarget
from qenvs.engines.amplitudes.generator import depends_on_time
from qenvs.envs.chance import is_random
from qenvs.envs.loop import run_steps
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.operators.spectra import block_eigh
from qenvs.testing import needs, reference, staged_setups, strategies
from qenvs.testing.dense.step import DenseStep
from qenvs.testing.noisy_setups import a_pulse
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, assert_close, at

TOLERANCE = 1e-9
_MOST_WORK = 3e10  # multiply-adds of one step by dynamiqs
_WINDOW = 2  # steps that dynamiqs follows


def _pulse_and_step(tested: TaskUnderTest, *_: Any) -> dict[str, st.SearchStrategy]:
    drawn = a_pulse(tested) | {"step": st.integers(0, tested.steps - 1)}
    return drawn | ({"seed": strategies.seeds()} if is_random(tested.env) else {})


def _pulse_and_seed(tested: TaskUnderTest, *_: Any) -> dict[str, st.SearchStrategy]:
    return a_pulse(tested) | {"seed": strategies.seeds()}


def _dry_run(tested: TaskUnderTest, step: DenseStep, state: np.ndarray) -> None:
    step.followed(state, None)


_walkable = staged_setups.affordable("the dense reference would take too long", _dry_run)


def _effort(tested: TaskUnderTest) -> float:
    """The dense reference works out a time-dependent operator in Python, at every stop."""
    is_slow = tested.task.step is not None and depends_on_time(tested.task.physics)
    return 1 / 3 if is_slow else 1.0


def _within_reach(tested: TaskUnderTest) -> str | None:
    if tested.task.model.monitors:
        return "a monitored state depends on its whole signal; `mean-state` tests it"
    return _within_reach_of_dynamiqs(tested) if tested.task.step is None else _walkable(tested)


def _within_reach_of_dynamiqs(tested: TaskUnderTest) -> str | None:
    physics, size = tested.task.physics, tested.space.size
    angle = staged_setups.turning(tested)
    product = size**3 * 2 * (1 + len(physics.jumps)) if tested.is_open else size**2
    is_slow = 50 * (1 + angle) * (4 * product + 10_000) > _MOST_WORK or angle > 2_000
    return "dynamiqs would take too long on the whole space" if is_slow else None


@holds("conserved", _pulse_and_step, needs=[needs.a_dense_state])
def conserved(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int = 0) -> None:
    """A state stays normalised, Hermitian and positive. A map stays unitary, or completely
    positive and trace-preserving."""
    observations, form = (
        tested.play(pulse, seed).outcomes.observation,
        tested.episode.engine.storage.form,
    )
    for value in map(tested.dense, observations[[step, -1]]):
        size = tested.space.size
        if form in ("ket", "propagator"):
            products = value.conj().T @ value
            assert_close(products, np.eye(len(products)), TOLERANCE, f"The {form}'s norm")
            continue
        if form == "superoperator":
            blocks = value.reshape((size,) * 4)
            assert_close(np.trace(blocks), np.eye(size), TOLERANCE, "The trace after the map")
            value = blocks.transpose(1, 3, 0, 2).reshape(value.shape) / size  # Choi's state
        assert_close(np.trace(value), 1, TOLERANCE, "The trace")
        assert_close(value, value.conj().T, TOLERANCE, "Hermiticity")
        lowest = np.linalg.eigvalsh(value)[0]
        if not lowest >= -TOLERANCE:
            raise AssertionError(f"The {form} is not positive: an eigenvalue is {lowest:.3g}.")


@holds("quantities", _pulse_and_step, needs=[needs.a_dense_state])
def quantities(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int = 0) -> None:
    """Fidelity, leakage and purity lie in [0, 1], and ergotropy between 0 and the energy above the
    ground. Each observable in `info` is Tr[O ρ]."""
    (states, outcomes), target = tested.play(pulse, seed), tested.task.target
    drawn = tested.drawn(at(states, 0))
    info, ceilings = outcomes.info, dict.fromkeys(("fidelity", "leakage", "purity"), 1.0)
    if isinstance(target, BatteryTarget):
        energy = target.placed(tested.space)
        label = ("ground", None if energy.is_constant else seed)
        ground = tested.once(label, lambda: block_eigh(energy.at(drawn))[0].min())
        ceilings["ergotropy"] = info["energy"] - ground
    for name in ceilings.keys() & set(target.quantities):
        slack = TOLERANCE * max(1.0, np.max(ceilings[name]))
        inside = (info[name] >= -slack) & (info[name] <= ceilings[name] + slack)
        if not inside.all():
            raise AssertionError(f"{name} is {info[name][~inside][0]:.12g}, outside its range.")
    state = tested.dense(outcomes.observation[step + 1])
    if tested.episode.engine.is_map:
        state = reference.mapped(state, tested.task.physics.start.at(drawn).toarray())
    for name, operator in tested.task.reported_observables.items():
        whole = tested.once(("whole", name), functools.partial(tested.space.operator, operator))
        matrix = whole.at(drawn)
        expected, scale = reference.expectation(matrix, state), abs(matrix).max()
        assert_close(info[name][step + 1], expected, TOLERANCE * scale, f"info[{name!r}]")


@holds("gains", a_pulse, needs=[needs.a_dense_state])
def gains(tested: TaskUnderTest, pulse: Pulse) -> None:
    """The rewards add up to the final value less the initial one, plus the step and final terms."""
    (states, outcomes), task = tested.play(pulse), tested.task
    last = int(states.step[-1])
    applied = np.pad(reference.amplitudes(task, tested.actions(pulse))[:last], ((1, 0), (0, 0)))
    bindings = {Symbol("measured", name): v[: last + 1] for name, v in outcomes.info.items()}
    bindings |= {Symbol("before", key.name): np.roll(v, 1) for key, v in bindings.items()}
    read = tested.env.outcomes(at(states, slice(last + 1)))
    bindings |= {Symbol("outcome", name): value for name, value in read.items()}
    times = np.arange(last + 1) * task.dt if task.step is None else states.t[: last + 1]
    bindings |= {TIME: times, STEP_INDEX: np.maximum(np.arange(last + 1) - 1.0, 0)}
    bindings |= reference.controls(task.model, applied.T)
    bindings |= reference.controls(task.model, np.roll(applied, 1, axis=0).T, "previous")
    bindings |= tested.drawn(at(states, 0))
    parts = evaluate([task.reward.gain, task.reward.step, task.reward.final], bindings)
    gain, each_step, final = (np.broadcast_to(np.real(part), last + 1) for part in parts)
    expected = gain[-1] - gain[0] + each_step[1:].sum() + (final[-1] if outcomes.done[-1] else 0)
    scale = max(1.0, float(abs(gain).max()), float(abs(outcomes.reward).sum()))
    assert_close(outcomes.reward.sum(), expected, TOLERANCE * scale, "The return")


@holds(
    "propagator",
    _pulse_and_step,
    needs=[needs.a_dense_state, needs.dense_operators, _within_reach],
    effort=_effort,
)
@staged_setups.within_bounds
def propagator(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int = 0) -> None:
    """The propagator agrees with dynamiqs on the whole space. Stages agree with dense matrices,
    given their outcomes, and so do the time and the log-probability."""
    (states, outcomes), task = tested.play(pulse, seed), tested.episode.drawn
    is_map = tested.episode.engine.is_map
    start = reference.random_ket(tested.space.size, step) if is_map else None

    def ours(index: int) -> np.ndarray:
        value = tested.dense(outcomes.observation[index])
        return value if start is None else reference.mapped(value, start)

    first = task.physics.start.at(tested.drawn(at(states, 0))).toarray() if start is None else start
    first = reference.density(first) if ours(0).shape != first.shape else first
    assert_close(ours(0), first, TOLERANCE, "The initial state")
    state, applied = ours(step), reference.amplitudes(task, tested.actions(pulse))
    for index in range(step, min(step + _WINDOW, int(states.step[-1]))):
        if task.step is not None:
            before, after = (
                (at(states, k), reference.density(ours(k))) for k in (index, index + 1)
            )
            _compare_stages(tested, applied[index], *before, *after)
            continue
        advance = tested.once("dynamiqs", lambda: reference.stepper(task.physics, task.dt))
        known = reference.controls(task.model, applied[index]) | tested.drawn(at(states, index + 1))
        state = np.asarray(advance(state, known, index * task.dt))
        assert_close(ours(index + 1), state, TOLERANCE, f"The state after step {index + 1}")


def _compare_stages(
    tested: TaskUnderTest,
    applied: np.ndarray,
    before: Any,
    start: np.ndarray,
    after: Any,
    end: np.ndarray,
) -> None:
    env, where = tested.env, f"after step {after.step}"
    place, work = (int(before.step), float(before.t)), staged_setups.allowance()
    step = DenseStep(tested.episode.drawn, applied, tested.drawn(after), *place, work)
    expected = step.followed(start, env.outcomes(after))
    tolerance = TOLERANCE * expected.magnification
    assert_close(end, expected.state, tolerance, f"The state {where}")
    assert_close(after.t, expected.t, TOLERANCE * expected.t, f"The time {where}")
    gained = env.log_probability(after) - env.log_probability(before)
    assert_close(gained, expected.log_probability, tolerance, f"The log-probability {where}")


@holds("gradients", _pulse_and_seed, needs=[needs.a_gradient], at="drawn")
def gradients(tested: TaskUnderTest, pulse: Pulse, seed: int) -> None:
    """The gradient of the return is finite for every pulse, and equals finite differences unless
    a measurement is weak or continuous."""
    env = tested.env

    def total(actions: Array) -> Array:
        run = run_steps(env, actions, jax.random.PRNGKey(0), lambda step: step.timestep.reward)
        return run.records.sum()

    program = tested.once("gradient", lambda: jax.jit(jax.value_and_grad(total)))
    actions, random = tested.actions(pulse), np.random.default_rng(seed)
    if not np.isfinite(program(actions)[1]).all():
        raise AssertionError("The gradient is not finite.")
    if tested.task.model.monitors or any(
        s.noise is not None for s in staged_setups.measures(tested)
    ):
        return  # a reading moves with the pulse, but its density carries the derivative
    # Differences need a point that is off the limits, and off kinks such as abs(u) at 0.
    inner = random.uniform(env.action_low, env.action_high, actions.shape)
    point = 0.9 * np.clip(actions, env.action_low, env.action_high) + 0.1 * inner
    nudge = 1e-6 * (env.action_high - env.action_low) * random.uniform(-1, 1, actions.shape)
    value, slope = map(np.asarray, program(point))
    forward, backward = (s * (np.asarray(program(point + s * nudge)[0]) - value) for s in (1, -1))
    predicted = (slope * nudge).sum()
    slack = abs(forward - backward) + 1e-5 * abs(slope * nudge).sum() + 1e-12 * (1 + abs(value))
    if not abs(predicted - (forward + backward) / 2) <= slack:
        raise AssertionError(
            f"The gradient predicts a change of {predicted:.6g}, but the return changes by "
            f"{(forward + backward) / 2:.6g}."
        )
