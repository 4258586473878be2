"""A task's variables: their values through a step, and the stage `set`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

import jax.numpy as jnp
from jax import Array

from qenvs.definition.schedule import Scheduled
from qenvs.definition.stages import SetStage
from qenvs.definition.task import Task
from qenvs.definition.variables import Numbers
from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.stages.operation import is_due
from qenvs.expressions.deferred import Symbol
from qenvs.expressions.entries import owner_of
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import clip
from qenvs.operators.arrays import entry_of
from qenvs.operators.scaling import Scales

Values = dict[str, Array]


class Binder:
    """Binds variables, and those of their entries that are `read` one by one."""

    def __init__(self, read: Iterable[Symbol]) -> None:
        self.places: dict[Symbol, dict[Symbol, int]] = defaultdict(dict)
        for key in sorted(read):
            owner, place = owner_of(key)
            if place is not None:
                self.places[owner][key] = place

    def bindings(
        self, values: Mapping[str, Array], role: Literal["variable", "former"] = "variable"
    ) -> dict[Symbol, Array]:
        found = {}
        for name, value in values.items():
            found[owner := Symbol(role, name)] = value
            found |= {key: value[place] for key, place in self.places.get(owner, {}).items()}
        return found


class Variables(Stage):
    """Opens a step with the values that the last one left, and a reset with the starts."""

    carry_name = "variables"

    def __init__(self, task: Task, scales: Scales) -> None:
        self.declared, self.scales, self.entries = task.variables, scales, Binder(task.symbols)

    def start(self, flow: Flow) -> tuple[Flow, Values]:
        starts = {n: self.value(n, each.start, flow.bindings) for n, each in self.declared.items()}
        return self.advance(flow, starts)

    def advance(self, flow: Flow, carry: Values) -> tuple[Flow, Values]:
        return flow.bound(self.bindings(carry) | self.entries.bindings(carry, "former")), carry

    def bindings(self, carry: Values) -> dict[Symbol, Array]:
        return self.entries.bindings(carry)

    def value(self, name: str, written: Numbers, bindings: Bindings) -> Array:
        """What the variable holds once `written` is assigned to it."""
        declared = self.declared[name]
        low = -jnp.inf if declared.min is None else declared.min
        high = jnp.inf if declared.max is None else declared.max
        parts = [self.scales.rescaled(entry_of(part)) for part in (written, low, high)]
        value, *limits = numbers(parts, bindings)
        is_free = declared.min is None and declared.max is None
        return jnp.broadcast_to(value if is_free else clip(value, *limits), declared.shape)


class Assignment(Stage):
    """A `set` stage. An episode that has ended keeps its values."""

    def __init__(self, variables: Variables, listed: Scheduled) -> None:
        assert isinstance(listed.stage, SetStage)
        self.variables, self.listed, self.assigned = variables, listed, listed.stage.set

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        acts = flow.running & is_due(self.listed, flow)
        for name, written in self.assigned.items():
            new = self.variables.value(name, written, flow.bindings)
            value = jnp.where(acts, new, flow.bindings[Symbol("variable", name)])
            flow = flow.bound(self.variables.bindings({name: value}))
        return flow, None


class Keeper(Stage):
    """Closes a step: it replaces the carry of `Variables`, and appends the shown values."""

    carry_name = Variables.carry_name

    def __init__(self, task: Task) -> None:
        self.declared = task.variables

    def start(self, flow: Flow) -> tuple[Flow, Values]:
        return self.advance(flow, {})

    def advance(self, flow: Flow, carry: Values) -> tuple[Flow, Values]:
        values = {name: flow.bindings[Symbol("variable", name)] for name in self.declared}
        shown = [values[name].ravel() for name, each in self.declared.items() if each.shown]
        return flow.bound({}, observation=(*flow.observation, *shown)), values
