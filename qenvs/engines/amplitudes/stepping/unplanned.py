"""Steps that need no bound ahead: a dense exponential, and dynamiqs' solvers."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.engines.amplitudes.generator import depends_on_time
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.method import Equation, Method
from qenvs.engines.amplitudes.stepping.stops import Stops
from qenvs.engines.guards import guarded_at
from qenvs.expressions.deferred import TIME, Deferred, symbols_of
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX, dense
from qenvs.numerics.exponential import expm
from qenvs.numerics.kernels import constant, dot, real_dtype
from qenvs.operators.tensor import Tensor

_GUARDED_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of each piece


class DenseExponential(Method):
    """Builds the generator from dense operators, and squares as often as its norm demands."""

    def __init__(self, equation: Equation) -> None:
        self.physics, self.layout, self.dt = equation.physics, equation.layout, equation.dt

    def describe(self) -> str:
        return "dense exponential, with squarings chosen as it runs"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        def take(x: Array) -> Array:
            states = self.layout.unpack(jnp.eye(self.layout.size, dtype=x.dtype))
            generator = self.layout.pack(jax.vmap(lambda s: self._slope(s, bindings))(states))
            return dot(expm(self.dt * generator), x)

        return jax.checkpoint(take)(x)

    def _slope(self, state: Array, bindings: Bindings) -> Array:
        if isinstance(self.layout, Kets):
            return -1j * dot(dense(self.physics.effective_hamiltonian, bindings), state)
        half = -1j * dot(dense(self.physics.whole_hamiltonian, bindings), state)
        for operator, rate in self.physics.jumps:
            jump = dense(operator, bindings)
            moved, adjoint = dot(jump, state), jump.conj().T
            weight = jnp.asarray(evaluate([rate], bindings, JAX)[0] / 2, half.dtype)
            half += weight * (dot(moved, adjoint) - dot(adjoint, moved))
        return half + half.conj().T


class Dynamiqs(Method):
    """`dynamiqs.sesolve` or `mesolve` on the whole space, by default with a tight Dopri8."""

    def __init__(self, equation: Equation) -> None:
        import dynamiqs as dq

        physics, layout, method = equation.physics, equation.layout, equation.solver
        if method is None:
            tolerance = 1e-13 if real_dtype().itemsize == 8 else 1e-7
            method = dq.method.Dopri8(rtol=tolerance, atol=tolerance, max_steps=1_000_000)
        if not isinstance(method, dq.method.Method):
            raise TypeError(
                f"method must be None or a dynamiqs method such as Tsit5(), not {method!r}."
            )
        if isinstance(method, dq.method.Expm) and depends_on_time(physics):
            raise ValueError(
                "Expm cannot follow t inside a step. Use method=None or an ODE method."
            )
        if layout.form == "superoperator" and type(method).__name__.startswith("Rouchon"):
            raise ValueError("Rouchon's methods are not linear, so they cannot propagate a gate.")
        self.physics, self.layout, self.dt, self.method = physics, layout, equation.dt, method
        self.claims = equation.claims
        self.stops = Stops(equation) if depends_on_time(physics) else None

    def describe(self) -> str:
        return f"dynamiqs {type(self.method).__name__}"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        import dynamiqs as dq

        # An adaptive solver would end the whole batch at one NaN, so it is put back afterwards.
        valid = jnp.isfinite(jnp.stack([x.sum(), *map(jnp.sum, bindings.values())])).all()
        finite = {key: jnp.where(valid, value, 0.0) for key, value in bindings.items()}
        start = step.astype(x.dtype) * self.dt
        margin = float(jnp.finfo(x.dtype).eps) * self.dt
        stops = None
        if self.stops is not None:
            edges = self.stops.edges(finite, step) * self.dt
            stops = edges[1:-1] if len(edges) > 2 else None
            inside = edges[:-1, None] + jnp.diff(edges)[:, None] * constant(_GUARDED_SHARES)[None]
            x = guarded_at(x, self.claims, bindings, start + inside.ravel())

        def operator(value: Tensor, rate: Deferred | complex = 1.0) -> dq.QArray | dq.TimeQArray:
            def at(t: ArrayLike) -> dq.QArray:
                # Just inside the step, so that sin(t) / t has a value.
                now = {**finite, TIME: start + jnp.maximum(jnp.asarray(t, x.dtype), margin)}
                strength = evaluate([rate], now, JAX)[0]  # below 0 only by rounding
                root = JAX.replacements["sqrt"](jnp.where(strength < 0, 0, strength))
                matrix = dense(value, now)
                return dq.asqarray(matrix * jnp.asarray(root, matrix.dtype))

            if TIME not in symbols_of(value, rate):
                return at(0.0)
            return dq.timecallable(at, discontinuity_ts=stops)

        states = self.layout.unpack(jnp.where(valid, x, 1.0))
        times = jnp.array([0.0, self.dt], x.dtype)
        options: dict[str, Any] = {"method": self.method, "progress_meter": False}
        options["gradient"] = dq.gradient.Direct()  # the default has no forward mode
        if isinstance(self.layout, Kets):
            result = dq.sesolve(
                operator(self.physics.effective_hamiltonian), states, times, **options
            )
        else:
            jumps = [operator(value, rate) for value, rate in self.physics.jumps]
            jumps = jumps or [dq.zeros(self.layout.dimension)]
            result = dq.mesolve(
                operator(self.physics.whole_hamiltonian), jumps, states, times, **options
            )
        return jnp.where(valid, self.layout.pack(result.states.to_jax()[:, -1]), jnp.nan)
