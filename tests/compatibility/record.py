"""Makes `stored/` from the specs in it. Only commit bf3a4a2 may run this, with OLD a copy of it:

    PYTHONPATH=OLD:OLD/generator:OLD/schema python tests/compatibility/record.py

The tests import the functions that read values, so that both commits are asked the same.
"""

import ast
import gzip
import importlib
import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import qenvs

STORED = Path(__file__).parent / "stored"
PROJECT = STORED / "project"
PULSE = PROJECT / "specs/tasks/lab/Flip-v0.pulse.json"
MADE = {
    "Charge": ("stored_lab:lab/Charge-v0", {}),
    "Charge with arguments": (
        "stored_lab:lab/Charge-v0",
        {"axis": "x", "coupled": False, "tilt": 0.2, "gamma": 0, "noise": False, "shots": None},
    ),
    "Flip": ("stored_lab:lab/Flip-v0", {}),
}
DOCUMENTED = (
    "cutoffs distributions envs gym keys models observables optimize plotting pulses registration "
    "robust testing trajectories wrappers"
)


def numbers(tree):
    """The leaves of `tree` by path, as JSON."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): np.asarray(x, float).tolist() for path, x in leaves}


def steps(env, state=None):
    """What two steps report, from a seeded reset or from `state`."""
    seen = []
    if state is None:
        state, outcome = env.reset(jax.random.PRNGKey(7))
        seen.append([outcome.observation, outcome.info])
    step = jax.jit(lambda state, action: env.step(state, action))
    for share in (0.4, -0.7):
        state, outcome = step(state, share * env.action_high)
        seen.append([outcome.observation, outcome.reward, outcome.done, outcome.info])
    return numbers(seen)


def go_on(stored):
    """The values that follow from an environment, one with its state, or an adapter."""
    if isinstance(stored, tuple):
        return steps(*stored)
    if isinstance(stored, qenvs.Environment):
        return steps(stored)
    action = np.full(stored.action_space.shape, 0.5)
    return numbers([stored.step(action), stored.step(action), stored.reset(), stored.step(action)])


def to_pickle():
    from qenvs.distributions import Normal, Uniform
    from qenvs.envs import BatteryCharging, GateControl, StateTransfer
    from qenvs.models import HamiltonianModel, Transmon, TwoLevel
    from qenvs.wrappers import (
        ControlErrors,
        GymnasiumEnv,
        GymnasiumVectorEnv,
        ObservationModel,
        ParameterRandomization,
    )

    x, z, up = np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1]), np.array([[0.0], [1]])
    own = HamiltonianModel(
        0.3 * z,
        [x / 2],
        observables={"z": z},
        battery_hamiltonian=up @ up.T,
        parameters={"shift": (0.1, z, "", (-1, 1), 0.1)},
    )
    drifting = ParameterRandomization(StateTransfer(own, up), {"shift": Uniform(0.1)}, oracle=True)
    noisy = ControlErrors(drifting, amplitude_scale=Normal(0.05), step_noise=Normal(0.01))
    charge = qenvs.make("stored_lab:lab/Charge-v0")
    counted = qenvs.make("qubit/StateTransfer-v0", horizon=3, observation="expectations", shots=50)
    single, vector = GymnasiumEnv(counted, seed=3), GymnasiumVectorEnv(counted, 2, seed=3)
    for adapter in (single, vector):
        adapter.reset()
        adapter.step(np.full(adapter.action_space.shape, 0.3))
    return {
        "generated-with-state": (
            charge,
            charge.step(charge.reset(jax.random.PRNGKey(1))[0], np.array([0.8]))[0],
        ),
        "own-state-wrapped": ObservationModel(
            noisy, observation="expectations", shots=100, reward_shots=100, readout_error=0.02
        ),
        "own-gate": GateControl(own, x, dt=0.5, action_bound=1.0),
        "own-battery": BatteryCharging(own, reward="ergotropy"),
        "builtin-state": StateTransfer(TwoLevel(), up),
        "builtin-gate": GateControl(Transmon(), x, subspace=[0, 1]),
        "builtin-battery": BatteryCharging(TwoLevel(gamma1=0.1)),
        "gymnasium-single": single,
        "gymnasium-vector": vector,
    }


def defined_names():
    """By module, the names without an underscore that its source binds, or that it exports."""
    root, found = Path(qenvs.__file__).parent, {}
    for file in sorted(root.rglob("*.py")):
        parts = [p for p in file.relative_to(root.parent).with_suffix("").parts if p != "__init__"]
        if any(part.startswith("_") for part in parts):
            continue
        names = set(getattr(importlib.import_module(".".join(parts)), "__all__", ()))
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.add(node.name)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for target in getattr(node, "targets", None) or [node.target]:
                    names |= {n.id for n in ast.walk(target) if isinstance(n, ast.Name)}
        found[".".join(parts)] = sorted(name for name in names if not name.startswith("_"))
    compiler = importlib.import_module("qenvs_gen")
    return found | {"qenvs_gen": compiler.__all__, "qenvs_gen.cli": ["main"]}


def parameters(function):
    """Each parameter as "name KIND default", where a default that is no literal is "..."."""
    listed = []
    for one in inspect.signature(function).parameters.values():
        is_literal = isinstance(one.default, int | float | str | None) or one.default == ()
        default = "required" if one.default is one.empty else "..."
        listed.append(f"{one.name} {one.kind.name} {repr(one.default) if is_literal else default}")
    return listed


def signatures(names):
    """Those of the documented functions and classes, and of the methods that the docs name."""
    docs = Path(qenvs.__file__).parents[1] / "docs"
    text = "".join(page.read_text("utf-8") for page in docs.glob("*.md"))
    found = {}
    for module in ["qenvs_gen", *(f"qenvs.{name}" for name in DOCUMENTED.split())]:
        for name in names[module]:
            value = getattr(importlib.import_module(module), name)
            if name not in text:
                continue
            if inspect.isfunction(value):
                found[f"{module}:{name}"] = parameters(value)
            elif inspect.isclass(value):
                for member in ["__init__", *vars(value)]:
                    is_named = member == "__init__" or f"{member}(" in text and member[0] != "_"
                    if is_named and inspect.isfunction(inspect.unwrap(getattr(value, member))):
                        found[f"{module}:{name}.{member}"] = parameters(getattr(value, member))
    return found


def write(name, table):
    rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    (STORED / name).write_text(f"{{\n{rows}\n}}\n", "utf-8")


def main():
    from qenvs.pulses import Pulse

    assert (Path(qenvs.__file__).parent / "factory.py").exists(), "This is not bf3a4a2."
    jax.config.update("jax_enable_x64", True)
    sys.dont_write_bytecode = True
    Pulse.from_actions([[0.6], [1.7], [0.8]], 1.0, channels=["u"], author="me").to_json(PULSE)
    for command in ("lock", "build"):
        subprocess.run([sys.executable, "-m", "qenvs_gen", command], cwd=PROJECT, check=True)
    names = defined_names()
    write("signatures.json", signatures(names))
    sys.path.insert(0, str(PROJECT))
    values = {name: steps(qenvs.make(task, **given)) for name, (task, given) in MADE.items()}
    for name, stored in to_pickle().items():
        (STORED / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
        values[name] = go_on(stored)
    write("values.json", values)


if __name__ == "__main__":
    main()
