"""Claims about values that vary in an episode: each is proved, refuted or left to a guard."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from qenvs.definition.thresholds import expressions
from qenvs.definition.variables import variable_names
from qenvs.expressions.deferred import (
    TIME,
    Deferred,
    Real,
    Scalar,
    combination,
    in_order,
    is_complex,
    node,
)
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.intervals import bounds
from qenvs.expressions.subdivision import Domain, Point
from qenvs.operators import scalars
from qenvs.operators.adjoints import is_surely_hermitian, is_surely_zero
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.operators.qubits.forms import PauliForm
from qenvs.operators.states import real_part
from qenvs.operators.tensor import Tensor

Place = tuple[str | int, ...]  # keys from the top of a spec down to an entry
_NAMED = 24  # symbols of a point in a message
NOT_UNITARY = "The gate is not unitary: U†U"
NOT_POSITIVE = (
    "The density matrix is not positive: it has the eigenvalue -{}. Mix states with weights from 0."
)


class Claim(NamedTuple):
    """`value` is never below −`tolerance` × `scale`. `fault` has `{}` where the excess goes."""

    value: Real
    scale: Real
    tolerance: float
    fault: str

    def margin(self, rounding: float = 0.0) -> Real:
        return self.value + max(self.tolerance, rounding) * self.scale

    def rewritten(self, rewrite: Callable[[Real], Real]) -> "Claim":
        return self._replace(value=rewrite(self.value), scale=rewrite(self.scale))


class Faults(list[tuple[Place, str]]):
    """Each place of a definition at which something is wrong, with a message."""

    def __init__(self) -> None:
        self.undecided: list[Claim] = []  # rules to guard as the state evolves
        self.of_stages: dict[int, list[Claim]] = {}  # and before each other stage, by its place

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, ArithmeticError) as error:
            self.append((place, str(error)))

    def hold(self, claims: Iterable[Claim], domain: Domain) -> None:
        """Raise at a point that breaks one of `claims`, and keep those that are undecided."""
        self.undecided += undecided(claims, domain)

    def raise_first(self) -> None:
        del self[1:]
        self.raise_if_any()

    def raise_if_any(self) -> None:
        if self:
            lines = (f"{'.'.join(map(str, place))}: {message}" for place, message in self)
            raise ValueError("\n".join(lines))


def undecided(claims: Iterable[Claim], domain: Domain) -> list[Claim]:
    """Those that must be guarded as an episode runs. Raises at a point that breaks one."""
    left = []
    for claim in claims:
        margin = claim.margin()
        if isinstance(margin, Deferred) and not margin.symbols:
            margin = evaluate([margin], {})[0]
        if isinstance(margin, Deferred):
            is_proved, point = domain.nonnegative(margin)
        else:
            is_proved, point = (True, None) if margin >= 0 else (False, {})
        if point is not None:
            excess = -evaluate([claim.value], point)[0]
            if "{}" not in claim.fault:
                raise ValueError(
                    f"{claim.fault} This fails{located(point)}." if point else claim.fault
                )
            raise ValueError(claim.fault.replace("{}", f"{excess:.3g}{located(point)}", 1))
        if not is_proved:
            left.append(claim)
    return left


def require_finite(value: Tensor | Scalar | None, domain: Domain) -> None:
    """What is not decided needs no guard: a NaN spreads to the state."""
    parts: list[object] = [value]
    if isinstance(value, PauliForm):
        parts = list(value.words.values())
        if not all(
            isinstance(part, Deferred) or np.isfinite(part) for part in value.words.values()
        ):
            raise ValueError("This holds a number that is not finite.")
    elif isinstance(value, Tensor):
        matrices = (matrix for part in value.stored_parts() for matrix in part.terms.values())
        if not all(np.isfinite(matrix.data).all() for matrix in matrices):
            raise ValueError("This holds a number that is not finite.")
        parts = list(value.terms) if value.opaque is None else [_largest_entry(value)]
    for part in parts:
        if isinstance(part, Deferred) and (point := domain.finite(part).witness):
            raise ValueError(
                f"This holds a number that is not finite{located(point)}, so it cannot be bounded."
            )


def located(point: Point) -> str:
    named = [f"{key.name} = {value!r}".removesuffix(".0") for key, value in point.items()]
    place = ", ".join(named if len(named) <= _NAMED else [*named[:_NAMED], "..."])
    return f" at {place}" if place else ""


def hermitian(operator: Tensor, what: str) -> list[Claim]:
    tolerance = max(1e-11, 16 * operator.rounding)
    fault = (
        f"{what} is not Hermitian: it differs from its adjoint by {{}}. "
        "plus_hc(A) adds the missing A†."
    )
    if isinstance(operator, PauliForm):
        weights = operator.words.values()
        scale = combination((1, scalars.abs(weight)) for weight in weights)
        errors = (weight - weight.conjugate() for weight in weights if is_complex(weight))
        return [Claim(-scalars.abs(error), scale, tolerance, fault) for error in errors]
    if is_surely_hermitian(operator, tolerance):
        return []
    if operator.opaque is not None:
        scale = _largest_entry(operator)
    else:
        scale = combination((abs(m).max(), scalars.abs(c)) for c, m in operator.weighted())
    return zero(operator - operator.dag(), scale, tolerance, fault)


def zero(operator: Tensor, scale: Real, tolerance: float, fault: str) -> list[Claim]:
    if operator.opaque is not None:
        return [Claim(-_largest_entry(operator), scale, tolerance, fault)]
    if is_surely_zero(operator, tolerance, 0.0 if isinstance(scale, Deferred) else scale):
        return []
    return [Claim(-scalars.abs(e), scale, tolerance, fault) for e in _independent_entries(operator)]


def not_identity(what: str) -> str:
    return f"{what} differs from the identity by {{}}. Check its factors."


def indices(value: object) -> list[Claim]:
    """That each deferred index of a list is a whole number inside it.

    A variable's range cannot show that it is whole. If it is not, the entry is NaN.
    """

    def is_whole(index: Deferred) -> Scalar:
        return 1 if variable_names(index) else index == index // 1

    return [
        holds(
            is_whole(index) * (index >= -found.data) * (index < found.data),
            f"The index of a list must be a whole number from 0 to {found.data - 1}; a control "
            "needs such `values` for that.",
        )
        for found in in_order(expressions(value))
        if found.op == "index"
        for index in found.args
    ]


def nonnegative_rate(rate: Deferred, domain: Domain) -> list[Claim]:
    """Up to rounding, as in 1 − t / duration, and only while that is too little to matter."""
    real, duration = real_part(rate), domain.ranges[TIME][1]
    scale = min(max(map(abs, bounds(real, domain.ranges))), 1e4 / duration if duration else 1.0)
    negative = "A rate cannot be negative, and this one is -{}. Check its sign."
    claims = [Claim(real, scale, 1e-13, negative)]
    if rate.is_complex:
        imaginary = "A rate must be a real number, and this one has an imaginary part of {}."
        claims.append(Claim(-scalars.abs(node("imag", (rate,))), scale, 1e-13, imaginary))
    return claims


def of_a_state(state: Tensor, tolerance: float) -> list[Claim]:
    """That it is normalised, and as a density matrix Hermitian and positive."""
    is_drawn = state.opaque is not None and isinstance(state.opaque.data, DrawnArray)
    if is_drawn and state.kind == "ket":
        return []  # a Haar ket is drawn normalised, and a given one is checked
    size = state.dag() * state if state.kind == "ket" else state.trace()
    fault = "The state is not normalised: it is off by {}. unit(...) normalises it."
    normalised = Claim(-scalars.abs(size - 1), 1.0, 2 * tolerance, fault)
    if state.kind == "ket":
        return [normalised]
    lowest = node("array", (state.as_node(),), lambda b, m: b.xp.linalg.eigvalsh(m)[0])
    positive = Claim(real_part(lowest), 1.0, tolerance, NOT_POSITIVE)
    return [*hermitian(state, "The density matrix"), normalised, positive]


def holds(condition: Scalar, message: str) -> Claim:
    return Claim(-1.0 * (condition == 0), 0.0, 0.0, message)


def _largest_entry(value: Tensor) -> Real:
    return real_part(node("array", (value.as_node(),), lambda _, dense: abs(dense).max()))


def _independent_entries(operator: Tensor) -> list[Scalar]:
    """Entries of which every other one is a combination."""
    if not operator.terms:
        return []
    coefficients, matrices = zip(*operator.weighted(), strict=True)
    rows = sparse.vstack([matrix.reshape(1, -1) for matrix in matrices], format="csr")
    used, columns = np.unique(rows.indices, return_inverse=True)
    table = sparse.csr_array(
        (rows.data, columns, rows.indptr), (len(matrices), len(used))
    ).toarray()
    triangle, order = qr(table / abs(table).max(axis=1, keepdims=True), mode="r", pivoting=True)
    rank = np.count_nonzero(abs(triangle.diagonal()) > 1e-13)
    return [combination(zip(table[:, k].tolist(), coefficients, strict=True)) for k in order[:rank]]
