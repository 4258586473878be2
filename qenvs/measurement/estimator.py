"""Means of eigenvalues over a finite number of shots."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.base import Born, Engine, State
from qenvs.measurement.multinomial import Multinomials
from qenvs.measurement.outcomes import Basis, commute
from qenvs.measurement.readout import confusion, misread
from qenvs.numerics.kernels import LinearMap, constant, dot, weighted_sum
from qenvs.operators.tensor import Sparse, Tensor


class Estimator:
    """Measures `operators`, one experiment for each of `groups` of their names."""

    def __init__(
        self,
        engine: Engine[State],
        operators: Mapping[str, Tensor],
        groups: Sequence[Sequence[str]],
        errors: Mapping[str, Any],
        sampler: str = "default",
    ) -> None:
        self.names, self.groups = list(operators), groups
        self._experiments: list[Born[State]] = []
        self._places: list[np.ndarray] = []
        possible: list[np.ndarray] = []
        self.eigenvalues: dict[str, np.ndarray] = {}
        readings: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for group in groups:
            basis = Basis.of(operators[group[0]])
            for name in group[1:]:
                basis = basis.together_with(Basis.of(operators[name]))
            self._experiments.append(engine.probabilities(basis.vectors, basis.outcomes))
            outcomes = self._experiments[-1].possible
            places = sum(map(len, possible)) + np.arange(len(outcomes))
            for member, name in enumerate(group):
                self.eigenvalues[name] = basis.eigenvalues[member]
                readings[name] = (basis.readings[outcomes, member], places)
            self._places.append(places)
            possible.append(outcomes)
        self._draw, total = Multinomials(possible, sampler), sum(map(len, possible))
        self._marginals = {
            name: LinearMap(Sparse((np.ones(len(at[0])), at), (len(self.eigenvalues[name]), total)))
            for name, at in readings.items()
        }
        self._confusions = {
            name: confusion(error, name, len(self.eigenvalues[name]))
            for name, error in errors.items()
        }

    def marginals(self, x: State) -> list[Array]:
        """The probabilities of each operator's eigenvalues."""
        probabilities = self._probabilities(x)[:, None]
        return [self._marginals[name](probabilities)[:, 0] for name in self.names]

    def means(self, x: State) -> Array:
        """What the estimates tend to with many shots."""
        means = []
        for name, marginal in zip(self.names, self.marginals(x), strict=True):
            values = self.eigenvalues[name]
            values = self._confusions[name] @ values if name in self._confusions else values
            means.append(weighted_sum(values, marginal))
        return jnp.stack(means)

    def counts(
        self, x: State, shots: Any, keys: Array, readout_keys: Any, most: int | None = None
    ) -> dict[str, Array]:
        """How often each eigenvalue is reported, given a key a group and a readout key a name.

        `shots` may be traced, if `most` bounds it.
        """
        return self._drawn(self._resolved(x), shots, keys, readout_keys, most)[1]

    def estimates(self, x: State, shots: int, keys: Array, readout_keys: Any = None) -> Array:
        return self._averaged(self.counts(x, shots, keys, readout_keys), shots)

    def scored(self, x: State, shots: int, keys: Array, readout_keys: Any) -> tuple[Array, Array]:
        """The same estimates, and the log-likelihood of their shots up to a constant."""
        probabilities = self._probabilities(x)
        joint, counts = self._drawn(self._resolved(x), shots, keys, readout_keys)
        terms = []
        for (name, *others), places in zip(self.groups, self._places, strict=True):
            if others or name not in self._confusions:
                terms.append(log_likelihood(joint[places], probabilities[places]))
                continue
            # The reports say less than the true outcomes do, so their score scatters less.
            true = self._marginals[name](probabilities[:, None])[:, 0]
            terms.append(log_likelihood(counts[name], dot(true, constant(self._confusions[name]))))
        return self._averaged(counts, shots), jnp.stack(terms).sum()

    def _drawn(
        self,
        probabilities: Array,
        shots: Any,
        keys: Array,
        readout_keys: Any,
        most: int | None = None,
    ) -> tuple[Array, dict[str, Array]]:
        """The true counts of every group's joint outcomes, and the reported ones by name."""
        most = most or shots
        each = np.ones(len(self.groups)) * shots
        joint = self._draw(keys, probabilities, each, most)
        counts = {name: self._marginals[name](joint[:, None])[:, 0] for name in self.names}
        if self._confusions:
            wrong = np.array([self.names.index(name) for name in self._confusions])
            true, matrices = [counts[n] for n in self._confusions], [*self._confusions.values()]
            own, sampler = readout_keys[wrong], self._draw.sampler
            reported = misread(jnp.concatenate(true), matrices, own, most, sampler)
            parts = jnp.split(reported, np.cumsum([len(each) for each in true])[:-1])
            counts.update(zip(self._confusions, parts, strict=True))
        return joint, counts

    def _averaged(self, counts: Mapping[str, Array], shots: int) -> Array:
        return jnp.stack(
            [weighted_sum(self.eigenvalues[n], share(counts[n], shots)) for n in self.names]
        )

    def _probabilities(self, x: State) -> Array:
        return jnp.concatenate([each.exact(x) for each in self._experiments])

    def _resolved(self, x: State) -> Array:
        return jnp.concatenate([each.resolved(x) for each in self._experiments])


def log_likelihood(counts: Array, probabilities: Array) -> Array:
    # An outcome that never came may have the probability 0.
    return (counts * jnp.log(jnp.where(counts > 0, probabilities, 1))).sum()


def share(counts: Array, shots: int) -> Array:
    # XLA divides by multiplying, and 49 × (1 / 49) is not 1.
    return jnp.where(counts == float(shots), 1, counts / float(shots))


def commuting_groups(operators: Mapping[str, Tensor]) -> list[list[str]]:
    """Each operator joins the first group with all of whose members it commutes."""
    groups: list[list[str]] = []
    for name, operator in operators.items():
        fitting = (g for g in groups if all(commute(operator, operators[other]) for other in g))
        if (group := next(fitting, None)) is None:
            groups.append([name])
        else:
            group.append(name)
    return groups
