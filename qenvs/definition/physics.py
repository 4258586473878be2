"""A model at given parameter values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from qenvs.algebra.deferred import TIME, Deferred, Symbol, symbol
from qenvs.algebra.states import real_part
from qenvs.algebra.systems import Space
from qenvs.algebra.tensor import Tensor


def control(name: str) -> Any:
    """The amplitude that is applied to a control during a step."""
    return symbol(Symbol("control", name))


def time() -> Any:
    return symbol(TIME)


class Dissipator(NamedTuple):
    """rate × D[operator]."""

    operator: Any
    rate: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Physics:
    space: Space
    controls: Sequence[str]
    hamiltonian: Any
    dissipators: Sequence[Dissipator] = ()
    initial_state: Any = None
    observables: Mapping[str, Any] = field(default_factory=dict)
    correlations: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, Any] = field(default_factory=dict)  # its `let`s, for tasks to use

    @cached_property
    def whole_hamiltonian(self) -> Tensor:
        return self.space.operator(self.hamiltonian)

    @cached_property
    def jumps(self) -> list[tuple[Tensor, Any]]:
        """The dissipators that can act, on the whole space."""
        return [
            (self.space.operator(operator), real_part(rate))
            for operator, rate in self.dissipators
            if isinstance(rate, Deferred) or rate.real > 0
        ]

    @cached_property
    def start(self) -> Tensor:
        return self.space.state(self.initial_state)

    @property
    def is_open(self) -> bool:
        return bool(self.jumps) or (self.initial_state is not None and self.start.kind != "ket")
