"""What is tested, and at which arguments."""

import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import hypothesis
from hypothesis import strategies as st

import qenvs
from qenvs.envs import Environment, StateTransfer
from qenvs.models.base import Model
from qenvs.registration import GeneratedFactory
from qenvs.testing import strategies
from qenvs.testing.property import Profile, hypothesis_settings
from qenvs.testing.task_under_test import TaskUnderTest

Arguments = Mapping[str, Any]
_CANDIDATES = 30  # drawn for each set of arguments that is kept
_TRIES = 3  # of those, made for a task that measures


class Subject:
    """A task's id, an environment, a model, or a function that makes an environment.

    `arguments` draws the function's keyword arguments. A generated task or model knows its own.
    Keep one Subject for several properties: it holds their compiled programs.
    """

    def __init__(
        self,
        source: str | Environment | Model | Callable[..., Environment],
        arguments: st.SearchStrategy[Arguments] | None = None,
    ) -> None:
        self.task_id = source if isinstance(source, str) else None
        self.name = self.task_id or getattr(source, "__name__", type(source).__name__)
        self._source, self._arguments = source, arguments
        self._benches: dict[str, TaskUnderTest] = {}
        self._variants: dict[tuple[Profile, int], list[TaskUnderTest]] = {}

    def make(self, /, **arguments: Any) -> Environment:
        """The environment at `arguments`."""
        source = self._source
        if isinstance(source, str):
            return qenvs.make(source, **arguments)
        if isinstance(source, Model):
            model = source.with_parameters(**arguments) if arguments else source
            return StateTransfer(model, model.initial_state())
        return source if isinstance(source, Environment) else source(**arguments)

    def bench(self, arguments: Arguments) -> TaskUnderTest:
        """The same with its compiled programs, as a property receives it."""
        label = json.dumps(arguments, sort_keys=True, default=repr)
        if label not in self._benches:
            self._benches[label] = TaskUnderTest(self.make, arguments)
        return self._benches[label]

    def variants(self, profile: Profile, seed: int) -> list[TaskUnderTest]:
        """The defaults, then drawn arguments: by turns an open and a closed model.

        Parameters are compiled into a task, so a few sets are drawn once and then shared.
        """
        if (profile, seed) not in self._variants:
            chosen = [self.bench({})]
            waiting = sorted(self._drawn(profile, seed), key=len, reverse=True)
            # These are slow to plan, and often open, or closed, at any arguments.
            if chosen[0].task.outcome_names or chosen[0].is_circuit:
                waiting = waiting[: _TRIES * profile.variants]
            spare: list[TaskUnderTest] = []
            while waiting and len(chosen) <= profile.variants:
                # Inside the limits there may be a degenerate level, which `make` rightly refuses.
                with contextlib.suppress(ValueError):
                    spare.append(self.bench(waiting.pop(0)))
                wants_open = len(chosen) % 2 == 1
                fitting = [b for b in spare if b.is_open == wants_open and b.is_small]
                chosen += fitting[:1]
                spare = [tested for tested in spare if tested not in chosen]
            spare.sort(key=lambda tested: tested.entries)
            chosen += [b for b in spare if b.is_small or b.entries <= chosen[0].entries]
            self._variants[profile, seed] = chosen[: profile.variants + 1]
        return self._variants[profile, seed]

    def _drawn(self, profile: Profile, seed: int) -> list[Arguments]:
        found: list[Arguments] = []

        @hypothesis.seed(seed)
        @hypothesis_settings(_CANDIDATES * max(1, profile.variants // 2), shrink=False)
        @hypothesis.given(self._strategy)
        def collect(arguments: Arguments) -> None:
            if arguments and arguments not in found:
                found.append(arguments)

        collect()
        return found

    @functools.cached_property
    def _strategy(self) -> st.SearchStrategy[Arguments]:
        source = self._source
        if self._arguments is not None:
            return self._arguments
        if isinstance(source, Model):
            recipe = getattr(source, "recipe", None)
            if recipe is None:
                return strategies.model_arguments(source)
            return strategies.declared_arguments(recipe.define)
        if isinstance(source, str):
            factory = qenvs.registry[source.rpartition(":")[2]].factory
            if isinstance(factory, GeneratedFactory):
                return strategies.declared_arguments(self.bench({}).episode.recipe.define)
        return st.just({})
