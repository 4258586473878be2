"""Numbers that are known only while an episode runs.

Arithmetic on a `Deferred` records itself. The planner reads the record to bound it, and the
episode evaluates it with JAX.
"""

from __future__ import annotations

import math
import numbers
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast

from qenvs.expressions.functions import COMPARISONS, ops_where


class Symbol(NamedTuple):
    role: Literal[
        "control",
        "previous",  # a control, one step earlier
        "time",
        "step",
        "parameter",
        "draw",  # an entry of a spec's `random`
        "traced",
        "measured",  # an entry of `info`
        "before",  # the same, before this step
        "reduced",  # the purity or the entropy of some systems
        "outcome",
        "memory",
        "variable",
        "former",  # a variable, before this step
        "row",  # the symbols of another role as one array
        "frequency",
        "clock",  # when a stage's evolution starts, and how long it takes
    ]
    name: str


_Value = TypeVar("_Value")
TIME = Symbol("time", "t")
FIXED_ROLES = ("parameter", "draw", "traced")  # they stand for what `make` could be given
_REAL_VALUED = {*COMPARISONS, "real", "imag", *ops_where(lambda row: row.is_real)}
_OF_REAL_NUMBERS = {"less", "less_equal", "minimum", "maximum", "amin", "amax"}
_OF_REAL_NUMBERS |= ops_where(lambda row: not row.of_rectangle)
# Equal expressions are one object, so like terms of an operator merge.
_interned: weakref.WeakValueDictionary[tuple, Deferred] = weakref.WeakValueDictionary()


def _binary(combine: Callable[[Any, Any], Any]) -> Any:
    def method(self: Deferred, other: Any) -> Any:
        return combine(self, other) if is_scalar(other) else NotImplemented

    return method


