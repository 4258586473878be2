"""A task's definition with more levels in some ladders, and nothing else changed.

A parameter that only sets a ladder's size is raised, so that sums over its levels grow with it.
Any other ladder is enlarged behind the definition's back. That is right if the dynamics are
written with `a`, `adag` and `n`, and it is refused if they name the last level.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from qenvs.cutoffs import fingerprint
from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import SETTINGS, Parameters, varying
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget, Target
from qenvs.definition.task import Task
from qenvs.engines.amplitudes.reach import pattern
from qenvs.envs.episode import Episode
from qenvs.envs.replacing import is_of_a_spec, with_recipe
from qenvs.models.defined import DefinedModel
from qenvs.operators import trees
from qenvs.operators.systems import Shape, Space, reshaping
from qenvs.operators.tensor import Sparse, Tensor

Define = Callable[[Parameters], Task]
Shapes = dict[str, Shape]
_UNDEFINED = (ArithmeticError, AttributeError, IndexError, TypeError, ValueError)


class Resizing:
    """Gives at least `extra[name]` more levels to each of those systems or arrays."""

    def __init__(self, episode: Episode, extra: Mapping[str, int]) -> None:
        self.old, space = episode.task, episode.task.model.space
        self.shapes = {name: members[0].shape for name, members in space.members.items()}
        self.define, self.arguments, self.values = _source(episode)
        self.changes: dict[str, float] = {}
        self.enlarged: dict[str, int] = {}
        self.usual = self._built({}, dict)
        for name, more in extra.items():
            if (parameter := self._size_parameter(name, more)) is None:
                self.enlarged[name] = more
            else:
                asked = self.values[parameter] + more
                self.changes[parameter] = max(asked, self.changes.get(parameter, asked))
        self.recipe = self._recipe(episode)

    def is_needless(self, episode: Episode) -> bool:
        """Whether the new levels stay empty: nothing starts there, and nothing leads there."""
        groups = self.old.model.space.members.values()
        if any(s.is_ladder and s.has_oscillator_state for group in groups for s in group):
            return False
        drawn = {name: varying(name) for name in episode.draws}
        physics = (self.recipe.at(**drawn) if drawn else self.recipe.built).physics
        is_new = np.ones(physics.space.size, bool)
        is_new[kept_states(self.old.model.space, physics.space)] = False

        def leads_there(operator: Tensor) -> bool:
            rows, columns = pattern(physics.space.operator(operator)).nonzero()
            return bool((is_new[rows] & ~is_new[columns]).any())

        acting = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
        acting += [*physics.applied, *physics.measured]
        starts_there = is_new[pattern(physics.start).nonzero()[0]].any()
        parts = (trees.written(leaf) for a in acting for leaf in trees.leaves(trees.tree_of(a)))
        return not (starts_there or any(map(leads_there, parts)))

    def planned(self, episode: Episode) -> Episode:
        """Raises a ValueError if more levels would make it another task."""
        for name in self.enlarged:
            if self._names_the_top(name):
                raise ValueError(
                    f"its dynamics name level {self.shapes[name].size - 1} of {name}, so the spec "
                    "does not say what higher ones do. Write them with a, adag and n, or as a sum "
                    "up to a parameter; or name the levels, if there are no others."
                )
        for name, draw in self.old.draws.items():
            if draw.shape != self.recipe.built.draws[name].shape:
                raise ValueError(f"{name} is drawn over all the levels, so it would be another.")
        model = cast(DefinedModel, episode.model)
        if is_of_a_spec(episode):
            return with_recipe(episode, self.recipe, model.from_recipe(self.recipe))
        with reshaping(functools.partial(_enlarged, self.enlarged)):
            return with_recipe(episode, self.recipe, model.with_parameters(**self.changes))

    def _recipe(self, episode: Episode) -> BoundDefinition[Task]:
        define = _Resized(self.define, self.enlarged, self.old)
        recipe = BoundDefinition(episode.recipe.owner, define, self.arguments | self.changes)
        if recipe.built.model.space.size == self.old.model.space.size:
            raise ValueError("its model is not defined anew for other sizes.")
        return recipe

    def _size_parameter(self, name: str, more: int) -> str | None:
        """One that gives `name` more levels, and on the present levels changes nothing."""

        def as_before(declared: Shapes) -> Shapes:
            for other, shape in self.shapes.items():
                grown = declared[other].size - shape.size
                is_ladder = any(s.is_ladder for s in self.old.model.space.members[other])
                is_wanted = grown > 0 if other == name else grown == 0 or (grown > 0 and is_ladder)
                if not is_wanted or declared[other].count != shape.count:
                    raise ValueError("It sets another size.")
            return {n: replace(shape, marked_from=shape.size) for n, shape in self.shapes.items()}

        usual = fingerprint.of_task(self.usual)
        for parameter, value in self.values.items():
            if type(value) in (int, float) and value % 1 == 0 and parameter not in SETTINGS:
                try:
                    built = self._built({parameter: value + more}, as_before)
                    if fingerprint.of_task(built) == usual:
                        return parameter
                except _UNDEFINED:
                    continue
        return None

    def _names_the_top(self, name: str) -> bool:
        marked = replace(self.shapes[name], marked_from=self.shapes[name].size - 1)
        try:
            built = self._built({}, lambda declared: declared | {name: marked})
        except _UNDEFINED:
            return True
        return fingerprint.of_dynamics(built) != fingerprint.of_dynamics(self.usual)

    def _built(self, changes: Mapping[str, float], reshape: Callable[[Shapes], Shapes]) -> Task:
        with reshaping(reshape):
            return self.define(Parameters({**self.arguments, **changes}))


@dataclass(frozen=True, eq=False)
class _Resized:
    """`define` with more levels. It has the observables of `old`, and aims at the same states."""

    define: Define
    extra: Mapping[str, int]
    old: Task

    def __call__(self, given: Parameters) -> Task:
        with reshaping(functools.partial(_enlarged, self.extra)):
            task = self.define(given)
        given.values = given.arguments | given.values  # a task from Python declares only its timing
        old, own = self.old, task.observables
        # An observable's place in its list keys its shots.
        model = replace(
            task.model,
            observables={name: task.model.observables[name] for name in old.model.observables},
            correlations={name: task.model.correlations[name] for name in old.model.correlations},
        )
        if isinstance(own, Mapping):
            own = {name: own[name] for name in old.default_observables}
        return replace(task, model=model, observables=own, target=self._target(task))

    def _target(self, task: Task) -> Target:
        """Plain matrices, and "the first k states", refer to the basis as it was."""
        target, before, now = task.target, self.old.model.space, task.model.space

        def embedded(state: Tensor, before: Space = before, now: Space = now) -> Tensor:
            if state.sites == now.sites or state.size != before.size:
                return state
            kept = kept_states(before, now)
            into = Sparse((np.ones(len(kept)), (kept, np.arange(len(kept)))), (now.size, len(kept)))
            moved = into @ state.matrix
            return Tensor.of(moved if state.kind == "ket" else moved @ into.T, state.kind)

        if isinstance(target, GateTarget):
            kets = target.subspace or cast(GateTarget, self.old.target).kets(before)
            return replace(target, subspace=[embedded(ket) for ket in kets])
        if isinstance(target, StateTarget) and not target.state.sites:
            was = cast(StateTarget, self.old.target).of or before
            return replace(target, state=embedded(target.state, was, target.of or now))
        return target


def kept_states(before: Space, now: Space) -> np.ndarray:
    """The index in `now` of each basis state of `before`."""
    kept = np.zeros(1, np.int64)
    for was, size in zip(before.dims, now.dims, strict=True):
        kept = (kept[:, None] * size + np.arange(was)).ravel()
    return kept


def _enlarged(extra: Mapping[str, int], shapes: Shapes) -> Shapes:
    return {n: replace(shape, size=shape.size + extra.get(n, 0)) for n, shape in shapes.items()}


def _source(episode: Episode) -> tuple[Define, dict[str, object], dict[str, float]]:
    """The definition, its arguments, and the values of all its parameters."""
    recipe, target = episode.recipe, episode.task.target
    if is_of_a_spec(episode):
        return recipe.define, recipe.arguments, recipe.parameters.values
    if not (
        isinstance(episode.model, DefinedModel) and isinstance(recipe.define, functools.partial)
    ):
        raise ValueError("its model is written by hand.")
    # A task from Python defines its model anew when it is given the model's parameters.
    model, aim, reward = recipe.define.args
    aim = aim if isinstance(target, BatteryTarget) else lambda *_: target
    values = episode.model.recipe.parameters.values
    define = functools.partial(recipe.define.func, model, aim, reward)
    own = {name: value for name, value in values.items() if name not in SETTINGS}
    return define, own | recipe.arguments, own
