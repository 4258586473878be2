"""Running a policy that a spec has written."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.stages import STEP_INDEX
from qenvs.definition.task import ReferencePolicy, Task
from qenvs.envs.base import Environment
from qenvs.envs.stages.actuator import commanded
from qenvs.envs.stages.draws import shown_values
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.numerics.arrays import real_array
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant

_OBSERVED = ("measured", "outcome")


class Remembered(NamedTuple):
    step: Array
    command: Array  # of the last step
    entries: dict[str, Array]


class WrittenPolicy:
    """It finds what it reads in the observation of `env`, by name. Its actions are in range."""

    def __init__(self, policy: ReferencePolicy, task: Task, env: Environment) -> None:
        self.policy, self.controls = policy, task.model.controls
        self.limits = env.action_low, env.action_high, env.action_values
        self.size = env.observation_dim
        updates = (entry.next for entry in policy.memory.values())
        read = sorted(symbols_of(*updates, *policy.actions.values()))
        observed = [key for key in read if key.role in _OBSERVED]
        names = env.observation_names if observed else ()
        if missing := [key.name for key in observed if key.name not in names]:
            raise ValueError(
                f"The policy reads {', '.join(missing)}, which this environment's observation does "
                f"not hold. Make it with observation={task.observation.get('mode')!r}."
            )
        self.places = {key: names.index(key.name) for key in observed}
        self.shown = {name: draw for name, draw in task.draws.items() if draw.shown}

    def start(self) -> Remembered:
        starts = numbers([entry.start for entry in self.policy.memory.values()], {})
        entries = dict(zip(self.policy.memory, starts, strict=True))
        return Remembered(jnp.zeros((), int), constant(np.zeros(len(self.controls))), entries)

    def __call__(self, memory: Remembered, observation: Any, key: Any) -> tuple[Remembered, Array]:
        seen = real_array(observation, (self.size,), "The observation")
        known = {symbol: seen[place] for symbol, place in self.places.items()}
        known |= shown_values(self.shown, seen)
        known[STEP_INDEX] = constant(memory.step)
        known |= {Symbol("previous", n): memory.command[k] for k, n in enumerate(self.controls)}
        known |= {Symbol("memory", name): value for name, value in memory.entries.items()}
        for name, entry in self.policy.memory.items():
            (known[Symbol("memory", name)],) = numbers([entry.next], known)
        wanted = numbers([self.policy.actions.get(name, 0) for name in self.controls], known)
        action = commanded(jnp.stack(wanted), *self.limits)
        entries = {name: known[Symbol("memory", name)] for name in memory.entries}
        return Remembered(memory.step + 1, action, entries), action
