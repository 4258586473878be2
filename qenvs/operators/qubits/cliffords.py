"""Recognising Clifford gates, however they are written."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from qenvs.expressions.deferred import Deferred, Real, Symbol, apply, symbol, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.operators import trees
from qenvs.operators.choices import pick
from qenvs.operators.qubits import paulis
from qenvs.operators.qubits.decomposition import TOLERANCE
from qenvs.operators.qubits.forms import PauliChoice, PauliForm, PauliProduct, PauliSum
from qenvs.operators.qubits.paulis import Pauli, Word
from qenvs.operators.qubits.turns import exponential
from qenvs.operators.sites import Sites, names
from qenvs.operators.tensor import Tensor
from qenvs.support import limits

T = TypeVar("T")
Values = Mapping[Symbol, Sequence[float]]  # of the symbols that take only a few
_UNITARY_WITHIN = 1e-8
_SMALL_MATRIX = 16  # states


class Change(NamedTuple):
    """For a gate U and the Pauli P of `row`, U† P U is i^phase times the product of `factors`."""

    row: int
    factors: tuple[int, ...]
    phase: int


Clifford = tuple[Change, ...]  # for the rows that do change


class Options(NamedTuple, Generic[T]):
    """The entry of `listed` at the place `chosen`. That is NaN if it could not be worked out."""

    chosen: Real
    listed: tuple[T, ...]


def as_form(operator: Tensor, space: Sites, values: Values | None = None) -> PauliForm:
    """An operator on qubits. Raises if it holds a function of a matrix that cannot be read.

    A small one is worked out for each of the `values`.
    """
    if isinstance(operator, PauliForm):
        return operator
    if operator.choice is not None:
        index, options = operator.choice
        return _chosen(index, [as_form(each, space, values) for each in options])
    try:
        return _of_tree(trees.tree_of(operator), space)
    except ValueError:
        if values is None or operator.size > _SMALL_MATRIX:
            raise
    chosen, points = points_of(operator, values)
    found = (Tensor.of(operator.at(point), "operator", operator.sites) for point in points)
    return _chosen(chosen, [PauliSum.of_tensor(each, space) for each in found])


def where_due(gate: PauliForm, when: Real, values: Values) -> PauliForm:
    """With the identity for each option that is chosen only where `when` is 0."""
    keys = sorted(symbols_of(gate, when))
    sizes = [len(values.get(key, ())) for key in keys]
    if not 0 < math.prod(sizes) <= limits.PAULI_TERMS:
        return gate
    grid = np.meshgrid(*(np.array(values[key], float) for key in keys))

    @functools.cache
    def at_each_point(value: Real) -> np.ndarray:
        point = {key: axis.ravel() for key, axis in zip(keys, grid, strict=True)}
        return np.broadcast_to(evaluate([value], point)[0], math.prod(sizes))

    def pruned(form: PauliForm, points: np.ndarray) -> PauliForm:
        if not len(points) or form.is_constant:
            return form if len(points) else form.identity()
        choice = form if isinstance(form, PauliChoice) else _listed(form, values)
        taken = at_each_point(choice.index)[points]
        options = [pruned(each, points[taken == k]) for k, each in enumerate(choice.options)]
        return _chosen(choice.index, options)

    return pruned(gate, np.flatnonzero(at_each_point(when)))


def options_of(form: PauliForm, values: Values, read: Callable[[PauliForm], T]) -> Options[T]:
    """`read` of each constant operator that it can be."""
    if form.is_constant:
        return Options(0, (read(form),))
    choice = form if isinstance(form, PauliChoice) else _listed(form, values)
    return _merged(choice.index, [options_of(each, values, read) for each in choice.options])


def points_of(value: Tensor, values: Values) -> Options[dict[Symbol, float]]:
    """All the values that its symbols can have together."""
    keys = sorted(value.symbols)
    if free := [key.name for key in keys if key not in values]:
        raise ValueError(f"This depends on {free[0]}, which is not held to a few `values`.")
    count = math.prod(len(values[key]) for key in keys)
    limits.refuse_above(count, limits.LISTED_OPERATORS, "This can take {} different values")
    index: Real = 0 if value.is_constant else apply("multiply", 0, 1)
    for key in keys:
        matches = (k * (symbol(key) == value) for k, value in enumerate(values[key]))
        index = len(values[key]) * index + sum(matches, apply("multiply", 0, symbol(key)))
    points = itertools.product(*(map(float, values[key]) for key in keys))
    return Options(index, tuple(dict(zip(keys, point, strict=True)) for point in points))


def gates_in(form: PauliForm, values: Values) -> list[Options[Clifford]]:
    """A unitary as Clifford gates, in the order in which they act."""
    if isinstance(form, PauliProduct):
        return _factor_by_factor(form, values)
    if form.is_constant:
        _require_unit(_norm(form))
        return [Options(0, (_clifford(form),))]
    choice = form if isinstance(form, PauliChoice) else _listed(form, values)
    each = [gates_in(option, values) for option in choice.options]
    nothing: Options[Clifford] = Options(0, ((),))
    return [_merged(choice.index, row) for row in itertools.zip_longest(*each, fillvalue=nothing)]


def as_pauli(gate: Clifford) -> Pauli | None:
    """The Pauli product that it is, up to a phase; None if it is none."""
    if any(change.factors != (change.row,) for change in gate):
        return None
    return functools.reduce(Pauli.times, (paulis.generator(c.row ^ 1) for c in gate), Pauli(0, 0))


def known_words(form: PauliForm) -> dict[Word, complex]:
    """Those of a constant operator, less what rounding has left."""
    return dict(paulis.without_residue(form.words, TOLERANCE))  # type: ignore[arg-type]


def _chosen(index: Real, options: list[PauliForm]) -> PauliChoice:
    assert isinstance(index, Deferred)
    choice = PauliChoice.among(index, options)
    assert choice is not None
    return choice


def _of_tree(tree: trees.Tree, space: Sites) -> PauliForm:
    found: Tensor | None = None
    match tree:
        case trees.Leaf(operator) if operator.opaque is None:
            found = PauliSum.of_tensor(operator, space)
        case trees.Exponential(exponent):
            found = exponential(PauliSum.of_tensor(exponent, space))
        case trees.Selection(index=index, options=options):
            found = _chosen(index, [_of_tree(each, space) for each in options])
        case trees.Product(parts) | trees.Sum(parts):
            forms = [_of_tree(part, space) for part in parts]
            is_product = isinstance(tree, trees.Product)
            found = math.prod(forms[1:], start=forms[0]) if is_product else sum(forms[1:], forms[0])  # type: ignore[type-var]
        case trees.Scaled(factor, inner):
            known = factor if factor.symbols else complex(evaluate([factor], {})[0])
            found = _of_tree(inner, space) * known
    if not isinstance(found, PauliForm):
        raise ValueError("This function of a matrix cannot be written as Pauli products.")
    return found


def _listed(form: PauliForm, values: Values) -> PauliChoice:
    """An operator with deferred coefficients, as a choice among all that it can be."""
    index, points = points_of(form, values)
    words, options = form.words, list[PauliForm]()
    for point in points:
        found = map(complex, evaluate(list(words.values()), point))
        options.append(PauliSum.of_words(dict(zip(words, found, strict=True)), form.space))
    return _chosen(index, options)


def _merged(index: Deferred, inner: Sequence[Options[T]]) -> Options[T]:
    """A choice among choices as a single one."""
    listed, (first, own) = tuple(itertools.chain(*(each.listed for each in inner))), inner[0]
    if all(each.chosen is first and len(each.listed) == len(own) for each in inner):
        return Options(len(own) * index + first, listed)
    starts = itertools.accumulate((len(each.listed) for each in inner), initial=0)
    places = [each.chosen + start for each, start in zip(inner, starts, strict=False)]
    return Options(pick(places, index), listed)


def _factor_by_factor(product: PauliProduct, values: Values) -> list[Options[Clifford]]:
    norms = [_norm(each) if each.is_constant else 1.0 for each in product.factors]
    try:
        _require_unit(math.prod(norms))
        scaled = (each * (1 / norm) for each, norm in zip(product.factors, norms, strict=True))
        return [gate for each in reversed(list(scaled)) for gate in gates_in(each, values)]
    except ValueError as fault:  # other gates may still cancel, as in T X T†
        try:
            whole = PauliSum.of_words(product.words, product.space)
        except ValueError:
            raise fault from None
    return gates_in(whole, values)


def _norm(form: PauliForm) -> float:
    return math.sqrt(sum(abs(c) ** 2 for c in known_words(form).values()))


def _require_unit(norm: float) -> None:
    if not abs(norm**2 - 1) <= _UNITARY_WITHIN:
        raise ValueError(
            f"The gate is not unitary: the mean eigenvalue of U†U is {norm**2:.10g}. "
            "Check its factors."
        )


def _clifford(form: PauliForm) -> Clifford:
    words = known_words(form)
    qubits = list(paulis.ones(paulis.support(words)))
    place = {qubit: k for k, qubit in enumerate(qubits)}

    def local(bits: int) -> int:
        return sum(1 << place[qubit] for qubit in paulis.ones(bits))

    changes = _changes(tuple(((local(x), local(z)), c) for (x, z), c in words.items()), len(qubits))
    if changes is None:
        raise ValueError(
            f"This gate on {names(form.sites[:8])}{', ...' if len(form.sites) > 8 else ''} is no "
            "Clifford gate: it does not map Pauli products to Pauli products."
        )
    rows = [2 * qubit + is_z for qubit in qubits for is_z in (0, 1)]
    return tuple(Change(rows[r], tuple(rows[f] for f in own), phase) for r, own, phase in changes)


@functools.lru_cache(maxsize=4096)
def _changes(terms: tuple[tuple[Word, complex], ...], qubits: int) -> Clifford | None:
    """If each P U is U Q for a Pauli product Q, then U is a multiple of a Clifford gate."""
    gate, changes = dict(terms), []
    for row in range(2 * qubits):
        own = paulis.generator(row)
        if (image := _image(gate, (own.x, own.z))) is None:
            return None
        if image != own:
            changes.append(Change(row, image.rows, image.phase))
    return tuple(changes)


def _image(gate: Mapping[Word, complex], word: Word) -> Pauli | None:
    moved = {}
    for own, coefficient in gate.items():
        product, phase = paulis.times(word, own)
        moved[product] = phase * coefficient

    def departure(own: Word, image: Word, sign: int) -> float:
        product, phase = paulis.times(own, image)
        return abs(moved.get(product, 0) - sign * phase * gate[own])

    first = next(iter(gate))
    for (x, z), sign in itertools.product(moved, (1, -1)):
        image = (first[0] ^ x, first[1] ^ z)
        if all(departure(own, image, sign) <= TOLERANCE for own in gate):
            return Pauli.of(image, sign < 0)
    return None
