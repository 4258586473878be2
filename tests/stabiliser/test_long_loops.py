"""What a loop writes many times is evaluated as one array, with the same values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qenvs.definition.claims import holds
from qenvs.engines.guards import guarded
from qenvs.expressions import entries
from qenvs.expressions.deferred import TIME, symbol
from qenvs.language import control
from qenvs.numerics.backend import numbers

NAMES = [f"u{k}" for k in range(12)]


def test_a_nested_parity_is_traced_once_for_each_level():
    def parity(k):
        total = control(NAMES[k])
        for other in range(1, 8):
            bit = control(NAMES[(k + other) % 12])
            total = (total + bit - 2 * total * bit) ** 2
        return total

    def parities(bits):
        stacked = entries.stack([parity(k) for k in range(12)])
        return numbers([stacked], entries.row_binding("control", NAMES, bits))[0]

    bits = np.random.default_rng(0).integers(2, size=12)
    np.testing.assert_array_equal(
        parities(jnp.array(1.0 * bits)), sum(np.roll(bits, -k) for k in range(8)) % 2
    )
    assert len(jax.make_jaxpr(parities)(1.0 * bits).eqns) < 500


def test_a_symbol_that_is_bound_to_many_values():
    stacked = entries.stack([(symbol(TIME) + k) ** 2 for k in range(12)])
    (found,) = numbers([stacked], {TIME: jnp.arange(12.0) / 2})
    np.testing.assert_allclose(found, np.add.outer(np.arange(12) / 2, np.arange(12)) ** 2)


def test_each_of_many_claims_is_guarded():
    claims = [holds(control(name) < 1, "Too large.") for name in NAMES]
    check = jax.jit(lambda u: guarded(u, claims, entries.row_binding("control", NAMES, u)))
    np.testing.assert_array_equal(check(jnp.zeros(12)), 0)
    with pytest.raises(Exception, match="Too large"):
        check(jnp.zeros(12).at[7].set(2)).block_until_ready()
