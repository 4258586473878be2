"""Reading what a model's methods return, at parameter values that may wait for a draw."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from qenvs.definition.parameters import is_traced
from qenvs.expressions import deferred
from qenvs.numerics.arrays import Dims, common_dims, dims_of, eagerly, to_array, to_tensor
from qenvs.operators.systems import Levels, Space
from qenvs.operators.tensor import Tensor

if TYPE_CHECKING:
    from qenvs.models.base import Model

Members = dict[str, dict[Any, Tensor]]  # by method, then by index or name; None for a lone value

LISTS, NAMED = ("controls", "jump_ops"), ("observables", "correlation_observables")
OPERATORS = ("initial_state", "drift", *LISTS, *NAMED)


class Returned(NamedTuple):
    tensor: Tensor
    dims: Dims | None


def plain_space(dims: Dims) -> Space:
    return Space.of(**{f"system{k}": Levels(size) for k, size in enumerate(dims)})


def read_members(
    model: "Model", methods: Iterable[str], values: Mapping[str, Any], space: Space | None = None
) -> tuple[Space, Members]:
    """What `methods` return, on `space`; by default, on that of the dims which they declare."""
    found = _read(model, methods, values)
    labelled = {_label(m, key): entry for m in found for key, entry in found[m].items()}
    dims = common_dims(labelled, space.dims if space else (model.dim,))
    space = space or plain_space(dims)
    return space, {
        method: {key: placed(space, e.tensor, _label(method, key)) for key, e in entries.items()}
        for method, entries in found.items()
    }


def placed(space: Space, tensor: Tensor, what: str) -> Tensor:
    if tensor.size != space.size and not tensor.sites:
        raise ValueError(f"{what} has size {tensor.size}, but dims {space.dims} give {space.size}.")
    return tensor.on(space.sites)


def _read(
    model: "Model", methods: Iterable[str], values: Mapping[str, Any]
) -> dict[str, dict[Any, Returned]]:
    """Each of `methods` at `values`. Python code hides how it depends on a deferred one."""
    waiting = {k: v for k, v in values.items() if isinstance(v, deferred.Deferred)}
    known = {k: v for k, v in values.items() if k not in waiting}
    found: dict[str, dict[Any, Returned]] = {}

    def collect(source: "Model") -> None:
        for name in methods:
            returned = _returned(name, source).items()
            found[name] = {key: _entry(value, _label(name, key)) for key, value in returned}

    def at(*numbers: Any) -> "Model":
        return model.with_parameters(**dict(zip(waiting, numbers, strict=True)))

    def drawn(name: str, key: Any, backend: Any, *numbers: Any) -> Any:
        def member(*traced: Any) -> Any:
            return to_array(_returned(name, at(*traced))[key])

        if any(map(is_traced, numbers)):
            return member(*numbers)
        # Plain numbers could shorten a list: a jump whose rate is 0 is left out.
        with eagerly(model, model._tracers()):
            return backend.xp.asarray(_traced(member, numbers)[0])

    with eagerly(model, model._tracers(), known):
        model = model.with_parameters(**known) if known else model
        if not waiting:
            collect(model)
            return found
        # What a traced parameter doesn't reach stays constant, and so stays sparse.
        listed = model.parameter_values()
        nominal = [listed[name] if name in listed else getattr(model, name) for name in waiting]
        _traced(lambda *traced: collect(at(*traced)), nominal)
    for name, entries in found.items():
        for key, (like, dims) in entries.items():
            if not like.is_constant:
                value = functools.partial(drawn, name, key)
                opaque = deferred.node("array", tuple(waiting.values()), value)
                tensor = Tensor(like.kind, like.size, opaque=opaque, rounding=like.rounding)
                entries[key] = Returned(tensor, dims)
    return found


def _traced(function: Callable[..., Any], numbers: Iterable[Any]) -> Any:
    """`function` on a batch of one. Unlike `jit`, `vmap` traces only what the inputs reach."""
    return jax.vmap(function)(
        *(1.0 * (n if is_traced(n) else np.asarray(n))[None] for n in numbers)
    )


def _entry(value: Any, what: str) -> Returned:
    dims = dims_of(value, what)
    return Returned(to_tensor(value, what), dims)


def _returned(method: str, model: "Model") -> Mapping[Any, Any]:
    value = getattr(model, method)()
    if method in LISTS:
        if not isinstance(value, Iterable) or isinstance(value, Mapping):
            raise TypeError(f"{method}() must return a list of operators, not {value!r}.")
        return dict(enumerate(value))
    if method in NAMED:
        if not isinstance(value, Mapping):
            raise TypeError(f"{method}() must return operators by name, not {value!r}.")
        return value
    return {None: value}


def _label(method: str, key: Any) -> str:
    return method if key is None else f"{method}[{key!r}]"