class Deferred:
    """One node of a recorded expression: `op` applied to `args`, with constants in `data`."""

    __slots__ = ("__weakref__", "args", "data", "is_complex", "length", "op", "symbols")
    __array_ufunc__ = None
    op: str
    args: tuple[Deferred, ...]
    data: Any
    is_complex: bool
    length: int  # 0 unless it stands for the entries of an array; see `entries`
    symbols: frozenset[Symbol]

    __add__ = __radd__ = _binary(lambda a, b: combination([(1, a), (1, b)]))
    __sub__ = _binary(lambda a, b: combination([(1, a), (-1, b)]))
    __rsub__ = _binary(lambda a, b: combination([(-1, a), (1, b)]))
    __mul__ = __rmul__ = _binary(lambda a, b: _product(a, b))
    __truediv__ = _binary(lambda a, b: _product(a, _power(b, -1)))
    __rtruediv__ = _binary(lambda a, b: _product(b, _power(a, -1)))
    __floordiv__ = _binary(lambda a, b: apply("floor", apply("divide", a, b)))
    __rfloordiv__ = _binary(lambda a, b: apply("floor", apply("divide", b, a)))
    __mod__ = _binary(lambda a, b: a - b * (a // b))
    __rmod__ = _binary(lambda a, b: b - a * (b // a))
    __pow__ = _binary(lambda a, b: _power(a, b))
    __rpow__ = _binary(lambda a, b: _power(b, a))
    __lt__ = _binary(lambda a, b: apply("less", a, b))
    __le__ = _binary(lambda a, b: apply("less_equal", a, b))
    __gt__ = _binary(lambda a, b: apply("less", b, a))
    __ge__ = _binary(lambda a, b: apply("less_equal", b, a))
    __eq__ = _binary(lambda a, b: apply("equal", a, b))
    __ne__ = _binary(lambda a, b: 1 - apply("equal", a, b))
    __hash__ = object.__hash__

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for name, value in ({"length": 0} | state[1]).items():  # a stored policy may have none
            setattr(self, name, value)

    def __neg__(self) -> Any:
        return combination([(-1, self)])

    def __pos__(self) -> Any:
        return self

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} is not known yet, so it cannot decide the task's structure.")

    def __repr__(self) -> str:
        names = ", ".join(sorted(symbol.name for symbol in self.symbols))
        return f"a value that varies with {names}"

    def conjugate(self) -> Deferred:
        if not self.is_complex:
            return self
        if self.op == "conj":
            return self.args[0]
        if self.op == "linear":
            return combination((w.conjugate(), conjugate(a)) for a, w in parts(self).items())
        return apply("conj", self)


Scalar = complex | Deferred  # a number that is known now, or only as an episode runs
Real = float | Deferred


def is_scalar(value: object) -> bool:
    return isinstance(value, numbers.Number | Deferred)


def is_complex(value: Scalar) -> bool:
    return value.is_complex if isinstance(value, Deferred) else isinstance(value, complex)


def conjugate(atom: Deferred | None) -> Scalar:
    return 1 if atom is None else atom.conjugate()


def symbol(key: Symbol) -> Deferred:
    return node("symbol", (), key)


def traced(value: Any) -> Deferred:
    """A JAX tracer, which has a value only inside the trace that made it."""
    made = node("traced", (), lambda: value)
    made.symbols = frozenset([Symbol("traced", "a traced array")])
    made.is_complex = value.dtype.kind == "c"
    return made


def within(value: Deferred, low: float, high: float) -> Deferred:
    """`value`, with a promise that it stays from `low` to `high`."""
    return node("within", (value,), (low, high))


def apply(op: str, *args: Scalar) -> Deferred:
    """Record the function named `op`."""
    wrapped = [a if isinstance(a, Deferred) else node("linear", (), (_plain(a),)) for a in args]
    if op in _OF_REAL_NUMBERS:
        wrapped = [node("real", (a,)) if a.is_complex else a for a in wrapped]
    return node(op, tuple(wrapped))


def may_turn_complex(radicand: Scalar, *others: Scalar) -> bool:
    """Whether a root of it would be complex if its parameters were given to `make`."""
    from qenvs.expressions.intervals import bounds

    is_fixed = all(s.role in FIXED_ROLES for s in symbols_of(radicand, *others))
    return is_fixed and not is_complex(radicand) and bounds(radicand, {})[0] < 0


def node(op: str, args: tuple[Deferred, ...], data: Any = None) -> Deferred:
    key = (op, tuple(map(id, args)), data)
    if (known := _interned.get(key)) is not None:
        return known
    made = _interned[key] = Deferred()
    made.op, made.args, made.data = op, args, data
    made.symbols = frozenset([data] if op == "symbol" else ()).union(*(a.symbols for a in args))
    made.is_complex = op not in _REAL_VALUED and (
        op == "array"
        or (op == "table" and data.is_complex)
        or any(a.is_complex for a in args)
        or (op == "linear" and any(isinstance(weight, complex) for weight in data))
    )
    made.length = _length(op, args, data)
    return made


def _length(op: str, args: tuple[Deferred, ...], data: Any) -> int:
    match op:
        case "table":
            return len(data.values)
        case "stack":
            return len(data or args)
        case "whole":
            return data
        case "sum" | "amin" | "amax" | "entry" | "array":
            return 0
    return max((argument.length for argument in args), default=0)


def parts(value: Scalar) -> dict[Deferred | None, complex]:
    """`value` as weights of its non-linear atoms; the key None holds the constant."""
    if not isinstance(value, Deferred):
        return {None: value}
    if value.op != "linear":
        return {value: 1.0}
    return {
        atom: weight
        for atom, weight in zip((None, *value.args), value.data, strict=True)
        if weight != 0
    }


def combination(weighted: Iterable[tuple[complex, Scalar]]) -> Any:
    """The sum of weight × value: a plain number if nothing deferred is left in it."""
    total: dict[Any, complex] = {}
    for factor, value in weighted:
        for atom, weight in parts(value).items():
            total[atom] = total.get(atom, 0) + factor * weight
    constant = _plain(total.pop(None, 0))
    kept = {atom: _plain(weight) for atom, weight in total.items() if weight != 0}
    if not kept:
        return constant
    if constant == 0 and list(kept.values()) == [1]:
        return next(iter(kept))
    return node("linear", tuple(kept), (constant, *kept.values()))


def in_order(roots: Iterable[object], known: Iterable[Deferred] = ()) -> Iterator[Deferred]:
    """Every node under `roots` once, down to those `known`, and each after its arguments."""
    seen = set(known)
    # Not recursive, since a sum of many terms is a long chain.
    stack = [(root, False) for root in roots if isinstance(root, Deferred)]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            yield current
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            stack.extend((argument, False) for argument in current.args)


def behind_arrays(values: Iterable[object], with_entries: bool = False) -> dict[Deferred, None]:
    """In order, the functions of a matrix under `values` and all that is computed from them.

    Arrays of numbers count as well `with_entries`.
    """
    opaque: dict[Deferred, None] = {}
    for current in in_order(values):
        is_array = current.op == "array" or (with_entries and current.length)
        if is_array or any(argument in opaque for argument in current.args):
            opaque[current] = None
    return opaque


def timed_inputs(values: Iterable[Any]) -> list[Deferred]:
    """The real numbers through which t enters `values`, outside every function of a matrix."""
    values = list(values)
    opaque = behind_arrays(values)
    inputs = dict.fromkeys([*values, *(argument for each in opaque for argument in each.args)])
    timed = [x for x in inputs if TIME in symbols_of(x) and x not in opaque]
    return [
        part
        for x in timed
        for part in ([apply("real", x), apply("imag", x)] if x.is_complex else [x])
    ]


def substituted(value: _Value, replacements: Mapping[Symbol, Deferred]) -> _Value:
    made: dict[Deferred, Deferred] = {}
    for current in in_order([value]):
        if current.symbols.isdisjoint(replacements):
            made[current] = current
        elif current.op == "symbol":
            made[current] = replacements[current.data]
        else:
            made[current] = node(current.op, tuple(made[a] for a in current.args), current.data)
    return cast(_Value, made[value]) if isinstance(value, Deferred) else value


def symbols_of(*values: object) -> frozenset[Symbol]:
    return frozenset().union(*(getattr(value, "symbols", ()) for value in values))


def _plain(number: complex) -> complex:
    return complex(number) if number.imag != 0 else float(number.real)


def _product(left: Scalar, right: Scalar) -> Scalar:
    if not isinstance(left, Deferred):
        return combination([(left, right)])
    if not isinstance(right, Deferred):
        return combination([(right, left)])
    return apply("multiply", left, right)


def _power(base: Any, exponent: Any) -> Scalar:
    if not isinstance(base, Deferred) and not isinstance(exponent, Deferred):
        return base**exponent
    if isinstance(exponent, int | float) and float(exponent).is_integer():
        return node("whole_power", (base,), int(exponent))
    if may_turn_complex(base, exponent):
        turn = apply("exp", 1j * math.pi * exponent)
        return apply("power", apply("abs", base), exponent) * apply("where", base < 0, turn, 1)
    return apply("power", base, exponent)


def degree(value: Scalar | None, symbols: Sequence[Symbol]) -> int:
    """The degree of `value` in `symbols`, where 2 or more stands for anything but linear."""
    if not isinstance(value, Deferred) or value.symbols.isdisjoint(symbols):
        return 0
    if value.op == "symbol":
        return 1
    degrees = [degree(argument, symbols) for argument in value.args]
    if value.op in ("linear", "stack", "whole", "sum"):
        return max(degrees)
    return sum(degrees) if value.op == "multiply" else 2
