"""The language's functions that make states."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qenvs.expressions.deferred import Deferred, Real, Scalar, apply, combination, is_scalar
from qenvs.expressions.evaluation import NUMPY, Backend
from qenvs.expressions.intervals import bounds
from qenvs.operators import scalars
from qenvs.operators.adjoints import is_surely_hermitian
from qenvs.operators.dense import Bounded
from qenvs.operators.eigen import Dense, Eigen, Hermitian, Precise, refused_if
from qenvs.operators.matrices import outer, require_operator
from qenvs.operators.qubits.kets import StabiliserKet
from qenvs.operators.sites import dimension, names, without
from qenvs.operators.spectra import block_eigh
from qenvs.operators.tensor import Sparse, Tensor, describe
from qenvs.support import limits

_LANCZOS_ABOVE = 1_500  # states; below, a full diagonalisation takes about a second at most
_LANCZOS_GAP = 1e-10  # relative to the largest eigenvalue; closer levels are one


def dm(ket: Tensor) -> Tensor:
    """|ψ⟩⟨ψ|; a density matrix stays as it is."""
    if not isinstance(ket, Tensor) or ket.kind == "bra":
        raise TypeError(f"dm takes a ket, not {describe(ket)}.")
    return ket * ket.dag() if ket.kind == "ket" else ket


def unit(state: Tensor) -> Tensor:
    """A ket divided by its norm, or a density matrix by its trace."""
    if not isinstance(state, Tensor) or state.kind == "bra":
        raise TypeError(f"unit takes a ket or a density matrix, not {describe(state)}.")
    if isinstance(state, StabiliserKet):
        return state
    if state.kind == "ket":
        size = scalars.sqrt(real_part(state.dag() * state))
    else:
        size = real_part(state.trace()) * _copies(state)
    if not isinstance(size, Deferred) and size == 0:
        raise ValueError("This state is zero, so it cannot be normalised.")
    return state / size


def tensor(first: Tensor, *others: Tensor) -> Tensor:
    """The joint state of different systems; a density matrix if any of them is one."""
    factors = [first, *others]
    for factor in factors:
        if not isinstance(factor, Tensor) or not factor.sites or factor.kind == "bra":
            raise TypeError(f"tensor joins states such as q.ket(0), not {describe(factor)}.")
    sites = [site for factor in factors for site in factor.sites]
    if twice := [site for site, count in Counter(sites).items() if count > 1]:
        raise ValueError(f"tensor is given more than one state of {names(sorted(twice))}.")
    if any(factor.kind == "operator" for factor in factors):
        factors = [local_state(dm(factor)) for factor in factors]
    return side_by_side(factors)


def side_by_side(factors: Sequence[Tensor]) -> Tensor:
    """The joint state of states of one kind."""
    if dimension(site for factor in factors for site in factor.sites) > limits.DIMENSION:
        return StabiliserKet.joining(factors)
    return functools.reduce(outer, factors)


def local_state(state: Tensor) -> Tensor:
    """A density matrix on its own sites: one normalised over its whole space is traced down."""
    if state.kind != "operator" or (copies := _copies(state)) == 1:
        return state
    is_normalised = scalars.abs(state.trace() * copies - 1) < 1e-6
    return replace(
        state * scalars.where(is_normalised, lambda: copies, lambda: 1), space=state.sites
    )


def gibbs(hamiltonian: Tensor, beta: Scalar) -> Tensor:
    """exp(−βH) / Z."""
    energy = _hermitian(hamiltonian, "gibbs")
    if not is_scalar(beta) or isinstance(beta, complex):
        raise TypeError(f"The inverse temperature must be a real number, not {describe(beta)}.")

    def weights(backend: Backend, operator: Hermitian, beta: Dense) -> Dense:
        xp, eigen = backend.xp, Eigen(backend, operator)
        exponents = -beta * eigen.levels
        populations = xp.exp(exponents - exponents.max())
        populations = (populations / populations.sum())[:, None]
        inner = populations * (xp.eye(len(populations)) - beta * eigen.within)
        return eigen.vectors @ inner @ eigen.vectors.conj().T

    return _state(energy, Precise(weights, energy, beta)) / _copies(energy)


def eigenstate(hamiltonian: Tensor, index: float) -> Tensor:
    """The `index`-th lowest eigenstate; the first of its largest components is positive."""
    energy = _hermitian(hamiltonian, "eigenstate")
    level = _level(index, energy, "eigenstate")
    degenerate = (
        f"Level {level} is degenerate, so its eigenstate is not unique. "
        "Add a small term that splits it, or write the state out."
    )

    def select(backend: Backend, operator: Hermitian) -> Dense:
        xp, eigen = backend.xp, Eigen(backend, operator)
        own, ket = eigen.is_shared[level], _with_fixed_phase(backend, eigen.vectors[:, level])
        ket = refused_if(backend, ket, own.sum() > 1, degenerate)
        return eigen.resolved(ket, eigen.doubt(own, xp.full(energy.size, 0.5)), "eigenstate")

    if energy.is_constant and energy.size > _LANCZOS_ABOVE and level < 32:
        scale = abs(energy.matrix).sum(axis=1).max()
        levels, vectors = _lowest(energy.matrix, level + 2, scale)
        if np.sum(abs(levels - levels[level]) <= _LANCZOS_GAP * scale) > 1:
            raise ValueError(degenerate)
        return Tensor.of(_with_fixed_phase(NUMPY, vectors[:, level]), "ket", energy.sites)
    like = Tensor("ket", energy.size, sites=energy.sites, space=energy.sites)
    return _state(like, Precise(select, energy))


def eigenvalue(hamiltonian: Tensor, index: float) -> Real:
    """The `index`-th lowest eigenvalue; a degenerate one counts as often as it occurs."""
    energy = _hermitian(hamiltonian, "eigenvalue")
    level = _level(index, energy, "eigenvalue")
    if energy.is_constant and energy.size > _LANCZOS_ABOVE and level < 32:
        scale = abs(energy.matrix).sum(axis=1).max()
        return float(np.sort(_lowest(energy.matrix, level + 1, scale)[0])[level])
    if energy.is_constant:
        return float(np.sort(block_eigh(energy.matrix)[0])[level])
    # A large part that two levels share then cancels in their difference before any rounding.
    known = _first_order(energy, level)

    def rest(backend: Backend, operator: Hermitian, known: Dense) -> Dense:
        return backend.xp.linalg.eigvalsh(operator.matrix)[level] - known

    return known + real_part(Precise(rest, energy, known).as_node())


def dressed(hamiltonian: Tensor, bare: Tensor) -> Tensor:
    """The part of `bare` at the energy that holds over half of it, normalised."""
    energy = _hermitian(hamiltonian, "dressed")
    if not isinstance(bare, Tensor) or bare.kind != "ket":
        raise TypeError(f"dressed takes an operator and then a ket, not {describe(bare)}.")
    sites = tuple(sorted({*energy.sites, *bare.sites}))
    limits.refuse_above(dimension(sites), limits.DENSE_DIMENSION, "dressed needs {} dense rows")

    def nearest(backend: Backend, operator: Hermitian, ket: Dense) -> Dense:
        xp, eigen = backend.xp, Eigen(backend, operator)
        parts = (eigen.vectors.conj().T @ ket)[:, 0] / xp.linalg.norm(ket)
        weights = eigen.is_shared @ (parts * parts.conj()).real
        own, weight = eigen.is_shared[xp.argmax(weights)], weights[xp.argmax(weights)]
        doubt = eigen.doubt(own, abs(parts))
        found = eigen.resolved(eigen.vectors @ (own * parts) / xp.sqrt(weight), doubt, "dressed")
        overlap = f"{weight:.4g}" if backend is NUMPY else "too small in this episode"
        ambiguous = (
            f"The nearest eigenstate is ambiguous: the largest overlap is {overlap}, "
            "and it must be above 1/2. Move off the resonance, or use eigenstate(H, k)."
        )
        is_ambiguous = (weight <= 0.5 + 1e-6 + xp.minimum(doubt, 1e-3)) | (abs(ket).max() == 0)
        return refused_if(backend, found, is_ambiguous, ambiguous)[:, None]

    ket = bare.on(sites)
    return _state(ket, Precise(nearest, energy.on(sites), ket))


def coherent(vacuum: Tensor, alpha: Scalar) -> Tensor:
    """The coherent state on the levels of `vacuum`, renormalised."""
    roots = np.sqrt(np.arange(1, vacuum.size))

    def amplitudes(backend: Backend, _: Dense, alpha: Dense) -> Dense:
        # Ratios to the largest amplitude neither overflow nor lose the gradient at 0.
        xp = backend.xp
        rising = roots <= abs(alpha)
        size = xp.where(rising, abs(alpha), 1)
        upward = xp.cumprod(xp.append(1, alpha / xp.where(rising, size, roots)))
        downward = xp.cumprod(xp.append(xp.where(rising, roots / size, 1), 1)[::-1])[::-1]
        ket = upward * downward + 0j
        return (ket / xp.linalg.norm(ket))[:, None]

    return vacuum.through(Bounded(amplitudes, vacuum.shape, 1.0), alpha)


def real_part(value: Scalar) -> Real:
    if isinstance(value, Deferred):
        return apply("real", value) if value.is_complex else value
    return value.real


def _level(index: float, energy: Tensor, function: str) -> int:
    level = scalars.whole(index, f"The level of {function}")
    if not 0 <= level < energy.size:
        raise ValueError(f"Level {level} is out of range: use 0 to {energy.size - 1}.")
    return level


def _state(like: Tensor, function: Precise) -> Tensor:
    """The value of `function`, placed as `like`."""
    placed = {name: getattr(like, name) for name in ("kind", "size", "sites", "space")}
    bounded = Bounded(function, like.shape, 1.0)
    return _without_residue(function.operator.through(bounded, *function.others, **placed))


def _with_fixed_phase(backend: Backend, vector: "np.ndarray | Dense") -> Dense:
    sizes = backend.xp.abs(vector)
    first = backend.xp.argmax(sizes >= (1 - 1e-6) * sizes.max())
    return (vector * (sizes[first] / vector[first]))[:, None]


def _first_order(energy: Tensor, level: int) -> Real:
    """An eigenvalue by perturbation theory, about the middle of each coefficient's range."""
    terms = [(c, m) for c, m in energy.weighted() if not getattr(c, "is_complex", False)]
    middles = np.nan_to_num([sum(bounds(c, {})) / 2 for c, _ in terms], posinf=0, neginf=0)
    if not terms:
        return 0.0
    middle = Sparse(sum(weight * m for weight, (_, m) in zip(middles, terms, strict=True)))
    levels, vectors = block_eigh(middle + middle.conj().T)
    vector = vectors[:, [np.argsort(levels)[level]]].toarray()
    return combination((np.vdot(vector, m @ vector).real, c) for c, m in terms)


