"""A learner's updates as one compiled loop, on every device of every host."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from qenvs.agents.learner import Learner, Report, State
from qenvs.robust.episodes import AXIS, replicated

T = TypeVar("T")


def updated(
    learner: Learner[State], state: State, key: Array, first: int, count: int, schedule: range
) -> tuple[State, Report, Array]:
    """After `count` updates from number `first`, and how many were tried.

    The algorithm's progress runs from 0 to 1 over `schedule`. At an update that is not finite it
    stops, in the state before that.
    """
    numbers = jnp.asarray([first, count, schedule.start, len(schedule)], jnp.int32)
    if learner.devices == 1:
        return _updates(learner, state, key, numbers)
    mesh = Mesh(np.array(jax.devices()), (AXIS,))
    learner, state = agreed((learner, state))
    found = _shared_updates(replicated((learner, state, key, numbers), mesh), mesh)
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), found)


def agreed(tree: T) -> T:
    """The first host's arrays, since timings and roundings differ between hosts."""
    if jax.process_count() == 1:
        return tree
    from jax.experimental.multihost_utils import broadcast_one_to_all

    arrays, rest = eqx.partition(tree, eqx.is_array)
    return eqx.combine(broadcast_one_to_all(arrays), rest)


@eqx.filter_jit
def _shared_updates(arguments: tuple, mesh: Mesh) -> tuple:
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    return jax.shard_map(
        lambda arrays: _updates(*eqx.combine(arrays, rest)),
        mesh=mesh,
        in_specs=PartitionSpec(),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(arrays)


@eqx.filter_jit
def _updates(
    learner: Learner[State], state: State, key: Array, numbers: Array
) -> tuple[State, Report, Array]:
    first, count, origin, total = numbers

    def is_finite(report: Report) -> Array:
        return jnp.isfinite(report.mean_return) & jnp.isfinite(report.gradient_size)

    def update(carry: tuple[State, Report, Array]) -> tuple[State, Report, Array]:
        state, _, done = carry
        share = (first + done - origin).astype("float32") / total.astype("float32")
        new, report = learner.update(state, jax.random.fold_in(key, first + done), share)
        state = jax.tree.map(lambda a, b: jnp.where(is_finite(report), a, b), new, state)
        return state, Report(*(jnp.asarray(part, float) for part in report)), done + 1

    start = (state, Report(jnp.zeros(()), jnp.zeros(())), jnp.zeros((), jnp.int32))
    return jax.lax.while_loop(lambda c: (c[2] < count) & is_finite(c[1]), update, start)
