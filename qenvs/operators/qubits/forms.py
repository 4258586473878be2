"""Operators in a space of too many qubits for matrices: sums, choices and products of Paulis."""

from __future__ import annotations

import abc
import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

from qenvs.expressions.deferred import Deferred, Scalar, apply, is_scalar
from qenvs.operators.qubits import paulis
from qenvs.operators.qubits.decomposition import matrix_of, words_in
from qenvs.operators.qubits.paulis import IDENTITY, Pauli, Terms
from qenvs.operators.sites import Sites, without
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.support import limits

_MULTIPLIED_OUT_QUBITS, _MULTIPLIED_OUT_TERMS = 4, 16  # a product within either is one sum


class WithoutMatrix(Tensor, abc.ABC):
    """It is stored in another form. Whatever asks for `terms` gets them only on a few qubits."""

    def __new__(cls, *fields: Any, **named: Any) -> Any:
        return Tensor(*fields, **named)  # what `dataclasses.replace` changes is an ordinary tensor

    @classmethod
    def _made(cls, **fields: object) -> Self:
        made = object.__new__(cls)
        vars(made).update(fields)
        return made

    @abc.abstractmethod
    def with_matrix(self) -> Tensor:
        """The same as an ordinary tensor."""

    @cached_property
    def terms(self) -> Mapping[Deferred | None, Sparse]:  # type: ignore[override]
        return self.with_matrix().terms

    @property
    def size(self) -> int:  # type: ignore[override]
        return 2 ** len(self.sites)

    @property
    def is_constant(self) -> bool:
        return not self.atoms


class PauliForm(WithoutMatrix):
    """An operator. `words` has it multiplied out, and `qubits` marks those that it acts on."""

    kind = "operator"
    words: Terms
    qubits: int

    @abc.abstractmethod
    def rewritten(self, function: Callable[[Scalar], Scalar]) -> PauliForm:
        """With `function` of each coefficient."""

    @abc.abstractmethod
    def _scaled(self, factor: Scalar) -> PauliForm: ...

    @cached_property
    def sites(self) -> Sites:  # type: ignore[override]
        places = (bisect.bisect_left(self.space, (q,)) for q in paulis.ones(self.qubits))
        return tuple(self.space[place] for place in places) or self.space[:1]

    def with_matrix(self) -> Tensor:
        if self.size > limits.DENSE_DIMENSION:
            raise ValueError(
                f"This needs the matrix of an operator on {len(self.sites)} qubits; the limit is "
                f"{limits.DENSE_DIMENSION:,} states. Write it as a sum of Pauli products."
            )
        return self._matrix_on(self.sites)

    def _matrix_on(self, sites: Sites) -> Tensor:
        zero = Tensor("operator", 2 ** len(sites), {}, sites, self.space)
        return zero.with_terms((c, matrix_of(Pauli.of(w), sites)) for w, c in self.words.items())

    def _on_amplitudes(self, ket: Tensor) -> Tensor:
        if self.qubits and without(self.sites, ket.sites):
            return self.with_matrix() * ket  # which names the qubits that the ket lacks
        return self._matrix_on(ket.sites) * ket

    def stored_parts(self) -> tuple[Tensor, ...]:
        return (self,)

    def identity(self) -> PauliSum:
        return PauliSum.of_words({IDENTITY: 1}, self.space)

    def __add__(self, other: Tensor | Scalar) -> Tensor:
        if (right := self._like(other)) is None:
            return self.with_matrix() + _with_matrix(other)
        for choice, rest in ((self, right), (right, self)):
            if isinstance(choice, PauliChoice) and not isinstance(rest, PauliChoice):
                return choice.mapped(functools.partial(operator.add, rest))
        if isinstance(self, PauliChoice) and self.goes_with(right):
            return self.mapped(operator.add, right)
        return PauliSum.of_words(paulis.added(self.words, right.words), self.space)

    def __mul__(self, other: Tensor | Scalar) -> Any:
        if not isinstance(other, Tensor) and is_scalar(other):
            return self._scaled(other)
        if isinstance(other, WithoutMatrix) and other.kind == "ket":
            return NotImplemented
        if isinstance(other, Tensor) and other.kind == "ket" and other.sites:
            return self._on_amplitudes(other)
        right = self._like(other)
        return self.with_matrix() * other if right is None else _product(self, right)

    def __rmul__(self, other: Tensor | Scalar) -> Any:
        if not isinstance(other, Tensor) and is_scalar(other):
            return self._scaled(other)
        left = self._like(other)
        return other * self.with_matrix() if left is None else _product(left, self)

    def __radd__(self, other: Tensor | Scalar) -> Tensor:
        return self + other

    def _like(self, other: Tensor | Scalar) -> PauliForm | None:
        """None unless it is a number, or an operator on some qubits whose terms are known."""
        if isinstance(other, PauliForm):
            return other
        if not isinstance(other, Tensor):
            return self.identity()._scaled(other) if is_scalar(other) else None
        if other.kind != "operator" or other.opaque is not None:
            return None
        if not other.sites:
            raise ValueError(
                f"A {other.size} × {other.size} matrix does not fit {len(self.space)} qubits. "
                "Write it with their own operators, such as q[0].x."
            )
        return PauliSum.of_tensor(other, self.space)


