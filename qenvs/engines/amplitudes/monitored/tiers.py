"""Few panels for a state that is proved to stay away from the basis states that need many.

The proof is a majorant. With every entry of the generator replaced by its size, no entry of the
density matrix can grow faster than it does there, whatever the phases are.
"""

import functools
import itertools
import math

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.method import Watched
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble, StepInputs
from qenvs.engines.amplitudes.monitored.frame import Operator
from qenvs.engines.amplitudes.monitored.split_model import SplitModel
from qenvs.engines.amplitudes.monitored.splitting import Simpson, Splitting
from qenvs.engines.amplitudes.monitored.variates import total
from qenvs.expressions.deferred import TIME, Deferred, symbols_of
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.numerics.kernels import constant, dot
from qenvs.numerics.threefry import fold_in
from qenvs.operators.tensor import Sparse

LARGEST_SIDE = 512  # basis states; the majorant is a dense matrix
_STRENGTHS = np.arange(1, 9) / 8  # of the drives, as shares of their limits
_HARMLESS = 0.5  # of the tolerance: an error that any state may have
_LARGEST_GROWTH = 200.0  # an exponent, beyond which the majorant proves nothing


class ErrorBound:
    """On the error of one panel of length `time`, over every state that is reached within it.

    `errors` are those of the basis states, as shares of the tolerance.
    """

    def __init__(self, model: SplitModel, time: float, errors: np.ndarray) -> None:
        hamiltonian, ranges, side = model.hamiltonian, model.ranges, model.frame.side
        self.drives: dict[
            Deferred | float, float
        ] = {}  # the limit of each coefficient that is read
        steady = driven = sparse.csr_array((side, side))
        for coefficient, matrix in zip(hamiltonian.coefficients, hamiltonian.matrices, strict=True):
            limit = max(map(abs, bounds(coefficient, ranges)))
            coupling = limit * _off_diagonal(matrix)
            read = symbols_of(coefficient)
            if read and TIME not in read and coupling.count_nonzero():
                self.drives[coefficient], driven = limit, driven + coupling
            else:
                steady = steady + coupling
        jumps = [
            math.sqrt(time * max(bounds(rate, ranges)[1], 0)) * _sizes(operator, ranges)
            for operator, rate in (*model.jumps, *model.watched_terms)
        ]
        excess = np.maximum(errors - _HARMLESS, 0)
        self.strengths = _STRENGTHS if self.drives else _STRENGTHS[-1:]
        reached = [_reached(excess, time * (steady + s * driven), jumps) for s in self.strengths]
        # The root of a mean excess is a norm of the state, so amplitudes add up to a bound on it.
        self.weights = np.sqrt(np.array(reached) / (1 - _HARMLESS))

    def admits(self, populations: np.ndarray) -> bool:
        """Whether it holds for these, under the strongest drives."""
        return bool(self.weights[-1] @ np.sqrt(populations) <= 1)

    def holds(self, populations: Array, ensemble: Ensemble) -> Array:
        excesses = dot(constant(self.weights), jnp.sqrt(abs(populations)))
        shares = [abs(ensemble.number(drive)) / limit for drive, limit in self.drives.items()]
        strength = functools.reduce(jnp.maximum, shares, constant(0))
        # The excess grows with the strength, so every lower one is harmless to include.
        is_needed = constant(self.strengths - self.strengths[0])[:, None] <= strength
        return total(constant(is_needed & ~(excesses <= 1))) == 0


class Tiered(Splitting):
    """Cuts a step into `blocks`. Each takes one panel where `bound` holds, and else many."""

    def __init__(self, coarse: Simpson, fine: Simpson, blocks: int, bound: ErrorBound) -> None:
        super().__init__(coarse.model, blocks * coarse.dt, coarse.unseen)
        self.coarse, self.fine, self.blocks, self.bound = coarse, fine, blocks, bound
        few, many = (blocks * (2 * tier.panels + 1) for tier in (coarse, fine))
        self.placement = f"at {few} nodes of Simpson's rule, or up to {many} if the state needs it"

    def cross(self, x: Array, ensemble: Ensemble) -> Watched:
        def block(so_far: Watched, index: Array) -> tuple[Watched, None]:
            def own(inputs: StepInputs) -> StepInputs:
                bindings, step, key = inputs
                return StepInputs(bindings, step * self.blocks + index, fold_in(key, ~index))

            made = self._block(so_far.x, ensemble.changed(own))
            return jax.tree.map(jnp.add, so_far, made)._replace(x=made.x), None

        return jax.lax.scan(block, self.model.unread(x), jnp.arange(self.blocks))[0]

    def _block(self, x: Array, ensemble: Ensemble) -> Watched:
        frame = self.model.frame
        holds = self.bound.holds(frame.populations(frame.matrix(x)), ensemble)

        @jax.checkpoint
        def refined(coarse: Watched) -> Watched:
            fine = self.fine.cross(x, ensemble)
            return jax.tree.map(lambda a, b: jnp.where(holds, a, b), coarse, fine)

        # A batch pays for the fine tier only if one of its episodes needs it.
        coarse = self.coarse.cross(x, ensemble)
        return jax.lax.cond(eqxi.unvmap_all(holds.all()), lambda same: same, refined, coarse)


def _off_diagonal(matrix: Sparse) -> Sparse:
    return Sparse(abs(sparse.triu(matrix, 1) + sparse.tril(matrix, -1)))


def _sizes(operator: Operator, ranges: Ranges) -> Sparse:
    """The most that each entry can be."""
    limits = (max(map(abs, bounds(each, ranges))) for each in operator.coefficients)
    nothing = sparse.csr_array((operator.frame.side,) * 2)
    return sum((c * abs(m) for c, m in zip(limits, operator.matrices, strict=True)), nothing)


def _reached(excess: np.ndarray, coupling: Sparse, jumps: list[Sparse]) -> np.ndarray:
    """For each basis state, the most that the mean of `excess` can become within unit time.

    Phases and the decay of an entry raise nothing, so they are left out, and so is a diagonal jump.
    """
    jumps = [jump for jump in jumps if _off_diagonal(jump).count_nonzero()]
    coupling = sum((_off_diagonal(jump.T @ jump) / 2 for jump in jumps), coupling)
    rate = 2 * coupling.sum(axis=0).max() + sum(jump.sum(axis=0).max() ** 2 for jump in jumps)
    if not rate <= _LARGEST_GROWTH:
        return np.full_like(excess, excess.max())
    summed = term = np.diag(excess)
    for order in itertools.count(1):  # no term is negative, so nothing cancels
        moved = coupling.T @ term
        term = (moved + moved.T + sum(jump.T @ (jump.T @ term).T for jump in jumps)) / order
        summed = summed + term
        if order > 2 * rate and term.max() < 1e-12:
            break
    return np.minimum(summed.diagonal(), excess.max())
