"""The systems of a model, and the space that they span."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qenvs.expressions.deferred import Deferred, Real, Scalar, is_scalar
from qenvs.operators import matrices, states
from qenvs.operators.qubits.forms import PauliSum
from qenvs.operators.qubits.paulis import IDENTITY
from qenvs.operators.scalars import Operand, whole
from qenvs.operators.sites import Site, Sites, dimension, names
from qenvs.operators.tensor import Kind, Sparse, Tensor, describe
from qenvs.support import limits
from qenvs.support.suggest import suggestion

Level = str | float  # its name, or its index from 0
COMMON_MEMBERS = ("proj", "op", "ket", "coherent", "thermal")
LEVELS_MEMBERS = ("a", "adag", "n", "x", "y", "z")
SPIN_MEMBERS = ("jx", "jy", "jz", "jp", "jm")


@dataclass(frozen=True)
class Shape:
    """A system as it is declared."""

    size: int
    is_spin: bool
    level_names: tuple[str, ...]
    count: int | None
    # From this level up, `op` and `ket` are doubled, and 0 past the end. Whatever then differs
    # from the usual definition was written with those levels.
    marked_from: int | None = None


Reshape = Callable[[dict[str, Shape]], dict[str, Shape]]
_reshape: ContextVar[Reshape] = ContextVar("reshape", default=dict)


@contextmanager
def reshaping(reshape: Reshape) -> Iterator[None]:
    """Spaces that are declared meanwhile get other shapes, however their sizes are written."""
    token = _reshape.set(reshape)
    try:
        yield
    finally:
        _reshape.reset(token)


def Levels(levels: float | list[str], *, count: float | None = None) -> Shape:
    """A ladder of `levels` levels, or of named ones."""
    if isinstance(levels, list):
        if len(set(levels)) < len(levels):
            raise ValueError(f"The levels {levels} hold a name twice; rename one.")
        return _shape(len(levels), False, tuple(levels), count)
    return _shape(whole(levels, "The number of levels"), False, (), count)


def Spin(j: float, *, count: float | None = None) -> Shape:
    """A spin j; index 0 is m = −j."""
    if isinstance(j, bool) or not isinstance(j, int | float) or j < 0 or 2 * j % 1 != 0:
        raise ValueError(f"A spin is 0, 1/2, 1, 3/2 and so on, not {describe(j)}.")
    return _shape(int(2 * j) + 1, True, (), count)


def _shape(size: int, is_spin: bool, level_names: tuple[str, ...], count: float | None) -> Shape:
    members = None if count is None else whole(count, "count")
    if size < 1 or (members is not None and members < 1):
        raise ValueError(
            f"A system needs at least 1 level and 1 member, not {min(size, count or size)}."
        )
    most = limits.CIRCUIT_QUBITS if size == 2 else limits.SYSTEMS
    limits.refuse_above(members or 1, most, "This array has {} members")
    _refuse_too_large([size] * (members or 1))
    return Shape(size, is_spin, level_names, members)


def _refuse_too_large(sizes: Sequence[int]) -> None:
    if set(sizes) == {2}:
        limits.refuse_above(len(sizes), limits.CIRCUIT_QUBITS, "The model has {} qubits")
        return
    limits.refuse_above(len(sizes), limits.SYSTEMS, "The model has {} systems")
    remedy = "Use smaller systems. Only a stabiliser circuit, on two levels each, may have more."
    limits.refuse_above(math.prod(sizes), limits.DIMENSION, "The space has {} states", remedy)


class System:
    """One system. Its operators are its attributes: `a`, `n`, `jz`, `proj(k)` and so on."""

    def __init__(self, shape: Shape, site: Site, space: Sites, has_matrices: bool) -> None:
        self.shape, self.site, self.sites, self._space = shape, site, (site,), space
        self.has_oscillator_state, self._has_matrices = False, has_matrices
        self._transitions: dict[tuple[int, int, int], Tensor] = {}

    def __repr__(self) -> str:
        return f"the system {self.site.name}"

    def __getattr__(self, member: str) -> Tensor:
        size, name = self.shape.size, self.site.name
        known = SPIN_MEMBERS if self.shape.is_spin else LEVELS_MEMBERS[: 6 if size == 2 else 3]
        if member not in known:
            paulis = member in LEVELS_MEMBERS[3:] and not self.shape.is_spin
            hint = suggestion(member, known + COMMON_MEMBERS, "It has")
            if paulis:
                hint = f"Pauli matrices need 2 levels, and it has {size}."
            raise AttributeError(f"{name} has no member {member!r}. {hint}")
        if not self._has_matrices and self.site.position:
            made = self.__dict__[member] = self._moved(getattr(_first_qubit(self.shape), member))
            return made
        k = np.arange(1.0, size)
        steps = np.sqrt(k * (size - k) if self.shape.is_spin else k)
        down = sparse.diags_array(steps, offsets=1, shape=(size, size))
        number, identity = sparse.diags_array(np.arange(float(size))), sparse.eye_array(size)
        build = {
            "a": lambda: down,
            "adag": lambda: down.T,
            "n": lambda: number,
            "x": lambda: down + down.T,
            "y": lambda: 1j * (down.T - down),
            "z": lambda: identity - 2 * number,
            "jm": lambda: down,
            "jp": lambda: down.T,
            "jx": lambda: (down + down.T) / 2,
            "jy": lambda: 0.5j * (down - down.T),
            "jz": lambda: number - (size - 1) / 2 * identity,
        }
        made = self.__dict__[member] = self._operator(build[member]())
        return made

    @property
    def is_ladder(self) -> bool:
        """Whether it stands for an oscillator, cut off at its size."""
        is_used = "a" in vars(self) or "adag" in vars(self) or self.has_oscillator_state
        is_plain = not (self.shape.level_names or self.shape.is_spin)
        return is_used and is_plain and self.shape.size > 2

    def op(self, row: Level, column: Level) -> Tensor:
        """|row⟩⟨column|."""
        (i, left), (j, right) = self._level(row), self._level(column)
        if (key := (i, j, left * right)) in self._transitions:
            return self._transitions[key]
        if not self._has_matrices and self.site.position:
            self._transitions[key] = self._moved(_first_qubit(self.shape).op(row, column))
        else:
            entry = Sparse(([left * right], ([i], [j])), shape=(self.shape.size,) * 2)
            self._transitions[key] = self._operator(entry)
        return self._transitions[key]

    def proj(self, level: Level) -> Tensor:
        return self.op(level, level)

    def ket(self, level: Level) -> Tensor:
        index, weight = self._level(level)
        return self._state("ket", {(index, 0): weight})

    def coherent(self, alpha: Scalar) -> Tensor:
        """A coherent state, cut off at this system's size and renormalised."""
        if not is_scalar(alpha):
            raise TypeError(f"coherent takes a number, not {describe(alpha)}.")
        self.has_oscillator_state = True
        return states.coherent(self.ket(0), alpha)

    def thermal(self, nbar: Real) -> Tensor:
        """A thermal state of mean occupation `nbar`, cut off and renormalised."""
        if not isinstance(nbar, Deferred) and not (isinstance(nbar, int | float) and nbar >= 0):
            raise ValueError(f"A mean occupation is a number from 0, not {describe(nbar)}.")
        self.has_oscillator_state = True
        weights = {(k, k): (nbar / (nbar + 1)) ** k for k in range(self.shape.size)}
        return states.unit(self._state("operator", weights))

    def _level(self, level: Level) -> tuple[int, int]:
        """Its index and its weight, which is 1 unless the level is marked."""
        if isinstance(level, str):
            if level not in self.shape.level_names:
                hint = suggestion(level, self.shape.level_names, "Its named levels are")
                raise ValueError(f"{self.site.name} has no level {level!r}. {hint}")
            return self.shape.level_names.index(level), 1
        index = whole(level, f"A level of {self.site.name}")
        if self.shape.marked_from is not None and index >= self.shape.marked_from:
            return (index, 2) if index < self.shape.size else (0, 0)
        if not 0 <= index < self.shape.size:
            raise ValueError(
                f"Level {index} is out of range: {self.site.name} has levels 0 to "
                f"{self.shape.size - 1}."
            )
        return index, 1

    def _operator(self, values: Sparse) -> Tensor:
        made = Tensor.of(values, "operator", self.sites, self._space)
        return made if self._has_matrices else PauliSum.of_tensor(made, self._space)

    def _moved(self, of_the_first: Tensor) -> Tensor:
        """The same operator of this qubit, with no matrix on the way."""
        assert isinstance(of_the_first, PauliSum)
        place = self.site.position
        words = {(x << place, z << place): c for (x, z), c in of_the_first.words.items()}
        return PauliSum.of_words(words, self._space)

    def _state(self, kind: Kind, entries: dict[tuple[int, int], Scalar]) -> Tensor:
        like = Tensor(kind, self.shape.size, sites=self.sites, space=self.sites)
        return matrices.from_entries(entries, like)


