"""Two processes train one policy, and it learns as one process does."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import json, sys
import jax
jax.config.update("jax_disable_most_optimizations", True)
algorithm, port, process = sys.argv[1:]
if port:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
import qenvs

env = qenvs.make("qubit/StateTransfer-v0", horizon=3, dt=0.7)
budget = {"steps": 30_000} if algorithm == "ppo" else {"seconds": 1}
trained = qenvs.agents.train(env, algorithm, **budget)
print(json.dumps({
    "devices": jax.device_count(),
    "steps": trained.steps,
    "curve": [point.mean_return for point in trained.curve],
    "weights": trained.policy.network.head.bias.tolist(),
}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "gradient"])
def test_two_processes_train_one_policy(algorithm):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    given = [(port, "0"), (port, "1"), ("", "0")]
    commands = [[sys.executable, "-c", PROGRAM, algorithm, *each] for each in given]
    running = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in commands]
    try:
        first, second, alone = (
            json.loads(each.communicate(timeout=400)[0].splitlines()[-1]) for each in running
        )
    finally:
        for process in running:
            process.kill()
    assert first == second and (first["devices"], alone["devices"]) == (2, 1)
    assert first["curve"][0] < 0.5 and min(max(first["curve"]), max(alone["curve"])) > 0.95
    if algorithm == "ppo":  # it plays the same episodes, so only rounding differs
        np.testing.assert_allclose(first["curve"], alone["curve"], atol=1e-3)
