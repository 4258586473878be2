"""Times one workload in float64, and prints JSON. It runs under qenvs-gen and the peer alike.

python benchmarks/workloads.py NAME
"""

import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Workload(NamedTuple):
    task: str
    arguments: dict[str, Any]
    episodes: int
    kind: str  # "rollout", "noisy", "gradient", "evaluate" or "gym"
    goal: int  # the ratio to reach


QUBIT, GATE, DICKE = "qubit/StateTransfer-v0", "transmon/XGate-v0", "battery/Dicke-v0"
SHOTS = {"observation": "expectations", "shots": 1000}
THROUGHPUT = {
    "qubit": Workload(QUBIT, {}, 1024, "rollout", 20),
    "qubit-open": Workload(QUBIT, {"gamma1": 0.1, "gamma_phi": 0.05}, 1024, "rollout", 120),
    "qubit-shots": Workload(QUBIT, {**SHOTS, "observables": ("p1",)}, 1024, "rollout", 50),
    "lambda-open": Workload("transfer/LambdaSTIRAP-v0", {"gamma": 0.5}, 256, "rollout", 60),
    "xgate": Workload(GATE, {}, 1024, "rollout", 50),
    "xgate-open": Workload(GATE, {"t1_us": 50.0, "t2_us": 40.0}, 256, "rollout", 40),
    "xgate-noisy": Workload(GATE, {}, 1024, "noisy", 45),
    "xgate-gradient": Workload(GATE, {}, 256, "gradient", 35),
    "crgate": Workload("transmon/CRGate-v0", {}, 64, "rollout", 12),
    "dicke4": Workload(DICKE, {"n_cells": 4}, 512, "rollout", 200),
    "dicke4-shots": Workload(DICKE, {"n_cells": 4, **SHOTS}, 512, "rollout", 150),
    "dicke4-open": Workload(DICKE, {"n_cells": 4, "kappa": 0.1}, 64, "rollout", 90),
    "dicke4-gradient": Workload(DICKE, {"n_cells": 4}, 64, "gradient", 300),
    "dicke16": Workload(DICKE, {"n_cells": 16}, 16, "rollout", 1800),
    "dicke-local": Workload("battery/DickeLocal", {}, 2, "rollout", 5000),
}
WORKLOADS = THROUGHPUT | {
    "evaluate": Workload(GATE, {}, 1024, "evaluate", 20),
    "gym-qubit": Workload(QUBIT, {}, 1, "gym", 2),
    "gym-qubit-64": Workload(QUBIT, {}, 64, "gym", 2),
    "gym-dicke": Workload(DICKE, {}, 1, "gym", 2),
    "gym-dicke-64": Workload(DICKE, {}, 64, "gym", 2),
}


def measure(workload: Workload) -> dict[str, Any]:
    import jax

    jax.config.update("jax_enable_x64", True)
    import numpy as np

    import qenvs

    started = time.perf_counter()
    task_id = next(i for i in sorted(qenvs.registry) if i.startswith(workload.task))
    is_ours = importlib.util.find_spec("qenvs_gen") is not None
    sampler = {"sampler": "fast"} if is_ours and "shots" in workload.arguments else {}
    env = qenvs.make(task_id, **workload.arguments, **sampler)
    env = _noisy(env) if workload.kind in ("noisy", "evaluate") else env
    shape = (workload.episodes, env.horizon, env.action_dim)
    actions = np.random.default_rng(0).uniform(-1, 1, shape) * env.action_bound
    run = {"evaluate": _evaluation, "gym": _gym_episodes}.get(workload.kind, _episodes)(
        env, actions, workload.kind == "gradient"
    )
    rewards = run()
    first, seconds = time.perf_counter() - started, median_seconds(run)
    writes = workload.kind in ("rollout", "noisy")
    return {
        "rate": workload.episodes * env.horizon / seconds,
        "first": first,
        "return": float(rewards.sum()) / workload.episodes,
        "over_floor": seconds / median_seconds(_writing(env, actions)) if writes else None,
    }


def median_seconds(run: Callable[[], Any]) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _noisy(env: Any) -> Any:
    from qenvs.distributions import Normal
    from qenvs.wrappers import ControlErrors, ParameterRandomization

    env = ParameterRandomization(env, {"detuning_ghz": Normal(0.002)})
    return ControlErrors(env, amplitude_scale=Normal(0.02), step_noise=Normal(0.01))


def _episodes(env: Any, actions: Any, is_gradient: bool) -> Callable[[], Any]:
    """Each action depends, with weight 0, on the observation before it, as a policy's would."""
    import jax

    def episode(actions: Any, key: Any, weight: Any) -> Any:
        def step(carry: Any, action: Any) -> Any:
            state, outcome = env.step(carry[0], action + weight * carry[1])
            return (state, outcome.observation[0]), (outcome.observation, outcome.reward)

        state, first = env.reset(key)
        return jax.lax.scan(step, (state, first.observation[0]), actions)[1]

    def gradient(actions: Any, key: Any, _: Any) -> Any:
        return jax.value_and_grad(lambda a: env.rollout(a, key)[1].sum())(actions)[::-1]

    program = jax.jit(jax.vmap(gradient if is_gradient else episode, (0, 0, None)))
    inputs = jax.numpy.asarray(actions), jax.random.split(jax.random.key(0), len(actions)), 0.0
    return lambda: jax.block_until_ready(program(*inputs))[1]


def _writing(env: Any, actions: Any) -> Callable[[], Any]:
    """The floor: the same loop, in which a step only fills its observation."""
    import jax

    entries = jax.numpy.arange(env.observation_dim, dtype=float)

    def step(seen: Any, action: Any) -> Any:
        return seen + action[0], (entries + seen, seen)

    program = jax.jit(jax.vmap(lambda pulse: jax.lax.scan(step, 0.0, pulse)[1]))
    pulses = jax.numpy.asarray(actions)
    return lambda: jax.block_until_ready(program(pulses))


def _evaluation(env: Any, actions: Any, _: bool) -> Callable[[], Any]:
    import jax

    from qenvs.robust import evaluate

    pulse = jax.numpy.asarray(actions[0])
    return lambda: evaluate(env, pulse, jax.random.key(0), len(actions)).returns


def _gym_episodes(env: Any, actions: Any, _: bool) -> Callable[[], Any]:
    import numpy as np

    from qenvs.wrappers import GymnasiumEnv, GymnasiumVectorEnv

    is_single = len(actions) == 1
    adapter = (
        GymnasiumEnv(env, seed=0) if is_single else GymnasiumVectorEnv(env, len(actions), seed=0)
    )
    steps = (actions[0] if is_single else actions.swapaxes(0, 1)).astype(np.float32)

    def play() -> Any:
        adapter.reset()
        return np.array([adapter.step(action)[1] for action in steps])

    return play


if __name__ == "__main__":
    print(json.dumps(measure(WORKLOADS[sys.argv[1]])))
