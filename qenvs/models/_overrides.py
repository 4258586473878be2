"""A definition's physics and battery, with the parts that a subclass overrides replaced."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from qenvs.definition.physics import Dissipator, Physics
from qenvs.definition.targets import BatteryTarget
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.models._linear import driven, linear_parts
from qenvs.models._reading import OPERATORS, read_members
from qenvs.models.base import Model
from qenvs.numerics.arrays import QArrayLike
from qenvs.operators import matrices
from qenvs.operators.sites import Sites, dimension
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor


def overridden_physics(
    model: Model, defined: Physics, nominal: Physics, methods: Collection[str], values: Mapping
) -> Physics:
    """`defined` is the definition at `values`, and `nominal` at the model's own."""
    is_resized = model.dim != nominal.space.size
    methods = OPERATORS if is_resized else methods
    space, read = read_members(model, methods, values, None if is_resized else defined.space)
    changes: dict[str, Any] = {"space": space}
    if "drift" in read or "controls" in read:
        drift, drives = linear_parts(defined)
        names = list(defined.controls)
        if "controls" in read:
            drives = list(read["controls"].values())
            # A name must not change with a draw.
            own = read_members(model, ["controls"], {}, space)[1] if values else read
            names = _control_names(nominal, list(own["controls"].values()))
        drift = read["drift"][None] if "drift" in read else drift
        hamiltonian = driven(drift, dict(zip(names, drives, strict=True)))
        changes |= {"controls": names, "hamiltonian": hamiltonian}
    if "jump_ops" in read:
        changes["dissipators"] = [Dissipator(jump, 1.0) for jump in read["jump_ops"].values()]
    if "initial_state" in read:
        changes["initial_state"] = read["initial_state"][None]
    for method, key in ("observables", "observables"), ("correlation_observables", "correlations"):
        if method in read:  # shots are taken on the systems that an observable touches
            changes[key] = {name: _local(operator) for name, operator in read[method].items()}
    physics = replace(defined, **changes)
    used = symbols_of(*(part for dissipator in physics.dissipators for part in dissipator))
    for name in defined.controls:
        if name not in physics.controls and Symbol("control", name) in used:
            raise ValueError(f"controls() leaves out {name}, on which a dissipator depends.")
    return physics


def overridden_battery(
    operator: Tensor, nominal: Tensor, defined: Sites, space: Space
) -> BatteryTarget:
    """The battery keeps its `defined` systems, unless the `nominal` operator acts on others."""
    sites = defined or space.sites
    if nominal.is_constant and not set(touched := matrices.trimmed(nominal).sites) <= set(sites):
        sites = touched
    if operator.is_constant and set(matrices.trimmed(operator).sites) <= set(sites):
        return BatteryTarget(operator, systems_at(space, sites))
    if sites == space.sites:
        return BatteryTarget(operator, space)
    return BatteryTarget(operator, space, functools.partial(_reduced, operator, sites))


def _reduced(
    operator: Tensor, sites: Sites, state: QArrayLike, resolve: Callable[[list[Any]], list[Any]]
) -> tuple[Any, Any]:
    """For an operator on the whole space, whose structure is unknown ahead."""
    import dynamiqs as dq

    dims = tuple(site.size for site in operator.sites)
    kept = tuple(sorted(site.position for site in sites))
    whole = dq.asqarray(resolve([operator.as_node()])[0], dims=dims)
    return dq.ptrace(state, kept), dq.ptrace(whole, kept) * (dimension(sites) / operator.size)


def systems_at(space: Space, sites: Sites) -> Space:
    systems = [system for members in space.members.values() for system in members]
    return space.only([systems[site.position] for site in sites])


def _local(operator: Tensor) -> Tensor:
    return matrices.trimmed(operator) if operator.kind == "operator" else operator


def _control_names(defined: Physics, drives: list[Tensor]) -> list[str]:
    """A name follows its operator, or else keeps its place; other controls are u0, u1, ..."""
    old, numbered = list(defined.controls), [f"u{k}" for k in range(len(drives))]
    if not drives:
        raise ValueError("controls is empty; a model needs at least one control operator.")
    if old == [f"u{k}" for k in range(len(old))]:
        return numbered
    unclaimed, names = dict(zip(old, linear_parts(defined)[1], strict=True)), {}
    for k, drive in enumerate(drives):
        if same := [name for name, its in unclaimed.items() if _are_equal(drive, its)]:
            names[k] = same[0]
            del unclaimed[same[0]]
    for k, name in enumerate(numbered):
        if k < len(old) <= len(drives) and old[k] in unclaimed:
            name = old[k]
        while name in names.values():
            name += "_"
        names.setdefault(k, name)
    return [names[k] for k in range(len(drives))]


def _are_equal(read: Tensor, defined: Tensor) -> bool:
    if not (read.is_constant and defined.is_constant and read.shape == defined.shape):
        return False
    return abs(read.matrix - defined.matrix).max() <= 4 * read.rounding * abs(read.matrix).max()
