"""A stage as instructions of a stabiliser circuit. Each acts only where its `when` is not 0."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qenvs.definition import operations
from qenvs.definition.stages import ChannelStage, GateStage, MeasureStage, ResetStage, StepStage
from qenvs.expressions.deferred import Deferred, Real, Scalar, apply, combination, parts
from qenvs.operators import scalars
from qenvs.operators.qubits import kets
from qenvs.operators.qubits.cliffords import (
    Clifford,
    Options,
    Values,
    as_form,
    gates_in,
    known_words,
    options_of,
    where_due,
)
from qenvs.operators.qubits.decomposition import TOLERANCE
from qenvs.operators.qubits.forms import PauliChoice, PauliForm
from qenvs.operators.qubits.paulis import IDENTITY, Pauli, support
from qenvs.operators.scalars import Operand
from qenvs.operators.states import real_part
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor

NOTHING = Pauli(0, 0)


@dataclass(frozen=True, eq=False)
class Gate:
    place: int  # of its stage
    when: Real
    options: Options[Clifford]


@dataclass(frozen=True, eq=False)
class Flip:
    """One of `paulis`, by their `chances`. Unless it `is_drawn`, each of those is 0 or 1."""

    place: int
    when: Real
    paulis: tuple[Pauli, ...]
    chances: tuple[Real, ...]
    is_drawn: bool = True


@dataclass(frozen=True, eq=False)
class Reading:
    """It reports the first of `values` where its Pauli product is −1, and else the last."""

    place: int
    when: Real
    options: Options[Pauli]
    name: str | None = None  # None hides the outcome
    values: tuple[float, ...] = (-1.0, 1.0)
    misread: tuple[Real, Real] = (0.0, 0.0)  # the chance of a wrong report, for each true value
    correction: Pauli = NOTHING  # applied after a −1


Instruction = Gate | Flip | Reading


def instructions(
    place: int, stage: StepStage, when: Real, space: Space, values: Values
) -> Sequence[Instruction]:
    """Raises, with the cause, if the stage is no part of a stabiliser circuit."""

    def form(operator: Operand) -> PauliForm:
        return as_form(space.local_operator(operator), space.sites, values)

    match stage:
        case MeasureStage() if not stage.can_act:
            return [Reading(place, 0.0, Options(0, (NOTHING,)), stage.name)]
        case _ if not stage.can_act:
            return []
        case GateStage():
            return [Gate(place, when, each) for each in _gates(form(stage.gate), when, values)]
        case ChannelStage():
            listed = map(form, operations.listed_operators(stage))
            pairs = [pair for kraus in listed for pair in _weighted_paulis(kraus, values)]
            return [Flip(place, when, tuple(p for p, _ in pairs), tuple(c for _, c in pairs))]
        case ResetStage():
            return _resetting(place, when, operations.reset_state(stage, space), values)
        case MeasureStage() if stage.noise is not None:
            raise ValueError("A weak measurement leaves no stabiliser state.")
        case MeasureStage(measure=list() | tuple()):
            pauli = _projected_by([*map(form, operations.listed_operators(stage))])
            return [_reading(place, when, stage, Options(0, ((pauli, (0.0, 1.0)),)))]
        case MeasureStage():
            observable = form(stage.measure)  # type: ignore[arg-type]
            operations.require_no_controls(observable)
            return [_reading(place, when, stage, options_of(observable, values, _measured))]
    return []


def zero_unless_lost(chosen: Real) -> Real:
    """0, but NaN if the place `chosen` is."""
    return apply("multiply", 0, chosen) if isinstance(chosen, Deferred) else 0


def _gates(gate: PauliForm, when: Real, values: Values) -> list[Options[Clifford]]:
    try:
        return gates_in(gate, values)
    except ValueError:  # `when` may rule out what is wrong, as a CNOT from a qubit to itself
        if not isinstance(when, Deferred):
            raise
    return gates_in(where_due(gate, when, values), values)


def _weighted_paulis(kraus: PauliForm, values: Values) -> list[tuple[Pauli, Real]]:
    if not isinstance(kraus, PauliChoice) and len(kraus.words) <= 1:
        return [(Pauli.of(word), _squared(weight)) for word, weight in kraus.words.items()]
    if isinstance(kraus, PauliChoice):
        chosen, each = kraus.index, [_weighted_paulis(option, values) for option in kraus.options]
    else:
        chosen, each = options_of(kraus, values, _multiple_of_a_pauli)  # type: ignore[assignment]
    return [
        (pauli, scalars.only_where(chosen == k, chance) + zero_unless_lost(chosen))
        for k, own in enumerate(each)
        for pauli, chance in own
    ]


def _multiple_of_a_pauli(kraus: PauliForm) -> list[tuple[Pauli, Real]]:
    if len(words := known_words(kraus)) > 1:
        raise ValueError("A Kraus operator of this channel is no multiple of a Pauli product.")
    return [(Pauli.of(word), abs(weight) ** 2) for word, weight in words.items()]


def _squared(amplitude: Scalar) -> Real:
    """|amplitude|². A root is undone, so that chances visibly add up and keep a slope at 0."""

    def product(left: Deferred | None, right: Deferred | None) -> Scalar:
        if left is None or right is None:
            return (1 if left is None else left.conjugate()) * (1 if right is None else right)
        is_root = left is right and left.op == "sqrt" and not left.is_complex
        return left.args[0] if is_root else left.conjugate() * right

    own = parts(amplitude).items()
    return real_part(
        combination((v.conjugate() * w, product(a, b)) for a, v in own for b, w in own)
    )


def _measured(observable: PauliForm) -> tuple[Pauli, tuple[float, ...]]:
    words = known_words(observable)
    if any(abs(c.imag) > TOLERANCE * max(map(abs, words.values())) for c in words.values()):
        raise ValueError("The measured operator is not Hermitian. plus_hc(A) adds the missing A†.")
    middle = words.pop(IDENTITY, 0).real
    if len(words) > 1:
        raise ValueError("The measured operator is not a + b P for one Pauli product P.")
    word, weight = next(iter(words.items()), (IDENTITY, 0))
    readings = _eigenvalues(middle, abs(weight))
    return Pauli.of(word, weight.real < 0) if len(readings) == 2 else NOTHING, readings


@functools.lru_cache(maxsize=256)
def _eigenvalues(middle: float, distance: float) -> tuple[float, ...]:
    """Rounded as those of a matrix are."""
    levels = Tensor.of(np.diag([middle - distance, middle + distance]))
    return tuple(operations.Spectrum.of(levels, {}).values.tolist())


def _projected_by(kraus: Sequence[PauliForm]) -> Pauli:
    """P, for the Kraus operators (1 − P) / 2 and (1 + P) / 2."""
    if len(kraus) == 2 and all(each.is_constant for each in kraus):
        low, high = map(known_words, kraus)
        for word in high.keys() - {IDENTITY}:
            sign = 1 if high[word].real > 0 else -1
            errors = [
                own.get(key, 0) - {IDENTITY: 0.5, word: side / 2}.get(key, 0)
                for own, side in ((low, -sign), (high, sign))
                for key in (*own, IDENTITY, word)
            ]
            if max(map(abs, errors)) <= TOLERANCE:
                return Pauli.of(word, sign < 0)
    raise ValueError("These Kraus operators are not the two projectors of a Pauli product.")


def _reading(
    place: int, when: Real, stage: MeasureStage, found: Options[tuple[Pauli, tuple[float, ...]]]
) -> Reading:
    readings, *others = {readings: None for _, readings in found.listed}
    if others:
        raise ValueError(
            "The eigenvalues of a measured operator depend on parameters alone, but these are "
            f"{list(readings)} or {list(others[0])}."
        )
    confusion = operations.confusion(stage, len(readings))
    wrong = (confusion[0][1], confusion[1][0]) if confusion and len(readings) == 2 else (0, 0)
    options = Options(found.chosen, tuple(pauli for pauli, _ in found.listed))
    misread = (real_part(wrong[0]), real_part(wrong[1]))
    return Reading(place, when, options, stage.name, readings, misread)


def _resetting(place: int, when: Real, state: Tensor, values: Values) -> list[Instruction]:
    """Each qubit is measured along its new state, unseen, and turned over if it is not in it."""
    chosen, states = kets.options_of_ket(state, values)
    made: list[Instruction] = []
    for k, generators in enumerate(states):
        is_taken = chosen == k if k else 1 - (chosen > 0)  # a NaN takes the first, and so shows
        for each in generators:
            if (qubit := support([each])).bit_count() > 1:
                raise ValueError("This resets to an entangled state, not to Pauli eigenstates.")
            turn = Pauli(qubit, 0) if each.z else Pauli(0, qubit)
            options = Options(zero_unless_lost(chosen), (each,))
            made.append(Reading(place, when * is_taken, options, correction=turn))
    return made
