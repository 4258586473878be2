"""Density matrices and superoperators, stored in an orthonormal basis of Hermitian matrices."""

from collections.abc import Callable
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.engines.amplitudes.reach import refuse_state
from qenvs.engines.base import Form
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics import kernels
from qenvs.numerics.backend import dense
from qenvs.numerics.fidelity import root_fidelity
from qenvs.numerics.kernels import LinearMap, pruned, to_complex, to_stacked
from qenvs.numerics.split_complex import Split
from qenvs.operators.sites import Sites, dimension, reindex, without
from qenvs.operators.tensor import Sparse, Tensor, refuse_entries

_ROOT_HALF = 0.5**0.5
_RESIDUE = 8  # epsilons of its terms that a sum can leave where they cancel


class Densities(Layout):
    """One real number for each reachable entry (i, j) of ρ, in row-major order.

    It is ρ[i, i] on the diagonal, √2 Re ρ[i, j] above it and √2 Im ρ[j, i] below it.
    """

    def __init__(self, sites: Sites, rows: np.ndarray, cols: np.ndarray, form: Form) -> None:
        self.sites, self.dimension, self.form = sites, dimension(sites), form
        self._places = np.sort(rows.astype(np.int64) * self.dimension + cols)
        self.rows, self.cols = np.divmod(self._places, self.dimension)
        self.size, self.states = len(rows), np.unique(self.rows)
        self.columns = self.size if form == "superoperator" else 1
        self.signature = ("densities", sites, form, self._places.tobytes())
        refuse_state(self.size * self.columns)
        own, mirror = np.arange(self.size), self._find(self.cols, self.rows)
        half = np.sqrt(0.5)
        own_weight = np.select([own < mirror, own > mirror], [half, -1j * half], 0.5)
        weights = np.concatenate([own_weight, own_weight.conj()])
        # Entries of ρ from the coordinates; unitary.
        self.basis = Sparse((weights, (np.concatenate([own, mirror]), np.tile(own, 2))))

    def sandwich(self, left: Sparse, right: Sparse) -> Sparse:
        """ρ ↦ left ρ right†, on the coordinates; complex unless it keeps ρ Hermitian."""
        a, b = left.tocsc(), right.tocsc()
        across = np.diff(b.indptr)[self.cols].astype(np.int64)
        counts = np.diff(a.indptr)[self.rows] * across
        refuse_entries(counts.sum() / 2)
        source = np.repeat(np.arange(self.size), counts)
        nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        i = a.indptr[self.rows[source]] + nth // across[source]
        j = b.indptr[self.cols[source]] + nth % across[source]
        at = (self._find(a.indices[i], b.indices[j]), source)
        entries = Sparse((a.data[i] * b.data[j].conj(), at), shape=(self.size, self.size))
        return self.basis.conj().T @ entries @ self.basis

    def one_sided(self, operator: Sparse) -> Sparse:
        """ρ ↦ operator ρ + ρ operator†."""
        identity = sparse.eye_array(self.dimension, format="csr")
        return pruned(2 * self.sandwich(operator, identity).real)

    def commutator(self, hamiltonian: Sparse) -> Sparse:
        return self.one_sided(-1j * hamiltonian)

    def coordinates(self, operator: Sparse | np.ndarray) -> np.ndarray:
        """Complex unless `operator` is Hermitian."""
        return self.basis.conj().T @ np.asarray(operator[self.rows, self.cols])

    @property
    def places_in_states(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each stored entry, counted among `states`."""
        return np.searchsorted(self.states, self.rows), np.searchsorted(self.states, self.cols)

    def stored_at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """The inverse of that; `size` for an entry that is not stored."""
        rows, cols = self.states[rows], self.states[cols]
        found = np.minimum(self._find(rows, cols), self.size - 1)
        return np.where((self.rows[found] == rows) & (self.cols[found] == cols), found, self.size)

    def entries(self, x: Array) -> Array:
        """The stored entries of ρ, complex."""
        return to_complex(_stacked(self.basis)(x))

    def from_entries(self, entries: Array) -> Array:
        return self._contraction(to_stacked(entries))

    def matrix(self, x: Array) -> Split:
        """ρ on `states`, from one column of coordinates."""
        side = len(self.states)
        if self.size < side**2:
            x = jnp.append(x, 0)[self.stored_at(*np.indices((side, side)))]
        own, sign = x.reshape(side, side), _upper_minus_lower(side)
        upper, lower = jnp.where(sign > 0, own, own.T), jnp.where(sign > 0, own.T, own)
        return Split(jnp.where(sign == 0, own, _ROOT_HALF * upper), _ROOT_HALF * sign * lower)

    def from_matrix(self, summed: Array) -> Array:
        """The inverse, from Re ρ + Im ρ: one is symmetric and the other antisymmetric."""
        sign = _upper_minus_lower(len(summed))
        x = jnp.where(sign == 0, summed, _ROOT_HALF * (summed.T + sign * summed))
        return x.ravel() if self.size == x.size else x[self.places_in_states]

    def moved_from(self, other: "Densities", x: Array) -> Array:
        """The state `x` of another layout, which is 0 wherever this one stores nothing."""
        found = np.minimum(other._find(self.rows, self.cols), other.size - 1)
        is_shared = other._places[found] == self._places
        return jnp.where(is_shared[:, None], x[found], 0)

    def unpack(self, x: Array) -> Array:
        entries = to_complex(self._expansion(x))
        return entries.T.reshape(-1, self.dimension, self.dimension)

    def pack(self, states: Array) -> Array:
        entries = states.reshape(len(states), -1)[:, kernels.indices(self._places)].T
        return self.from_entries(entries)

    def flat(self, x: Array) -> Array:
        if self.form == "superoperator":
            return self._superoperator(x.reshape(-1, 1)).ravel()
        return self._expansion(x).ravel()

    def stored(self, state: Tensor, bindings: Bindings) -> Array:
        if state.is_constant:
            density = state * state.dag() if state.kind == "ket" else state
            return kernels.constant(self.coordinates(density.matrix).real[:, None])
        value = dense(state, bindings)
        return self.pack(
            (kernels.dot(value, value.conj().T) if state.kind == "ket" else value)[None]
        )

    def from_array(self, value: Array) -> Array:
        if self.form == "density":
            return self.pack(value[None])
        stored = LinearMap(self._superoperator.matrix.T)(to_stacked(value.reshape(-1, 1)))
        return stored.reshape(self.size, self.size)

    def expectation(self, operator: Sparse) -> Readout:
        weigh = LinearMap(self.coordinates(operator).real[None])
        return lambda x: weigh(x)[0, 0]

    def probabilities(self, bras: Sparse, outcomes: np.ndarray) -> tuple[np.ndarray, Readout]:
        populated = np.isin(np.arange(self.dimension), self.rows).astype(float)
        reached = pruned(bras @ sparse.diags_array(populated))
        possible = np.unique(outcomes[np.diff(reached.indptr) > 0])
        groups = (reached[outcomes == outcome] for outcome in possible)
        rows = [Sparse(self.coordinates(Sparse(g.conj().T @ g)).real[None]) for g in groups]
        weigh = LinearMap(sparse.vstack(rows) if rows else Sparse((0, self.size)))
        return possible, lambda x: weigh(x)[:, 0]

    def resolved(self, probabilities: Readout) -> Readout:
        def read(x: Array) -> Array:
            diagonal = jax.lax.stop_gradient(x) * kernels.constant(self.rows == self.cols)[:, None]
            residue = _RESIDUE * jnp.finfo(x.dtype).eps * probabilities(diagonal)
            return jnp.where((found := probabilities(x)) < residue, 0, found)

        return read

    def purity(self, x: Array) -> Array:
        return kernels.weighted_sum(1, x * x)

    def reduced_purity(self, kept: Sites) -> Readout:
        trace_out = self._partial_trace(kept)[1]
        reduced = _stacked(trace_out[np.flatnonzero(np.diff(trace_out.indptr))])
        return lambda x: kernels.weighted_sum(1, reduced(x) ** 2)

    def spectrum(self, kept: Sites) -> Readout:
        present, trace_out = self._partial_trace(kept)
        diagonal = trace_out[:: len(present) + 1]
        if diagonal.nnz == trace_out.nnz:
            populations = LinearMap(diagonal.real)
            return lambda x: populations(x)[:, 0]
        reduced = _as_matrix(trace_out, len(present))
        return lambda x: jnp.linalg.eigvalsh(reduced(x))

    def overlap(self, kept: Sites) -> Callable[[Array, Array], Array]:
        present, trace_out = self._partial_trace(kept)
        reduced = _as_matrix(trace_out, len(present))

        def read(x: Array, ket: Array) -> Array:
            own = ket[kernels.indices(present)]
            return kernels.weighted_sum(1, (own.conj() * reduced(x) * own.T).real)

        return read

    def root_fidelity(self, kept: Sites) -> Callable[[Array, Array], Array]:
        present, trace_out = self._partial_trace(kept)
        reduced = _as_matrix(trace_out, len(present))
        return lambda x, w: root_fidelity(reduced(x), w[kernels.indices(present)])

    def compose(self, left: Array, right: Array) -> Array:
        return kernels.real_product(left, right)

    def _find(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._places, rows.astype(np.int64) * self.dimension + cols)

    def _partial_trace(self, kept: Sites) -> tuple[np.ndarray, Sparse]:
        """The indices of `kept` that occur, and the map to the reduced state's entries on them."""
        rest = without(self.sites, kept)
        traced = np.flatnonzero(
            reindex(self.rows, self.sites, rest) == reindex(self.cols, self.sites, rest)
        )
        own = reindex(np.stack([self.rows[traced], self.cols[traced]]), self.sites, kept)
        present = np.unique(own)
        row, col = np.searchsorted(present, own)
        shape = (len(present) ** 2, self.size)
        add = Sparse((np.ones(len(traced)), (row * len(present) + col, traced)), shape=shape)
        return present, pruned(add @ self.basis)

    @cached_property
    def _expansion(self) -> LinearMap:
        entries = self.basis.tocoo()
        at = (self._places[entries.row], entries.col)
        return _stacked(sparse.coo_array((entries.data, at), (self.dimension**2, self.size)))

    @cached_property
    def _contraction(self) -> LinearMap:
        return LinearMap(sparse.hstack([self.basis.real.T, self.basis.imag.T]))

    @cached_property
    def _superoperator(self) -> LinearMap:
        # Stacking the columns of a Hermitian matrix conjugates its row-major entries.
        return _stacked(sparse.kron(self.basis.conj(), self.basis, format="csr"))


def _upper_minus_lower(side: int) -> Array:
    places = jnp.arange(side, dtype=kernels.real_dtype())
    return jnp.sign(places[None, :] - places[:, None])


def _stacked(matrix: Sparse) -> LinearMap:
    return LinearMap(sparse.vstack([matrix.real, matrix.imag], format="coo"))


def _as_matrix(entries: Sparse, side: int) -> Readout:
    apply = _stacked(entries)
    return lambda x: to_complex(apply(x)).reshape(side, side)
