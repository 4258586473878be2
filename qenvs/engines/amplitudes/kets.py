"""States without dissipation, and unitaries, stored as columns of amplitudes."""

from collections.abc import Callable
from functools import cached_property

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
from qenvs.numerics.kernels import LinearMap, dot, real_form, to_complex, to_stacked, weighted_sum
from qenvs.operators.sites import Sites, dimension, reindex, without
from qenvs.operators.spectra import factor
from qenvs.operators.tensor import Sparse, Tensor


class Kets(Layout):
    """Real parts above imaginary parts of W, on `states`. A mixed state is ρ = W W†."""

    def __init__(self, sites: Sites, states: np.ndarray, columns: int, form: Form) -> None:
        self.sites, self.dimension, self.form = sites, dimension(sites), form
        self.states, self.size, self.columns = states, 2 * len(states), columns
        self.signature = ("kets", sites, form, columns, states.tobytes())
        refuse_state(self.size * columns)

    def restricted(self, operator: Sparse) -> Sparse:
        return operator[self.states][:, self.states]

    def commutator(self, hamiltonian: Sparse) -> Sparse:
        return real_form(-1j * self.restricted(hamiltonian))

    def unpack(self, x: Array) -> Array:
        return to_complex(self._expansion(x)).T[..., None]

    def pack(self, states: Array) -> Array:
        return to_stacked(states[:, kernels.indices(self.states), 0].T)

    def stored(self, state: Tensor, bindings: Bindings) -> Array:
        if not state.is_constant:
            return self.pack(dense(state, bindings)[None])
        whole = state.matrix if state.kind == "ket" else factor(state.matrix, state.rounding)
        columns = whole[self.states].toarray()
        return kernels.constant(np.vstack([columns.real, columns.imag]))

    def from_array(self, value: Array) -> Array:
        return to_stacked(value[kernels.indices(self.states)])

    def flat(self, x: Array) -> Array:
        whole = self._expansion(x)
        if self.form == "density":
            amplitudes = to_complex(whole)
            whole = to_stacked(dot(amplitudes, amplitudes.conj().T))
        return whole.ravel()

    def expectation(self, operator: Sparse) -> Readout:
        real = real_form(self.restricted(operator))
        if real.nnz == np.count_nonzero(real.diagonal()):
            weights = real.diagonal()[:, None]
            return lambda x: weighted_sum(weights, x * x)
        apply = LinearMap(real)
        return lambda x: weighted_sum(1, x * apply(x))

    def probabilities(self, bras: Sparse, outcomes: np.ndarray) -> tuple[np.ndarray, Readout]:
        reached = kernels.pruned(bras[:, self.states])
        used = np.flatnonzero(np.diff(reached.indptr))
        possible, groups = np.unique(outcomes[used], return_inverse=True)
        at = (np.tile(groups, 2), np.arange(2 * len(used)))
        collect = Sparse((np.ones(2 * len(used)), at), shape=(len(possible), 2 * len(used)))
        if reached.nnz == len(used):
            # Each bra picks one amplitude, so squaring comes first and nothing is rotated.
            weigh = LinearMap(collect @ real_form(abs(reached[used]).power(2)))
            return possible, lambda x: weigh(_row_sums(x * x))[:, 0]
        rotate, add = LinearMap(real_form(reached[used])), LinearMap(collect)
        return possible, lambda x: add(_row_sums(rotate(x) ** 2))[:, 0]

    def purity(self, x: Array) -> Array:
        if self.columns == 1:
            return weighted_sum(1, x * x) ** 2
        amplitudes = to_complex(x)
        return weighted_sum(1, to_stacked(dot(amplitudes.conj().T, amplitudes)) ** 2)

    def reduced_purity(self, kept: Sites) -> Readout:
        reduced = self._reduced(kept)
        return lambda x: weighted_sum(1, to_stacked(reduced(x)) ** 2)

    def spectrum(self, kept: Sites) -> Readout:
        own, rest = self._split(kept)
        if rest.max() + 1 == len(rest):
            # No two states agree on the traced-out systems: the reduced state is diagonal.
            everything = sparse.eye_array(self.dimension, format="csr")
            return self.probabilities(everything[self.states], own)[1]
        reduced = self._reduced(kept)
        return lambda x: jnp.linalg.eigvalsh(reduced(x))

    def overlap(self, kept: Sites) -> Callable[[Array, Array], Array]:
        arrange, present = self._arrangement(kept), np.unique(self._split(kept)[0])

        def read(x: Array, ket: Array) -> Array:
            amplitudes = kernels.column_sums(ket[kernels.indices(present)].conj() * arrange(x))
            return weighted_sum(1, to_stacked(amplitudes) ** 2)

        return read

    def root_fidelity(self, kept: Sites) -> Callable[[Array, Array], Array]:
        arrange, present = self._arrangement(kept), np.unique(self._split(kept)[0])
        return lambda x, root: jnp.linalg.svdvals(
            dot(root[kernels.indices(present)].conj().T, arrange(x))
        ).sum()

    def compose(self, left: Array, right: Array) -> Array:
        return kernels.complex_product(left, right)

    @cached_property
    def _expansion(self) -> LinearMap:
        place = sparse.eye_array(self.dimension, format="csc")[:, self.states]
        return LinearMap(real_form(place))

    def _split(self, kept: Sites) -> tuple[np.ndarray, np.ndarray]:
        """For each state, its index on `kept`, and its rank among the indices on the rest."""
        rest = reindex(self.states, self.sites, without(self.sites, kept))
        return reindex(self.states, self.sites, kept), np.unique(rest, return_inverse=True)[1]

    def _reduced(self, kept: Sites) -> Readout:
        """The reduced state of `kept` or of the rest, whichever is smaller: one spectrum."""
        arrange = self._arrangement(kept)

        def reduced(x: Array) -> Array:
            m = arrange(x)
            small = m if m.shape[0] <= m.shape[1] else m.T
            return dot(small, small.conj().T)

        return reduced

    def _arrangement(self, kept: Sites) -> Readout:
        """x ↦ M, where M M† is the reduced state on the indices of `kept` that occur."""
        own, rest = self._split(kept)
        own = np.unique(own, return_inverse=True)[1]
        height, width = own.max() + 1, rest.max() + 1
        at = (own * width + rest, np.arange(len(own)))
        place = LinearMap(real_form(Sparse((np.ones(len(own)), at), (height * width, len(own)))))
        return lambda x: to_complex(place(x)).reshape(height, -1)


def _row_sums(values: Array) -> Array:
    return (
        values
        if values.shape[1] == 1
        else dot(values, jnp.ones((values.shape[1], 1), values.dtype))
    )
