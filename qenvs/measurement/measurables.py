"""What there is to measure in an environment."""

import bisect
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from qenvs.definition.physics import Physics
from qenvs.engines.base import CircuitEngine, Engine, State
from qenvs.engines.choice import engine_for
from qenvs.envs.episode import Episode
from qenvs.measurement.outcomes import are_same, resolution
from qenvs.models.base import Model
from qenvs.numerics.arrays import to_array
from qenvs.numerics.kernels import constant
from qenvs.operators.qubits.cliffords import as_form
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor
from qenvs.support.suggest import suggestion


class Measurables:
    """The nominal observables of a planned task, or of a hand-written environment's model."""

    def __init__(self, source: Episode | Model) -> None:
        self.episode = source if isinstance(source, Episode) else None
        if isinstance(source, Episode):
            physics, self.engine = source.task.physics, source.engine
            self.observables = source.task.all_observables
            self.default = source.task.default_observables
        else:
            physics = source.physics()
            self.engine = engine_for_any_state(physics.space, physics.is_open)
            self.observables = dict(physics.observables)
            self.default = tuple(self.observables)
        self.space, self.correlations = physics.space, dict(physics.correlations)
        self.declared = self.observables | self.correlations

    def stored(self, state: Any) -> State:
        if self.episode is not None:
            return state.stored.values
        return self.engine.storage.from_array(constant(to_array(state.qstate) + 0j))

    def chosen(self, names: Sequence[str] | None, correlations: bool) -> dict[str, Tensor]:
        """The operators to measure, each on its own systems."""
        listed = list(self.default if names is None else names)
        for name in listed:
            if name in self.correlations:
                raise ValueError(f'{name} is a correlation; observation="correlations" adds them.')
            if name not in self.observables:
                hint = suggestion(name, self.observables, "The observables are")
                raise ValueError(f"There is no observable {name!r}. {hint}")
            if listed.count(name) > 1:
                raise ValueError(f"{name} is listed twice, and would count its shots twice.")
        listed += self.correlations if correlations else ()
        if not listed:
            raise ValueError('There is no observable to measure. observation="time" needs none.')
        operators = {name: self.space.local_operator(self.declared[name]) for name in listed}
        if not self.space.fits_amplitudes:
            operators = {name: as_form(each, self.space.sites) for name, each in operators.items()}
        self._refuse_repeats(operators)
        return operators

    def _refuse_repeats(self, operators: dict[str, Tensor]) -> None:
        seen: list[tuple[float, str]] = []  # rising
        for name, operator in operators.items():
            if not operator.is_constant:
                continue
            mark, near = self._fingerprint(operator)
            for its_mark, other in seen[bisect.bisect_left(seen, (mark - near, "")) :]:
                if its_mark > mark + near:
                    break
                if are_same(operator, operators[other]):
                    raise ValueError(
                        f"{other} and {name} are the same operator, and would count its shots "
                        "twice. Choose one of them with observables=(...)."
                    )
            bisect.insort(seen, (mark, name))

    def _fingerprint(self, operator: Tensor) -> tuple[float, float]:
        """A number that equal operators share, which spares most comparisons; and its tolerance."""
        if isinstance(self.engine, CircuitEngine):
            form = as_form(operator, self.space.sites)
            terms = (
                c * (zlib.crc32(repr(word).encode()) / 2**32) for word, c in form.words.items()
            )
            return complex(sum(terms)).real, 1e4 * resolution(form)  # type: ignore[arg-type]
        mean = np.vdot(self._ket, self.space.operator(operator).matrix @ self._ket).real
        return mean, 1e4 * resolution(operator)

    @functools.cached_property
    def _ket(self) -> np.ndarray:
        ket = np.random.default_rng(0).normal(size=(self.space.size, 2)) @ np.array([1, 1j])
        return ket / np.linalg.norm(ket)


def engine_for_any_state(space: Space, is_mixed: bool) -> Engine[State]:
    return engine_for(Physics(space=space, controls=(), loses_information=is_mixed), is_whole=True)
