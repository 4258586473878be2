"""Estimating what float32 costs an episode, from sizes alone, and objecting if it is too much."""

import math
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from qenvs.definition.stages import ResetStage
from qenvs.definition.task import Task
from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.monitored import panels
from qenvs.engines.amplitudes.plan import Plan
from qenvs.expressions.deferred import TIME, Deferred, Scalar, in_order
from qenvs.expressions.functions import LINEAR_NEAR_ZERO, PERIODIC, STEPS
from qenvs.expressions.intervals import bounds
from qenvs.operators.scalars import Operand
from qenvs.operators.scaling import SAME_SIZE, Scales, fixed_power, log_size, norm
from qenvs.operators.tensor import Tensor
from qenvs.support.wrong_results import WrongResultWarning

THRESHOLD, _REFUSED_ABOVE = 1e-4, 1e-2
_ROUNDING = 2.0**-24  # of one float32 operation, at most
_SMALLEST, _LARGEST = 1e-35, 3e38  # XLA takes anything below 1.2e-38 for 0
# Measured against float64: the error of a step, of one that barely decays, and of a radian.
_PER_STEP, _PER_SLOW_STEP, _PER_RADIAN = 1.5e-8, 3e-8, 9e-8
_SLOW = 1e-5  # decay in a step


class PrecisionWarning(UserWarning):
    """Float32 cannot give this environment's results to about 1e-4."""


class PrecisionError(PrecisionWarning, WrongResultWarning):
    """Float32 cannot even give them to 1e-2, which is refused."""


class Loss(NamedTuple):
    error: float  # relative to the state's norm, or to an output's size
    cause: str


def losses(
    task: Task, plans: list[Plan], scales: Scales, outputs: Mapping[str, Operand]
) -> list[Loss]:
    """Each source of error. `outputs` holds what an episode computes beside its state, by name."""
    physics = plans[0].physics
    operators = [physics.whole_hamiltonian, *(part for jump in physics.jumps for part in jump)]
    operators += [*physics.applied, *physics.measured]
    held = {name: scales.magnitude(value) for name, value in outputs.items()} | {"dt": task.dt}
    for key, ends in scales.ranges.items():
        is_limited = key.role == "variable" and math.isfinite(ends[1] - ends[0])
        if is_limited or key.role in ("control", "parameter", "draw", "time"):
            held[f"the {key.role} {key.name}"] = max(map(abs, ends))
    return [
        *(
            Loss(math.inf, f"it cannot hold {name}, of size {size:.2g}")
            for name, size in held.items()
            if size and not _SMALLEST <= size <= _LARGEST
        ),
        *_of_arrays([physics.start, *operators, *outputs.values()], scales),
        *(loss for plan in plans for loss in _of_evolution(task, plan, scales)),
        *(_of_output(name, value, scales) for name, value in outputs.items()),
    ]


def threshold(plans: list[Plan]) -> float:
    """The error that is let pass. Rounding does no harm far below a monitored step's tolerance."""
    asked = [plan.tolerance or panels.TOLERANCE for plan in plans if plan.physics.monitors]
    return max(THRESHOLD, min(asked, default=0) / 10)


def complaint(found: list[Loss], allowed: float = THRESHOLD) -> PrecisionWarning | None:
    """What to tell a user of float32, if anything."""
    total = math.hypot(*(loss.error for loss in found))
    if total <= allowed:
        return None
    amount = f"off by {total:.0e}" if total < 0.5 else "entirely wrong"
    kind = PrecisionWarning if total <= _REFUSED_ABOVE else PrecisionError
    return kind(
        f"In float32 the results can be {amount}: {max(found).cause}. Use float64: call "
        'jax.config.update("jax_enable_x64", True) at start-up, or set JAX_ENABLE_X64=1.'
    )


def warn(message: PrecisionWarning) -> None:
    """Points at the line that called into this package."""
    frames = traceback.walk_stack(sys._getframe())
    packages = [frame.f_globals.get("__package__") or "" for frame, _ in frames]
    level = 2 + max((k for k, p in enumerate(packages) if p.split(".")[0] == "qenvs"), default=0)
    warnings.warn(message, stacklevel=level)


