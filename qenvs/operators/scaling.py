"""Rewriting deferred values so that float32 can hold every step on the way to them.

The square of 1e-25 is 0 in float32, whatever divides it later. So each part of an expression is
computed near 1, and a power of two that is known ahead carries its size. Sizes are base-2
logarithms, and −∞ stands for 0.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

from qenvs.expressions.deferred import Deferred, apply, combination, in_order, node
from qenvs.expressions.functions import COMPARISONS, LINEAR_NEAR_ZERO
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.operators.qubits.forms import PauliForm, WithoutMatrix
from qenvs.operators.scalars import AnyOperand, Operand
from qenvs.operators.tensor import Sparse, Tensor

SAME_SIZE: tuple[str, ...] = ("abs", "conj", "real", "imag", "minimum", "maximum", "within")
SAME_SIZE += ("whole", "stack", "sum", "amin", "amax")
_ORDINARY = 80  # float32 ends at ±126, and values below their bounds need room
_NEAR = 8


class _Scaled(NamedTuple):
    """`unit` × 2^`exponent`."""

    unit: Deferred
    exponent: float

    def at(self, exponent: float) -> Deferred:
        """The value in units of 2^`exponent`."""
        if exponent == self.exponent:
            return self.unit
        return node("linear", (self.unit,), (0.0, _two_to(self.exponent - exponent)))


class Scales:
    """The sizes of deferred values while symbols stay in `ranges`, and their rewriting."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = dict(ranges)
        self._sizes: dict[Deferred, float] = {}

    def size(self, value: Operand) -> float:
        """About the largest magnitude of a number, or the norm of an operator; not a bound."""
        if isinstance(value, PauliForm):
            return log_size(sum(map(self.magnitude, value.words.values())))
        if isinstance(value, Tensor):
            if value.opaque is not None:
                return 0.0
            terms = (term for part in value.stored_parts() for term in part.weighted())
            norms = (norm(matrix) * self.magnitude(c) for c, matrix in terms)
            return log_size(sum(norms))
        if not isinstance(value, Deferred):
            return log_size(value)
        if value not in self._sizes:
            for current in in_order([value]):
                if current not in self._sizes:
                    self._sizes[current] = self._size(current)
        return self._sizes[value]

    def magnitude(self, value: Operand) -> float:
        return _two_to(self.size(value))

    def least(self, divisor: Deferred) -> float:
        """The size at which dividing by it matters most: its smallest, unless it can be 0."""
        low, high = (0.0, 0.0) if divisor.is_complex else bounds(divisor, self.ranges)
        return log_size(max(low, -high)) if low > 0 or high < 0 else _finite(self.size(divisor))

    def rescaled(self, value: AnyOperand) -> AnyOperand:
        """An equal number or tensor; the same object if all its sizes are ordinary."""
        if isinstance(value, Tensor):
            return cast(AnyOperand, self._rescaled_tensor(value))
        if isinstance(value, Deferred) and not self._is_ordinary(value):
            return cast(AnyOperand, self._rescaled_number(value))
        return value

    def _rescaled_tensor(self, value: Tensor) -> Tensor:
        if isinstance(value, WithoutMatrix):
            is_deferred = isinstance(value, PauliForm) and not value.is_constant
            return value.rewritten(self.rescaled) if is_deferred else value  # type: ignore[attr-defined]
        opaque, atoms = self.rescaled(value.opaque), list(map(self.rescaled, value.terms))
        if opaque is value.opaque and all(a is b for a, b in zip(atoms, value.terms, strict=True)):
            return value
        terms = zip(atoms, value.terms.values(), strict=True)
        return value.with_terms(((1 if a is None else a, m) for a, m in terms), opaque=opaque)

    def _rescaled_number(self, value: Deferred) -> Deferred:
        nodes, wanted = list(in_order([value])), {value: self.size(value)}
        for current in reversed(nodes):
            wanted[current] = _finite(min(wanted[current], self.size(current)))
            for argument, cap in self.caps(current, wanted[current]):
                wanted[argument] = min(cap, wanted.get(argument, math.inf))
        scaled: dict[Deferred, _Scaled] = {}
        for current in nodes:
            made = self._rewritten(current, [scaled[a] for a in current.args], wanted[current])
            scaled[current] = _near(made, round(wanted[current]))
        unit, exponent = scaled[value]
        return unit if exponent == 0 else combination([(_two_to(exponent), unit)])

    def caps(self, current: Deferred, size: float) -> Iterator[tuple[Deferred, float]]:
        """How large each argument is where `current` has this size.

        In exp(−x⁸) it is x near 1 that counts, however large x gets.
        """
        args, power = current.args, fixed_power(current)
        if current.op == "linear":
            caps = [size - _finite(log_size(weight)) for weight in current.data[1:]]
        elif current.op == "multiply":
            excess = max(0.0, self.size(current) - size)
            caps = [self.size(argument) - excess / 2 for argument in args]
        elif power is not None:
            caps = [size / power if power > 0 else self.least(args[0]), 0.0]
        elif current.op == "divide":
            caps = [size + self.least(args[1]), self.least(args[1])]
        elif current.op in COMPARISONS:
            caps = [min((s for s in map(self.size, args) if s > -math.inf), default=0.0)] * 2
        elif current.op in SAME_SIZE:
            caps = [size] * len(args)
        elif current.op == "where":
            caps = [math.inf, size, size]
        elif current.op == "entry":
            caps = [size, math.inf]
        else:
            caps = [math.inf if current.op == "log" else 0.0] * len(args)
        return zip(args, caps, strict=False)

    def _size(self, current: Deferred) -> float:
        op, args, power = current.op, current.args, fixed_power(current)
        sizes = [self._sizes[argument] for argument in args]
        if op == "symbol":
            return self._bounded(current, 0.0)
        if op == "linear":
            constant, *weights = map(log_size, current.data)
            largest = max([constant, *(w + s for w, s in zip(weights, sizes, strict=True))])
            is_plain = all(argument.op in ("symbol", "within", "real") for argument in args)
            return self._bounded(current, largest) if is_plain else largest
        if op == "multiply":
            return sum(sizes)
        if power is not None:
            return power * (sizes[0] if power > 0 else self.least(args[0]))
        if op == "divide":
            return sizes[0] - self.least(args[1])
        if op in ("minimum", "maximum", "within"):
            return min(max(sizes), self._bounded(current, math.inf))
        if op in SAME_SIZE:
            return max(sizes)
        if op == "entry":
            return sizes[0]
        if op == "table":
            return log_size(max(map(abs, current.data.corners)))
        if op == "where":
            return max(sizes[1:])
        if op in LINEAR_NEAR_ZERO:
            return min(sizes[0], 0.0)
        if op == "floor":
            return max(sizes[0], 0.0)
        # Of the others' possible sizes take the nearest to 1, since their bounds can be loose.
        if op == "exp":
            low, high = (end / math.log(2) for end in bounds(args[0], self.ranges))
            return _finite(max(low, min(high, 0.0)))
        if op == "power" and not current.is_complex:
            low, high = (log_size(max(end, 0.0)) for end in bounds(current, self.ranges))
            return _finite(max(low, min(high, 0.0)))
        return 0.0

    def _bounded(self, current: Deferred, otherwise: float) -> float:
        if current.is_complex:
            return otherwise
        size = log_size(max(map(abs, bounds(current, self.ranges))))
        return size if size < math.inf else otherwise

    def _is_ordinary(self, value: Deferred) -> bool:
        """XLA gathers the constants of a product, so its factors count without them as well."""
        extent: dict[Deferred, float] = {}
        for current in in_order([value]):
            inner, power = [extent[argument] for argument in current.args], fixed_power(current)
            if current.op == "linear":
                reach = max([*inner, *(abs(_finite(log_size(w))) for w in current.data)])
            elif current.op in ("multiply", "divide"):
                reach = sum(inner)
            elif power is not None:
                reach = inner[0] * max(abs(power), abs(power - 1))  # the derivative's power
            else:
                reach = 0.0
            extent[current] = max(reach, abs(_finite(self.size(current))))
        return max(extent.values()) <= _ORDINARY

    def _rewritten(self, current: Deferred, args: list[_Scaled], size: float) -> _Scaled:
        op, power, exponent = current.op, fixed_power(current), round(size)
        units = [argument.unit for argument in args]
        if op == "linear":
            shifts = (-exponent, *(argument.exponent - exponent for argument in args))
            # A term that is always 0 has no size, and its weight could overflow.
            live = (True, *(self.size(argument) > -math.inf for argument in current.args))
            terms = zip(current.data, shifts, live, strict=True)
            weights = tuple(w * _two_to(shift) if kept else 0.0 for w, shift, kept in terms)
            return _Scaled(node(op, tuple(units), weights), exponent)
        if not args:
            return _Scaled(current, 0)
        if op in ("multiply", "divide"):
            sign = 1 if op == "multiply" else -1
            return _Scaled(apply(op, *units), args[0].exponent + sign * args[1].exponent)
        if power is not None:
            made = node(op, (units[0], *current.args[1:]), current.data)
            return _Scaled(made, power * args[0].exponent)
        if op == "entry":
            return _Scaled(apply(op, units[0], args[1].at(0)), args[0].exponent)
        if op == "whole":
            return _Scaled(current, 0)
        if op == "log":
            return _Scaled(_plus(apply(op, *units), args[0].exponent * math.log(2)), 0)
        if op == "exp" and abs(exponent) > _ORDINARY:
            return _Scaled(apply(op, _plus(args[0].at(0), -exponent * math.log(2))), exponent)
        if op == "where":
            return _Scaled(apply(op, units[0], *self._at(current, args, exponent)[1:]), exponent)
        if op in COMPARISONS:
            common = round(next(self.caps(current, size))[1])
            return _Scaled(apply(op, *self._at(current, args, common)), 0)
        exponent = exponent if op in SAME_SIZE else 0
        data = tuple(end * _two_to(-exponent) for end in current.data) if op == "within" else None
        return _Scaled(node(op, self._at(current, args, exponent), data or current.data), exponent)

    def _at(self, current: Deferred, args: list[_Scaled], exponent: int) -> tuple[Deferred, ...]:
        return tuple(
            new.unit if self.size(old) == -math.inf else new.at(exponent)
            for old, new in zip(current.args, args, strict=True)
        )


