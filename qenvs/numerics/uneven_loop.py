"""A while loop for a batch in which some episodes need many more turns than most."""

import math
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array

from qenvs.numerics.derivatives import differentiated_as

Carry = TypeVar("Carry")
Given = TypeVar("Given")
_FEWEST, _CHUNKS = 64, 16  # episodes in a chunk, and chunks in a large batch


def uneven_while(
    goes_on: Callable[[Carry], Array],
    turn: Callable[[Carry, Given], Carry],
    carry: Carry,
    given: Given,
    most_turns: float,
) -> Carry:
    """`turn(carry, given)` while `goes_on(carry)`. Neither may close over a traced array.

    Under `vmap` a plain loop would run every episode for as long as the slowest. Here each round
    gathers those that go on, and works through them in chunks. A derivative takes a bounded loop,
    which has room for at least `most_turns` and raises if that is too few.
    """

    @jax.custom_batching.custom_vmap
    def looped(carry: Carry, given: Given) -> Carry:
        return jax.lax.while_loop(goes_on, lambda carry: turn(carry, given), carry)

    @looped.def_vmap
    def gathered(size: int, is_batched: list, *arguments: Carry | Given) -> tuple[Carry, Carry]:
        def spread(leaf: Array, has_axis: bool) -> Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

        carry, given = jax.tree.map(spread, list(arguments), is_batched)
        chunk = min(size, max(_FEWEST, size // _CHUNKS))

        def one_round(carry: Carry) -> Carry:
            is_active = jax.vmap(goes_on)(carry)
            (order,) = jnp.nonzero(is_active, size=size + chunk, fill_value=size)

            def one_chunk(number: Array, carry: Carry) -> Carry:
                rows = jax.lax.dynamic_slice_in_dim(order, number * chunk, chunk)
                own = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), (carry, given))
                moved = jax.vmap(turn)(*own)
                return jax.tree.map(
                    lambda old, new: old.at[rows].set(new, mode="drop"), carry, moved
                )

            return jax.lax.fori_loop(0, -(-is_active.sum() // chunk), one_chunk, carry)

        carry = jax.lax.while_loop(lambda carry: jax.vmap(goes_on)(carry).any(), one_round, carry)
        return carry, jax.tree.map(lambda _: True, carry)

    def bounded(carry: Carry, given: Given) -> Carry:
        most = 16 ** math.ceil(math.log(most_turns, 16))
        carry = eqxi.while_loop(
            goes_on, lambda carry: turn(carry, given), carry, max_steps=most, kind="bounded"
        )
        message = f"A derivative needs over {most:,} turns of one loop. Shorten dt."
        return eqx.error_if(carry, goes_on(carry), message)

    return differentiated_as(bounded, looped)(carry, given)
