"""Stabiliser states. On too many qubits for amplitudes a ket is stored as its generators."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from qenvs.expressions.deferred import Deferred, Scalar
from qenvs.operators.qubits import paulis
from qenvs.operators.qubits.cliffords import (
    Clifford,
    Options,
    Values,
    as_form,
    gates_in,
    known_words,
    points_of,
)
from qenvs.operators.qubits.decomposition import TOLERANCE, generators_of, ket_of
from qenvs.operators.qubits.forms import WithoutMatrix
from qenvs.operators.qubits.paulis import Pauli
from qenvs.operators.qubits.tableau import SymbolicTableau
from qenvs.operators.sites import Sites, dimension, names, without
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits

_HOW = "Write it as ket(...), a tensor of Pauli eigenstates or stabilized([...])."


def stabilized(products: object) -> Tensor:
    """The state on which each of these Pauli products is +1.

    Its first amplitude that is not 0 is real and positive.
    """
    if not isinstance(products, list) or not products:
        raise TypeError(f"stabilized takes a list of Pauli products, not {describe(products)}.")
    generators = [_signed_product(each, place) for place, each in enumerate(products)]
    by_position = {site.position: site for each in products for site in each.sites}
    sites = tuple(by_position[q] for q in paulis.ones(paulis.support(generators)))
    SymbolicTableau.stabilized_by(generators, sites[-1].position + 1)
    if len(generators) < len(sites):
        raise ValueError(
            f"These products act on {len(sites)} qubits, so a state takes {len(sites)} of them, "
            f"not {len(generators)}. For a code, add a logical operator for each logical qubit."
        )
    ket = StabiliserKet.of_generators(generators, sites)
    return ket.with_matrix() if ket.size <= limits.DIMENSION else ket


def generators(state: Tensor) -> Sequence[Pauli]:
    """Raises unless it is a known stabiliser ket."""
    if isinstance(state, StabiliserKet):
        return state.generators
    if state.kind != "ket" or any(site.size != 2 for site in state.sites):
        raise ValueError(f"This is no ket of qubits. {_HOW}")
    if not state.is_constant:
        raise ValueError(f"This state must be the same in every episode. {_HOW}")
    amplitudes = state.matrix.toarray().ravel()
    _require_unit(float(sum(abs(amplitudes) ** 2)) ** 0.5)
    try:
        return generators_of(amplitudes, state.sites)
    except ValueError:
        raise ValueError(f"That of {names(state.sites)} is no stabiliser state. {_HOW}") from None


def options_of_ket(state: Tensor, values: Values) -> Options[Sequence[Pauli]]:
    """The generators of each state that it can be."""
    if state.is_constant:
        return Options(0, (generators(state),))
    chosen, points = points_of(state, values)
    states = (Tensor.of(state.at(point), state.kind, state.sites) for point in points)
    return Options(chosen, tuple(map(generators, states)))


class StabiliserKet(WithoutMatrix):
    """It has no global phase, so it cannot be added to another."""

    kind = "ket"
    atoms: tuple[Deferred, ...] = ()  # type: ignore[assignment]
    generators: tuple[Pauli, ...]

    @classmethod
    def of_generators(cls, generators: Sequence[Pauli], sites: Sites) -> StabiliserKet:
        return cls._made(generators=tuple(generators), sites=sites, space=sites)

    @classmethod
    def joining(cls, factors: Sequence[Tensor]) -> StabiliserKet:
        sites = tuple(site for factor in factors for site in factor.sites)
        try:
            return cls.of_generators([g for factor in factors for g in generators(factor)], sites)
        except ValueError as fault:
            raise ValueError(limits.beyond_amplitudes(dimension(sites), str(fault))) from None

    def with_matrix(self) -> Tensor:
        if self.size > limits.DIMENSION:
            self._refuse()
        return Tensor.of(ket_of(self.generators, self.sites)[:, None], "ket", self.sites)

    def on(self, sites: Sites) -> Tensor:
        if set(sites) == set(self.sites):
            return self
        if extra := without(self.sites, sites):
            raise ValueError(f"This involves {names(extra[:8])}, which it must leave out.")
        raise ValueError(
            f"This state leaves {names(without(sites, self.sites)[:8])} undetermined. "
            "Join one state per system with tensor(...)."
        )

    def __mul__(self, other: Tensor | Scalar) -> Any:
        if isinstance(other, Tensor | Deferred):
            self._refuse()
        _require_unit(abs(other))
        return self

    def __rmul__(self, other: Tensor | Scalar) -> Any:
        if not isinstance(other, Tensor):
            return self * other
        if other.kind != "operator" or other.symbols or not other.sites:
            self._refuse()
        if extra := without(other.sites, self.sites):
            raise ValueError(
                f"The operator acts on {names(extra[:8])}, which this state leaves out."
            )
        try:
            inverses = gates_in(as_form(other, tuple(sorted(other.space))).dag(), {})  # type: ignore[arg-type]
        except ValueError as fault:
            raise ValueError(limits.beyond_amplitudes(self.size, f"{fault} {_HOW}")) from None
        gates = (each.listed[0] for each in reversed(inverses))
        return StabiliserKet.of_generators(
            functools.reduce(_moved, gates, self.generators), self.sites
        )

    def __add__(self, other: Tensor | Scalar) -> Tensor:
        return self if isinstance(other, int | float) and other == 0 else self._refuse()

    def __radd__(self, other: Tensor | Scalar) -> Tensor:
        return self + other

    def dag(self) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise ValueError(
            f"This needs the amplitudes of a state of {len(self.sites)} qubits. {_HOW} "
            + limits.beyond_amplitudes(self.size)
        )


def _signed_product(value: object, place: int) -> Pauli:
    fault = f"The entry at the place {place} of this list is no Pauli product with a sign"
    if not isinstance(value, Tensor) or value.kind != "operator" or not value.sites:
        raise TypeError(f"{fault}, such as -q[0].x * q[1].z, but {describe(value)}.")
    if any(site.size != 2 for site in value.sites) or value.symbols:
        raise ValueError(f"{fault}: it must be on systems of two levels, and never vary.")
    words = known_words(as_form(value, value.space))
    word, sign = next(iter(words.items()), (paulis.IDENTITY, 0))
    if len(words) != 1 or word == paulis.IDENTITY or not abs(sign**2 - 1) <= TOLERANCE:
        raise ValueError(f"{fault}, such as -q[0].x * q[1].z.")
    return Pauli.of(word, sign.real < 0)


def _require_unit(norm: float) -> None:
    if not abs(norm - 1) <= 1e-8:
        raise ValueError(
            f"The state is not normalised: its norm is {norm:.10g}. unit(...) normalises each "
            "qubit's own state."
        )


def _moved(generators: Sequence[Pauli], inverse: Clifford) -> tuple[Pauli, ...]:
    """U P U† for each, from the changes of U†."""
    images = {
        change.row: functools.reduce(
            Pauli.times, map(paulis.generator, change.factors), Pauli(0, 0, change.phase)
        )
        for change in inverse
    }
    changed = paulis.support(map(paulis.generator, images))

    def moved(pauli: Pauli) -> Pauli:
        own = Pauli(pauli.x & changed, pauli.z & changed)
        rest = Pauli(pauli.x ^ own.x, pauli.z ^ own.z, pauli.phase)
        factors = (images.get(row) or paulis.generator(row) for row in own.rows)
        return functools.reduce(Pauli.times, factors, rest)

    return tuple(moved(each) if (each.x | each.z) & changed else each for each in generators)
