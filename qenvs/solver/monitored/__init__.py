"""A step under continuous measurement."""

from collections.abc import Sequence
from typing import Any

from qenvs.algebra.intervals import Ranges
from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.solver.layout import Layout
from qenvs.solver.method import MonitoredMethod


def monitored_method(
    physics: Physics,
    layout: Layout,
    dt: float,
    horizon: int,
    ranges: Ranges,
    claims: Sequence[Claim],
    tolerance: float | None,
    solver: Any,
) -> MonitoredMethod:
    raise NotImplementedError
