"""The least step length at which a search reaches a value, by bisection."""

import math
from collections.abc import Callable, Sequence

import numpy as np

_PRECISION = 0.002
# A longer pulse helps a weak drive, and a shorter one a lossy task.
_FIRST_FACTORS = (1, 2, 4, 1 / 2, 8, 1 / 4, 16)
_LEAST_FACTOR = 2.0**-20


class Unreachable(ValueError):
    """No duration that was tried gave the value."""


def least_step(
    attempt: Callable[[float, Sequence[float]], float], dt: float, goal: float, name: str
) -> float:
    """`attempt` gives the best value at a step length, and may start from earlier ones."""
    failed: dict[float, float] = {}  # the value at each step length that fell short
    for best in (factor * dt for factor in _FIRST_FACTORS):
        if (value := attempt(best, [])) >= goal:
            break
        failed[best] = value
    else:
        nearest = max(failed, key=lambda step: np.nan_to_num(failed[step], nan=-math.inf))
        raise Unreachable(
            f"The {name} {goal:.12g} was not reached with any dt from {dt / 4:g} to {16 * dt:g}. "
            f"The best was {failed[nearest]:.12g}, at dt = {nearest:g}. Ask for less, or give "
            "wider limits or more starts."
        )
    confirmed = None
    while True:
        below = max((step for step in failed if step < best), default=None)
        if below is None:
            step = best / 2
        elif best > (1 + _PRECISION / 2) * below:
            step = math.sqrt(best * below)
        elif below == confirmed:
            return best
        else:  # it may have failed only for want of a start as good as the one known now
            step = below
        if step < _LEAST_FACTOR * dt:
            raise Unreachable(f"The {name} is {goal:.12g} or more however short the pulse is.")
        if (value := attempt(step, [best] if below is None else [best, below])) >= goal:
            best = step
        else:
            failed[step] = value
            confirmed = step if best <= (1 + _PRECISION / 2) * step else None
