"""How a model is stored, and the method that steps it."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.engines.amplitudes import reach
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.method import Equation, Method, MonitoredMethod, SteadyMethod, Watched
from qenvs.engines.amplitudes.monitored.panels import choose_splitting
from qenvs.engines.amplitudes.stepping.choice import choose
from qenvs.engines.guards import guarded
from qenvs.expressions.deferred import TIME, Deferred, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.kernels import real_dtype
from qenvs.operators.spectra import factor
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.support import limits

if TYPE_CHECKING:
    import dynamiqs as dq

TOLERANCE = {8: 2e-14, 4: 3e-8}  # truncation error of one step, by the bytes in a float


class Plan:
    """A layout and a stepping method for `physics`, valid while symbols stay in `ranges`.

    `claims` are the rules that could not be proved there; a step that breaks one raises.
    `tolerance` is that of a monitored step.
    """

    def __init__(
        self,
        physics: Physics,
        *,
        dt: float,
        horizon: int,
        ranges: Ranges,
        is_map: bool = False,
        solver: "dq.method.Method | None" = None,
        claims: Sequence[Claim] = (),
        layout: Layout | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.physics, self.dt, self.horizon, self.ranges = physics, dt, horizon, ranges
        self.is_map, self.solver, self.tolerance = is_map, solver, tolerance
        self._timed_claims = [c for c in claims if TIME in symbols_of(c.margin())]
        self._steady_claims = [c for c in claims if TIME not in symbols_of(c.margin())]
        self.layout = layout or layout_for(physics, is_map, solver)
        self._choices: dict[np.dtype, tuple[Method, str]] = {}
        self.method()

    def method(self) -> Method:
        """The method for the precision that JAX is set to now."""
        dtype = real_dtype()
        if dtype not in self._choices:
            self._choices[dtype] = self._choose(TOLERANCE[dtype.itemsize])
        return self._choices[dtype][0]

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        """The state after step number `step`."""
        # A batch goes on stepping its ended episodes, and nothing is proved past the horizon.
        step = jnp.minimum(step, self.horizon - 1)
        return self.method().advance(guarded(x, self._steady_claims, bindings), bindings, step)

    def watch(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        """The same for a model with monitors."""
        method = self.method()
        assert isinstance(method, MonitoredMethod)
        step = jnp.minimum(step, self.horizon - 1)
        return method.watch(guarded(x, self._steady_claims, bindings), bindings, step, key)

    @property
    def coefficients(self) -> list[Deferred]:
        """What a step evaluates, if its generator is steady and planned."""
        method = self.method()
        return method.generator.coefficients if isinstance(method, SteadyMethod) else []

    def describe(self) -> str:
        """What is stored, the method, and why it was chosen."""
        stored, whole = self.layout.size * self.layout.columns, 2 * math.prod(self.layout.shape)
        kept = f"{stored} real numbers for the {self.layout.form}'s {whole}"
        return f"{kept}; {self.method().describe()}, because {self._choices[real_dtype()][1]}"

    def initial(self, bindings: Bindings) -> Array:
        if not self.is_map:
            return self.layout.stored(self.physics.start, bindings)
        return jnp.eye(self.layout.size, self.layout.columns, dtype=real_dtype())

    def _choose(self, tolerance: float) -> tuple[Method, str]:
        given = (self.physics, self.layout, self.dt, self.horizon, self.ranges, self._timed_claims)
        equation = Equation(*given, self.solver, tolerance)
        if self.physics.monitors:
            return choose_splitting(equation, self.tolerance)
        return choose(equation)


def layout_for(
    physics: Physics,
    is_map: bool,
    solver: "dq.method.Method | None",
    is_whole: bool = False,
    is_sampled: bool = False,
) -> Layout:
    sites, size = physics.space.sites, physics.space.size
    # dynamiqs checks the pruning as well, so it is given the whole space.
    whole = is_map or solver is not None or not reach.is_structured(physics)
    if whole:
        limits.refuse_above(size, limits.DENSE_DIMENSION, "This needs all {} states, dense")
    whole |= is_whole
    is_unitary = not (physics.jumps or physics.monitors or physics.applied or physics.measured)
    can_be_kets = is_unitary and not whole and physics.start.is_constant
    is_mixed = physics.is_open and not is_sampled
    if is_mixed and not can_be_kets:
        if whole:
            reach.refuse_state(size**4 if is_map else size**2)
        rows, cols = (
            np.divmod(np.arange(size**2), size) if whole else reach.reachable_entries(physics)
        )
        return Densities(sites, rows, cols, "superoperator" if is_map else "density")
    states = np.arange(size) if whole else reach.reachable_states(physics)
    if is_map:
        return Kets(sites, states, size, "propagator")
    if is_mixed:
        return Kets(sites, states, _columns(physics.start).shape[1], "density")
    return Kets(sites, states, 1, "ket")


def _columns(state: Tensor) -> Sparse:
    return state.matrix if state.kind == "ket" else factor(state.matrix, state.rounding)
