"""Showing that an operator is zero, Hermitian or unitary for every value of its symbols.

False may only mean that it is written in an unusual way.
"""

import itertools
from collections.abc import Hashable, Iterable

from qenvs.expressions.deferred import Deferred, in_order
from qenvs.expressions.functions import ops_where
from qenvs.operators import dense, trees
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.operators.tensor import Sparse, Tensor

# Numbered factors, and the terms of an exponent; and the weight of each such product.
Product = tuple[tuple[int, ...], frozenset]
Polynomial = dict[Product, complex]
_ONE: Polynomial = {((), frozenset()): 1}
_MOST_TERMS = 256
_WITHOUT_CUTS = {"whole_power", "where", *ops_where(lambda f: f.is_analytic and f.breaks != "cuts")}


def is_surely_zero(operator: Tensor, tolerance: float, scale: float = 0.0) -> bool:
    """Each term cancels to `tolerance` of its parts; a constant one, of `scale`."""
    return _cancel([operator], tolerance, scale)


def is_surely_hermitian(operator: Tensor, tolerance: float) -> bool:
    parts = operator.stored_parts()
    if len(parts) > 1 and all(is_surely_hermitian(part, tolerance) for part in parts):
        return True
    whole = parts[0] if len(parts) == 1 else operator
    return whole.opaque is None and _cancel([whole, -whole.dag()], tolerance, 0.0)


def is_surely_unitary(operator: Tensor, tolerance: float) -> bool:
    if operator.choice is not None:
        return all(is_surely_unitary(option, tolerance) for option in operator.choice[1])
    if operator.opaque is not None:
        return is_unitary_tree(trees.tree_of(operator), tolerance)
    parts = operator.stored_parts()
    whole = parts[0] if len(parts) == 1 else operator
    entries = sum(matrix.nnz for matrix in whole.terms.values())
    is_small = len(whole.terms) ** 2 <= 4 * _MOST_TERMS or entries <= whole.size
    return is_small and is_surely_zero(whole.dag() * whole - 1, tolerance, 1.0)


def is_unitary_tree(tree: trees.Tree, tolerance: float = 1e-13) -> bool:
    match tree:
        case trees.Product(parts) | trees.Selection(options=parts):
            return all(is_unitary_tree(part, tolerance) for part in parts)
        case trees.Exponential(exponent):
            return is_surely_hermitian(1j * exponent, 1e-13)
        case trees.Leaf(Tensor(opaque=Deferred() as value)):
            while value.data is dense.adjoint or isinstance(value.data, dense.Placed):
                (value,) = value.args
            return isinstance(value.data, DrawnArray)
        case trees.Leaf(operator):
            return is_surely_unitary(operator, tolerance)
    return False


def _cancel(operators: list[Tensor], tolerance: float, scale: float) -> bool:
    if any(operator.opaque is not None for operator in operators):
        return False
    forms = _Forms([atom for operator in operators for atom in operator.terms])
    left: dict[Product, Sparse] = {}
    sizes: dict[Product, float] = {}
    for atom, matrix in (term for operator in operators for term in operator.terms.items()):
        for product, weight in (_ONE if atom is None else forms.of[atom][0]).items():
            left[product] = left.get(product, 0) + weight * matrix
            sizes[product] = max(sizes.get(product, 0), abs(weight) * abs(matrix).max())
    sizes |= {product: max(scale, sizes.get(product, 0)) for product in _ONE}
    return all(abs(left[product]).max() <= tolerance * sizes[product] for product in left)


class _Forms:
    """Each coefficient and its conjugate, multiplied out."""

    def __init__(self, atoms: Iterable[Deferred | None]) -> None:
        self._factors: dict[Hashable, int] = {}
        self.of: dict[Deferred, tuple[Polynomial, Polynomial]] = {}
        for current in in_order(atoms):
            own = self._form(current, False)
            self.of[current] = own, self._form(current, True) if current.is_complex else own

    def _form(self, current: Deferred, conjugated: bool) -> Polynomial:
        op, args = current.op, [self.of[argument][conjugated] for argument in current.args]
        if op == "conj":
            return self.of[current.args[0]][not conjugated]
        if op == "linear":
            weights = [w.conjugate() if conjugated else w for w in current.data]
            return _sum(zip(weights, [_ONE, *args], strict=True))
        if op == "exp":
            return _exp(1, args[0])
        if op in ("sin", "cos"):
            weights = [0.5, 0.5] if op == "cos" else [-0.5j, 0.5j]
            return _sum(zip(weights, [_exp(1j, args[0]), _exp(-1j, args[0])], strict=True))
        if op == "multiply" and current.args[0] is current.args[1] and current.args[0].op == "sqrt":
            return self.of[current.args[0].args[0]][conjugated]
        if op == "multiply" and len(args[0]) * len(args[1]) <= _MOST_TERMS:
            pairs = itertools.product(args[0].items(), args[1].items())
            return _sum((c * d, {_times(p, q): 1}) for (p, c), (q, d) in pairs)
        if op in _WITHOUT_CUTS:
            return self._factor(op, current.data, *(frozenset(a.items()) for a in args))
        return self._factor(id(current), conjugated)

    def _factor(self, *key: Hashable) -> Polynomial:
        return {((self._factors.setdefault(key, len(self._factors)),), frozenset()): 1}


def _sum(weighted: Iterable[tuple[complex, Polynomial]]) -> Polynomial:
    total: Polynomial = {}
    for factor, polynomial in weighted:
        for product, weight in polynomial.items():
            total[product] = total.get(product, 0) + factor * weight
    return {product: weight for product, weight in total.items() if weight != 0}


def _exp(factor: complex, exponent: Polynomial) -> Polynomial:
    return {((), frozenset(_sum([(factor, exponent)]).items())): 1}


def _times(left: Product, right: Product) -> Product:
    exponent = _sum([(1, dict(left[1])), (1, dict(right[1]))])
    return tuple(sorted(left[0] + right[0])), frozenset(exponent.items())
