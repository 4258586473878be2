"""Wrote the stored policy of format 1. Once a release reads that format, never run it again."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from qenvs.agents.actions import Actions
from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from tests.compatibility.record import STORED

POLICY, ANSWERS = STORED / "format-1.policy.npz", STORED / "format-1.policy.json"


def actions_for(policy, observations):
    memory, actions = policy.start(), []
    for observation in observations:
        memory, action = eqx.filter_jit(policy)(memory, np.array(observation), None)
        actions.append(action.tolist())
    return actions


if __name__ == "__main__":
    rng, actions = (
        np.random.default_rng(0),
        Actions((-1.0, 0.0), (3.0, 5.0), (None, (0.0, 2.0, 5.0)), modes=2),
    )
    blank = Network(3, actions.outputs + 1, jax.random.key(0))
    # Three values, so that the file is small.
    network = jax.tree.map(lambda a: jnp.asarray(rng.integers(-1, 2, a.shape) / 4, a.dtype), blank)
    scales = jnp.array([[0.1, -0.2, 0.5], [0.5, 2.0, 0.3]], jnp.float32)
    about = (("x", "y", "t/T"), "lab/Mixed-v0", '{"horizon": 6}', "ppo")
    policy = TrainedPolicy(network, *scales, actions, *about)
    policy.save(POLICY)
    seen = [[*rng.normal(size=2).round(2).tolist(), k / 8] for k in range(6)]
    answers = {"observations": seen, "actions": actions_for(policy, seen)}
    ANSWERS.write_text(json.dumps(answers) + "\n", "utf-8")
