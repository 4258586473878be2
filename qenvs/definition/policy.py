"""A feedback policy, as a spec writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qenvs.expressions.deferred import Deferred, Scalar, Symbol, symbol


def remembered(name: str) -> Deferred:
    """An entry of the policy's memory."""
    return symbol(Symbol("memory", name))


@dataclass(frozen=True, kw_only=True, eq=False)
class PolicyMemory:
    start: Scalar
    next: Scalar


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferencePolicy:
    """Before each action the memory is updated in order, so an entry sees new values above it.

    The expressions hold symbols of the roles "memory", "step", "previous" (a control as it was
    commanded), and "measured" or "outcome" (as they are observed). An omitted control is 0.
    """

    memory: Mapping[str, PolicyMemory] = field(default_factory=dict)
    actions: Mapping[str, Scalar] = field(default_factory=dict)
