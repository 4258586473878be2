"""An environment with other arguments, in the same wrappers."""

from typing import Any

from qenvs.definition.bound import BoundDefinition
from qenvs.envs.base import Environment
from qenvs.envs.episode import Episode
from qenvs.envs.task import TaskEnvironment
from qenvs.models.defined import DefinedModel
from qenvs.wrappers.base import Wrapper


def remade(env: Environment, /, **changes: Any) -> Any:
    """With `changes` to its timing or its parameters, as if `make` had been given those too."""
    if isinstance(env, Wrapper):
        # A measurement is planned for one episode, and drawing nothing plans it again.
        return env._replaced(env=remade(env.env, **changes)).with_draws({})
    if not isinstance(env, TaskEnvironment):
        raise ValueError(f"{type(env).__name__} is written by hand, so it cannot be made anew.")
    old, model = env.episode, env.model
    recipe = BoundDefinition(old.recipe.owner, old.recipe.define, old.recipe.arguments | changes)
    recipe.keywords = old.recipe.keywords | changes
    if isinstance(model, DefinedModel) and model.recipe is old.recipe:
        model = type(model).from_recipe(recipe)
    elif own := changes.keys() & model.parameter_specs().keys():
        model = model.with_parameters(**{name: changes[name] for name in own})
    episode = Episode(recipe, model, old.reward, old.method, old.draws, old.tolerance)
    return env.from_episode(episode)._scaled(env.noise_shares or {})
