"""The physics of an episode."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from qenvs.definition.stages import STEP_INDEX
from qenvs.definition.targets import BatteryTarget
from qenvs.envs.chance import is_random
from qenvs.envs.loop import run_steps
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.operators.spectra import block_eigh
from qenvs.testing import needs, reference, single_steps
from qenvs.testing.budget import Meter, compiled
from qenvs.testing.dense.walk import DenseStep
from qenvs.testing.properties import circuit_states
from qenvs.testing.property import drawing, holds, playing
from qenvs.testing.pytrees import assert_close, at, require
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, per_task

TOLERANCE = 1e-9
_WINDOW = 2  # steps that the reference follows
_GRADIENTS_WORK = playing(16)  # it takes four gradients
_of_an_episode = functools.partial(holds, needs=[needs.a_dense_state], work=playing(1))


def _a_point(tested: TaskUnderTest, *rest: Any) -> Any:
    names = ["pulse", "step", "seed"] if is_random(tested.env) else ["pulse", "step"]
    return drawing(*names)(tested, *rest)


def _no_monitor(tested: TaskUnderTest) -> str | None:
    reason = "a monitored state depends on its whole signal; `mean-state` tests it"
    return reason if tested.task.model.monitors else None


@per_task
def _reference_work(tested: TaskUnderTest) -> float:
    if tested.task.step is not None:
        return _WINDOW * single_steps.dry_run(tested, lambda step, rho: step.followed(rho, None))
    task, limits = tested.episode.drawn, tested.env.action_high
    return _WINDOW * reference.stepper_work(task, limits, tested.typical)


@_of_an_episode("conserved", _a_point, on_a_tableau=circuit_states.conserved)
def conserved(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int = 0) -> None:
    """A state stays normalised, Hermitian and positive. A map stays unitary, or completely
    positive and trace-preserving."""
    size, form = tested.space.size, tested.env.observation_kind
    values = tested.dense(tested.play(pulse, seed).timesteps.observation[np.array([step, -1])])
    if form == "state":
        form = "ket" if values.shape[-1] == 1 else "density"
    for value in values:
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
        require(lowest >= -TOLERANCE, f"The {form} is not positive: an eigenvalue is {lowest:.3g}.")


@_of_an_episode("quantities", _a_point, on_a_tableau=circuit_states.quantities)
def quantities(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int = 0) -> None:
    """Fidelity, leakage and purity lie in [0, 1], and ergotropy between 0 and the energy above the
    ground. Each observable in `info` is Tr[O ρ]."""
    (states, timesteps), target = tested.play(pulse, seed), tested.task.target
    drawn = tested.drawn(at(states, 0))
    info, ceilings = timesteps.info, dict.fromkeys(("fidelity", "leakage", "purity"), 1.0)
    if isinstance(target, BatteryTarget):
        energy = target.placed(tested.space)
        label = ("ground", None if energy.is_constant else seed)
        ground = tested.once(label, lambda: block_eigh(energy.at(drawn))[0].min())
        ceilings["ergotropy"] = info["energy"] - ground
    for name in ceilings.keys() & set(target.quantities):
        slack = TOLERANCE * max(1.0, np.max(ceilings[name]))
        inside = (info[name] >= -slack) & (info[name] <= ceilings[name] + slack)
        require(inside.all(), f"{name} is {info[name][inside.argmin()]:.12g}, outside its range.")
    state = tested.dense(timesteps.observation[step + 1])
    if tested.is_map:
        state = reference.mapped(state, tested.task.physics.start.at(drawn).toarray())
    for name, operator in tested.task.reported_observables.items():
        whole = tested.once(("whole", name), functools.partial(tested.space.operator, operator))
        matrix = whole.at(drawn)
        expected, scale = reference.expectation(matrix, state), abs(matrix).max()
        assert_close(info[name][step + 1], expected, TOLERANCE * scale, f"info[{name!r}]")


@_of_an_episode("gains", drawing("pulse"))
def gains(tested: TaskUnderTest, pulse: Pulse) -> None:
    """The rewards add up to the final value less the initial one, plus the step and final terms."""
    (states, timesteps), task = tested.play(pulse), tested.task
    last = int(states.step[-1])
    applied = np.pad(reference.amplitudes(task, tested.actions(pulse))[:last], ((1, 0), (0, 0)))
    bindings = {Symbol("measured", name): v[: last + 1] for name, v in timesteps.info.items()}
    bindings |= {Symbol("before", key.name): np.roll(v, 1) for key, v in bindings.items()}
    read = tested.env.outcomes(at(states, slice(last + 1)))
    bindings |= {Symbol("outcome", name): value for name, value in read.items()}
    times = np.arange(last + 1) * task.dt if task.step is None else states.t[: last + 1]
    bindings |= {TIME: times, STEP_INDEX: np.maximum(np.arange(last + 1) - 1.0, 0)}
    bindings |= reference.controls(task.model, applied.T)
    bindings |= reference.controls(task.model, np.roll(applied, 1, axis=0).T, "previous")
    bindings |= tested.drawn(at(states, 0)) | tested.kept(at(states, slice(last + 1)))
    bindings |= tested.kept(at(states, np.maximum(np.arange(last + 1) - 1, 0)), "former")
    parts = evaluate([task.reward.gain, task.reward.step, task.reward.final], bindings)
    gain, each_step, final = (np.broadcast_to(np.real(part), last + 1) for part in parts)
    expected = gain[-1] - gain[0] + each_step[1:].sum() + (final[-1] if timesteps.done[-1] else 0)
    scale = max(1.0, float(abs(gain).max()), float(abs(timesteps.reward).sum()))
    assert_close(timesteps.reward.sum(), expected, TOLERANCE * scale, "The return")


@holds(
    "propagator",
    _a_point,
    needs=[needs.a_dense_state, needs.dense_operators, _no_monitor],
    work=lambda tested: playing(1)(tested) + _reference_work(tested),
    on_a_tableau=circuit_states.propagator,
)
def propagator(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int = 0) -> None:
    """The propagator agrees with dynamiqs on the whole space. Stages agree with dense matrices,
    given their outcomes, and so do the time and the log-probability."""
    (states, timesteps), task = tested.play(pulse, seed), tested.episode.drawn
    start = reference.random_ket(tested.space.size, step) if tested.is_map else None

    def ours(index: int) -> np.ndarray:
        value = tested.dense(timesteps.observation[index])
        return value if start is None else reference.mapped(value, start)

    def by_dynamiqs(index: int, state: np.ndarray, drawn: dict) -> np.ndarray:
        known = reference.controls(task.model, applied[index]) | drawn
        state = _stepper(tested)(state, known, index * task.dt)
        assert_close(ours(index + 1), state, TOLERANCE, f"The state after step {index + 1}")
        return state

    def by_stages(index: int, state: np.ndarray, drawn: dict) -> np.ndarray:
        env, before, after = tested.env, at(states, index), at(states, index + 1)
        meter, where = Meter(single_steps.EXAMPLE_WORK), f"after step {index + 1}"
        walk = DenseStep(task, applied[index], drawn, index, float(before.t), meter)
        expected = walk.followed(reference.density(state), env.outcomes(after))
        tolerance, end = TOLERANCE * expected.magnification, ours(index + 1)
        assert_close(reference.density(end), expected.state, tolerance, f"The state {where}")
        assert_close(after.t, expected.t, TOLERANCE * expected.t, f"The time {where}")
        gained = env.log_probability(after) - env.log_probability(before)
        assert_close(gained, expected.log_probability, tolerance, f"The log-probability {where}")
        return end  # normalising would magnify the reference's own error

    first = task.physics.start.at(tested.drawn(at(states, 0))).toarray() if start is None else start
    first = reference.density(first) if ours(0).shape != first.shape else first
    assert_close(ours(0), first, TOLERANCE, "The initial state")
    state, applied = ours(step), reference.amplitudes(task, tested.actions(pulse))
    compare = by_dynamiqs if task.step is None else by_stages
    for index in range(step, min(step + _WINDOW, int(states.step[-1]))):
        known = tested.drawn(at(states, index + 1)) | tested.kept(at(states, index))
        state = compare(index, state, known)


@per_task
def _stepper(tested: TaskUnderTest) -> Callable[..., np.ndarray]:
    return reference.stepper(tested.episode.drawn.physics, tested.task.dt, _reference_work(tested))


@holds(
    "gradients",
    drawing("pulse", "seed"),
    needs=[needs.a_gradient],
    at="drawn",
    work=_GRADIENTS_WORK,
)
def gradients(tested: TaskUnderTest, pulse: Pulse, seed: int) -> None:
    """The gradient of the return is finite for every pulse, and equals finite differences unless
    a measurement is weak or continuous."""
    env, work = tested.env, _GRADIENTS_WORK(tested)

    def total(actions: Array) -> Array:
        run = run_steps(env, actions, jax.random.PRNGKey(0), lambda step: step.timestep.reward)
        return run.records.sum()

    program = tested.once("gradient", lambda: compiled(jax.value_and_grad(total), work))
    actions, random = tested.actions(pulse), np.random.default_rng(seed)
    require(np.isfinite(program(actions)[1]).all(), "The gradient is not finite.")
    is_weak = any(stage.noise is not None for stage in single_steps.measures(tested))
    if is_weak or tested.task.model.monitors:
        return  # a reading moves with the pulse, but its density carries the derivative
    # Differences need a point that is off the limits, and off kinks such as abs(u) at 0.
    inner = random.uniform(env.action_low, env.action_high, actions.shape)
    point = 0.9 * np.clip(actions, env.action_low, env.action_high) + 0.1 * inner
    nudge = 1e-6 * (env.action_high - env.action_low) * random.uniform(-1, 1, actions.shape)
    value, slope = program(point)
    forward, backward = (s * (program(point + s * nudge)[0] - value) for s in (1, -1))
    predicted = (slope * nudge).sum()
    slack = abs(forward - backward) + 1e-5 * abs(slope * nudge).sum() + 1e-12 * (1 + abs(value))
    if not abs(predicted - (forward + backward) / 2) <= slack:
        raise AssertionError(
            f"The gradient predicts a change of {predicted:.6g}, but the return changes by "
            f"{(forward + backward) / 2:.6g}."
        )
