"""The values of a task's variables."""

import numpy as np

from qenvs.definition.stages import EvolveStage
from qenvs.testing import needs, reference, single_steps
from qenvs.testing.budget import Meter
from qenvs.testing.property import drawing, holds, playing
from qenvs.testing.pytrees import assert_close, at
from qenvs.testing.task_under_test import Pulse, TaskUnderTest

_TOLERANCE = 1e-9  # of the largest entry


def _can_be_followed(tested: TaskUnderTest) -> str | None:
    evolutions = sum(isinstance(stage, EvolveStage) for stage in tested.task.stages)
    if tested.task.model.monitors and evolutions > 1:
        return "a monitor's outcome between two evolutions is not recorded"
    return None


@holds(
    "variables",
    drawing("pulse", "step", "seed"),
    needs=[needs.variables, _can_be_followed],
    work=playing(1),
)
def variables(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """Each variable begins at its start, and follows the `set` stages as NumPy works them out. The
    observation ends with the shown ones, and an episode that has ended keeps them all."""
    (states, timesteps), task = tested.play(pulse, seed), tested.task
    last = int(states.step[-1])
    step = min(step, last - 1)
    before, after = at(states, step), at(states, step + 1)
    meter = Meter(single_steps.EXAMPLE_WORK)
    walk = single_steps.dense_step(tested, before, tested.actions(pulse)[step], meter)
    comparisons = {
        "at the start": (0, reference.starts(task, tested.drawn(at(states, 0)))),
        f"after step {step + 1}": (step + 1, walk.variables(tested.env.outcomes(after))),
        "after the end": (-1, at(states.variables, last)),
    }
    for when, (index, expected) in comparisons.items():
        for name, value in expected.items():
            tolerance = _TOLERANCE * abs(value).max() + 1e-14
            assert_close(states.variables[name][index], value, tolerance, f"{name} {when}")
        shown = [states.variables[n][index] for n, each in task.variables.items() if each.shown]
        tail, seen = np.hstack([[], *shown]), timesteps.observation[index]
        assert_close(seen[len(seen) - len(tail) :], tail, 0, f"The observation's end {when}")
