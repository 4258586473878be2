"""Counting work, so that a run is bounded and yet no verdict rests on a clock.

The unit is one operation on one number, which takes about a third of a nanosecond.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from qenvs.testing.pytrees import to_numpy

WORK = 1.6e10  # of one property at one set of arguments, by default
LOOKUP = 1e6  # of working out an operator in Python
_WORTH_OPTIMISING = 2e8
_TRIPS = 8  # of a loop whose length is not known ahead
_FACTORISATIONS = ("eigh", "lu", "qr", "geqrf", "svd", "triangular_solve")


class TooMuchWork(Exception):
    pass


class Meter:
    """The work of a reference so far. It raises `TooMuchWork` above `most`."""

    def __init__(self, most: float) -> None:
        self.most, self.spent = most, 0.0

    def spend(self, work: float) -> None:
        self.spent += work
        if self.spent > self.most:
            raise TooMuchWork

    def products(self, count: float, states: np.ndarray) -> None:
        """Spend on products of a matrix with each of a stack of `states`."""
        self.spend(count * (len(states) * (states.shape[-1] ** 3 + 300) + 10_000))


def work_of(program: Jaxpr | ClosedJaxpr) -> float:
    """An estimate from a traced program alone, so it holds for any engine and any method."""
    total = 0.0
    for equation in program.eqns:
        name, options = equation.primitive.name, equation.params
        listed = (each for v in options.values() for each in (v if type(v) is tuple else [v]))
        inner = [work_of(each) for each in listed if isinstance(each, Jaxpr | ClosedJaxpr)]
        first: Any = equation.invars[0].aval if equation.invars else None
        size = sum(math.prod(getattr(out.aval, "shape", ())) for out in equation.outvars)
        if inner:
            total += max(inner) * (_TRIPS if name == "while" else options.get("length", 1))
        elif name == "dot_general":  # a multiply-add in it takes an eighth of the time
            summed = math.prod(first.shape[axis] for axis in options["dimension_numbers"][0][0])
            total += size * summed / (2 if first.dtype.kind == "c" else 8)
        else:
            total += size * (first.shape[-1] if name in _FACTORISATIONS else 1)
    return total


def compiled(function: Callable[..., Any], work: float = 0.0) -> Callable[..., Any]:
    """`jax.jit` with NumPy results, optimised only if the `work` of an example repays that."""
    options: dict[str, Any] = {"xla_backend_optimization_level": int(work > _WORTH_OPTIMISING)}
    if jax.__version_info__ < (0, 11):  # this XLA has older emitters, which compile twice as fast
        options |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    program = jax.jit(function, compiler_options=options)
    return lambda *arguments: to_numpy(program(*arguments))


def compiled_for_one_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same without a dozen examples to repay it, and with the work counted in the call."""
    traced = jax.make_jaxpr(function)
    return lambda *given: compiled(function, work_of(traced(*given)) / 12)(*given)
