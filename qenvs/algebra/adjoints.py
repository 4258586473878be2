"""What is left of A − A† once like terms have cancelled."""

import itertools
from collections.abc import Hashable

from qenvs.algebra.deferred import Deferred, in_order
from qenvs.algebra.tensor import Sparse, Tensor

Polynomial = dict[tuple[int, ...], complex]  # the weight of each product of numbered factors
_ONE: Polynomial = {(): 1}
_MOST_TERMS = 256
_WITHOUT_CUTS = {"exp", "sin", "cos", "tan", "tanh", "whole_power", "where"}


def is_surely_hermitian(operator: Tensor, tolerance: float) -> bool:
    """For every value of its symbols. False may only mean that it is written in an unusual way."""
    if operator.opaque is not None:
        return False
    forms = _Forms(operator)
    left: dict[tuple[int, ...], Sparse] = {}
    sizes: dict[tuple[int, ...], float] = {}
    for atom, matrix in operator.terms.items():
        own, conjugate = (_ONE, _ONE) if atom is None else forms.of[atom]
        for polynomial, part in ((own, matrix), (conjugate, -matrix.conj().T)):
            for product, weight in polynomial.items():
                left[product] = left.get(product, 0) + weight * part
                sizes[product] = max(sizes.get(product, 0), abs(weight) * abs(part).max())
    return all(abs(left[product]).max() <= tolerance * sizes[product] for product in left)


class _Forms:
    """Each coefficient and its conjugate, multiplied out."""

    def __init__(self, operator: Tensor) -> None:
        self._factors: dict[Hashable, int] = {}
        self.of: dict[Deferred, tuple[Polynomial, Polynomial]] = {}
        for current in in_order(operator.terms):
            own = self._form(current, False)
            self.of[current] = own, self._form(current, True) if current.is_complex else own

    def _form(self, current: Deferred, conjugated: bool) -> Polynomial:
        args = [self.of[argument][conjugated] for argument in current.args]
        if current.op == "conj":
            return self.of[current.args[0]][not conjugated]
        if current.op == "linear":
            weights = [w.conjugate() if conjugated else w for w in current.data]
            scaled = zip(weights, [_ONE, *args], strict=True)
            return _collected([(p, w * c) for w, form in scaled for p, c in form.items()])
        if current.op == "multiply" and len(args[0]) * len(args[1]) <= _MOST_TERMS:
            pairs = itertools.product(args[0].items(), args[1].items())
            return _collected([(tuple(sorted(p + q)), c * d) for (p, c), (q, d) in pairs])
        if current.op in _WITHOUT_CUTS:
            return self._factor(current.op, current.data, *(frozenset(a.items()) for a in args))
        return self._factor(id(current), conjugated)

    def _factor(self, *key: Hashable) -> Polynomial:
        return {(self._factors.setdefault(key, len(self._factors)),): 1}


def _collected(terms: list[tuple[tuple[int, ...], complex]]) -> Polynomial:
    total: Polynomial = {}
    for product, weight in terms:
        total[product] = total.get(product, 0) + weight
    return {product: weight for product, weight in total.items() if weight != 0}
