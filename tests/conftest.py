import gc
import os

import jax
import pytest
from threadpoolctl import threadpool_limits

import qenvs

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Most tests spend their time compiling. Those of accuracy ask for the code that users get.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(50_000, 20, 100)  # tracing makes millions of short-lived objects

if jax.__version_info__ < (0, 11):
    # This XLA has older emitters, which compile twice as fast; JAX has no setting for them.
    from jax._src import compiler

    def _quicker_options(*arguments, usual=compiler.get_compile_options, **keywords):
        options = usual(*arguments, **keywords)
        if jax.config.read("jax_disable_most_optimizations"):
            older = ("xla_cpu_use_fusion_emitters", False)
            unsplit = ("xla_cpu_parallel_codegen_split_count", 1)
            options.env_option_overrides = [*options.env_option_overrides, older, unsplit]
        return options

    compiler.get_compile_options = _quicker_options


def pytest_configure(config):
    # Each core has a worker already, and the idle threads of BLAS spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)
    # Many tests compile the same programs, and the workers can share them.
    if cache := getattr(config, "cache", None):
        # So do the commands that tests start, which must stay out of the user's own cache.
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache.mkdir("jax"))
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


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
