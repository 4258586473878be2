"""Parameters that are drawn once an episode, or that drift."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jax import Array

from qenvs import keys
from qenvs.definition.distribution import Process
from qenvs.distributions import Distribution
from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.strength import sample
from qenvs.expressions.deferred import Symbol
from qenvs.models.base import Model
from qenvs.numerics.kernels import constant

Offsets = dict[str, Array]


class Drifted(NamedTuple):
    offsets: Offsets
    t: Array  # when they were sampled
    kept: dict[str, Any]
    log_likelihood: Array


def without_kept(state: Any) -> tuple[Any, list[Any]]:
    """A state less what its drifts keep, which is as long as the episode; and that."""
    parts, tree = jax.tree.flatten(state, is_leaf=_keeps)
    bare = [part._replace(kept={}) if _keeps(part) else part for part in parts]
    return jax.tree.unflatten(tree, bare), [part.kept for part in parts if _keeps(part)]


def with_kept(state: Any, kept: list[Any]) -> Any:
    """The inverse of `without_kept`."""
    each = iter(kept)
    return jax.tree.map(
        lambda part: part._replace(kept=next(each)) if _keeps(part) else part, state, is_leaf=_keeps
    )


def _keeps(part: Any) -> bool:
    return isinstance(part, Drifted)


class Drifting(Stage):
    """Samples each drift at the start of a step, and hands it to `NoisyParameters`."""

    carry_name = "drift"

    def __init__(self, processes: Mapping[str, Process]) -> None:
        self.processes = processes

    def start(self, flow: Flow) -> tuple[Flow, Drifted]:
        offsets, kept = {}, {}
        for name, process in self.processes.items():
            offsets[name], kept[name] = process.start(keys.parameter_key(flow.key, name))
        return flow.bound({}, drifted=offsets), Drifted(offsets, flow.t, kept, constant(0))

    def advance(self, flow: Flow, carry: Drifted) -> tuple[Flow, Drifted]:
        offsets, total, now = {}, carry.log_likelihood, (flow.step, flow.t, flow.t - carry.t)
        for name, process in self.processes.items():
            key = keys.drift_key(flow.key, name, flow.step)
            offsets[name], likelihood = process.advance(
                key, carry.kept[name], carry.offsets[name], *now
            )
            total = total + likelihood
        offsets, t, total = flow.if_running(
            (offsets, flow.t, total), (carry.offsets, carry.t, carry.log_likelihood)
        )
        return flow.bound({}, drifted=offsets), Drifted(offsets, t, carry.kept, total)


def fixed_name(parameter: str) -> str:
    """Under which a reset is given its offset. No draw's name has a space."""
    return f"offset of {parameter}"


class NoisyParameters(Stage):
    """Carries each noisy parameter's offset from its nominal value, as the last step had it."""

    carry_name = "offsets"

    def __init__(self, model: Model, draws: Mapping[str, Distribution]) -> None:
        self.model, self.draws = model, draws

    def start(self, flow: Flow) -> tuple[Flow, Offsets]:
        steady = {n: d for n, d in self.draws.items() if n not in flow.drifted}
        offsets = {
            name: sample(law, flow.shares.get(name), keys.parameter_key(flow.key, name))
            for name, law in steady.items()
        }
        fixed = {n: flow.fixed[fixed_name(n)] for n in steady if fixed_name(n) in flow.fixed}
        return self.advance(flow, offsets | fixed)

    def advance(self, flow: Flow, carry: Offsets) -> tuple[Flow, Offsets]:
        # A drift runs at its declared width, and is proportional to it.
        scaled = {
            n: constant(flow.shares[n]) * x for n, x in flow.drifted.items() if n in flow.shares
        }
        offsets = carry | flow.drifted | scaled
        return flow.bound(self.bindings(offsets)), offsets

    def bindings(self, carry: Offsets) -> dict[Symbol, Array]:
        nominal = self.model.parameter_values()
        return {Symbol("parameter", name): nominal[name] + carry[name] for name in self.draws}
