"""The entries of a partial observation."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.engines.base import State
from qenvs.envs.episode import Episode
from qenvs.measurement.estimator import Estimator, commuting_groups
from qenvs.measurement.measurables import Measurables, engine_for_any_state
from qenvs.measurement.pauli_estimator import estimator_for
from qenvs.measurement.probes import checked_probes
from qenvs.measurement.readout import errors_by_name
from qenvs.models.base import Model
from qenvs.numerics.arrays import QArrayLike, to_array
from qenvs.numerics.kernels import constant
from qenvs.support import limits


class Instrument:
    """Measures observables on a state, or on each probe of a gate in turn."""

    def __init__(
        self,
        source: Episode | Model,
        observables: Sequence[str] | None,
        correlations: bool,
        shots: int | None,
        probes: Any,
        readout_error: Any,
        share_shots: bool,
        sampler: str = "default",
    ) -> None:
        self.options = (
            observables,
            correlations,
            shots,
            probes,
            readout_error,
            share_shots,
            sampler,
        )
        self.source, self.measurables, self.shots = source, Measurables(source), shots
        operators = self.measurables.chosen(observables, correlations)
        self.names, self.probes = tuple(operators), None
        if isinstance(source, Episode) and source.engine.is_map:
            self.probes = checked_probes(source.task, probes)
        elif probes is not None:
            raise ValueError("probes are input states of a gate, and this is not a gate task.")
        self._place = {name: j for j, name in enumerate(self.measurables.declared)}
        drawn = [name for name, operator in operators.items() if not operator.is_constant]
        if drawn and (shots or share_shots or readout_error is not None):
            raise ValueError(
                f"{drawn[0]} depends on a draw, so no one apparatus takes its shots. Observe it "
                "exactly, with shots=None, or leave it out of `observables`."
            )
        self.groups = [[name] for name in operators]
        if share_shots:
            self.groups = commuting_groups({n: operators[n] for n in self._place if n in operators})
        errors = errors_by_name(readout_error, self.names)
        self.estimator, self._operators, engine = None, operators, self.measurables.engine
        if shots or errors:
            design = (operators, self.groups, errors, sampler, shots)
            self.estimator = estimator_for(engine, self.measurables.space.sites, *design)
        else:
            self._exact = engine.expectations(list(operators.values()))
        inputs = 1 if self.probes is None else len(self.probes)
        self.size, self.cost = inputs * len(operators), inputs * len(self.groups) * (shots or 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Instrument, (self.source, *self.options)

    @property
    def entry_names(self) -> tuple[str, ...]:
        if self.probes is None:
            return self.names
        return tuple(f"{name}[{k}]" for k in range(len(self.probes)) for name in self.names)

    def __call__(self, state: Any) -> Array:
        return self._on_each_input(self._measure, state).ravel()

    def scored(self, state: Any) -> tuple[Array, Array]:
        """The same entries, and the log-likelihood of their shots up to a constant."""

        def measure(x: State, state: Any, probe: Array | None) -> tuple[Array, Array]:
            assert self.estimator and self.shots
            return self.estimator.scored(x, self.shots, *self.leaves(state.key, state.step, probe))

        entries, log_likelihoods = self._on_each_input(measure, state)
        return entries.ravel(), log_likelihoods.sum()

    def probabilities(self, qstate: QArrayLike) -> list[Array]:
        """Of each observable's eigenvalues, in any state of the whole space."""
        space = self.measurables.space
        if not space.fits_amplitudes:
            needs = "outcome_probabilities takes the amplitudes of a state."
            raise ValueError(limits.beyond_amplitudes(space.size, needs))
        state = constant(to_array(qstate) + 0j)
        if state.shape not in ((size := space.size, 1), (size, size)):
            raise ValueError(
                f"A state has shape ({size}, 1) or ({size}, {size}), not {state.shape}."
            )
        engine = engine_for_any_state(space, is_mixed=state.shape[1] > 1)
        estimator = Estimator(engine, self._operators, [[name] for name in self.names], {})
        return estimator.marginals(engine.storage.from_array(state))

    def leaves(self, key: Array, t: Array, probe: Array | None) -> tuple[Array, Array]:
        """The key of each group's experiment, and of each observable's readout."""
        first = np.array([self._place[group[0]] for group in self.groups])
        if probe is None:
            own = jax.vmap(lambda j: keys.measurement_key(key, t, j))(first)
        else:
            own = jax.vmap(lambda j: keys.probe_key(key, t, j, probe))(first)
        on = 0 if probe is None else probe
        if len(shared := np.flatnonzero([len(group) > 1 for group in self.groups])):
            own = own.at[shared].set(
                jax.vmap(lambda j: keys.shared_key(key, t, j, on))(first[shared])
            )
        every = np.array([self._place[name] for name in self.names])
        return own, jax.vmap(lambda j: keys.readout_key(key, t, j, on))(every)

    def _on_each_input(self, measure: Callable[..., Any], state: Any) -> Any:
        x = self.measurables.stored(state)
        if self.probes is None:
            return measure(x, state, None)
        outputs = self.measurables.engine.outputs(self.probes)(x, {})
        return jax.vmap(lambda y, k: measure(y, state, k))(outputs, jnp.arange(len(self.probes)))

    def _measure(self, x: State, state: Any, probe: Array | None) -> Array:
        if self.estimator is None:
            bindings = self.source.bindings(state) if isinstance(self.source, Episode) else {}
            return jnp.asarray(self._exact(x, bindings))
        if self.shots is None:
            return self.estimator.means(x)
        return self.estimator.estimates(x, self.shots, *self.leaves(state.key, state.step, probe))
