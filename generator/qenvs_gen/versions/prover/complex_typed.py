"""Numbers that may be of complex type, even where their normal form is real.

The type decides the domain: log(w + 0j) has a value below 0, and floor(w + 0j) has none. On a
branch cut, the sign of the imaginary zero also picks the side, and no normal form keeps that sign.
"""

from collections.abc import Iterable
from typing import Any

from qenvs_gen.versions.prover.forms import Atom, Form
from qenvs_gen.versions.prover.values import PickedList, Repeated


class ComplexTyped(Form):
    """It equals its plain form, and is of complex type where one of its `causes` holds.

    A cause is the condition that a radicand is negative, or an expression with an imaginary
    literal, as it is written.
    """

    __slots__ = ("causes",)

    def __init__(self, value: Form, causes: Iterable[Form]) -> None:
        super().__init__(value.terms.items())
        self.causes = tuple(sorted(set(causes), key=hash))


def causes_of(value: Any) -> tuple[Form, ...]:
    """Those of a number, or of all the entries of a list or an array."""
    if isinstance(value, PickedList):
        return causes_of(value.lists)
    if isinstance(value, tuple):
        return tuple(cause for entry in value for cause in causes_of(Repeated.of(entry).value))
    value = getattr(value, "entry", value)  # of an array
    return value.causes if isinstance(value, ComplexTyped) else ()


def as_written(value: Form, *parts: Any) -> Form:
    return ComplexTyped(value, [Form.of(Atom("written", *parts))])


def typed(result: Any, operation: str, *operands: Any) -> Any:
    """The `result` of an operation that keeps the complex type of its operands."""
    causes = causes_of(operands)
    if not (causes and isinstance(result, Form) and result.is_number):
        return result
    if any(atom.name == "written" for cause in causes for atom in cause.atoms):
        return as_written(result, operation, operands, tuple(map(causes_of, operands)))
    return ComplexTyped(result, causes + causes_of(result))
