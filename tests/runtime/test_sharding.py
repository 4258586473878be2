"""`evaluate` on several devices and hosts gives the values of one device."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import json, sys
import jax
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_num_cpu_devices", 2)
port, process = map(int, sys.argv[1:])
jax.distributed.initialize(
    f"127.0.0.1:{port}", 2, process, coordinator_bind_address=f"127.0.0.1:{port}"
)
import qenvs
from qenvs.distributions import Normal
from qenvs.wrappers import ControlErrors

env = ControlErrors(qenvs.make("qubit/StateTransfer-v0", horizon=3), Normal(0.1))
gain = jax.numpy.array([1.5])

def policy(observation, key):
    return gain * observation[0] + 0.1 * jax.random.normal(key)

def values(devices):
    key = jax.random.key(1)
    found = qenvs.robust.evaluate(env, policy, key, 301, batch_size=50, devices=devices)
    return [*found.values, *found.returns, *found.mean_interval]

alone = values(jax.local_devices()[: process + 1])
print(json.dumps({"devices": jax.device_count(), "alone": alone, "together": values(None)}))
"""


@pytest.mark.slow
def test_two_processes_with_two_devices_each():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    commands = [[sys.executable, "-c", PROGRAM, port, process] for process in "01"]
    running = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in commands]
    try:
        first, second = (
            json.loads(p.communicate(timeout=300)[0].splitlines()[-1]) for p in running
        )
    finally:
        for process in running:
            process.kill()
    one_device = first["alone"]
    assert first["devices"] == 4 and len(set(one_device)) > 300
    for shared in (second["alone"], first["together"], second["together"]):
        np.testing.assert_allclose(shared, one_device, rtol=0, atol=1e-14)
