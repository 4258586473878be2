"""Storing less between steps than within one, as when an ancilla is reset before each step ends."""

from collections.abc import Sequence

import numpy as np

from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Scheduled
from qenvs.engines.amplitudes import reach
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout
from qenvs.expressions.deferred import Deferred

_FEWEST_STATES = 64  # below it the changes of layout cost more than they save


def narrowed(
    wide: Layout, physics: Physics, stages: Sequence[Scheduled], may_prune: bool
) -> tuple[Layout, list[bool]]:
    """A layout for the start of a step and for every evolution, and whether each stage ends in it.

    It is `wide`, unless it takes at most half the entries.
    """
    unchanged = wide, [True] * len(stages)
    if not (may_prune and isinstance(wide, Densities) and wide.form == "density"):
        return unchanged
    if physics.monitors or len(wide.states) < _FEWEST_STATES or not reach.is_structured(physics):
        return unchanged
    kept = np.zeros(wide.dimension, bool)
    grown = np.isin(np.arange(wide.dimension), reach.pattern(physics.start).nonzero()[0])
    while (grown != kept).any():
        kept = populated = reach.under_evolution(physics, grown)
        grown, is_inside = kept.copy(), []
        for listed in stages:
            if listed.time is None:
                moved = reach.after_stage(physics, listed.kraus, listed.observable, populated)
                populated = moved | (populated & isinstance(listed.when, Deferred))
            else:
                grown |= populated
            is_inside.append(not (populated & ~kept).any())
            populated = kept if is_inside[-1] else populated
        grown |= populated
    is_stored = kept[wide.rows] & kept[wide.cols]
    if 2 * is_stored.sum() > wide.size:
        return unchanged
    return Densities(wide.sites, wide.rows[is_stored], wide.cols[is_stored], wide.form), is_inside
