"""Time and memory for large systems, batches and horizons, in float64; each in its own process.

python benchmarks/scale.py [CASE...]
"""

import multiprocessing
import resource
import sys
import time
from typing import Any

from workloads import GATE, median_seconds

DICKE = "battery/Dicke-v1"
BAYES = "sensing/Bayes-v0"
LONG = {"horizon": 10_000}
# name: (task, arguments, episodes, whether the return is differentiated)
CASES: dict[str, tuple[str, dict[str, Any], int, bool]] = {
    "dicke-200": (DICKE, {"n_cells": 200}, 1, False),
    "dicke-24-open": (DICKE, {"n_cells": 24, "kappa": 0.1}, 1, False),
    "dicke-local-6": ("battery/DickeLocal-v2", {"n_cells": 6}, 1, False),
    "ring-12": ("spin/BangBang-v0", {"n_spins": 12}, 1, False),
    "dicke4": (DICKE, {"n_cells": 4}, 512, False),
    "dicke4-batch-x10": (DICKE, {"n_cells": 4}, 5_120, False),
    "dicke4-horizon-x10": (DICKE, {"n_cells": 4, "horizon": 200}, 512, False),
    # Three levels a transmon, as in the comparison with qenvs 0.3.2.
    "crgate": ("transmon/CRGate-v0", {}, 64, False),
    "crgate-batch-x10": ("transmon/CRGate-v0", {}, 640, False),
    "crgate-horizon-x10": ("transmon/CRGate-v0", {"horizon": 640}, 64, False),
    # The posterior is a variable with this many entries.
    "bayes-1000": (BAYES, {"points": 1_000}, 8, False),
    "bayes-100000": (BAYES, {"points": 100_000}, 8, False),
    "bayes-999998": (BAYES, {"points": 999_998}, 8, False),
    "xgate-gradient-10000": (GATE, LONG, 1, True),
    "crgate-gradient-10000": ("transmon/CRGate-v0", LONG, 1, True),
    "dicke-200-gradient-10000": (DICKE, {"n_cells": 200, **LONG}, 1, True),
}


def report(name: str) -> None:
    import jax
    import numpy as np

    import qenvs

    jax.config.update("jax_enable_x64", True)
    task_id, arguments, episodes, is_gradient = CASES[name]
    mode = "record" if task_id == BAYES else "expectations"
    started = time.perf_counter()
    env = qenvs.make(task_id, observation=mode, **arguments)

    def episode(actions: Any) -> Any:
        def step(state: Any, action: Any) -> Any:
            state, outcome = env.step(state, action)
            return state, (outcome.observation, outcome.reward)

        return jax.lax.scan(step, env.reset(jax.random.key(0))[0], actions)[1]

    shape = (episodes, env.horizon, env.action_dim)
    pulses = jax.numpy.asarray(
        np.random.default_rng(0).uniform(env.action_low, env.action_high, shape)
    )
    function = jax.grad(lambda actions: episode(actions)[1].sum()) if is_gradient else episode
    program = jax.jit(jax.vmap(function)).lower(pulses).compile()
    jax.block_until_ready(program(pulses))
    first = time.perf_counter() - started
    again = median_seconds(lambda: jax.block_until_ready(program(pulses)))
    memory = program.memory_analysis()
    arrays = memory.temp_size_in_bytes + memory.output_size_in_bytes + memory.argument_size_in_bytes
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"| {name} | {first:.1f} | {1e3 * again:,.1f} | {arrays / 1e6:.1f} | {peak:.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Case | First call, s | Again, ms | Arrays, MB | Process, MB |")
    print("|---|---:|---:|---:|---:|", flush=True)
    for case in sys.argv[1:] or CASES:
        process = multiprocessing.get_context("spawn").Process(target=report, args=(case,))
        process.start()
        process.join()
