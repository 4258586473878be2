"""An entry of a list, by an index that may be known only while an episode runs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

from qenvs.expressions.deferred import Deferred, Scalar, apply, is_scalar, node
from qenvs.operators import scalars
from qenvs.operators.arrays import WRITTEN_OUT, Vector, entry_of, entrywise
from qenvs.operators.qubits.forms import PauliChoice
from qenvs.operators.tensor import Tensor, describe


@overload
def pick(options: Sequence[Tensor], index: Scalar) -> Tensor: ...
@overload
def pick(options: object, index: object) -> Any: ...
def pick(options: Any, index: Any) -> Any:
    """`options[index]`."""
    if isinstance(options, Vector):
        if options.length > WRITTEN_OUT and isinstance(index, Deferred):
            return options[index]
        options = list(options) if isinstance(index, Deferred) else options
    if not isinstance(index, Deferred):
        if not isinstance(options, list | range):
            return options[index]
        place = index if isinstance(index, bool) else scalars.whole(index, "An index")
        if not -len(options) <= place < len(options):
            last = len(options) - 1
            raise ValueError(
                f"The index {place} is out of range: use a whole number from 0 to {last}."
            )
        return options[place]
    if not isinstance(options, list | range) or not options:
        raise TypeError(f"The index is {index!r}, so it can only pick from a list of values.")
    if all(isinstance(option, list) and len(option) == len(options[0]) for option in options):  # type: ignore[arg-type]
        return [pick(list(column), index) for column in zip(*options, strict=True)]
    if any(isinstance(o, Vector) for o in options) and all(is_scalar(entry_of(o)) for o in options):
        return entrywise(lambda *entries: pick(list(entries), index), *options)
    for option in options:
        if not is_scalar(option) and not isinstance(option, Tensor):
            raise TypeError(f"The index is {index!r}, so it cannot pick {describe(option)}.")
    checked, count = node("index", (index,), len(options)), len(options)
    place = checked + count * (checked < 0)
    if (choice := PauliChoice.among(place, list(options))) is not None:
        return choice
    # An index outside the list is NaN, and through this so is the result.
    is_valid = 1 + apply("multiply", 0, checked)
    taken = [(checked == k) + (checked == k - count) for k in range(count)]
    picked = is_valid * scalars.sum(map(scalars.only_where, taken, options))
    if not isinstance(picked, Tensor) or picked.kind != "operator":
        return picked
    return _recorded(picked, place, options)


def _recorded(picked: Tensor, place: Deferred, options: Sequence[Tensor | complex]) -> Tensor:
    """`picked`, which now knows its options. A choice among choices becomes a single one."""
    unit = next(each for each in options if isinstance(each, Tensor)).stored_parts()[0]
    operators = [each if isinstance(each, Tensor) else unit.identity() * each for each in options]
    if not all(each.sites for each in operators):
        return picked
    places, lists = zip(*(each.choice or (0, (each,)) for each in operators), strict=True)
    if any(each.choice for each in operators):
        starts = itertools.accumulate(map(len, lists), initial=0)
        place = pick([own + start for own, start in zip(places, starts, strict=False)], place)
    picked = replace(picked, choice=(place, tuple(itertools.chain(*lists))))
    is_opaque = picked.opaque is not None and picked.is_large_choice
    return replace(picked, opaque=picked.as_choice()) if is_opaque else picked
