"""How an observation becomes a network's inputs, and how their scale follows the training."""

import re
from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment

_FINEST = 0.05  # of an entry's range; what rounding leaves of one that never moves is no signal
_KEPT = 0.5  # the weight of the earlier scale


def logged_entries(env: Environment, observations: np.ndarray) -> tuple[int, ...]:
    """Those that are also shown as logarithms: positive variables, such as a variance."""
    appended = range(env.observation_dim - env.appended_dim, env.observation_dim)
    return tuple(k for k in appended if observations[:, k].min() > 0)


def rescaled(
    policy: TrainedPolicy, env: Environment, observations: np.ndarray, is_new: bool = False
) -> TrainedPolicy:
    """With inputs of mean 0 and spread 1 on these observations, as far as those move.

    Unless the policy `is_new`, its weights take up the change, so that it acts as before.
    """
    seen = np.asarray(policy.features(observations, np), float)
    old_centre, old_spread = np.asarray(policy.centre, float), np.asarray(policy.spread, float)
    kept, mean = 0.0 if is_new else _KEPT, seen.mean(axis=0)
    centre = kept * old_centre + (1 - kept) * mean
    variance = kept * old_spread**2 + (1 - kept) * (
        seen.var(axis=0) + kept * (mean - old_centre) ** 2
    )
    sizes = np.pad(_natural_sizes(env), (0, len(policy.logged)), constant_values=1)
    # An entry with no known range must not be magnified without end as it comes to rest.
    least = np.where(sizes > 0, _FINEST * sizes, 0.0 if is_new else _FINEST * abs(centre))
    spread = np.maximum(np.sqrt(variance), least)
    centre, spread = (
        centre.astype(np.float32),
        np.where(spread > 1e-30, spread, 1).astype(np.float32),
    )
    scaled = replace(policy, centre=jnp.asarray(centre), spread=jnp.asarray(spread))
    if is_new:
        return scaled
    factors, shifts = spread / old_spread, (centre - old_centre) / old_spread

    def adapted(layer: eqx.nn.Linear) -> eqx.nn.Linear:
        """The inputs are its last ones."""
        weight, own = np.array(layer.weight, float), slice(-len(factors), None)
        bias = np.asarray(layer.bias) + weight[:, own] @ shifts
        weight[:, own] *= factors
        made = jnp.asarray(weight, jnp.float32), jnp.asarray(bias, jnp.float32)
        return eqx.tree_at(lambda each: (each.weight, each.bias), layer, made)

    readers = adapted(policy.network.encoder), adapted(policy.network.head)
    return eqx.tree_at(lambda each: (each.network.encoder, each.network.head), scaled, readers)


def _natural_sizes(env: Environment) -> np.ndarray:
    """They are 0 where unknown."""
    ranges = env.planned.scales.ranges if env.planned else {}
    known = {key.name: max(map(abs, ends)) for key, ends in ranges.items()}
    bare = (re.sub(r"^filtered |\[-?\d+\]$", "", name) for name in env.observation_names)
    return np.nan_to_num([known.get(name, 1.0) for name in bare], posinf=0)
