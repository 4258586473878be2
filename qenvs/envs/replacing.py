"""A planned task with other arguments, also through `dataclasses.replace`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import SETTINGS
from qenvs.definition.task import Task
from qenvs.envs.episode import Episode
from qenvs.models.base import Model
from qenvs.models.defined import DefinedModel

Init = TypeVar("Init", bound=Callable[..., None])


def with_arguments(old: Episode, /, **changes: Any) -> Episode:
    """With `changes` to its timing, parameters, reward or method."""
    reward, method = changes.get("reward", old.reward), changes.get("method", old.method)
    own = {name: value for name, value in changes.items() if name not in ("reward", "method")}
    recipe = BoundDefinition(old.recipe.owner, old.recipe.define, old.recipe.arguments | own)
    recipe.keywords, model = old.recipe.keywords | changes, old.model
    if is_of_a_spec(old):
        model = cast(DefinedModel, model).from_recipe(recipe)
    elif moved := own.keys() - set(SETTINGS):
        model = model.with_parameters(**{name: own[name] for name in moved})
    kept = (old.draws, old.tolerance, old.errors, old.trajectories, old.may_drop_amplitudes)
    return Episode(recipe, model, reward, method, *kept)


def with_recipe(old: Episode, recipe: BoundDefinition[Task], model: Model) -> Episode:
    """Another definition, planned with the same options."""
    _, (_, _, *options) = old.__reduce__()
    return Episode(recipe, model, *options)


def replaceable(*shown: str) -> Callable[[Init], Init]:
    """For a constructor whose arguments `shown`, and the timing, are also attributes.

    `dataclasses.replace` calls it with the fields, of which `episode` stands for all those.
    """

    def decorate(init: Init) -> Init:
        @functools.wraps(init)
        def either(self: Any, *arguments: Any, **changes: Any) -> None:
            if "episode" not in changes:
                return init(self, *arguments, **changes)
            old, shares = changes.pop("episode"), changes.pop("noise_shares", None)
            if is_of_a_spec(old) or not changes.keys() & {"model", "target", "subspace"}:
                self.episode = with_arguments(old, **_as_parameters(old, changes))
            else:
                env = self.from_episode(old)
                kept = {n: getattr(env, n) for n in (*shown, *SETTINGS) if n not in changes}
                init(self, **kept, **changes)
                self.episode = self.episode.drawing(old.draws) if old.draws else self.episode
            self.noise_shares = shares

        return cast(Init, either)

    return decorate


def is_of_a_spec(episode: Episode) -> bool:
    return getattr(episode.model, "recipe", None) is episode.recipe


def _as_parameters(old: Episode, changes: dict[str, Any]) -> dict[str, Any]:
    """Another model of the spec's own class is a change of its parameters."""
    model: Any = changes.pop("model", old.model)
    is_plain = type(model) is type(old.model) and type(model) is not DefinedModel
    if not (model is old.model or is_plain) or changes.keys() & {"target", "subspace"}:
        raise ValueError(
            f"The spec of {old.recipe.owner} fixes its target and its kind of model. Edit the "
            "spec, or make a StateTransfer, GateControl or BatteryCharging from env.model."
        )
    if model is old.model:
        return changes
    return {name: getattr(model, name) for name in model._declared()} | changes
