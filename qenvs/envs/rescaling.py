"""A task's expressions, rewritten so that float32 can hold every step on the way to them."""

from dataclasses import replace
from typing import Any

from qenvs.definition.physics import Physics
from qenvs.definition.targets import BatteryTarget
from qenvs.definition.task import Task
from qenvs.expressions.deferred import Real, Symbol
from qenvs.expressions.intervals import Ranges
from qenvs.operators.scaling import Scales
from qenvs.operators.tensor import Tensor

_ORDINARY_JUMP = 20  # the base-2 logarithm of its norm


def scales_of(task: Task, ranges: Ranges) -> tuple[Scales, dict[str, Any]]:
    """The sizes of all that `task` can read, and what it reports, by its name in a message."""
    before = {Symbol("previous", c.name): (min(c.low, 0), max(c.high, 0)) for c in task.channels}
    scales, space = Scales({**ranges, **before}), task.model.space
    observables = task.reported_observables.items()
    read: dict[str, Any] = {name: space.local_operator(operator) for name, operator in observables}
    read |= dict.fromkeys(task.target.quantities, 1.0)
    if isinstance(task.target, BatteryTarget):
        energy = space.local_operator(task.target.operator)
        read |= {"energy": energy, "ergotropy": energy, "power": energy / task.dt}
    read |= task.quantities
    for name, value in read.items():
        largest = scales.magnitude(value)
        for key in (Symbol("measured", name), Symbol("before", name)):
            scales.ranges[key] = (-largest, largest)
    paid = {
        f"the reward's {part}": getattr(task.reward, part) for part in ("gain", "step", "final")
    }
    return scales, read | paid


def rescaled_physics(physics: Physics, scales: Scales) -> Physics:
    """The same object if all its sizes are ordinary."""

    def jump(operator: Tensor, rate: Real) -> tuple[Tensor, Real]:
        # Only rate × operator² has to be of a size that float32 holds.
        if _ORDINARY_JUMP < abs(size := scales.size(operator)) < 500:
            operator, rate = operator / 2.0 ** round(size), rate * 4.0 ** round(size)
        return scales.rescaled(operator), scales.rescaled(rate)

    hamiltonian, start = map(scales.rescaled, (physics.whole_hamiltonian, physics.start))
    pairs: list[Any] = [((hamiltonian, start), (physics.whole_hamiltonian, physics.start))]
    pairs += [(jump(*each), each) for each in physics.jumps]
    if all(new is old for pair in pairs for new, old in zip(*pair, strict=True)):
        return physics
    return replace(physics.rewritten(hamiltonian, jump, scales.rescaled), initial_state=start)
