"""Running a policy that a spec has written."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.stages import STEP_INDEX
from qenvs.definition.task import ReferencePolicy, Task
from qenvs.envs.base import Environment
from qenvs.envs.shown import Shown
from qenvs.envs.stages.actuator import commanded, control_bindings
from qenvs.envs.stages.variables import Binder
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.expressions.entries import row_binding
from qenvs.numerics.arrays import real_array
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant
from qenvs.operators.arrays import entry_of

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
        first = {name: place for place, name in reversed(list(enumerate(names)))}
        self.places = {key: first[key.name] for key in observed}
        self.ending, self.entries = Shown(task.draws, task.variables), Binder(read)
        self.parts = task.laid_out(policy.actions)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if "parts" not in fields:  # a pickle that knows neither variables nor families
            self.ending, self.entries = Shown(fields["shown"], {}), Binder(())
            self.parts = [(self.policy.actions.get(name, 0), 1) for name in self.controls]

    def start(self) -> Remembered:
        starts = numbers([entry.start for entry in self.policy.memory.values()], {})
        entries = dict(zip(self.policy.memory, starts, strict=True))
        return Remembered(jnp.zeros((), int), constant(np.zeros(len(self.controls))), entries)

    def __call__(self, memory: Remembered, observation: Any, key: Any) -> tuple[Remembered, Array]:
        seen = real_array(observation, (self.size,), "The observation")
        known: dict[Symbol, Array] = {}
        for role in _OBSERVED:
            if own := {key.name: place for key, place in self.places.items() if key.role == role}:
                known |= row_binding(role, own, seen[np.array(list(own.values()))])
        known |= (shown := self.ending.values(seen))
        known |= self.entries.bindings({k.name: v for k, v in shown.items() if k.role != "draw"})
        known[STEP_INDEX] = constant(memory.step)
        known |= control_bindings(self.controls, memory.command, "previous")
        known |= {Symbol("memory", name): value for name, value in memory.entries.items()}
        for name, entry in self.policy.memory.items():
            (known[Symbol("memory", name)],) = numbers([entry.next], known)
        written, counts = zip(*self.parts, strict=True)
        wanted = map(jnp.broadcast_to, numbers(list(map(entry_of, written)), known), zip(counts))
        action = commanded(jnp.concatenate(list(wanted)), *self.limits)
        entries = {name: known[Symbol("memory", name)] for name in memory.entries}
        return Remembered(memory.step + 1, action, entries), action
