"""Storing less between steps than within one, as when an ancilla is reset before each step ends."""

import itertools
from collections.abc import Sequence

import numpy as np
from jax import Array

from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Scheduled
from qenvs.engines.amplitudes import reach
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout
from qenvs.expressions.deferred import Deferred

_FEWEST_STATES = 64  # below it the changes of layout cost more than they save


class Layouts:
    """The `narrow` layout between steps and in evolutions, and the layout around each stage."""

    def __init__(
        self, wide: Layout, physics: Physics, stages: Sequence[Scheduled], may_narrow: bool
    ) -> None:
        self.narrow, ends_inside = _narrowed(wide, physics, stages, may_narrow)
        stays = [a and b for a, b in itertools.pairwise([True, *ends_inside])]
        between = [self.narrow if a or b else wide for a, b in itertools.pairwise([1, *stays, 1])]
        self._of_stages = {
            listed.place: (between[k], self.narrow if stays[k] else wide, between[k + 1])
            for k, listed in enumerate(stages)
        }

    def around(self, stages: Sequence[Scheduled]) -> tuple[Layout, Layout, Layout]:
        """The layouts before, within and after stages in a row that share the second."""
        return *self._of_stages[stages[0].place][:2], self._of_stages[stages[-1].place][2]


def moved(x: Array, source: Layout, target: Layout) -> Array:
    """The same state in another layout. It is 0 wherever only one of them stores an entry."""
    if source is target:
        return x
    assert isinstance(source, Densities) and isinstance(target, Densities)
    return target.moved_from(source, x)


def _narrowed(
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
                changed = reach.after_stage(physics, listed.kraus, listed.observable, populated)
                populated = changed | (populated & isinstance(listed.when, Deferred))
            else:
                grown |= populated
            is_inside.append(not (populated & ~kept).any())
            populated = kept if is_inside[-1] else populated
        grown |= populated
    is_stored = kept[wide.rows] & kept[wide.cols]
    if 2 * is_stored.sum() > wide.size:
        return unchanged
    return Densities(wide.sites, wide.rows[is_stored], wide.cols[is_stored], wide.form), is_inside
