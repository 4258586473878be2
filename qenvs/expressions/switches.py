"""The places where a deferred value jumps or bends."""

from collections.abc import Iterable
from typing import Any

from qenvs.expressions.deferred import Deferred, in_order
from qenvs.expressions.evaluation import NUMPY, Backend, Bindings, evaluate

_SWITCHES = {"less", "less_equal", "minimum", "maximum", "abs", "floor"}


def switches_of(values: Iterable[Any]) -> list[Deferred]:
    """Each after those that it depends on."""
    return [node for node in in_order(values) if node.op in _SWITCHES]


def branch(switch: Deferred, bindings: Bindings, backend: Backend = NUMPY) -> Any:
    """A number that is constant while `switch` is smooth."""
    xp = backend.xp
    first, second = evaluate([*switch.args, 0.0][:2], bindings, backend)
    return xp.floor(first) if switch.op == "floor" else xp.sign(xp.real(first - second))
