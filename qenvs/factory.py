"""Turning a generated definition into an environment."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from qenvs.definition.parameters import Parameters
from qenvs.definition.recipe import Recipe
from qenvs.definition.task import Task

if TYPE_CHECKING:
    from jax import Array

    from qenvs.envs import Environment


class TaskArguments(TypedDict, total=False):
    """What every generated task takes, beside its parameters."""

    horizon: int
    dt: float
    action_bound: float
    reward: str
    method: Any
    noise: bool


def build(
    task_id: str,
    define: Callable[[Parameters], Task],
    arguments: Mapping[str, Any],
    model: Any = None,
) -> "Environment":
    """The environment of `define` at `arguments`; `model` is the class of a shared model."""
    from qenvs.envs.episode import Episode
    from qenvs.envs.kinds import KINDS
    from qenvs.models.defined import DefinedModel

    values = dict(arguments)
    reward, method = values.pop("reward", None), values.pop("method", None)
    recipe = Recipe(task_id, define, values, also_known=("reward", "method", "noise"))
    episode = Episode(recipe, (model or DefinedModel).from_recipe(recipe), reward, method)
    return KINDS[type(episode.task.target)].from_episode(episode)


def reference_actions(define: Callable[[Parameters], Task], env: Any) -> "Array":
    """The reference pulse of `define`, at the parameters and the timing of `env`."""
    from qenvs.solver.kernels import constant

    model_values = env.model.recipe.parameters.values if hasattr(env.model, "recipe") else {}
    task = define(Parameters(model_values | env.episode.recipe.parameters.values))
    assert task.reference_pulse is not None
    return constant(task.sample(task.reference_pulse))
