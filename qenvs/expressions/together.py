"""Many deferred numbers as one array, at a cost in compiling that does not grow with their count.

A loop writes the same expression over and over, with other symbols and constants. Those that are
alike are evaluated as one operation on arrays, from the top down.
"""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qenvs.expressions.deferred import Deferred, in_order
from qenvs.expressions.entries import owner_of, row_key
from qenvs.expressions.evaluation import Backend, Bindings, evaluate, operated

_SINGLY = 8  # so few fuse better with what reads them than an array does
_DEEPEST = 24  # below this, as in a long product, each is evaluated by itself
_ALONE = "alone"


def with_long_stacks(values: Sequence[object], bindings: Bindings, backend: Backend) -> Bindings:
    """`bindings`, and the long arrays of deferred numbers in `values`."""
    known: dict[Any, Any] = dict(bindings)
    for node in in_order(values, (key for key in bindings if isinstance(key, Deferred))):
        if node.op == "stack" and len(node.args) > _SINGLY:
            with contextlib.suppress(_Batched):
                distinct = _together(node.args, known, backend, 0)
                known[node] = distinct[np.array(node.data)] if node.data else distinct
    return known


class _Batched(Exception):
    """A symbol is bound to many values at once, which leaves no axis for this."""


def _together(
    nodes: Sequence[Deferred], known: dict[Any, Any], backend: Backend, depth: int
) -> NDArray:
    """`known` keeps the result, since nested expressions read the same column many times."""
    if (key := tuple(map(id, nodes))) in known:
        return known[key]
    groups: dict[Hashable, list[Deferred]] = defaultdict(list)
    for node in dict.fromkeys(nodes):
        groups[_shape(node, known) if depth < _DEEPEST else _ALONE].append(node)
    for shape in [shape for shape in groups if shape != _ALONE and len(groups[shape]) == 1]:
        groups[_ALONE] += groups.pop(shape)
    parts = [
        part
        for shape, group in groups.items()
        for part in (
            [backend.xp.asarray(each)[None] for each in evaluate(group, known, backend)]
            if shape == _ALONE
            else [_alike(group, known, backend, depth)]
        )
    ]
    if any(part.ndim != 1 for part in parts):
        raise _Batched
    found = backend.xp.concatenate(parts)
    places = {node: k for k, node in enumerate(n for group in groups.values() for n in group)}
    order = np.array([places[node] for node in nodes])
    if len(found) == 1:
        found = backend.xp.broadcast_to(found, (len(nodes),))
    elif not np.array_equal(order, np.arange(len(found))):
        found = found[order]
    known[key] = found
    return found


def _shape(node: Deferred, bindings: Bindings) -> Hashable:
    """Equal for nodes that one operation on arrays can evaluate."""
    if node.op == "symbol":
        owner, place = owner_of(node.data)
        if place is not None and owner in bindings:
            return owner
        row = bindings.get(row_key(owner.role))
        return owner.role if row is not None and owner.name in row.places else _ALONE
    if node in bindings or node.op in ("array", "traced") or any(a.length for a in node.args):
        return _ALONE
    types = (node.is_complex, *(argument.is_complex for argument in node.args))
    return node.op, types, None if node.op == "linear" else node.data


def _alike(
    group: list[Deferred], bindings: dict[Any, Any], backend: Backend, depth: int
) -> NDArray:
    first = group[0]
    if first.op == "symbol":
        owner, place = owner_of(first.data)
        if place is None:
            return bindings[row_key(owner.role)].of([node.data.name for node in group])
        return bindings[owner][..., np.array([owner_of(node.data)[1] for node in group])]
    columns = zip(*(node.args for node in group), strict=True)
    args = [_together(column, bindings, backend, depth + 1) for column in columns]
    if first.op != "linear":
        return operated(first, args, backend)
    constants, *weights = map(backend.xp.asarray, np.array([node.data for node in group]).T)
    return sum((w * a for w, a in zip(weights, args, strict=True)), constants)
