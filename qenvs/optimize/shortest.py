"""The least step length at which a search reaches a value, by bisection."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

PRECISION = 0.002
_FIRST_FACTORS = (
    1,
    2,
    4,
    1 / 2,
    8,
    1 / 4,
    16,
)  # longer helps a weak drive, and shorter a lossy one
_LEAST_FACTOR = 2.0**-20


class Unreachable(ValueError):
    """No duration that was tried gave the value."""


class Attempt(Protocol):
    dt: float

    @property
    def value(self) -> float: ...


def shortest(
    attempt: Callable[[float, Sequence[Attempt]], Attempt], dt: float, goal: float, name: str
) -> Attempt:
    """`attempt` searches at a step length, and also starts from the earlier ones it is given."""
    failed: list[Attempt] = []
    for factor in _FIRST_FACTORS:
        if (best := attempt(factor * dt, [])).value >= goal:
            break
        failed.append(best)
    else:
        nearest = max(failed, key=lambda each: np.nan_to_num(each.value, nan=-math.inf))
        raise Unreachable(
            f"The {name} {goal:.12g} was not reached with any dt from {dt / 4:g} to {16 * dt:g}. "
            f"The best was {nearest.value:.12g}, at dt = {nearest.dt:g}. Ask for less, or give "
            "wider limits or more starts."
        )
    confirmed = None
    while True:
        failed = sorted((each for each in failed if each.dt < best.dt), key=lambda each: each.dt)
        if not failed:
            step = best.dt / 2
        elif best.dt > (1 + PRECISION / 2) * failed[-1].dt:
            step = math.sqrt(best.dt * failed[-1].dt)
        elif failed[-1] is confirmed:
            return best
        else:  # it may have failed only for want of a start as good as the one known now
            step = failed[-1].dt
        if step < _LEAST_FACTOR * dt:
            raise Unreachable(f"The {name} is {goal:.12g} or more however short the pulse is.")
        tried = attempt(step, [best, *failed[-1:]])
        if tried.value >= goal:
            best = tried
            continue
        if failed and failed[-1].dt == step:
            failed.pop()
        failed.append(tried)
        confirmed = tried if best.dt <= (1 + PRECISION / 2) * step else None
