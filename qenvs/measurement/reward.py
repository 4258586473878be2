"""A task's reward, from estimates in place of exact values."""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs import keys
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.engines.amplitudes.generator import hermitian_terms
from qenvs.engines.base import State
from qenvs.envs.episode import Episode
from qenvs.envs.quantities import power
from qenvs.expressions.deferred import Deferred, Scalar, Symbol, degree, parts, symbols_of
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.measurement.estimator import log_likelihood, share
from qenvs.measurement.multinomial import Multinomials
from qenvs.measurement.pauli_estimator import estimator_for
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import constant
from qenvs.operators.qubits.forms import PauliForm, PauliSum
from qenvs.operators.spectra import factor
from qenvs.operators.tensor import Tensor

_RESIDUE = 4  # epsilons that a difference from 1 can hold
_NOT_LINEAR = {
    "ergotropy": "it depends on the state's eigenvalues",
    "purity": "it is quadratic in the state",
}


class RewardEstimator:
    """Unbiased, because the reward must be linear in quantities that are linear in the state."""

    def __init__(self, episode: Episode, shots: int, sampler: str = "default") -> None:
        self.sampler = sampler
        self.episode, self.shots, task = episode, shots, episode.drawn
        self._chances: list[str] = []  # quantities that are the probability of a yes
        self._sums: dict[str, list[tuple[Any, int]]] = {}  # weights of measured operators
        self._operators: dict[str, Tensor] = {}
        self._derived: set[str] = set()
        for part in (task.reward.gain, task.reward.step, task.reward.final):
            self._plan(part, "the reward")
        self._estimator = None
        if self._operators:
            groups = [[name] for name in self._operators]
            self._estimator = estimator_for(
                episode.engine, task.model.space.sites, self._operators, groups, {}, sampler, shots
            )
        self.cost = shots * (len(self._chances) + len(self._operators))

    def __reduce__(self) -> tuple[Any, ...]:
        return RewardEstimator, (self.episode, self.shots, self.sampler)

    def __call__(self, state: Any) -> tuple[dict[Symbol, Array], Array]:
        """Estimates of what the reward reads, and their log-likelihood up to a constant."""
        episode, x, bindings = self.episode, state.stored.values, self.episode.bindings(state)
        settings = np.arange(self.cost // self.shots)
        leaves = jax.vmap(lambda s: keys.reward_key(state.key, state.step, s))(settings)
        found, likelihood = {}, constant(0)
        if count := len(self._chances):
            odds = self._odds(x, bindings)
            draw = Multinomials([np.arange(2)] * count, self.sampler)
            each = np.full(count, float(self.shots))
            counts = draw(leaves[:count], odds, each, self.shots)
            found = dict(zip(self._chances, share(counts[1::2], self.shots), strict=True))
            likelihood += log_likelihood(counts, odds)
        if self._estimator is not None:
            evolved = episode.evolved(x, bindings)
            means, of_means = self._estimator.scored(evolved, self.shots, leaves[count:], None)
            likelihood += of_means
        for name, terms in self._sums.items():
            weights = evaluate([weight for weight, _ in terms], bindings, JAX)
            weighed = (w * means[k] for w, (_, k) in zip(weights, terms, strict=True))
            found[name] = sum(weighed, 0 * state.t)
        if "power" in self._derived and "power" not in episode.drawn.quantities:
            found["power"] = power(found["energy"], state.t)
        values = {Symbol("measured", name): value for name, value in found.items()}
        for name, value in episode.drawn.quantities.items():
            if name in self._derived:
                values[Symbol("measured", name)] = episode.numbers([value], bindings | values)[0]
        return values, likelihood

    def _odds(self, x: State, bindings: Bindings) -> Array:
        """The chances of a no and a yes, for each quantity in turn."""
        episode, task = self.episode, self.episode.drawn
        trace = episode.engine.expectation(task.model.space.local_operator(1))
        target = task.target
        goal = target.placed(task.model.space) if isinstance(target, StateTarget) else None

        def odds(x: State, bindings: Bindings) -> Array:
            exact, whole = episode.objective(x, bindings), 1 if goal is None else trace(x, {})
            residue, chances = _RESIDUE * jnp.finfo(exact["fidelity"].dtype).eps, []
            for name in self._chances:
                no, yes = whole - exact[name], exact[name]
                # An infidelity and a leakage are differences from 1, and hold its rounding.
                if name == "leakage":
                    chances += [no, jnp.where(yes < residue, 0, yes)]
                else:
                    chances += [jnp.where(no < residue, 0, no), yes]
            return jnp.stack(chances)

        if goal is not None and goal.is_constant:
            return episode.engine.precisely(lambda x: odds(x, {}))(x)
        return odds(x, bindings)

    def _plan(self, value: Any, what: str) -> None:
        for role, name in sorted(symbols_of(value)):
            if role == "reduced":
                raise _refusal(what, f"{name} is not linear in the state")
            if role == "before":
                raise _refusal(what, f"it reads previous.{name}, which `gain` can do instead")
        read = sorted(symbol for symbol in symbols_of(value) if symbol.role == "measured")
        if degree(value, read) > 1:
            raise _refusal(what, f"it is not linear in {', '.join(name for _, name in read)}")
        for _, name in read:
            if name not in (*self._chances, *self._sums, *self._derived):
                self._plan_quantity(name)

    def _plan_quantity(self, name: str) -> None:
        task = self.episode.drawn
        target, space = task.target, task.model.space
        if name in task.quantities:
            self._derived.add(name)
            self._plan(task.quantities[name], name)
        elif name not in target.quantities:
            self._plan_operator(name, space.local_operator(task.reported_observables[name]))
        elif name in _NOT_LINEAR:
            raise _refusal(name, _NOT_LINEAR[name])
        elif isinstance(target, BatteryTarget):
            self._derived |= {name} & {"power"}
            if "energy" not in self._sums:
                self._plan_operator("energy", space.local_operator(target.operator))
        elif isinstance(target, GateTarget) and target.up_to and name == "fidelity":
            raise _refusal(name, "it is a maximum over Z rotations")
        elif isinstance(target, StateTarget) and not self._is_pure():
            raise _refusal(name, "the target is a mixed state, so it is not linear in the state")
        else:
            self._chances.append(name)

    def _plan_operator(self, name: str, operator: Tensor) -> None:
        if operator.opaque is not None:
            raise _refusal(name, "its eigenbasis changes with a drawn parameter")
        self._sums[name] = []
        for weight, term in _constant_terms(self.episode.scales.rescaled(operator)):
            self._sums[name].append((weight, len(self._operators)))
            self._operators[f"{name}[{len(self._operators)}]"] = term

    def _is_pure(self) -> bool:
        task = self.episode.task
        assert isinstance(task.target, StateTarget)
        goal = task.target.placed(task.model.space)
        return goal.kind == "ket" or factor(goal.matrix, goal.rounding).shape[1] == 1


def _constant_terms(operator: Tensor) -> list[tuple[Scalar, Tensor]]:
    """Constant Hermitian operators, and the real weights with which they add up to this one."""
    if not isinstance(operator, PauliForm):
        return [(w, operator.with_terms([(1, matrix)])) for w, matrix in hermitian_terms(operator)]
    # A diagonal matrix of the products' coefficients splits in the same way.
    words = list(operator.words)
    rows: dict[Deferred | None, np.ndarray] = defaultdict(lambda: np.zeros(len(words), complex))
    for place, coefficient in enumerate(operator.words.values()):
        for atom, weight in parts(coefficient).items():
            rows[atom][place] = weight
    diagonals = {atom: sparse.diags_array(row, format="csr") for atom, row in rows.items()}
    terms: list[tuple[Scalar, Tensor]] = []
    for factor_of_term, matrix in hermitian_terms(Tensor("operator", len(words), diagonals)):
        own = {word: c for word, c in zip(words, matrix.diagonal().tolist(), strict=True) if c}
        terms.append((factor_of_term, PauliSum.of_words(own, operator.space)))
    return terms


def _refusal(what: str, reason: str) -> ValueError:
    return ValueError(
        f"reward_shots needs an unbiased estimator, and {what} has none here: {reason}. "
        "Reward an observable, the energy or the fidelity with a pure state or a gate."
    )