def _of_evolution(task: Task, plan: Plan, scales: Scales) -> Iterator[Loss]:
    if any(key.role == "clock" for key in plan.ranges):
        scales = Scales(plan.ranges)
    method = plan.method()
    generator: Generator | None = getattr(method, "generator", None)
    if generator is not None:
        step_norm = generator.norm  # without the global phase, which is worked out in float64
        if method.tabulated_pieces:
            # So is a table's static part, which then costs as much as one radian for each piece.
            driven = generator.norms[1:].sum()
            step_norm = min(step_norm, math.hypot(driven, method.tabulated_pieces))
        terms: list[tuple[Scalar, float]]
        terms = list(zip(generator.coefficients, generator.norms[1:], strict=True))
    else:
        terms = [(c, plan.dt * size) for c, size in _terms(task, plan, scales)]
        step_norm = sum(scales.magnitude(c) * size for c, size in terms)
    steps = 1 if _starts_afresh(task) else task.horizon
    # A change of less than half the last digit is lost in full, at every step.
    decays = (scales.magnitude(r) * scales.magnitude(jump) ** 2 for jump, r in plan.physics.jumps)
    lost = (min(d * plan.dt, _PER_SLOW_STEP) for d in decays if d * plan.dt < _SLOW)
    each = max([_PER_STEP, *lost])
    yield Loss(each * steps, f"rounding adds up over {steps:,} steps")
    yield Loss(
        _PER_RADIAN * steps * step_norm,
        f"a step has a norm of up to {step_norm:.2g}, and the episode of {steps * step_norm:.2g}",
    )
    for coefficient, size in terms:
        if isinstance(coefficient, Deferred):
            # An error in a carrier's phase averages out, or on resonance only turns the frame.
            largest = _largest(coefficient, scales)
            area = steps * size * largest
            error, culprit = _rounding(coefficient, scales, carrier=1 / max(area, 1.0))
            cause = f"the Hamiltonian or a rate magnifies the rounding of {culprit}"
            # The norm's own estimate covers an ordinary rounding of the coefficient.
            excess = max(0.0, error - 2 * _ROUNDING * largest)
            yield Loss(steps * size * excess, cause)
    for channel in task.channels:
        if channel.lowpass is not None:
            memory = min(task.horizon, channel.lowpass / task.dt)
            cause = f"the lowpass of {channel.name} remembers {memory:,.0f} steps"
            yield Loss(_ROUNDING / 2 * memory, cause)


def _starts_afresh(task: Task) -> bool:
    """Whether every step resets all systems, so that rounding cannot gather in the state."""
    resets = (stage for stage in task.stages if isinstance(stage, ResetStage))
    sure = (stage for stage in resets if stage.can_act and not isinstance(stage.when, Deferred))
    every = set(task.model.space.sites)
    return any({site for each in s.systems for site in each.sites} == every for s in sure)


def _terms(task: Task, plan: Plan, scales: Scales) -> Iterator[tuple[Scalar, float]]:
    """Coefficients, and the norms of what they multiply, where the plan has not listed them."""
    hamiltonian = plan.physics.whole_hamiltonian
    if hamiltonian.opaque is not None:
        hamiltonian = task.physics.whole_hamiltonian
    yield from ((c, norm(matrix)) for c, matrix in hamiltonian.weighted())
    yield from ((rate, scales.magnitude(jump) ** 2) for jump, rate in plan.physics.jumps)


def _of_arrays(values: Iterable[object], scales: Scales) -> Iterator[Loss]:
    """A function of a whole matrix cannot be looked into, and so cannot be rescaled."""
    for current in in_order(getattr(value, "opaque", value) for value in values):
        for argument in current.args if current.op == "array" else ():
            size = scales.magnitude(argument)
            low, high = (
                (_SMALLEST**0.5, _LARGEST**0.5) if argument.symbols else (_SMALLEST, _LARGEST)
            )
            if size and not low <= size <= high:
                yield Loss(math.inf, f"a matrix is computed from a number of size {size:.2g}")


