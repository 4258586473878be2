"""The parts of an expression that an episode's draws settle, so a reset can evaluate them."""

from collections.abc import Sequence, Set

from qenvs.expressions.deferred import Deferred, Symbol, in_order

_CHEAP = {"symbol", "within", "linear", "multiply", "real", "imag", "conj"}


def settled_parts(values: Sequence[Deferred], draws: Set[Symbol]) -> list[Deferred]:
    """The largest that read `draws` alone, and cost more to compute than to carry."""
    costly: set[Deferred] = set()
    read = list(values)
    for current in in_order(values):
        if not current.symbols <= draws:
            read += current.args
        elif current.symbols and (current.op not in _CHEAP or costly & set(current.args)):
            costly.add(current)
    return [part for part in dict.fromkeys(read) if part in costly]
