"""Indexing, batching and comparing trees of arrays."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

Tree = TypeVar("Tree")


def to_numpy(tree: object) -> Any:
    return jax.tree.map(np.asarray, tree)


def at(tree: Tree, index: object) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def copies(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), tree)


def with_fields(tree: Tree, **fields: object) -> Tree:
    return eqx.tree_at(lambda t: [getattr(t, name) for name in fields], tree, [*fields.values()])


def in_batches(program: Callable[..., Tree], size: int, *rows: object) -> Tree:
    """The last batch is filled up with repeats, so that one shape is compiled."""
    count = len(jax.tree.leaves(rows)[0])
    batches = (np.minimum(first + np.arange(size), count - 1) for first in range(0, count, size))
    found = [program(*at(rows, places)) for places in batches]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)


def require(condition: object, finding: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise AssertionError(finding)


def assert_close(found: ArrayLike, expected: ArrayLike, tolerance: float, what: str) -> None:
    """The tolerance is absolute, and NaN never meets it."""
    error = np.abs(np.asarray(found) - np.asarray(expected)).max(initial=0)
    require(error <= tolerance, f"{what} is off by {error:.3g}, above {tolerance:.3g}.")


def assert_same(found: object, expected: object, what: str, tolerance: float = 0.0) -> None:
    """Compare two trees. The tolerance is relative for a leaf with entries above 1."""
    leaves, others = (dict(jax.tree.leaves_with_path(tree)) for tree in (found, expected))
    require(leaves.keys() == others.keys(), f"{what}: the parts differ.")
    for path, other in others.items():
        scale = max(1.0, float(np.abs(other).max(initial=0)))
        pair = 1.0 * np.asarray(leaves[path]), 1.0 * np.asarray(other)
        assert_close(*pair, tolerance * scale, f"{what}{jax.tree_util.keystr(path)}")