class PauliSum(PauliForm):
    @classmethod
    def of_words(cls, words: Terms, space: Sites) -> PauliSum:
        return cls._made(words=words, space=space)

    @classmethod
    def of_tensor(cls, tensor: Tensor, space: Sites) -> PauliSum:
        """It must not be opaque."""
        total: Terms = {}
        for part in tensor.stored_parts():
            for factor, matrix in part.weighted():
                found = words_in(matrix, part.sites)
                total = paulis.added(total, {word: factor * c for word, c in found.items()})
        return cls.of_words(total, space)

    @cached_property
    def qubits(self) -> int:  # type: ignore[override]
        return paulis.support(self.words)

    @cached_property
    def atoms(self) -> tuple[Deferred, ...]:  # type: ignore[override]
        return tuple(c for c in self.words.values() if isinstance(c, Deferred))

    def rewritten(self, function: Callable[[Scalar], Scalar]) -> PauliSum:
        words = {word: function(c) for word, c in self.words.items()}
        return PauliSum.of_words(paulis.without_residue(words, 0), self.space)

    def _scaled(self, factor: Scalar) -> PauliSum:
        return self.rewritten(lambda coefficient: factor * coefficient)

    def dag(self) -> PauliSum:
        return self.rewritten(lambda coefficient: coefficient.conjugate())


class PauliChoice(PauliForm):
    """The option at the place `index`, which counts from 0 and is NaN outside them."""

    index: Deferred
    options: tuple[PauliForm, ...]

    @classmethod
    def among(cls, index: Deferred, options: list[Any] | tuple[Any, ...]) -> PauliChoice | None:
        """None unless one of them is such a form, and the others fit it."""
        form = next((each for each in options if isinstance(each, PauliForm)), None)
        forms = () if form is None else tuple(map(form._like, options))
        if form is None or any(each is None for each in forms):
            return None
        return cls._made(index=index, options=forms, space=form.space)

    @cached_property
    def words(self) -> Terms:  # type: ignore[override]
        invalid = apply("multiply", 0, self.index)
        taken = (
            {word: apply("where", self.index == k, c, invalid) for word, c in each.words.items()}
            for k, each in enumerate(self.options)
        )
        return functools.reduce(paulis.added, taken)

    @cached_property
    def qubits(self) -> int:  # type: ignore[override]
        return functools.reduce(operator.or_, (each.qubits for each in self.options))

    @cached_property
    def atoms(self) -> tuple[Deferred, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys([self.index, *(a for o in self.options for a in o.atoms)]))

    def goes_with(self, other: PauliForm) -> bool:
        is_alike = isinstance(other, PauliChoice) and len(other.options) == len(self.options)
        return is_alike and other.index is self.index  # type: ignore[attr-defined]

    def mapped(self, function: Callable[..., Any], *others: Any) -> PauliChoice:
        """`function` of each option, and of those of the choices that go with it."""
        options = tuple(map(function, self.options, *(each.options for each in others)))
        return PauliChoice._made(index=self.index, options=options, space=self.space)

    def rewritten(self, function: Callable[[Scalar], Scalar]) -> PauliChoice:
        return self.mapped(lambda option: option.rewritten(function))

    def _scaled(self, factor: Scalar) -> PauliChoice:
        return self.mapped(lambda option: option._scaled(factor))

    def dag(self) -> PauliChoice:
        return self.mapped(lambda option: option.dag())


