"""Evaluating many deferred numbers as one array, so that a program does not grow with them."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.expressions.deferred import Deferred, parts
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import constant, dot
from qenvs.numerics.split_complex import Split, phase

_Form = tuple[str, dict[Deferred | None, complex]]  # a function, and the terms of its angle
_FEW = 4  # numbers, which are quicker to compile one by one


def stacked(values: Sequence[Deferred | complex], bindings: Bindings) -> Split:
    """Those that are exp, sin or cos of a sum share one matrix product and one call."""
    forms = [_of_a_sum(value) if len(values) > _FEW else None for value in values]
    is_batched, batched = np.array([form is not None for form in forms]), list(filter(None, forms))
    others = evaluate(list(itertools.compress(values, ~is_batched)), bindings, JAX)
    groups = [_of_sums(batched, bindings)] if batched else []
    groups += [Split.of(jnp.stack([constant(each + 0j) for each in others]))] if others else []
    joined = jax.tree.map(lambda *each: jnp.concatenate(each), *groups)
    order = np.argsort(np.argsort(~is_batched, kind="stable"))
    return joined if (np.diff(order) > 0).all() else joined.map(lambda part: part[order])


def _of_a_sum(value: Deferred | complex) -> _Form | None:
    """If it is the sine or cosine of a real sum, or the exponential of an imaginary one."""
    if not isinstance(value, Deferred):
        return ("cos", {None: 0.0}) if value == 1 else None
    if value.op not in ("exp", "sin", "cos"):
        return None
    terms = parts(value.args[0] * (-1j if value.op == "exp" else 1))
    is_real = all(
        w.imag == 0 and (atom is None or not atom.is_complex) for atom, w in terms.items()
    )
    return (value.op, terms) if is_real else None


def _of_sums(forms: Sequence[_Form], bindings: Bindings) -> Split:
    names, sums = np.array([name for name, _ in forms]), [terms for _, terms in forms]
    atoms = list(dict.fromkeys(atom for each in sums for atom in each))
    weights = np.array([[each.get(atom, 0).real for each in sums] for atom in atoms])
    inputs = evaluate([1.0 if atom is None else atom for atom in atoms], bindings, JAX)
    # A number that is not finite, as in a gate that is skipped, spoils only the sums that hold it.
    known = jnp.stack(list(map(constant, inputs)))
    is_spoilt = dot(constant(~jnp.isfinite(known)), constant(weights != 0)) > 0
    angles = dot(jnp.where(jnp.isfinite(known), known, 0), constant(weights))
    turned = phase(jnp.where(is_spoilt, jnp.nan, angles))
    real: Array = jnp.where(names == "sin", turned.imag, turned.real)
    return Split(real, jnp.where(names == "exp", turned.imag, 0))
