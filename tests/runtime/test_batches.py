"""What runs with its batch along the last axis, against NumPy, SciPy and plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from scipy.linalg import expm
from scipy.stats import binom

import qenvs
from qenvs.measurement.tabulated import _seldom
from qenvs.numerics import kernels
from qenvs.numerics.exponential import expm1_hermitian, taylor_order
from tests import oracle
from tests.language.specimens import qubit

RNG = np.random.default_rng(0)


def plain_complex(left, right):
    return kernels.to_stacked(kernels.to_complex(left) @ kernels.to_complex(right))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.grad(f, (0, 1))),
        lambda f: jax.grad(lambda *sides: jax.vmap(f)(*sides).sum(), (0, 1)),
        lambda f: jax.vmap(jax.hessian(f, (0, 1))),
        lambda f: jax.vmap(jax.vmap(jax.grad(f), (0, None)), (None, 0)),
    ],
    ids=["batch of gradients", "gradient of a batch", "hessians", "nested batches"],
)
@pytest.mark.parametrize(
    ("product", "plain", "inner"),
    [(kernels.real_product, jnp.matmul, 3), (kernels.complex_product, plain_complex, 6)],
    ids=["real", "complex"],
)
def test_a_small_product_has_the_derivatives_of_a_plain_one(transform, product, plain, inner):
    sides = RNG.normal(size=(8, 4, 3)), RNG.normal(size=(8, inner, 2))
    found, expected = (
        jax.tree.leaves(jax.jit(transform(lambda a, b, f=f: jnp.sin(f(a, b)).sum()))(*sides))
        for f in (product, plain)
    )
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


def test_a_small_product_varies_with_either_side_under_shard_map():
    def multiplied(own, shared):
        product = kernels.real_product(own, shared)
        assert jax.typeof(product) == jax.typeof(own @ shared)
        return product

    left, right, split = RNG.normal(size=(3, 3)), RNG.normal(size=(3, 2)), PartitionSpec("rows")
    mesh = Mesh(jax.devices()[:1], ("rows",))
    sharded = jax.shard_map(
        multiplied, mesh=mesh, in_specs=(split, PartitionSpec()), out_specs=split
    )
    np.testing.assert_allclose(jax.jit(sharded)(left, right), left @ right, atol=1e-12)


@pytest.mark.parametrize("norm", [1e-9, 0.3, 2.0])
def test_the_hermitian_exponential_matches_scipy(norm):
    h = RNG.normal(size=(4, 4)) + 1j * RNG.normal(size=(4, 4))
    h = (h + h.conj().T) * norm / np.linalg.norm(h + h.conj().T, 2)
    order = taylor_order(norm, 1e-15)
    found = jax.jit(lambda m: expm1_hermitian(m, order))((h.real + h.imag)[..., None])
    np.testing.assert_allclose(
        np.eye(4) + kernels.to_complex(found[..., 0]), expm(-1j * h), rtol=0, atol=1e-14
    )


def test_a_batch_of_gradients_matches_differences():
    env = qenvs.make("transmon/XGate-v0", horizon=2)
    pulses = RNG.uniform(-0.9, 0.9, (8, 2, 2)) * env.action_bound
    direction = 1e-5 * RNG.normal(size=(2, 2))

    def real_part(pulse):
        return env.rollout(pulse)[0].qstate.to_jax()[1, 0].real

    slopes = (jax.jit(jax.vmap(jax.grad(real_part)))(pulses) * direction[None]).sum(axis=(1, 2))
    ends = [[oracle.final_value(env, p + s * direction)[1, 0] for s in (1, -1)] for p in pulses]
    np.testing.assert_allclose(slopes, np.real(ends) @ [0.5, -0.5], rtol=0, atol=1e-12)


def test_the_platform_that_is_compiled_for_decides():
    env = qenvs.make("battery/Dicke-v1", n_cells=16, horizon=2)
    batch = jax.jit(jax.vmap(lambda pulse: env.rollout(pulse)[1])).trace(np.zeros((7, 2, 1)))
    cpu, gpu = (batch.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "cuda"))
    assert "34x1x7xf64" in cpu and "34x1x7xf64" not in gpu


@pytest.mark.parametrize("rarest", [1e-2, 1e-11])
def test_second_tries_invert_the_binomial_law_far_into_its_tail(rarest):
    uniform, n, p = np.geomspace(0.9999, rarest, 40), np.full(40, 1000.0), np.full(40, 0.0078)
    found = jax.jit(lambda *a: _seldom(*a, mean=1000 / 128))(uniform, n, p)
    np.testing.assert_array_equal(found, (binom.sf(np.c_[0:99], n, p) > uniform).sum(axis=0))


def test_a_table_without_controls_has_gradients_in_a_batch(tmp_path):
    spec = {"step": [{"gate": "expm(-1j * u * q.x)"}, {"evolve": "dt"}], "horizon": 1, "dt": 0.5}
    env = qenvs.make(qubit(tmp_path, spec, {"hamiltonian": "q.x"}))
    turns = np.linspace(-1, 1, 8)

    def fidelity(turn):
        return env.info(env.rollout(turn.reshape(1, 1))[0])["fidelity"]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(fidelity)))(turns)
    np.testing.assert_allclose(values, np.sin(turns + 0.5) ** 2, atol=1e-12)
    np.testing.assert_allclose(jax.jit(jax.vmap(fidelity))(turns), values, atol=1e-12)
    np.testing.assert_allclose(slopes, np.sin(2 * turns + 1), atol=1e-12)
