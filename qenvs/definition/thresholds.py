"""The places where a task's expressions jump, and what can move them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from qenvs.definition.physics import Physics
from qenvs.expressions.deferred import Deferred, Symbol, in_order
from qenvs.expressions.functions import STEPS, ops_where
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.operators.arrays import Vector
from qenvs.operators.tensor import Tensor

_WITH_COMPLEX_CUTS = ops_where(lambda row: row.breaks == "cuts") | {"power"}


def expressions(value: object) -> Iterator[Deferred]:
    """The deferred numbers and arrays in a number, an operator, or lists and mappings of those."""
    if isinstance(value, Tensor):
        yield from value.atoms
    elif isinstance(value, Vector | Mapping):
        yield from expressions(value.entry if isinstance(value, Vector) else [*value.values()])
    elif isinstance(value, list | tuple):
        yield from (part for each in value for part in expressions(each))
    elif isinstance(value, Deferred):
        yield value


def of_dynamics(physics: Physics) -> list[object]:
    efficiencies = [monitor.efficiency for monitor in physics.monitors]
    return [physics.hamiltonian, *map(tuple, physics.dissipators), efficiencies]


def smooth_inputs(value: object) -> frozenset[Symbol]:
    """The symbols in which `value` can have a derivative other than 0."""
    roots = list(expressions(value))
    inputs = _smooth_inputs(roots)
    return _union(inputs[root] for root in roots)


def thresholds(value: object, ranges: Ranges) -> Iterator[frozenset[Symbol]]:
    """For each jump in `value` that can be crossed, the symbols that move its two sides."""
    inputs = _smooth_inputs(list(expressions(value)))
    for part in inputs:
        if _can_jump(part, ranges):
            yield _union(inputs[side] for side in part.args)
        elif part.op in ("equal", "where"):
            # Clipping puts weight on a limit, so being at it is a threshold too.
            sides = _union(inputs[side] for side in part.args[: 1 if part.op == "where" else 2])
            if any(key.role in ("variable", "former") for key in sides):
                yield sides


def _can_jump(part: Deferred, ranges: Ranges) -> bool:
    if part.op in STEPS - {"equal"}:
        low, high = bounds(part, ranges)
        return low != high
    if part.op == "arctan2":  # its cut is the negative x axis
        return bounds(part.args[1], ranges)[0] < 0 and bounds(part.args[0], ranges)[0] < 0
    return part.op in _WITH_COMPLEX_CUTS and part.args[0].is_complex and bool(part.args[0].symbols)


def _smooth_inputs(roots: Sequence[Deferred]) -> dict[Deferred, frozenset[Symbol]]:
    inputs: dict[Deferred, frozenset[Symbol]] = {}
    for part in in_order(roots):
        if part.op in STEPS:
            inputs[part] = frozenset()
        elif part.args:
            branches = part.args[1:] if part.op == "where" else part.args
            inputs[part] = _union(inputs[each] for each in branches)
        else:
            inputs[part] = part.symbols
    return inputs


def _union(groups: Iterable[frozenset[Symbol]]) -> frozenset[Symbol]:
    return frozenset().union(*groups)
