"""A task whose spectral noise is held still, so that no way of drawing it changes a probe.

Seeded spectral noise passes through an SVD, whose vectors differ between machines.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qenvs import language
from qenvs.definition.parameters import Parameters
from qenvs.definition.task import Noise, Task
from qenvs.distributions import Normal, SpectralNoise


def with_steady_noise(env: Any, arguments: Mapping[str, Any]) -> Any:
    """`env`, which was made with `arguments`, with a normal offset of each spectrum's variance."""
    offsets = env.task.noise().parameters.values() if arguments.get("noise", True) else ()
    if not any(isinstance(offset, SpectralNoise) for offset in offsets):
        return env
    recipe = env.episode.recipe

    def define(given: Parameters) -> Task:
        task = recipe.define(given)
        return replace(task, noise=lambda: _steady(task.noise()))

    return language.build(recipe.owner, define, {**recipe.arguments, **arguments})


def _steady(noise: Noise) -> Noise:
    offsets = {
        name: Normal(offset.std) if isinstance(offset, SpectralNoise) else offset
        for name, offset in noise.parameters.items()
    }
    return replace(noise, parameters=offsets)
