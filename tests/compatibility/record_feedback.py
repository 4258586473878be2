"""Makes `stored/feedback/`. Only commit 5b824e8 may run this, with OLD a copy of it:

PYTHONPATH=OLD:OLD/generator:OLD/schema python tests/compatibility/record_feedback.py
"""

import gzip
import json
import pickle
from pathlib import Path

import jax
import numpy as np
from record import go_on

import qenvs
from qenvs.distributions import Normal, OrnsteinUhlenbeck
from qenvs.wrappers import ControlErrors, GymnasiumEnv, GymnasiumVectorEnv, ParameterRandomization

FOLDER = Path(__file__).parent / "stored/feedback"
MADE = {
    "measured": ("feedback/Reset-v0", {}),
    "code": ("feedback/BitFlipCode-v0", {"history": 2}),
    "drawn": ("sensing/Ramsey-v0", {}),
    "drawn-start": ("qubit/AnyState-v0", {"observation": "expectations", "shots": 20}),
}


def to_pickle():
    envs = {name: qenvs.make(task_id, **arguments) for name, (task_id, arguments) in MADE.items()}
    drift = {"detuning_ghz": OrnsteinUhlenbeck(0.01, 5.0)}
    drifting = ParameterRandomization(qenvs.make("transmon/XGate-v0"), drift)
    envs["drifting"] = ControlErrors(drifting, step_noise=Normal(0.01))
    for name, env in envs.items():
        state, _ = env.reset(jax.random.PRNGKey(1))
        yield name, (env, env.step(state, 0.3 * env.action_high)[0])
    env = qenvs.make("sensing/Ramsey-v0")
    for name, adapter in [("single", GymnasiumEnv(env)), ("vector", GymnasiumVectorEnv(env, 2))]:
        adapter.reset(seed=3)
        adapter.step(np.full(adapter.action_space.shape, 0.3))
        yield f"gymnasium-{name}", adapter


if __name__ == "__main__":
    assert (Path(qenvs.__file__).parent / "algebra").exists(), "This is not 5b824e8."
    jax.config.update("jax_enable_x64", True)
    FOLDER.mkdir(exist_ok=True)
    values = {}
    for name, stored in to_pickle():
        (FOLDER / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
        values[f"feedback/{name}"] = go_on(stored)
    (FOLDER / "values.json").write_text(json.dumps(values) + "\n", "utf-8")
