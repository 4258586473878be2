"""The stages of a task in their order, and where everything that they read can lie."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from qenvs.definition import operations
from qenvs.definition.claims import Faults
from qenvs.definition.distribution import Clock
from qenvs.definition.instructions import Instruction, Reading, instructions
from qenvs.definition.operations import Spectrum
from qenvs.definition.parameters import real_number
from qenvs.definition.physics import Physics
from qenvs.definition.stages import STEP_INDEX, EvolveStage, MeasureStage, ResetStage, StepStage
from qenvs.definition.variables import no_limits, variable_names
from qenvs.expressions.deferred import TIME, Deferred, Real, Scalar, Symbol, is_scalar, symbols_of
from qenvs.expressions.intervals import EVERYTHING, Interval, bounds
from qenvs.expressions.subdivision import Domain
from qenvs.operators import scalars
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits

_LISTED_STEPS = 100_000  # beyond this the step's index counts as continuous


@dataclass(frozen=True, eq=False)
class Scheduled:
    """A stage, and its place in the step. What does not apply to its kind is empty or None."""

    place: int
    stage: StepStage
    when: Real  # 1 or 0
    time: Real | None = None  # 0 where it is skipped
    kraus: Sequence[Tensor] = ()
    observable: Tensor | None = None
    spectrum: Spectrum | None = None
    confusion: list[list[Scalar]] | None = None
    # In a schedule `as_circuit`, these stand for its operators.
    instructions: Sequence[Instruction] = ()

    @property
    def noise(self) -> Real | None:
        """That of a weak measurement."""
        return self.stage.noise if isinstance(self.stage, MeasureStage) else None


def _identity(value: object) -> Hashable:
    """Equal for stages that hold the very same operators and numbers."""
    if isinstance(value, StepStage):
        return type(value), *map(_identity, vars(value).values())
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | complex) else id(value)


class Schedule:
    """`errors` has the place of each stage that could not be worked out, and why.

    `as_circuit` gives instructions in place of matrices, and ends at the first error if those fit.
    """

    def __init__(
        self,
        physics: Physics,
        stages: Sequence[StepStage],
        horizon: int,
        domain: Domain,
        as_circuit: bool = False,
    ) -> None:
        self.as_circuit = as_circuit or not physics.space.fits_amplitudes
        limits.refuse_above(len(stages), limits.STAGES, "A step has {} stages")
        self.physics, self.horizon, self.errors = physics, horizon, Faults()
        self.ranges: dict[Symbol, Interval] = {**domain.ranges, TIME: (0.0, math.inf)}
        self.values = dict(domain.values)
        self._reads(
            STEP_INDEX, (0, horizon - 1), range(horizon) if horizon <= _LISTED_STEPS else ()
        )
        for monitor in physics.monitors:
            low = 0.0 if monitor.monitor == "counting" else -math.inf
            self._reads(Symbol("outcome", monitor.name), (low, math.inf))
        self.stages: list[Scheduled] = []
        self._known: dict[Hashable, Sequence[Instruction]] = {}
        for place, stage in enumerate(stages):
            self._key: tuple[str, ...] = ()  # of the field at hand, unless it is the main one
            try:
                self.stages.append(self._scheduled(place, stage))
            except (TypeError, ValueError, ArithmeticError) as error:
                self.errors.append((("step", place, *self._key), str(error)))
                if isinstance(stage, MeasureStage):
                    self._reads(Symbol("outcome", stage.name), EVERYTHING)
                if as_circuit and physics.space.fits_amplitudes:
                    break
        # How long each evolution takes, by its place.
        self.times = {each.place: each.time for each in self.stages if each.time is not None}
        longest = sum(max(bounds(time, self.ranges)[1], 0) for time in self.times.values())
        self.ranges[TIME] = (0.0, horizon * longest)
        self.clock = Clock(horizon, self.step_length, longest)

    @property
    def domain(self) -> Domain:
        return Domain(self.ranges, self.values)

    @property
    def step_length(self) -> float | None:
        """The time that passes in a step, if it is always the same."""
        known = [time for time in self.times.values() if not isinstance(time, Deferred)]
        return float(sum(known)) if len(known) == len(self.times) else None

    def _scheduled(self, place: int, stage: StepStage) -> Scheduled:
        if not isinstance(stage, StepStage):
            raise TypeError(f"A step is a list of stages, and this is {describe(stage)}.")
        if not is_scalar(stage.when) or isinstance(stage.when, complex):
            self._key = ("when",)
            raise TypeError(f"`when` is a condition, not {describe(stage.when)}.")
        when, space = 1.0 * (stage.when != 0), self.physics.space
        if isinstance(stage, EvolveStage):
            return Scheduled(place, stage, when, time=self._time(stage))
        if self.as_circuit:
            return self._as_instructions(place, stage, when)
        if isinstance(stage, ResetStage):
            operations.reset_state(replace(stage, to=None), space)
            self._key = () if stage.to is None else ("to",)
        kraus = operations.kraus_operators(stage, space)
        if not isinstance(stage, MeasureStage):
            return Scheduled(place, stage, when, kraus=kraus)
        spectrum, readings = None, [float(k) for k in range(len(kraus))]
        if (observable := operations.observable(stage, space)) is not None:
            spectrum = self._spectrum(observable)
            readings = spectrum.values.tolist()
        elif stage.noise is not None:
            self._key = ("noise",)
            raise ValueError("`noise` makes the measurement of one operator weak, not of a list.")
        limits.refuse_above(len(readings), limits.KRAUS_OPERATORS, "This has {} outcomes")
        is_drawn = any(key.role == "parameter" for key in symbols_of(observable))
        confusion = self._reports(stage, when, readings, stage.noise is not None or is_drawn)
        return Scheduled(place, stage, when, None, kraus, observable, spectrum, confusion)

    def _as_instructions(self, place: int, stage: StepStage, when: Real) -> Scheduled:
        space, confusion = self.physics.space, None
        # On a few qubits a long circuit repeats its operators, which are slow to take apart.
        may_repeat = space.fits_amplitudes and not isinstance(stage, MeasureStage)
        key = _identity(stage) if may_repeat else place
        if key in self._known:
            again = [replace(each, place=place) for each in self._known[key]]
            return Scheduled(place, stage, when, instructions=again)
        try:
            own = self._known[key] = instructions(place, stage, when, space, self.values)
        except ValueError as fault:
            raise ValueError(limits.beyond_amplitudes(space.size, str(fault))) from None
        if isinstance(stage, MeasureStage) and isinstance(own[0], Reading):
            confusion = self._reports(stage, when, own[0].values, is_continuous=False)
        return Scheduled(place, stage, when, confusion=confusion, instructions=own)

    def _reports(
        self, stage: MeasureStage, when: Real, readings: Sequence[float], is_continuous: bool
    ) -> list[list[Scalar]] | None:
        """Notes what its outcome can be, and gives its confusion matrix."""
        key = Symbol("outcome", stage.name)
        if is_continuous:
            self._reads(key, EVERYTHING)
        else:
            possible = list(readings) if stage.can_act else []
            possible += [] if stage.can_act and not symbols_of(when) else [0.0]
            self._reads(key, (min(possible), max(possible)), possible)
        self._key = ("readout_error",)
        return operations.confusion(stage, len(readings))

    def _time(self, stage: EvolveStage) -> Real:
        time = stage.evolve
        for name in variable_names(time):
            if not all(map(math.isfinite, self.ranges[Symbol("variable", name)])):
                raise no_limits(name, "The time of `evolve`")
        if not isinstance(time, Deferred):
            time = real_number(time, "The time of `evolve`")
        elif time.is_complex:
            raise TypeError("The time of `evolve` must be real.")
        elif bounds(time, self.ranges)[1] == math.inf:
            raise ValueError("The time of `evolve` has no upper bound. Give it one with min(...).")
        return scalars.where(stage.when, lambda: time, lambda: 0.0)

    def _spectrum(self, observable: Tensor) -> Spectrum:
        """At a point that is as good as any; a rule holds the eigenvalues to it everywhere."""
        operations.require_no_controls(observable)
        if any(key.role == "traced" for key in observable.symbols):
            raise TypeError("A measured operator cannot depend on a traced parameter.")
        return Spectrum.of(observable, {key: self._typical(key) for key in observable.symbols})

    def _typical(self, key: Symbol) -> float:
        if key in self.values:
            return self.values[key][-1]
        low, high = self.ranges.get(key, EVERYTHING)
        return low + 0.618 * (high - low) if math.isfinite(high - low) else 0.618

    def _reads(self, key: Symbol, span: Interval, values: Sequence[float] = ()) -> None:
        self.ranges[key] = (float(span[0]), float(span[1]))
        if values:
            self.values[key] = values
