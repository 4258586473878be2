"""The climb from one start within an instrument's limits, by SciPy's SLSQP."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from qenvs.optimize.objective import Landscape
from qenvs.optimize.region import Region
from qenvs.optimize.search import Climb

_ROUNDING = 1e-15


class LimitedClimb(Climb):
    def __init__(
        self,
        landscape: Landscape,
        start: np.ndarray,
        limit: int,
        advance: Callable[[int], None],
        *,
        region: Region,
    ) -> None:
        super().__init__(landscape, start, limit, advance)
        self.region = region

    def _ascend(self, until: int) -> None:
        # SLSQP gives up when its model of the curvature has gone bad, and a new one often helps.
        while self.iterations < until:
            before = self.value
            self._run_slsqp(until - self.iterations)
            if not self.value > before + _ROUNDING * abs(before) and not np.isnan(before):
                return
            if np.isnan(self.value):
                return

    def _run_slsqp(self, iterations: int) -> None:
        region, start = self.region, self.actions

        def measure(z: np.ndarray) -> tuple[float, np.ndarray] | None:
            actions = region.samples(z, start)
            value, smooth, gradient = self.landscape.value_and_gradient(actions)
            if region.holds(actions):
                self._offer(actions, value)
            if np.isfinite(value) and np.isfinite(gradient).all():
                return smooth, region.pulled_back(gradient)
            self.met_nan = True
            return None

        def finish_iteration(z: np.ndarray) -> None:
            # A step along the tangent of a radius ends just outside it.
            if not region.holds(region.samples(z, start)):
                actions = region.drawn_in(z, start)
                self._offer(actions, self.landscape.value_and_gradient(actions)[0])
            self._count()

        self._offer(start, self.landscape.value_and_gradient(start)[0])
        z = region.coordinates(start)
        if (first := measure(z)) is None or not first[1].any():
            return
        scale = 10 * abs(first[1]).max()  # as in `Climb`

        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = measure(z) or (first[0] - scale, np.zeros_like(z))
            return (first[0] - value) / scale, -gradient / scale

        minimize(
            loss, z, jac=True, method="SLSQP", constraints=region.constraints,
            options={"maxiter": iterations, "ftol": _ROUNDING * max(1, abs(first[0]) / scale)},
            callback=finish_iteration,
        )  # fmt: skip
