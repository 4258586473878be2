"""Noise at a share of its declared width. The share may be traced."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from qenvs import distributions
from qenvs.definition.parameters import is_traced, real_number
from qenvs.distributions import Distribution, TruncatedNormal
from qenvs.numerics.kernels import constant
from qenvs.numerics.sampling import truncated_normal
from qenvs.numerics.threefry import for_drawing

Share = float | Array

_RULE = "A strength that may be traced must lie in [0, 1]"
_REASON = (
    "Steps are planned for the declared widths, so declare the widest noise and scale it down."
)


def checked_share(strength: Any) -> Share:
    """A traced one that is invalid raises as it is computed."""
    if is_traced(strength):
        if strength.shape != () or strength.dtype.kind not in "iuf":
            raise ValueError(f"strength must be one real number, not {jax.typeof(strength)}.")
        share = constant(strength)
        return eqx.error_if(share, ~((share >= 0) & (share <= 1)), f"{_RULE}. {_REASON}")
    number = real_number(strength, "strength")
    if not 0 <= number <= 1:
        raise ValueError(f"{_RULE}, not {number!r}. {_REASON}")
    # An array stays one, so that `eqx.filter_jit` does not compile again for each value.
    return constant(strength) if isinstance(strength, Array) else number


def require_scalable(noise: Mapping[str, Distribution]) -> None:
    """Only `scaled` says what a strength does to a user's class, and it takes no traced number."""
    for name, law in noise.items():
        if type(law).__module__ != distributions.__name__:
            raise TypeError(
                f"The {type(law).__name__} of {name} takes only a constant strength: one that "
                "may be traced needs a class of qenvs.distributions."
            )


def sample(law: Distribution, share: Share | None, key: Array, shape: Any = ()) -> Array:
    """What `law.scaled(share).sample(key, shape)` gives."""
    if share is None:
        return law.sample(key, shape)
    if not isinstance(law, TruncatedNormal):
        return constant(share) * law.sample(key, shape)
    std = constant(share) * law.std  # its limits stay
    width = jnp.where(std > 0, std, 1)
    low, high = law.low / width, law.high / width
    return std * truncated_normal(for_drawing(key), low, high, shape)
