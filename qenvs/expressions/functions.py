"""The table of the language's functions of numbers.

The language's names, the compiler's scope, the evaluators, the bounds, the prover and the pages
all read it, so a new function of one number is one more row.
"""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from qenvs.expressions.spans import EVERYTHING, Interval, Rectangle, Span


@dataclass(frozen=True)
class ScalarFunction:
    """All that is known of one function. Its value is taken entry by entry.

    Attributes:
        name: As a spec writes it, and as `math` and `cmath` do unless `plain` is given.
        of_span: Bounds on its value for real arguments in its domain.
        of_rectangle: The same for a complex one. Without it, it takes real numbers alone.
        numpy_name: As NumPy and JAX write it, if that differs.
        plain: Its value for Python's numbers.
        formula: Its value by arithmetic, which serves plain and deferred numbers alike.
        domain: Where a real argument gives a real value. At the ends it has no derivative.
        breaks: Poles on the real axis, cuts in the plane, a kink at 0, or steps between which it
            is constant.
        is_real: Whether its value is real for a complex argument too.
        is_linear_near_zero: Whether f(x) ≈ x there, so that a tiny argument gives a tiny value.
        takes_operators: Whether it also takes a Hermitian operator, through its eigenvalues.
        latex: With # for the arguments. Without it, the name is set upright.
    """

    name: str
    of_span: Callable[..., Span] | None = None
    of_rectangle: Callable[[Rectangle], Rectangle] | None = None
    numpy_name: str = ""
    plain: Callable[..., complex] | None = None
    formula: Callable[[Any], Any] | None = None
    arity: int = 1
    domain: Interval = EVERYTHING
    breaks: Literal["poles", "cuts", "kink", "steps"] | None = None
    is_real: bool = False
    is_periodic: bool = False
    is_linear_near_zero: bool = False
    takes_operators: bool = False
    latex: str = ""

    @property
    def op(self) -> str:
        """The name under which a deferred value records it."""
        return self.numpy_name or self.name

    @property
    def is_analytic(self) -> bool:
        """Whether `of_rectangle` continues it from the real axis into the plane."""
        return bool(self.of_rectangle) and not self.is_real and self.breaks not in ("kink", "steps")


def _wave(z: Rectangle, value: Span, slope: Span) -> Rectangle:
    """The sine or the cosine, from its value and its slope on the real axis."""
    xp = z.real.xp
    real, imag = value * abs(z.imag).rising(xp.cosh), slope * z.imag.rising(xp.sinh)
    return Rectangle(real, imag, z.is_regular)


def _tanh(z: Rectangle) -> Rectangle:
    # It is odd, so the exponential can be taken on the side where it is small.
    is_left = z.real.low + z.real.high < 0
    right = z.unless(is_left, z * -1)
    value = ((right * -2).exp() + 1).reciprocal() * 2 + -1
    return value.unless(is_left, value * -1)


def _tan(x: Span) -> Span:
    return x.rising(x.xp.tan).unless(x.passes(math.pi / 2, math.pi), Span(*EVERYTHING, x.xp))


def _asin(z: Rectangle) -> Rectangle:
    return (z * 1j + (z**2 * -1 + 1).sqrt()).log() * -1j


_ROWS = [
    ScalarFunction(
        "sqrt", lambda x: x.rising(x.xp.sqrt), Rectangle.sqrt,
        plain=lambda z: cmath.sqrt(z) if isinstance(z, complex) or z < 0 else math.sqrt(z),
        domain=(0, math.inf), breaks="cuts", takes_operators=True, latex=r"\sqrt{#}",
    ),
    ScalarFunction("exp", lambda x: x.rising(x.xp.exp), Rectangle.exp, latex="e^{#}"),
    ScalarFunction(
        "log", lambda x: x.rising(x.xp.log), Rectangle.log,
        domain=(0, math.inf), breaks="cuts", latex=r"\log\left(#\right)",
    ),
    ScalarFunction(
        "sin", Span.sin, lambda z: _wave(z, z.real.sin(), z.real.cos()),
        is_periodic=True, is_linear_near_zero=True, takes_operators=True,
        latex=r"\sin\left(#\right)",
    ),
    ScalarFunction(
        "cos", Span.cos, lambda z: _wave(z, z.real.cos(), -z.real.sin()),
        is_periodic=True, takes_operators=True, latex=r"\cos\left(#\right)",
    ),
    ScalarFunction(
        "tan", _tan, lambda z: _tanh(z * 1j) * -1j,
        breaks="poles", is_periodic=True, is_linear_near_zero=True, latex=r"\tan\left(#\right)",
    ),
    ScalarFunction(
        "tanh", lambda x: x.rising(x.xp.tanh), _tanh,
        is_linear_near_zero=True, latex=r"\tanh\left(#\right)",
    ),
    ScalarFunction(
        "asin", lambda x: x.rising(x.xp.arcsin), _asin,
        numpy_name="arcsin", domain=(-1, 1), breaks="cuts", is_linear_near_zero=True,
    ),
    ScalarFunction(
        "acos", lambda x: (-x).rising(lambda v: x.xp.arccos(-v)),
        lambda z: _asin(z) * -1 + math.pi / 2,
        numpy_name="arccos", domain=(-1, 1), breaks="cuts",
    ),
    ScalarFunction(
        "atan2", lambda y, x: Rectangle(x, y).log().imag,
        numpy_name="arctan2", arity=2, breaks="cuts",
    ),
    ScalarFunction(
        "abs", abs, lambda z: Rectangle.of(abs(z), z.is_regular),
        plain=abs, breaks="kink", is_real=True, latex=r"\left|#\right|",
    ),
    ScalarFunction(
        "floor", lambda x: x.rising(x.xp.floor),
        breaks="steps", latex=r"\left\lfloor # \right\rfloor",
    ),
    ScalarFunction("sign", formula=lambda x: (x > 0) - (x < 0)),
    ScalarFunction(
        "conj", lambda x: x, Rectangle.conj,
        formula=lambda z: z.conjugate(), latex=r"\overline{#}",
    ),
]  # fmt: skip

FUNCTIONS = {row.name: row for row in _ROWS}
BY_OP = {row.op: row for row in _ROWS}


def ops_where(holds: Callable[[ScalarFunction], object]) -> frozenset[str]:
    return frozenset(op for op, row in BY_OP.items() if holds(row))


# The recorded operations by kind, with those that are no rows.
COMPARISONS = frozenset({"less", "less_equal", "equal"})
STEPS = COMPARISONS | ops_where(lambda row: row.breaks == "steps")
KINKS = ops_where(lambda row: row.breaks == "kink") | {"minimum", "maximum"}
DECISIONS = STEPS | {"index"}  # they make a discrete choice of a continuous number
PERIODIC = ops_where(lambda row: row.is_periodic)
LINEAR_NEAR_ZERO = ops_where(lambda row: row.is_linear_near_zero)