@functools.lru_cache(maxsize=16)
def _first_qubit(shape: Shape) -> System:
    site = Site(0, "q", 2)
    return System(shape, site, (site,), has_matrices=False)


class SystemArray:
    """`count` equal systems, `s[0]` to `s[count - 1]`."""

    def __init__(self, name: str, members: Sequence[System]) -> None:
        self.name, self.members = name, members
        self.sites = tuple(member.site for member in members)

    def __repr__(self) -> str:
        return f"the array {self.name}"

    def __getitem__(self, index: float) -> System:
        position, count = whole(index, f"An index of {self.name}"), len(self.members)
        if not -count <= position < count:
            raise ValueError(f"{self.name}[{position}] is out of range: use 0 to {count - 1}.")
        return self.members[position]

    def __iter__(self) -> Iterator[System]:
        return iter(self.members)

    def __getattr__(self, member: str) -> Callable[[object], Tensor]:
        if member not in ("ket", "coherent", "thermal"):
            raise AttributeError(
                f"{self.name} is an array of systems. Pick one, as in {self.name}[0].{member}."
            )
        return functools.partial(self._each, member)

    def _each(self, state: str, given: object) -> Tensor:
        values = given if isinstance(given, list | range) else [given] * len(self.members)
        if len(values) != len(self.members):
            raise ValueError(
                f"{self.name} has {len(self.members)} members, but the list has {len(values)}."
            )
        pairs = zip(self.members, values, strict=True)
        return states.tensor(*(getattr(member, state)(value) for member, value in pairs))


