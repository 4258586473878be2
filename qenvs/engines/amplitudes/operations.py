"""Gates, channels and resets in a row, as one function of the stored state."""

import itertools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.schedule import Scheduled
from qenvs.definition.stages import GateStage
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kraus import DiagonalMaps, keeps_structure, kraus_maps
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.narrowing import Layouts, moved
from qenvs.engines.amplitudes.structured.maps import StructuredMap
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.operators import trees
from qenvs.operators.tensor import Tensor

Map = Callable[[Array, Bindings], Array]


def in_a_row(stages: Sequence[Scheduled], layouts: Layouts) -> Map:
    def kind(listed: Scheduled) -> tuple[bool, Layout]:
        return isinstance(listed.stage, GateStage), layouts.around([listed])[1]

    parts: list[Map] = []
    for (is_gate, own), members in itertools.groupby(stages, kind):
        group = list(members)
        if is_gate and any(keeps_structure(listed.kraus[0], own) for listed in group):
            parts.append(_circuit(group, *layouts.around(group)))
        else:
            parts += [_channel(listed, *layouts.around([listed])) for listed in group]

    def apply(x: Array, bindings: Bindings) -> Array:
        for part in parts:
            x = part(x, bindings)
        return x

    return apply


def _circuit(gates: Sequence[Scheduled], before: Layout, own: Layout, after: Layout) -> Map:
    """The gates as one operator, so that small ones join and a density matrix moves once."""

    def acting(gate: Scheduled) -> trees.Tree:
        tree, first = trees.tree_of(gate.kraus[0]), gate.kraus[0].sites[0]
        nothing = trees.Leaf(Tensor.of(np.eye(first.size), "operator", (first,), own.sites))
        return trees.choice(gate.when, [nothing, tree]) if isinstance(gate.when, Deferred) else tree

    tree = trees.product(*map(acting, reversed(gates)))
    is_weighing = isinstance(own, Densities) and before == own and trees.is_diagonal(tree)
    apply = DiagonalMaps([tree], own).summed if is_weighing else StructuredMap(tree, before, own)
    return lambda x, bindings: moved(apply(x, bindings), own, after)


def _channel(listed: Scheduled, before: Layout, own: Layout, after: Layout) -> Map:
    maps = kraus_maps(listed.kraus, own)

    def apply(x: Array, bindings: Bindings) -> Array:
        x = moved(x, before, own)
        changed = maps.summed(x, bindings)
        if isinstance(listed.when, Deferred):
            changed = jnp.where(numbers([listed.when], bindings)[0] != 0, changed, x)
        return moved(changed, own, after)

    return apply
