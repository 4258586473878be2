"""The overrides of a defined model that cannot be obeyed."""

from typing import TYPE_CHECKING

from qenvs.definition.parameters import is_traced
from qenvs.definition.rules import physics_faults

if TYPE_CHECKING:
    from qenvs.models.defined import DefinedModel


def refuse_unread_members(model: "DefinedModel", base: type) -> None:
    """What a subclass of `base` states where the solver doesn't look."""
    owner, shown = type(model).__name__, model.parameter_values()
    if model._overrides("hamiltonian"):
        raise TypeError(
            f"{owner} overrides hamiltonian, but the solver cannot bound Python code in the "
            "controls and t. Override drift and controls, or write the Hamiltonian in a spec."
        )
    for name in model.recipe.parameters.values:
        value = model.__getattr__(name)
        attribute = value if hasattr(base, name) else getattr(model, name)
        if not is_traced(value) and not value == attribute == shown.get(name, value):
            raise ValueError(
                f"{owner} hides the parameter {name}, which is {value!r}, behind another value. "
                "Pass the value to super().__init__ instead."
            )


def refuse_faulty_overrides(model: "DefinedModel") -> None:
    owner = type(model).__name__
    try:
        physics, count = model.physics(), model.n_controls
    except RecursionError:
        raise TypeError(
            f"An override in {owner} reads a member that is derived from it, as n_controls is "
            "from controls(), and physics() from all. Call super() instead."
        ) from None
    if count != len(physics.controls):
        raise ValueError(
            f"n_controls is {count}, but {owner} has {len(physics.controls)} controls. "
            "Override controls() to add or drop one."
        )
    if physics is not model._defined():
        physics_faults(physics).raise_if_any()
