"""The error of a splitting over an episode, from nested commutators.

It is given for each basis state, as coefficients of powers of h, the time between two nodes. Each
term is the smaller of the generator's error times the episode's duration, and the rates' relative
error, which does not grow, since the rates also make the state forget.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qenvs.engines.amplitudes.monitored.frame import Operator
from qenvs.engines.amplitudes.monitored.split_model import SplitModel
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.intervals import bounds
from qenvs.operators.tensor import Sparse

_Matrix: TypeAlias = NDArray | Sparse  # here an NDArray may be JAX's

_MOST_CORNERS = 32
_DENSE_UP_TO = 100  # states
_TINY = 1e-30


class Errors(NamedTuple):
    quartic: NDArray  # of Simpson's rule, for the monitors as the unseen evolution turns them
    turning: NDArray  # the same for the midpoint rule, where it is quadratic
    mixed: NDArray  # quadratic: each part changes what the other acts on
    rough: NDArray  # quadratic in a monitor's own time: see `SplitModel.is_rough`
    speed: NDArray  # at which that evolution moves a monitored operator, relative to its size

    def of_midpoint(self, dt: float) -> NDArray:
        return (self.turning + 3 * self.mixed + 4 * self.rough) * (dt / 2) ** 2

    def of_simpson(self, dt: float, panels: NDArray | int) -> NDArray:
        h = dt / (2 * panels)
        return self.quartic * h**4 + self._quadratic * h**2

    def panels(self, dt: float, tolerance: float, xp: ModuleType = np) -> NDArray:
        """The fewest with which `of_simpson` meets `tolerance` for every state."""
        half = self._quadratic / (2 * tolerance)
        inverse = half + xp.sqrt(half**2 + self.quartic / tolerance)
        return xp.maximum(xp.ceil(dt / 2 * xp.sqrt(inverse.max())), 1)

    @property
    def _quadratic(self) -> NDArray:
        return self.mixed + 4 / 3 * self.rough


def errors_at(model: SplitModel, matrices: Sequence[_Matrix], xp: ModuleType = np) -> Errors:
    """`matrices` are the unseen terms and then the watched ones, with the roots of their rates."""
    hamiltonian, *jumps = matrices[: len(model.unseen_terms)]
    monitored = matrices[len(model.unseen_terms) :]
    dt, duration = model.equation.dt, model.equation.dt * model.equation.horizon

    def size(matrix: _Matrix) -> NDArray:
        """Its square bounds ⟨A†A⟩ and ⟨AA†⟩, as a mean over the populations."""
        a = abs(matrix)
        return xp.sqrt(xp.maximum(a.T @ a.sum(axis=1), a @ a.sum(axis=0)))

    def ratio(upper: NDArray, lower: NDArray) -> NDArray:
        return upper / (lower + 1e-9 * lower.max() + _TINY)

    def gathered(operator: _Matrix) -> NDArray:
        """An offset c adds the Hamiltonian i (c* L − c L†) / 2, whose angle gathers the error."""
        offset = operator.trace() / operator.shape[0]
        turning = size(offset.conj() * operator - offset * operator.conj().T).max()
        forgetting = size(operator - offset * identity).max() ** 2 + _TINY
        return turning * xp.minimum(duration, 1 / forgetting)

    side = hamiltonian.shape[0]
    identity = sparse.eye_array(side) if sparse.issparse(hamiltonian) else xp.eye(side)
    angle, zero = 1 + sum(map(gathered, monitored)), 0 * size(hamiltonian)
    quartic = turning = mixed = strength = speed = zero
    for operator, has_error in zip(monitored, model.is_rough, strict=True):
        turned = [operator]
        for _ in range(4):
            turned.append(1j * _commutator(hamiltonian, turned[-1]) + _damped(jumps, turned[-1]))
        sizes = [size(matrix) for matrix in turned]
        largest = sizes[0].max() + _TINY
        weight = xp.maximum(duration * largest, 1 / largest)  # for the state, and for the record
        # The dissipator is quadratic in the operator, so it turns at twice the frequency.
        frequency_squared = ratio(sizes[4], sizes[2])
        quartic = quartic + 16 / 180 * xp.minimum(angle * frequency_squared**2, weight * sizes[4])
        turning = turning + 4 / 6 * xp.minimum(angle * frequency_squared, weight * sizes[2])
        speed = speed + sizes[1] / largest
        strength = strength + has_error * sizes[0].max() ** 2
        inner = _commutator(operator, hamiltonian)
        twice = [size(_commutator(each, inner)) for each in (operator, operator.conj().T)]
        # If monitors damp the operator, the mean signal's error gathers faster than its noise.
        damping = size(_damped(monitored, operator)).max() / largest
        gain = xp.sqrt(xp.maximum(1, 2 * damping * dt))
        by_jumps = 4 * sizes[0] * size(_damped(jumps, operator))
        mixed = mixed + (gain * xp.maximum(*twice) + by_jumps) / 9
    for operator, factor in [(hamiltonian, 2), *((jump, 2 * size(jump).max()) for jump in jumps)]:
        once = _damped(monitored, operator)
        again = size(_damped(monitored, once))
        relative = angle * ratio(again, size(once)) ** 2
        mixed = mixed + xp.minimum(relative, duration * factor * again) / 9
    return Errors(quartic, turning, mixed, zero + 2 / 3 * angle * strength**2, speed)


def is_bounded(model: SplitModel) -> bool:
    terms = [*model.unseen_terms, *model.watched_terms]
    values = [value for operator, rate in terms for value in (*operator.coefficients, rate)]
    is_finite = all(np.isfinite(bounds(value, model.ranges)).all() for value in values)
    return is_finite and not any(operator.is_opaque for operator, _ in terms)


@np.errstate(all="ignore")
def worst_errors(model: SplitModel) -> Errors:
    """With the rates at their highest, over the corners of the coefficients' bounds."""
    terms, side = [*model.unseen_terms, *model.watched_terms], model.frame.side
    spans = {c: bounds(c, model.ranges) for operator, _ in terms for c in operator.coefficients}
    roots = [math.sqrt(max(bounds(rate, model.ranges)[1], 0)) for _, rate in terms]

    def matrix(operator: Operator, root: float, corner: dict[Deferred | float, float]) -> _Matrix:
        weighted = zip(operator.coefficients, operator.matrices, strict=True)
        total = sum((root * corner[c] * m for c, m in weighted), sparse.csr_array((side, side)))
        return total.toarray() if side <= _DENSE_UP_TO else total

    found = []
    for corner in _corners(spans, _MOST_CORNERS if side <= 10 * _DENSE_UP_TO else 4):
        made = [matrix(op, root, corner) for (op, _), root in zip(terms, roots, strict=True)]
        found.append(errors_at(model, made))
    return Errors(*np.nan_to_num(np.max(found, axis=0), nan=np.inf, posinf=np.inf))


def _corners(
    spans: dict[Deferred | float, tuple[float, float]], most: int
) -> Iterator[dict[Deferred | float, float]]:
    """All of them, or else a fixed choice that has the two with the largest and smallest sizes."""
    ends = [sorted(set(span), key=abs) for span in spans.values()]
    if math.prod(map(len, ends)) <= most:
        yield from (dict(zip(spans, corner, strict=True)) for corner in itertools.product(*ends))
        return
    sides = np.random.default_rng(0).integers(-1, 1, (most, len(ends)))
    sides[0], sides[1] = -1, 0
    for row in sides:
        yield {key: end[side] for key, end, side in zip(spans, ends, row, strict=True)}


def _commutator(a: _Matrix, b: _Matrix) -> _Matrix:
    return a @ b - b @ a


def _damped(jumps: Sequence[_Matrix], operator: _Matrix) -> _Matrix:
    """The dissipators' action on an observable."""
    total = 0 * operator
    for jump in jumps:
        back = jump.conj().T
        total = (
            total + (back @ _commutator(operator, jump) + _commutator(back, operator) @ jump) / 2
        )
    return total
