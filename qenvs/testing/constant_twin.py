"""A task that is built again, with a constant in the place of each draw."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import Parameters
from qenvs.definition.random import Draw, HaarKet
from qenvs.definition.task import Task
from qenvs.envs.episode import Episode
from qenvs.envs.task import TaskEnvironment
from qenvs.operators.tensor import Tensor


class _Constants(Parameters):
    def __init__(self, arguments: Mapping[str, Any], draws: Mapping[str, np.ndarray]) -> None:
        super().__init__(arguments)
        self._constants = draws

    def draw(self, name: str, form: Draw) -> Any:
        value = self._constants[name]
        if isinstance(form, HaarKet):
            return Tensor.of(value[:, None], "ket", form.sites)
        return Tensor.of(value) if form.shape else float(value)


def recipe(episode: Episode, draws: Mapping[str, np.ndarray]) -> BoundDefinition[Task]:
    own = episode.recipe
    return BoundDefinition(own.owner, lambda _: own.define(_Constants(own.arguments, draws)), {})


def environment(episode: Episode, draws: Mapping[str, np.ndarray]) -> TaskEnvironment:
    options = episode.reward, episode.method, None, episode.tolerance
    return TaskEnvironment.from_episode(Episode(recipe(episode, draws), episode.model, *options))
