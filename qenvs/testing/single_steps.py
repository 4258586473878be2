"""A task with stages or monitors, one step at a time: its dense reference, and all its records."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.stages import MeasureStage
from qenvs.envs import Environment, TimeStep
from qenvs.envs.episode import EpisodeState
from qenvs.envs.replay import replaying
from qenvs.expressions.deferred import Symbol
from qenvs.testing import reference
from qenvs.testing.budget import WORK, Meter, TooMuchWork, compiled
from qenvs.testing.dense.walk import DenseStep, deciding, label_of
from qenvs.testing.pytrees import at, copies, in_batches
from qenvs.testing.task_under_test import Named, Pulse, TaskUnderTest, per_task

_DRY_RUN = WORK / 2
EXAMPLE_WORK = 4 * _DRY_RUN  # the most for a reference
_BATCH, _BATCH_NUMBERS = 256, 2_000_000
_MOST_RECORDS, _MOST_NUMBERS = 4_096, 2e7


class Midway(NamedTuple):
    """A step of a played episode, before it is taken."""

    state: EpisodeState
    step: int
    observation: ArrayLike
    actions: np.ndarray  # from this step on


class Records(NamedTuple):
    readings: dict[str, np.ndarray]  # a row for each record, and a column for each step
    volumes: np.ndarray  # 1, times a lattice's spacing for each weak reading
    states: EpisodeState  # the last

    def chances(self, start: EpisodeState) -> np.ndarray:
        gained = self.states.record.log_probability - start.record.log_probability
        return self.volumes * np.exp(gained)


def measures(tested: TaskUnderTest) -> list[MeasureStage]:
    return [stage for stage in tested.task.stages if isinstance(stage, MeasureStage)]


def midway(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> Midway:
    """Stop at `step`, or at the last step of an episode that ends before it."""
    states, timesteps = tested.play(pulse, seed)
    step = min(step, int(states.step[-1]) - 1)
    return Midway(at(states, step), step, timesteps.observation[step], tested.actions(pulse)[step:])


def dense_step(
    tested: TaskUnderTest, state: EpisodeState, action: np.ndarray, meter: Meter
) -> DenseStep:
    applied = reference.amplitudes(tested.task, action[None], state.applied)[0]
    place = int(state.step), float(state.t)
    known = tested.drawn(state) | tested.kept(state)
    return DenseStep(tested.episode.drawn, applied, known, *place, meter)


def dry_run(tested: TaskUnderTest, walk: Callable[[DenseStep, np.ndarray], object]) -> float:
    """The work of `walk` from a mixed state at the controls' limits; infinite above a bound."""
    size, meter = tested.space.size, Meter(_DRY_RUN)
    state = (reference.density(reference.random_ket(size, 0)) + np.eye(size) / size) / 2
    step = DenseStep(tested.episode.drawn, tested.env.action_high, tested.typical, 0, 0.0, meter)
    try:
        walk(step, state)
    except TooMuchWork:
        return math.inf
    return meter.spent


def batch_size(numbers: int, work: float = 1.0) -> int:
    """For steps that each return so many `numbers`.

    Where a few steps are filled up to a batch, the `work` of one keeps the waste small.
    """
    return max(1, min(_BATCH, _BATCH_NUMBERS // numbers, int(WORK / 200 / work)))


def replayed(env: Environment, state: Any, action: Array, readings: Named) -> tuple[Any, TimeStep]:
    tape = {name: reading[None] for name, reading in readings.items()}
    after, timestep = env.step(replaying(state, tape), action)
    return replaying(after, {}), timestep


def stepped(
    tested: TaskUnderTest, states: EpisodeState, actions: np.ndarray, readings: Named
) -> tuple[EpisodeState, TimeStep]:
    """Take a step from each of a batch of states, replaying the `readings`."""
    size = batch_size(tested.numbers, tested.cost)
    step = jax.vmap(functools.partial(replayed, tested.env))
    program = tested.once("stepped", lambda: compiled(step, tested.steps * tested.cost))
    return in_batches(program, size, states, actions, tested.tape(readings))


def most_records(tested: TaskUnderTest) -> int:
    return int(min(_MOST_RECORDS, WORK / 8 / tested.cost, _MOST_NUMBERS / tested.numbers))


@per_task
def has_few_records(tested: TaskUnderTest, most: int) -> bool:
    return dry_run(tested, lambda step, _: step.records(most)) < math.inf


def listed(
    tested: TaskUnderTest, start: EpisodeState, actions: np.ndarray, most: int
) -> list[Records]:
    """The possible records after each step, for as many steps as have at most `most`."""
    nothing = {stage.name: np.zeros((1, 0)) for stage in measures(tested)}
    found = [Records(nothing, np.ones(1), copies(start, 1))]
    for action in actions:
        try:
            found.append(_extended(tested, found[-1], action, most))
        except TooMuchWork:
            break
    return found[1:]


def _extended(tested: TaskUnderTest, before: Records, action: np.ndarray, most: int) -> Records:
    rows, meter, known = [], Meter(EXAMPLE_WORK), dict[tuple, Any]()
    read = [key for key in deciding(tested.task) if key.role == "variable"]
    for parent, (t, done) in enumerate(zip(before.states.t, before.states.done, strict=True)):
        # Nothing else that a stage reads differs between them.
        case = t, label_of(tested.kept(at(before.states, parent)) if read else {}, read)
        if not done and case not in known:
            known[case] = dense_step(tested, at(before.states, parent), action, meter).records(most)
        rows += [(parent, *record) for record in ([({}, 1.0)] if done else known[case])]
        if len(rows) > most:
            raise TooMuchWork
    parents, records, volumes = zip(*rows, strict=True)
    before = at(before, np.array(parents))
    new = {
        n: np.array([r.get(Symbol("outcome", n), 0.0) for r in records]) for n in before.readings
    }
    states, _ = stepped(tested, before.states, copies(action, len(rows)), new)
    readings = {name: np.column_stack([before.readings[name], new[name]]) for name in new}
    possible = states.record.log_probability != -np.inf
    return at(Records(readings, before.volumes * volumes, states), possible)