def log_size(number: complex) -> float:
    return math.log2(abs(number)) if number else -math.inf


def norm(matrix: Sparse) -> float:
    """A bound on the spectral norm of a sparse matrix."""
    sizes = abs(matrix)
    return math.sqrt(sizes.sum(axis=0).max()) * math.sqrt(sizes.sum(axis=1).max())


def fixed_power(current: Deferred) -> float | None:
    """The constant, real power to which `current` raises its first argument, if it is one."""
    if current.op == "power":
        exponent = current.args[1]
        is_fixed = exponent.op == "linear" and not exponent.args and not exponent.is_complex
        return exponent.data[0] if is_fixed else None
    return {"whole_power": current.data, "sqrt": 0.5}.get(current.op)


def _near(value: _Scaled, exponent: int) -> _Scaled:
    if abs(value.exponent - exponent) <= _NEAR:
        return value
    unit = value.at(exponent)
    # `real` makes it an atom: neither our algebra nor XLA's takes the factor out again.
    return _Scaled(unit if unit.is_complex else apply("real", unit), exponent)


def _plus(value: Deferred, constant: float) -> Deferred:
    return node("linear", (value,), (constant, 1.0))


def _finite(size: float) -> float:
    return size if math.isfinite(size) else 0.0


def _two_to(size: float) -> float:
    return 2.0 ** min(size, 1000.0)
