"""What every engine offers. Its methods plan in NumPy, and return functions of the state."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, NewType, TypeVar

import numpy as np
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Scheduled
from qenvs.definition.targets import GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.operators.qubits.paulis import Word
from qenvs.operators.scalars import Operand
from qenvs.operators.scaling import Scales
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Tensor

if TYPE_CHECKING:
    from dynamiqs import QArray

S = TypeVar("S")  # an engine's own type of state
State = NewType("State", object)  # the same pytree for all other code, which cannot open it
Form = Literal["ket", "density", "propagator", "superoperator"]
Reading = Callable[[S, Bindings], Array]
Readings = Callable[[S, Bindings], dict[str, Array]]
# From a key for each experiment and the number of a shot, the signs [experiment, product].
Shots = Callable[[Array, Array], Array]
MATCH = 1e-6  # of the largest reading: a record that went through float32 still replays


class Storage(abc.ABC, Generic[S]):
    """The meaning of a stored state. It is hashable, and is pickled with the state."""

    form: Form  # of what a user sees
    has_amplitudes = True  # or else that is empty, and `qarray` raises

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The shape of the ket, density matrix or map on the whole space."""

    @property
    @abc.abstractmethod
    def stored_numbers(self) -> int:
        """How many real numbers one state takes."""

    @abc.abstractmethod
    def flat(self, x: S) -> Array:
        """The real parts of that value, row by row, and then its imaginary parts."""

    @abc.abstractmethod
    def qarray(self, x: S) -> "QArray":
        """That value, or a batch of them."""

    @abc.abstractmethod
    def from_array(self, value: Array) -> S:
        """Store a complex array of that shape."""


class Evolved(NamedTuple, Generic[S]):
    """The state after something has acted on it, and what was drawn on the way."""

    x: S
    signals: Mapping[str, Array] = {}  # by monitor: ∫dy over an evolution, or its clicks
    # The log-probability of the clicks and the hidden draws, up to a constant.
    score: Array | float = 0.0


class Evolver(NamedTuple, Generic[S]):
    """The action of the Hamiltonian, the dissipators and the monitors for a fixed time."""

    inputs: Callable[[], Sequence[Deferred]]  # the bindings may hold known parts of these
    evolve: Callable[[S, Bindings, Array, Array], Evolved[S]]  # also takes the step and a key


class Branches(NamedTuple, Generic[S]):
    """The true outcomes of a measurement, before one is drawn."""

    values: Array
    chances: Array
    # Takes a report's chance given each outcome, or for a weak measurement its square root, and
    # the report's own chance. If that is 0, the state stays as it was.
    conditioned: Callable[[Array, Array], Evolved[S]]


# Their last argument is the key of any hidden draws.
Operation = Callable[[S, Bindings, Array], Evolved[S]]
Measure = Callable[[S, Bindings, Array], Branches[S]]


class Played(NamedTuple, Generic[S]):
    """The state after a segment, and for each of its outcomes the value and the log-probability."""

    x: S
    values: Array
    logarithms: Array
    score: Array | float  # as in `Evolved`


class Segment(NamedTuple, Generic[S]):
    """Stages in a row, from the one at `place`, of which none reads an outcome of another."""

    place: int
    outcomes: Sequence[str]
    # Also takes the key of the hidden draws, that of the outcome at a place, and a replay's values.
    play: Callable[[S, Bindings, Array, Callable[[Array], Array], Array | None], Played[S]]


class Born(NamedTuple, Generic[S]):
    """The probabilities of a projective measurement that leaves the state alone."""

    possible: np.ndarray  # the outcomes that can occur
    exact: Callable[[S], Array]
    resolved: Callable[[S], Array]  # with 0 in place of what rounding may have left


class Sector(NamedTuple, Generic[S]):
    """Some of a gate's own inputs, which a smaller engine steps apart from the whole map."""

    engine: "StagewiseEngine[S]"
    from_map: Callable[[S], S]
    as_map: Callable[[S], S]  # it agrees with the whole map on these inputs, and is 0 beside them