class PauliProduct(PauliForm):
    """Factors that would multiply out to many terms, as a layer of gates does."""

    factors: tuple[PauliForm, ...]  # as written, so the last one acts first

    @classmethod
    def of_factors(cls, *forms: PauliForm) -> PauliProduct:
        nested = (each.factors if isinstance(each, PauliProduct) else (each,) for each in forms)
        return cls._made(factors=tuple(itertools.chain(*nested)), space=forms[0].space)

    @cached_property
    def words(self) -> Terms:  # type: ignore[override]
        return functools.reduce(paulis.multiplied, (each.words for each in self.factors))

    @cached_property
    def qubits(self) -> int:  # type: ignore[override]
        return functools.reduce(operator.or_, (each.qubits for each in self.factors))

    @cached_property
    def atoms(self) -> tuple[Deferred, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(atom for each in self.factors for atom in each.atoms))

    def rewritten(self, function: Callable[[Scalar], Scalar]) -> PauliProduct:
        return PauliProduct.of_factors(*(each.rewritten(function) for each in self.factors))

    def _scaled(self, factor: Scalar) -> PauliProduct:
        return PauliProduct.of_factors(self.factors[0]._scaled(factor), *self.factors[1:])

    def _on_amplitudes(self, ket: Tensor) -> Tensor:
        return functools.reduce(lambda moved, each: each * moved, reversed(self.factors), ket)

    def dag(self) -> PauliProduct:
        return PauliProduct.of_factors(*(each.dag() for each in self.factors[::-1]))  # type: ignore[arg-type]


def by_matrices(function: Callable[[Tensor], Tensor], form: PauliForm) -> Tensor:
    """`function` of its matrix. As a form again, the result can be a factor of a long product."""
    if isinstance(form, PauliChoice):
        options = [by_matrices(function, option) for option in form.options]
        if (choice := PauliChoice.among(form.index, options)) is not None:
            return choice
    found = function(form.with_matrix())
    return found if found.opaque is not None else PauliSum.of_tensor(found, form.space)


def _product(left: PauliForm, right: PauliForm) -> PauliForm:
    if isinstance(left, PauliChoice) and left.goes_with(right):
        return left.mapped(_product, right)
    if isinstance(left, PauliChoice) and isinstance(right, PauliSum):
        return left.mapped(lambda option: _product(option, right))
    if isinstance(right, PauliChoice) and isinstance(left, PauliSum):
        return right.mapped(functools.partial(_product, left))
    if isinstance(left, PauliSum) and isinstance(right, PauliSum):
        sizes, qubits = (len(left.words), len(right.words)), left.qubits | right.qubits
        is_short = min(sizes) <= 1 or sizes[0] * sizes[1] <= _MULTIPLIED_OUT_TERMS
        if is_short or qubits.bit_count() <= _MULTIPLIED_OUT_QUBITS:
            return PauliSum.of_words(paulis.multiplied(left.words, right.words), left.space)
    return PauliProduct.of_factors(left, right)


def _with_matrix(value: Any) -> Any:
    return value.with_matrix() if isinstance(value, WithoutMatrix) else value
