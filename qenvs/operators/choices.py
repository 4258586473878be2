"""An entry of a list, by an index that may be known only while an episode runs."""

from typing import Any

from qenvs.expressions.deferred import Deferred, apply, is_scalar, node
from qenvs.operators import scalars
from qenvs.operators.tensor import Tensor, describe


def pick(options: Any, index: Any) -> Any:
    """`options[index]`."""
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
    for option in options:
        if not is_scalar(option) and not isinstance(option, Tensor):
            raise TypeError(f"The index is {index!r}, so it cannot pick {describe(option)}.")
    checked, count = node("index", (index,), len(options)), len(options)
    # An index outside the list is NaN, and through this so is the result.
    is_valid = 1 + apply("multiply", 0, checked)
    taken = [(checked == k) + (checked == k - count) for k in range(count)]
    return is_valid * scalars.sum(map(scalars.only_where, taken, options))