class Space:
    """Systems in tensor order, the first the slowest index."""

    def __init__(self, systems: dict[str, System | SystemArray]) -> None:
        self.systems = systems
        self.sites: Sites = tuple(site for system in systems.values() for site in system.sites)
        self.dims = tuple(site.size for site in self.sites)
        self.size = dimension(self.sites)
        self.fits_amplitudes = self.size <= limits.DIMENSION  # or else it is all qubits

    @staticmethod
    def of(**shapes: Shape) -> Space:
        shapes = _reshape.get()(shapes)
        members = [
            (name, name if shape.count is None else f"{name}[{i}]", shape.size)
            for name, shape in shapes.items()
            for i in range(shape.count or 1)
        ]
        _refuse_too_large([size for _, _, size in members])
        sites = tuple(Site(i, label, size) for i, (_, label, size) in enumerate(members))
        fits = dimension(sites) <= limits.DIMENSION
        systems: dict[str, System | SystemArray] = {}
        for name, shape in shapes.items():
            own = [System(shape, s, sites, fits) for s in sites if members[s.position][0] == name]
            systems[name] = own[0] if shape.count is None else SystemArray(name, own)
        return Space(systems)

    def __getitem__(self, name: str) -> Any:
        return self.systems[name]

    @property
    def members(self) -> dict[str, list[System]]:
        """By declared name, the one system or the members of the array."""
        return {n: list(s) if isinstance(s, SystemArray) else [s] for n, s in self.systems.items()}

    def only(self, kept: Sequence[System | SystemArray]) -> Space:
        """The space of some of the systems, in the order given."""
        for system in kept:
            if not isinstance(system, System | SystemArray):
                raise TypeError(f"`of` lists systems, not {describe(system)}.")
        sites = [site for system in kept for site in system.sites]
        if len(set(sites)) < len(sites):
            raise ValueError(f"`of` lists a system twice: {names(sites)}.")
        return Space({names(system.sites): system for system in kept})

    def ket(self, *levels: Any) -> Tensor:
        """A basis state, from one level per system."""
        if len(levels) != len(self.systems):
            raise ValueError(
                f"ket takes one argument per system ({'; '.join(self.systems)}), so "
                f"{len(self.systems)} and not {len(levels)}. An array takes a list."
            )
        pairs = zip(self.systems.values(), levels, strict=True)
        return states.side_by_side([system.ket(level) for system, level in pairs])

    def local_operator(self, value: Operand) -> Tensor:
        """`value` as an operator on the sites that it touches; a number multiplies the identity."""
        if is_scalar(value) and not isinstance(value, bool):
            if not self.fits_amplitudes:
                return PauliSum.of_words({IDENTITY: 1}, self.sites) * value
            first = self.sites[:1]
            return Tensor("operator", first[0].size, {}, first, self.sites) + value
        if not isinstance(value, Tensor) or value.kind != "operator":
            hint = " dm(ket) is the projector on a ket." if isinstance(value, Tensor) else ""
            raise TypeError(f"An operator is needed here, not {describe(value)}.{hint}")
        return value if value.sites else value.on(self.sites)

    def operator(self, value: Operand) -> Tensor:
        return self.local_operator(value).on(self.sites)

    def state(self, value: Tensor | None) -> Tensor:
        """`value` as a ket or density matrix on this space."""
        if not isinstance(value, Tensor) or value.kind == "bra":
            raise TypeError(f"A ket or a density matrix is needed here, not {describe(value)}.")
        if value.kind == "operator" and not self.fits_amplitudes:
            raise ValueError(limits.beyond_amplitudes(self.size, "This state is no ket."))
        if value.kind == "operator" and len(value.space) > len(self.sites):
            value = matrices.trimmed(value)
            if set(value.sites) <= set(self.sites):
                value = states.local_state(value.on(self.sites))
        return value.on(self.sites)
