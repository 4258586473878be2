import jax
import pytest

import qenvs

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Most tests spend their time compiling. Those of accuracy ask for the code that users get.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def optimised():
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture(autouse=True, scope="module")
def _leave_nothing_behind():
    known = set(qenvs.registry)
    yield
    for task_id in qenvs.registry.keys() - known:
        del qenvs.registry[task_id]
    jax.clear_caches()