def _of_output(name: str, value: Operand | None, scales: Scales) -> Loss:
    relative, culprit = 0.0, ""
    if isinstance(value, Deferred):
        error, culprit = _rounding(value, scales)
        size = _largest(value, scales)
        relative = error / size if size else 0.0
    elif isinstance(value, Tensor):
        return max((_of_output(name, c, scales) for c in value.terms), default=Loss(0.0, ""))
    return Loss(relative, f"{name} magnifies the rounding of {culprit}")


def _largest(value: Deferred, scales: Scales) -> float:
    """Bounds see terms that cancel, but can be infinite."""
    ends = (math.inf,) if value.is_complex else bounds(value, scales.ranges)
    return min(scales.magnitude(value), max(map(abs, ends)))


def _rounding(value: Deferred, scales: Scales, carrier: float = 1.0) -> tuple[float, str]:
    """The error of `value`, averaged over the episode, and what gives most of it.

    Each symbol's rounding is multiplied by the slope of `value`, taken where that is steep.
    What passes through a periodic function of t is weighted by `carrier`.
    """
    slopes, caps = {value: 1.0}, {value: math.inf}
    errors: list[tuple[float, str]] = []
    for current in reversed(list(in_order([value]))):
        slope, size = slopes[current], min(caps[current], scales.size(current))
        if current.op == "symbol":
            errors.append((slope * 2.0 ** min(size, 1000.0), current.data.name))
        elif current.op == "linear" and current.args:
            errors.append((slope * 2.0 ** min(size, 1000.0) / 2, "a sum"))
            if TIME in current.symbols and size > -math.inf and _is_affine(current):
                slope *= 2.0 ** (size - scales.size(current))  # t passes through the steep part
        if TIME in current.symbols and _is_periodic(current):
            slope *= carrier
        for argument, cap, factor in _slopes(current, size, scales):
            slopes[argument] = slopes.get(argument, 0.0) + (slope * factor if slope else 0.0)
            caps[argument] = max(cap, caps.get(argument, -math.inf))
    return _ROUNDING * math.hypot(*(error for error, _ in errors)), max(errors, default=(0, ""))[1]


def _is_periodic(current: Deferred) -> bool:
    return current.op in PERIODIC or (current.op == "exp" and current.is_complex)


def _is_affine(current: Deferred) -> bool:
    """In t if it holds t, else in every symbol; a rescaled one stands inside `real`."""
    parts = (n for n in in_order([current]) if TIME in n.symbols or TIME not in current.symbols)
    return all(n.op in ("symbol", "linear", "real", "within") for n in parts)


def _slopes(
    current: Deferred, size: float, scales: Scales
) -> Iterator[tuple[Deferred, float, float]]:
    """For each argument, its size where `current` has this one, and the slope in it there."""
    op, args, power = current.op, current.args, fixed_power(current)
    if size == -math.inf:
        yield from ((argument, size, 0.0) for argument in args)
        return
    for k, (argument, cap) in enumerate(scales.caps(current, size)):
        if _is_periodic(current) or (op == "linear" and size >= scales.size(current)):
            cap = math.inf
        elif op == "linear" and (current.data[0] or len(args) > 1) and _is_affine(argument):
            cap = math.inf  # u − 5e9 is small where u is not
        own = min(cap, scales.size(argument))
        if own == -math.inf:
            slope = -math.inf
        elif op == "linear":
            slope = log_size(current.data[k + 1])
        elif op == "where":
            slope = 0.0 if k else size - own
        elif op in SAME_SIZE or op in LINEAR_NEAR_ZERO:
            slope = 0.0
        elif power is not None:
            slope = log_size(power) + size - own
        elif op in ("multiply", "divide", "log"):
            slope = size - own
        elif op in STEPS:
            # A jump in t comes a little early or late; any other is as good as never hit.
            is_timed = TIME in argument.symbols
            slope, cap = (size - scales.size(argument) if is_timed else -math.inf), math.inf
        else:
            slope = size
        yield argument, cap, 2.0 ** min(slope, 1000.0)
