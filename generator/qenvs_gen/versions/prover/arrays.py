"""Arrays of numbers, on normal forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from qenvs_gen.versions.prover.complex_typed import as_written, causes_of
from qenvs_gen.versions.prover.forms import Form, Unprovable
from qenvs_gen.versions.prover.numbers import Numbers
from qenvs_gen.versions.prover.values import Range, are_numbers, is_listed, opaque


@dataclass(frozen=True)
class ArrayForm:
    """`entry` stands for any one of its entries. The length is kept apart, as 0 × x has one."""

    length: Form
    entry: Form
    listed: tuple[Form, ...] = ()  # each entry, where all are known

    @staticmethod
    def of(entries: Any) -> "ArrayForm":
        if isinstance(entries, ArrayForm):
            return entries
        if not isinstance(entries, Range) and not are_numbers(entries):
            raise Unprovable("an array holds what are not surely numbers")
        entry = opaque("entry of", entries, is_number=True)
        if not is_listed(entries):
            length, listed = opaque("len", entries, is_number=True), ()
        else:
            length, listed = Form.of(len(entries)), entries
        if causes_of(entries):
            return ArrayForm(length, _as_written("array", *entries))
        return ArrayForm(length, entry, listed)


def has_array(values: Sequence[Any]) -> bool:
    return any(isinstance(value, ArrayForm) for value in values)


def entrywise(
    numbers: Numbers, operation: str, function: Callable[..., Form], *values: Any
) -> ArrayForm:
    first, *others = arrays = [value for value in values if isinstance(value, ArrayForm)]
    if not all(isinstance(v, ArrayForm) or (isinstance(v, Form) and v.is_number) for v in values):
        raise Unprovable("it combines an array with what is not surely a number")
    for other in (other for other in others if other.length != first.length):
        numbers.defined("equal lengths", first.length, other.length)
    if all(array.listed for array in arrays):
        columns = (getattr(value, "listed", [value] * len(first.listed)) for value in values)
        made = ArrayForm.of(tuple(function(*row) for row in zip(*columns, strict=True)))
    else:
        made = ArrayForm(first.length, function(*(getattr(v, "entry", v) for v in values)))
    if causes_of((*values, made)):
        return ArrayForm(first.length, _as_written(operation, *values))
    return made


def _as_written(operation: str, *values: Any) -> Form:
    """One complex entry changes the type of all, so no algebra is done on such an array."""
    causes = tuple(causes_of((value,)) for value in values)
    entry = opaque("entrywise", operation, values, causes, is_number=True)
    return as_written(entry, entry)
