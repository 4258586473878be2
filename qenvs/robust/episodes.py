"""Running many episodes of a policy, in batches of bounded size."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from qenvs import keys
from qenvs.envs.base import RETURN, Environment, EnvState, real_array
from qenvs.envs.loop import run_steps
from qenvs.envs.policies import Agent, Policy, prepared
from qenvs.numerics.staging import Staged, largest_array, staged
from qenvs.support.progress import progress
from qenvs.support.suggest import suggestion

Metric = str | Callable[[Any], ArrayLike]

AXIS = "episodes"
_BATCH_EPISODES = 1024
_BATCH_BYTES = 2**25  # of the largest array of a batch; a step holds a few of that size


class Player(eqx.Module):
    """Plays the episode of a key, and gives its final metric and its return."""

    env: Environment
    policy: Array | Agent
    metric: str | Staged

    def __call__(self, key: Array) -> tuple[Array, ...]:
        run = run_steps(self.env, self.policy, key, freeze=True)
        return self.score(run.state, run.total), run.total

    def score(self, state: EnvState, total: Array) -> Array:
        if isinstance(self.metric, Staged):
            return real_array(self.metric(state), (), "The metric")
        info = self.env.info(state)
        if self.metric not in info:
            if self.metric == RETURN:
                return total
            hint = suggestion(self.metric, info, "Its keys are")
            raise ValueError(f"The metric {self.metric!r} is not in env.info(state). {hint}")
        return real_array(info[self.metric], (), f"The metric {self.metric!r}")


def player(env: Environment, policy: Policy, metric: Metric, key: Array) -> Player:
    if not callable(metric):
        return Player(env, prepared(env, policy, key), metric)
    state = eqx.filter_eval_shape(lambda env, key: env.reset(key)[0], env, key)
    return Player(env, prepared(env, policy, key), staged(metric, state))


def play(
    player: Player,
    run_key: Array,
    n: int,
    batch_size: int | None = None,
    devices: Sequence[Any] = (),
) -> np.ndarray:
    """A row for each result of `player`, over episodes 0 to n − 1; each device takes a batch."""
    count = max(1, len(devices))
    size = count * min(-(-n // count), batch_size or _default_batch_size(player, run_key))
    mesh = Mesh(np.array(devices), (AXIS,)) if devices else None
    player, run_key = replicated((player, run_key), mesh)
    batches = []
    with progress("Episodes", n) as advance:
        for start in range(0, n, size):
            # A ragged last batch repeats the last episode, so that it has the compiled shape.
            numbers = np.minimum(np.arange(start, start + size), n - 1).astype(np.uint32)
            batches.append(np.asarray(_batch(player, run_key, replicated(numbers, mesh), mesh)))
            advance(min(size, n - start))
    return np.hstack(batches, dtype=float)[:, :n]


def replicated(tree: Any, mesh: Mesh | None) -> Any:
    """On every device. Each host gives its own copy, which must equal the others'."""

    def place(leaf: Any) -> Any:
        if mesh is None or not eqx.is_array(leaf):
            return leaf
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            data = place(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return jax.device_put(np.asarray(leaf), NamedSharding(mesh, PartitionSpec()))

    return jax.tree.map(place, tree)


@eqx.filter_jit  # for its cache: the answer is known after tracing
def _default_batch_size(player: Player, key: Array) -> int:
    fitting = _BATCH_BYTES // largest_array(lambda key: player(key), key)
    return max(1, min(_BATCH_EPISODES, fitting))


@eqx.filter_jit
def _batch(player: Player, run_key: Array, numbers: Any, mesh: Mesh | None) -> Array:
    arrays, rest = eqx.partition((player, run_key), eqx.is_array)

    def played(arrays: Any, numbers: Array) -> Array:
        player, run_key = eqx.combine(arrays, rest)
        results = jnp.stack(jax.vmap(lambda i: player(keys.episode_key(run_key, i)))(numbers))
        return results if mesh is None else jax.lax.all_gather(results, AXIS, axis=1, tiled=True)

    if mesh is None:
        return played(arrays, numbers)
    # Each device runs its own loops, and they meet only to share the results.
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    sharded = jax.shard_map(
        played, mesh=mesh, in_specs=(whole, split), out_specs=whole, check_vma=False
    )
    return sharded(arrays, numbers)
