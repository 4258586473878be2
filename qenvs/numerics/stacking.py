"""Evaluating many deferred numbers as one array, so that a program does not grow with them."""

import itertools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.expressions.deferred import Deferred, parts
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import constant, dot
from qenvs.numerics.split_complex import Split, phase

_FEW = 4  # numbers, which are quicker to compile one by one


def stacked(values: Sequence[Deferred | complex], bindings: Bindings) -> Split:
    """Those that are exp, sin or cos of a sum share one matrix product and one call."""
    is_batched = np.array([len(values) > _FEW and _is_of_a_sum(value) for value in values])
    batched = cast(list[Deferred], list(itertools.compress(values, is_batched)))
    others = evaluate(list(itertools.compress(values, ~is_batched)), bindings, JAX)
    groups = [_of_sums(batched, bindings)] if batched else []
    groups += [Split.of(jnp.stack([constant(each + 0j) for each in others]))] if others else []
    joined = jax.tree.map(lambda *each: jnp.concatenate(each), *groups)
    order = np.argsort(np.argsort(~is_batched, kind="stable"))
    return joined if (np.diff(order) > 0).all() else joined.map(lambda part: part[order])


def _is_of_a_sum(value: Deferred | complex) -> bool:
    """Whether it is the sine or cosine of a real sum, or the exponential of an imaginary one."""
    if not isinstance(value, Deferred) or value.op not in ("exp", "sin", "cos"):
        return False
    unit = 1j if value.op == "exp" else 1
    return all(
        (weight / unit).imag == 0 and (atom is None or not atom.is_complex)
        for atom, weight in parts(value.args[0]).items()
    )


def _of_sums(values: Sequence[Deferred], bindings: Bindings) -> Split:
    sums = [parts(value.args[0] * (-1j if value.op == "exp" else 1)) for value in values]
    atoms = list(dict.fromkeys(atom for each in sums for atom in each))
    weights = np.array([[each.get(atom, 0).real for each in sums] for atom in atoms])
    inputs = evaluate([1.0 if atom is None else atom for atom in atoms], bindings, JAX)
    turned = phase(dot(jnp.stack(list(map(constant, inputs))), constant(weights)))
    names = np.array([value.op for value in values])
    real: Array = jnp.where(names == "sin", turned.imag, turned.real)
    return Split(real, jnp.where(names == "exp", turned.imag, 0))
