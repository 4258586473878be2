"""A step as unseen evolutions of equal length, with the monitors read at the nodes between them."""

import abc
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.engines.amplitudes.method import Method, MonitoredMethod, Watched
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble, StepInputs
from qenvs.engines.amplitudes.monitored.split_model import SplitModel
from qenvs.expressions.deferred import TIME
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.kernels import constant, real_dtype

WEIGHTS = (1 / 3, 2 / 3, 4 / 3)  # of a step's first and last node, of even ones and of odd ones


class Splitting(MonitoredMethod):
    """`unseen` takes one of the evolutions between the nodes, if anything happens there."""

    placement: str
    shares_nodes = True  # whether all episodes have the same ones

    def __init__(self, model: SplitModel, dt: float, unseen: Method | None) -> None:
        self.model, self.dt, self.unseen = model, dt, unseen

    def watch(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        names = [monitor.name for monitor in self.model.monitors]

        def inputs(arrays: Sequence[Array]) -> StepInputs:
            return StepInputs(dict(zip(bindings, arrays[2:], strict=True)), *arrays[:2])

        def together(x: Array, *arrays: Array) -> Array:
            size = max(array.shape[-1] for array in (x, *arrays))
            x = jnp.broadcast_to(x, (len(x), size))
            x, signals, score = self.cross(x, Ensemble(inputs, arrays, size))
            return jnp.concatenate([x, *(signals[name] for name in names), score])

        def alone(*arrays: Array) -> Array:
            return together(*(array[..., None] for array in arrays))[:, 0]

        take = batch_last(together, alone) if self.shares_nodes else alone
        rows = take(*map(jnp.asarray, (x[:, 0], step, key, *bindings.values())))
        signals = dict(zip(names, rows[len(x) : -1], strict=True))
        return Watched(rows[: len(x), None], signals | self.model.silence(self.dt, key), rows[-1])

    @abc.abstractmethod
    def cross(self, x: Array, ensemble: Ensemble) -> Watched:
        """The step, with the signals of the monitors that act."""

    def describe(self) -> str:
        kinds = "; ".join(f"{each.monitor.name} {each.kind}" for each in self.model.detectors)
        between = f", between evolutions by {self.unseen.describe()}" if self.unseen else ""
        return f"monitors read {self.placement} ({kinds or 'none of them acts'}){between}"

    @jax.named_scope("unseen evolution")
    def evolved(
        self, x: Array, ensemble: Ensemble, count: Array | int, index: Array | int
    ) -> Array:
        """The state after evolution number `index` of the step's `count`."""
        if (unseen := self.unseen) is None:
            return x

        def advance(inputs: StepInputs, x: Array) -> Array:
            return unseen.advance(x, inputs.bindings, inputs.step * count + index)

        return ensemble.map(advance, x[:, None])[:, 0]

    def at(self, inputs: StepInputs, share: Array | float) -> StepInputs:
        """With t just inside the step, since a rate may switch where it ends."""
        step = constant(inputs.step)
        margin = jnp.minimum(16 * jnp.finfo(real_dtype()).eps * (step + 1), 0.25)
        time = (step + jnp.clip(share, margin, 1 - margin)) * self.dt
        return inputs._replace(bindings={**inputs.bindings, TIME: time})

    def node(
        self, so_far: Watched, ensemble: Ensemble, index: Array, count: Array | int
    ) -> Watched:
        """Evolve up to node `index` of Simpson's rule, and read the monitors with its weight."""
        x = jax.lax.cond(
            index > 0, lambda x: self.evolved(x, ensemble, count, index - 1), lambda x: x, so_far.x
        )
        weight = constant(WEIGHTS)[jnp.where(index % count == 0, 0, 1 + index % 2)]
        now = ensemble.changed(lambda inputs: self.at(inputs, constant(index) / constant(count)))
        return self.model.read(so_far._replace(x=x), now, weight * self.dt / constant(count), index)


class Midpoint(Splitting):
    placement = "once in a step"

    def cross(self, x: Array, ensemble: Ensemble) -> Watched:
        so_far = self.model.unread(self.evolved(x, ensemble, 2, 0))
        now = ensemble.changed(lambda inputs: self.at(inputs, 0.5))
        read = self.model.read(so_far, now, constant(self.dt), 0)
        return read._replace(x=self.evolved(read.x, ensemble, 2, 1))


class Simpson(Splitting):
    def __init__(self, model: SplitModel, dt: float, unseen: Method | None, panels: int) -> None:
        super().__init__(model, dt, unseen)
        self.panels, self.placement = panels, f"at {2 * panels + 1} nodes of Simpson's rule"

    def cross(self, x: Array, ensemble: Ensemble) -> Watched:
        @jax.checkpoint
        def visit(so_far: Watched, index: Array) -> tuple[Watched, None]:
            return self.node(so_far, ensemble, index, 2 * self.panels), None

        return jax.lax.scan(visit, self.model.unread(x), jnp.arange(2 * self.panels + 1))[0]