class Engine(abc.ABC, Generic[S]):
    """One kind of quantum state, and all that a task does to it or reads from it."""

    storage: Storage[S]
    hides_draws = False  # whether the state rests on draws that no outcome shows

    @property
    def is_map(self) -> bool:
        """Whether the state is the map that a gate has accumulated."""
        return self.storage.form in ("propagator", "superoperator")

    @abc.abstractmethod
    def prepare(self, bindings: Bindings, key: Array) -> Evolved[S]:
        """The state at a reset."""

    @abc.abstractmethod
    def evolver(
        self, physics: Physics, dt: float, horizon: int, ranges: Ranges, claims: Sequence[Claim]
    ) -> Evolver[S]:
        """Plan `horizon` steps of `dt`, for symbols within `ranges`. A broken claim raises."""

    @abc.abstractmethod
    def expectation(self, operator: Tensor) -> Reading[S]:
        """Read a Hermitian operator, on any of the systems."""

    def expectations(
        self, operators: Sequence[Tensor]
    ) -> Callable[[S, Bindings], Array | list[Array]]:
        """Read several, as one array if that is quicker."""
        readings = [self.expectation(operator) for operator in operators]
        return lambda x, bindings: [read(x, bindings) for read in readings]

    @abc.abstractmethod
    def probabilities(self, vectors: Tensor, outcomes: np.ndarray) -> Born[S]:
        """Measure in the basis of the columns of `vectors`; `outcomes` has a label for each."""

    @abc.abstractmethod
    def fidelity(self, target: StateTarget | GateTarget) -> Readings[S]:
        """Read the fidelity, and a gate's leakage."""

    @abc.abstractmethod
    def purity(self, kept: Sites) -> Callable[[S], Array]:
        """Read the purity of the state reduced to `kept`."""

    @abc.abstractmethod
    def spectrum(self, kept: Sites) -> Callable[[S], Array]:
        """Read the eigenvalues of that state, in no order. Zeros may be left out."""

    def outputs(self, inputs: Sequence[Tensor]) -> Callable[[S, Bindings], S]:
        """Apply a gate's map to each of `inputs`, and stack the results on a first axis."""
        raise TypeError("This state is no map.")

    def sectors(self, target: GateTarget) -> list[Sector[S]]:
        """Split a gate's inputs, if that may save work."""
        return []

    def precisely(self, read: Callable[[S], Array]) -> Callable[[S], Array]:
        """`read` in float64, if the state holds more than float32 can read from it."""
        return read

    @abc.abstractmethod
    def warn_of_float32(self, task: Task, scales: Scales, outputs: Mapping[str, Operand]) -> bool:
        """Warn if float32 would spoil the state or `outputs`, and say whether it did."""

    @property
    @abc.abstractmethod
    def cost(self) -> float:
        """Rough multiply-adds of the evolutions that are planned so far; 0 if unknown."""

    @abc.abstractmethod
    def describe(self) -> dict[str, str]:
        """The engine and its propagator in words, each with the reason for choosing it."""


class StagewiseEngine(Engine[S]):
    """It takes a step's stages as they come."""

    @abc.abstractmethod
    def operation(self, stages: Sequence[Scheduled]) -> Operation[S]:
        """Apply gates, channels and resets in a row, each under its `when`."""

    @abc.abstractmethod
    def measurement(self, stage: Scheduled) -> Measure[S]: ...


class CircuitEngine(Engine[S]):
    """It has compiled all stages that act on the state, however many, into a few segments."""

    segments: Sequence[Segment[S]]

    @abc.abstractmethod
    def shots(self, experiments: Sequence[Sequence[Word]]) -> Callable[[S], Shots]:
        """Sample lists of commuting Pauli products, all of one length. The state stays."""
