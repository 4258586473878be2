"""A trained policy."""

import json
from os import PathLike
from types import ModuleType
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.agents.actions import Actions
from qenvs.agents.network import Network
from qenvs.definition.parameters import as_keywords
from qenvs.definition.playback import channels_of
from qenvs.envs.base import Environment
from qenvs.numerics.arrays import real_array
from qenvs.numerics.kernels import constant
from qenvs.registration import registry
from qenvs.support.files import write_file

Numbers = TypeVar("Numbers", Array, np.ndarray)
_TINY = 1e-30


class TrainedPolicy(eqx.Module):
    """A policy with memory that gives its most likely action. It works under `jit` and `vmap`.

    Attributes:
        task: The id of the task that it was trained on; None for an unregistered environment.
        algorithm: "ppo" or "gradient".
        observation_names: What it expects to see.
    """

    network: Network
    centre: Array
    spread: Array
    actions: Actions = eqx.field(static=True)
    observation_names: tuple[str, ...] = eqx.field(static=True, repr=False)
    task: str | None = eqx.field(static=True)
    arguments_json: str = eqx.field(static=True)
    algorithm: str = eqx.field(static=True)
    # The defaults are those of format 1.
    logged: tuple[int, ...] = eqx.field(static=True, default=(), repr=False)
    farthest: float | None = eqx.field(static=True, default=10.0, repr=False)  # in spreads

    def __hash__(self) -> int:
        return id(self)  # `jax.jit(policy)` needs one, and arrays have none

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `make`, with which it was trained."""
        return json.loads(self.arguments_json)

    def start(self) -> Array:
        """The memory at the start of an episode."""
        return self.network.start()

    def __call__(
        self, memory: Array, observation: ArrayLike, key: Any = None
    ) -> tuple[Array, Array]:
        """The next memory, and an action of shape (action_dim,) for `env.step`.

        Args:
            memory: From `start`, or from the call before.
            observation: Shape (observation_dim,); map over a batch with `jax.vmap`.
            key: Unused, since the most likely action needs no draw.
        """
        memory, outputs = self.network(memory, self.inputs(observation))
        action = self.actions.likeliest(outputs)
        return memory, jnp.where(jnp.isnan(outputs).any(), jnp.nan, action)

    def inputs(self, observation: ArrayLike) -> Array:
        """The observation, as the network takes it."""
        observation = jnp.asarray(observation)
        if observation.shape != (shape := (len(self.observation_names),)):
            raise ValueError(
                f"This policy was trained on observations of shape {shape}, not "
                f"{observation.shape}. {self._origin}"
            )
        seen = self.features(real_array(observation, shape, "The observation"), jnp)
        standard = (seen - constant(self.centre)) / constant(self.spread)
        if self.farthest is not None:
            standard = jnp.clip(standard, -self.farthest, self.farthest)
        return standard.astype(jnp.float32)

    def features(self, seen: Numbers, xp: ModuleType) -> Numbers:
        """The entries on the last axis, and then the logarithms of those that are `logged`."""
        if not self.logged:
            return seen
        logarithms = xp.log(xp.maximum(seen[..., np.array(self.logged)], _TINY))
        return xp.concatenate([seen, logarithms], axis=-1)

    def require_fit(self, env: Environment) -> None:
        """Raises a ValueError unless `env` shows what it was trained on, and takes its actions.

        `unroll`, `evaluate` and the like call it.
        """
        sizes = (len(self.observation_names), len(self.actions.values))
        if sizes != (env.observation_dim, env.action_dim):
            raise ValueError(
                f"This policy sees {sizes[0]} numbers and gives {sizes[1]}, but the environment "
                f"shows {env.observation_dim} and takes {env.action_dim}. {self._origin}"
            )
        names = zip(self.observation_names, env.observation_names, strict=True)
        for k, (ours, theirs) in enumerate(names):
            # An environment written by hand only numbers its entries.
            if ours != theirs and f"observation[{k}]" not in (ours, theirs):
                raise ValueError(
                    f"This policy expects {ours} where the environment shows {theirs}. "
                    f"{self._origin}"
                )
        own = map(_allowed, self.actions.low, self.actions.high, self.actions.values)
        for ours, channel in zip(own, channels_of(env), strict=True):
            if ours != (theirs := _allowed(channel.low, channel.high, channel.values)):
                raise ValueError(
                    f"This policy gives {channel.name} {ours}, but the environment takes {theirs}. "
                    f"{self._origin}"
                )

    def save(self, path: str | PathLike[str]) -> None:
        """Write it for `qenvs.agents.load`, whole or not at all."""
        from qenvs.agents.files import to_bytes  # which imports this module

        write_file(path, to_bytes(self))

    @property
    def _origin(self) -> str:
        given = f" with {as_keywords(self.arguments)}" if self.arguments else ""
        return f"It is for {self.task or 'another environment'}{given}."


def _allowed(low: float, high: float, values: tuple[float, ...] | None) -> str:
    """It gives as many digits as do not depend on the machine that worked them out."""
    if values:
        return f"the values {', '.join(f'{value + 0.0:.12g}' for value in sorted(values))}"
    return f"from {low + 0.0:.12g} to {high + 0.0:.12g}"


def untrained(
    env: Environment, algorithm: str, key: Array, breadth: int = 1, logged: tuple[int, ...] = ()
) -> TrainedPolicy:
    """With random weights, and inputs that are not scaled yet.

    It uses `breadth` modes of each continuous channel, around the middle of its range.
    """
    actions, names = Actions.of(env), env.observation_names
    (task, arguments), inputs = _origin(env), len(names) + len(logged)
    network = Network(inputs, actions.outputs + 1, key)  # the last output is for a critic
    bias = jnp.asarray(network.head.bias) + np.append(actions.keeping_to(breadth), 0).astype(
        np.float32
    )
    return TrainedPolicy(
        network=eqx.tree_at(lambda each: each.head.bias, network, bias),
        centre=jnp.zeros(inputs, jnp.float32),
        spread=jnp.ones(inputs, jnp.float32),
        actions=actions,
        observation_names=names,
        task=task,
        arguments_json=arguments,
        algorithm=algorithm,
        logged=logged,
        farthest=None,
    )


def _origin(env: Environment) -> tuple[str | None, str]:
    if env.planned is None or env.planned.recipe.owner not in registry:
        return None, "{}"
    recipe = env.planned.recipe
    # An argument that JSON cannot hold must not keep the policy from being saved.
    text = json.dumps(recipe.keywords, default=lambda v: getattr(v, "tolist", v.__repr__)())
    return recipe.owner, text
