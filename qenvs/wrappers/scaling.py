"""Scaling the noise of a whole environment, without planning it again."""

from collections.abc import Collection
from typing import Any

from jax.typing import ArrayLike

from qenvs.envs.base import required
from qenvs.envs.nesting import Env, map_environments
from qenvs.envs.strength import Share, checked_share, require_scalable
from qenvs.envs.task import TaskEnvironment
from qenvs.wrappers.control import ControlErrors


def scale_noise(env: Env, strength: ArrayLike) -> Env:
    """`env` with the widths of its parameter noise, drifts and control errors times `strength`.

    That is the noise that `make(..., noise=False)` leaves out; shots, measurements and a spec's
    `random` stay. Call it inside the compiled function, and a curriculum compiles once. The
    states of `env` serve it too: what is drawn once an episode keeps the strength of its reset.

    Args:
        env: An environment with noise, from `make` or wrapped by hand.
        strength: A scalar in [0, 1], which may be traced. Any other value raises, a traced one
            as it is computed.
    """
    share, planned = checked_share(strength), required(env).planned
    drawn = tuple(planned.draws) if planned else ()
    if not drawn and not getattr(env, "control_errors", None):
        raise ValueError(
            "This environment has no parameter noise and no control errors to scale. Shots, "
            "measurements and a spec's `random` are set by the arguments of make."
        )
    env = with_parameter_share(env, drawn, share) if drawn else env
    return map_environments(
        lambda part: part._scaled(share) if isinstance(part, ControlErrors) else part, env
    )


def with_parameter_share(env: Env, names: Collection[str], share: Share) -> Env:
    """`env`, with the offsets of these parameters scaled."""
    missed = set(names)

    def scaled(part: Any) -> Any:
        if not isinstance(part, TaskEnvironment):
            return part
        own = {name: law for name, law in part.episode.draws.items() if name in names}
        require_scalable(own)
        missed.difference_update(own)
        return part._scaled(dict.fromkeys(own, share))

    changed = map_environments(scaled, env)
    if missed:
        raise TypeError(
            f"{type(env).__name__} draws {min(missed)} in its own way, so its strength must be "
            "a constant."
        )
    return changed
