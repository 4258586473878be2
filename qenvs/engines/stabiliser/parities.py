"""Sparse linear maps of bits. Under `vmap` each machine word holds 32 episodes."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.stabiliser.tableaux import WORD
from qenvs.numerics.batch_last import unfused

_NARROWEST = 4  # inputs; lists are filled up to this times a power of 4


class Parities:
    """`variants`[v][j] lists the inputs whose parity is output j, of `inputs` in all."""

    def __init__(self, variants: Sequence[Sequence[Sequence[int]]], inputs: int) -> None:
        by_width: dict[int, list[int]] = defaultdict(list)
        for output, in_each in enumerate(zip(*variants, strict=True)):
            by_width[padded_width(max(map(len, in_each)))].append(output)
        self.count, self.tables = len(variants), list[np.ndarray]()
        for width, outputs in by_width.items():
            table = np.full((len(variants), width, len(outputs)), inputs, np.int32)
            for variant, lists in enumerate(variants):
                for column, output in enumerate(outputs):
                    table[variant, : len(lists[output]), column] = lists[output]
            self.tables.append(table)
        self.order = np.argsort(np.concatenate(list(by_width.values()))).astype(np.int32)

    def __call__(self, bits: Array, variant: Array | int = 0) -> Array:
        apply = jax.custom_batching.custom_vmap(self._of_rows)
        apply.def_vmap(self._of_batch)
        return apply(bits, jnp.asarray(variant if self.count > 1 else 0, jnp.int32))

    def _of_rows(self, rows: Array, variant: Array) -> Array:
        """Any further axes of `rows` are mapped alike."""
        padded = jnp.concatenate([rows, jnp.zeros_like(rows[:1])])
        sources = (jnp.asarray(table)[variant] for table in self.tables)
        gathered = (padded.at[each].get(mode="promise_in_bounds") for each in sources)
        zero = np.zeros((), rows.dtype)
        parts = [jax.lax.reduce(each, zero, jax.lax.bitwise_xor, [0]) for each in gathered]
        return jnp.concatenate(parts)[self.order]

    def _of_batch(
        self, size: int, is_batched: list[bool], bits: Array, variant: Array
    ) -> tuple[Array, bool]:
        words = _packed(jnp.broadcast_to(bits, (size, bits.shape[-1])))
        if not is_batched[1]:
            return _unpacked(unfused(self._of_rows, words, variant), size), True

        def add_next(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            own, found = carry
            found |= self._of_rows(words, own) & _packed(variant[:, None] == own)
            return jnp.where(variant > own, variant, self.count).min(), found

        nothing = jnp.zeros_like(words, shape=(len(self.order), words.shape[1]))
        found = jax.lax.while_loop(lambda c: c[0] < self.count, add_next, (variant.min(), nothing))
        return _unpacked(found[1], size), True


def padded_width(length: int) -> int:
    width = _NARROWEST
    while width < length:
        width *= 4
    return width


def _packed(bits: Array) -> Array:
    """From (episode, input) to (input, group of episodes)."""
    whole = jnp.pad(bits, ((0, -len(bits) % WORD), (0, 0))).reshape(WORD, -1, bits.shape[1])

    def joined(whole: Array) -> Array:
        return functools.reduce(
            jnp.bitwise_or, (whole[k].astype(jnp.uint32) << k for k in range(WORD))
        )

    return unfused(joined, whole).T


def _unpacked(words: Array, size: int) -> Array:
    def split(groups: Array) -> Array:
        return groups[None] >> np.arange(WORD, dtype=np.uint32)[:, None, None] & 1 != 0

    return unfused(split, words.T).reshape(-1, len(words))[:size]
