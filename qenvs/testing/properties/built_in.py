"""The built-in properties by name, in the order of a report."""

from qenvs.testing.properties import (
    born_rule,
    declared,
    drawn_values,
    drifting,
    episode_physics,
    kept_values,
    replays,
    return_gradient,
    sampled_kets,
    shot_counts,
    shot_noise,
    shown_and_fixed,
    transformations,
    under_wrappers,
)
from qenvs.testing.property import Property

_MODULES = (
    *(declared, episode_physics, transformations, shot_counts, shot_noise, born_rule, replays),
    *(return_gradient, sampled_kets, drawn_values, shown_and_fixed, kept_values, drifting),
    under_wrappers,
)
PROPERTIES: dict[str, Property] = {
    value.name: value
    for module in _MODULES
    for name, value in vars(module).items()
    if isinstance(value, Property) and not name.startswith("_")
}
