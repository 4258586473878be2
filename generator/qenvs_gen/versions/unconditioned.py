"""A monitored task with its record left unread, whose values no integration scheme changes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qenvs import language
from qenvs.definition.parameters import Parameters
from qenvs.definition.physics import Dissipator
from qenvs.definition.stages import MeasureStage
from qenvs.definition.task import Task


def unconditioned(env: Any, arguments: Mapping[str, Any]) -> Any:
    """`env`, which was made with `arguments`, with plain dissipators in place of its monitors."""
    if not env.task.model.monitors:
        return env
    recipe = env.episode.recipe

    def define(given: Parameters) -> Task:
        return _unread(recipe.define(given))

    return language.build(recipe.owner, define, {**recipe.arguments, **arguments})


def _unread(task: Task) -> Task:
    # Measuring the identity does nothing and reads 1, so whatever uses an outcome still has one.
    stand_ins = [MeasureStage(measure=1, name=monitor.name) for monitor in task.model.monitors]
    model = replace(task.model, dissipators=[Dissipator(*each) for each in task.model.dissipators])
    return replace(task, model=model, step=[*stand_ins, *task.stages])
