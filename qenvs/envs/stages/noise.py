"""Parameters that are drawn once an episode."""

from collections.abc import Mapping

from jax import Array

from qenvs import keys
from qenvs.algebra.deferred import Symbol
from qenvs.distributions import Distribution
from qenvs.envs.stages.base import Flow, Stage
from qenvs.models.base import Model

Offsets = dict[str, Array]


class Noise(Stage):
    """Carries each drawn parameter's offset from its nominal value."""

    carry_name = "offsets"

    def __init__(self, model: Model, draws: Mapping[str, Distribution]) -> None:
        self.model, self.draws = model, draws

    def start(self, flow: Flow) -> tuple[Flow, Offsets]:
        offsets = {n: d.sample(keys.parameter_key(flow.key, n)) for n, d in self.draws.items()}
        return self.advance(flow, offsets)

    def advance(self, flow: Flow, carry: Offsets) -> tuple[Flow, Offsets]:
        return flow.bound(self.bindings(carry)), carry

    def bindings(self, carry: Offsets) -> dict[Symbol, Array]:
        nominal = self.model.parameter_values()
        return {Symbol("parameter", name): nominal[name] + carry[name] for name in self.draws}