def _lowest(values: Sparse, count: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenpairs, one at a time: Lanczos alone can miss a repeated eigenvalue."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    values = values if values.imag.count_nonzero() else values.real
    found = np.zeros((values.shape[0], 0), values.dtype)
    starts = np.random.default_rng(0).normal(size=(count, values.shape[0]))

    def deflated(x: np.ndarray) -> np.ndarray:
        return values @ x - 2 * scale * (x - found @ (found.conj().T @ x))

    shifted = LinearOperator(values.shape, deflated, dtype=values.dtype)
    for start in starts:
        found = np.hstack([found, eigsh(shifted, k=1, which="SA", v0=start)[1]])
    return np.einsum("ik,ik->k", found.conj(), values @ found).real, found


def _hermitian(value: object, function: str) -> Tensor:
    energy = require_operator(value, function)
    if energy.is_constant and not is_surely_hermitian(energy, max(1e-11, 16 * energy.rounding)):
        raise ValueError(f"{function} needs a Hermitian operator; this one is not Hermitian.")
    return energy


def _without_residue(state: Tensor) -> Tensor:
    """Drop what diagonalising left in place of zeros, which would make every entry reachable."""
    if not state.is_constant:
        return state
    values = state.matrix.copy()
    values.data[abs(values.data) < 1e-15 * abs(values).max()] = 0
    values.eliminate_zeros()
    return replace(state, terms={None: values})


def _copies(value: Tensor) -> int:
    return dimension(without(value.space, value.sites))
