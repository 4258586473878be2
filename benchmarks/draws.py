"""What draws and drifts cost beside the same task with constants, in float64.

python benchmarks/draws.py [ROW...]
"""

import copy
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import yaml
from loading import Spec, loaded

import qenvs

SPECS = Path(__file__).parent.parent / "specs"
GATE, EPISODES, LONG_EPISODES, HORIZONS = "transmon/XGate-v0", 1024, 16, (1_000, 10_000)
DRIFTS = {
    "ornstein-uhlenbeck": {"normal": 0.002, "correlation_time": 20},
    "telegraph": {"telegraph": 0.002, "rate": 0.05},
    "spectrum": {"spectrum": "4e-7 / f", "band": [1e-5, 0.25]},
}
LADDER = {
    "model": {
        "systems": {"c": {"levels": 32}},
        "controls": ["u"],
        "hamiltonian": "delta * c.n + 0.01 * c.n * (c.n - 1) + u * (c.a + c.adag)",
        "initial_state": "ket(0)",
        "random": {"delta": {"normal": 0.02}},
    },
    "target": {"state": "ket(1)"},
    "horizon": 20,
    "dt": 0.2,
    "actions": {"u": {"values": [-1, 0, 1]}},
    "reward": "fidelity",
}


def read(task_id: str) -> Spec:
    """With its model written in, and without what refers to its reference."""
    spec = yaml.safe_load((SPECS / "tasks" / f"{task_id}.yaml").read_text())
    if isinstance(spec["model"], str):
        model = yaml.safe_load((SPECS / "models" / f"{spec['model']}.yaml").read_text())
        spec["model"] = {k: v for k, v in model.items() if k not in ("spec", "name", "description")}
    return {k: v for k, v in spec.items() if k not in ("checks", "reference_policy")}


def with_constants(spec: Spec, **values: Any) -> Spec:
    spec = copy.deepcopy(spec)
    for part in (spec, spec["model"]):
        if drawn := part.pop("random", None):
            part["let"] = {name: values[name] for name in drawn} | part.get("let", {})
    return spec


def drawn_gate(hamiltonian: str, draw: Spec, value: Any) -> tuple[Spec, Spec]:
    """`hamiltonian` is written in the draw `e`, and in the transmon's own, `{}`."""
    spec = read(GATE)
    model = spec["model"]
    model |= {
        "hamiltonian": hamiltonian.format(model["hamiltonian"].strip()),
        "random": {"e": draw},
    }
    return spec, with_constants(spec, e=value)


def turned_gate(axis: str) -> tuple[Spec, Spec]:
    turn = f"expm(1j * ({axis}))"
    drive = "(omega_i * (q.a + q.adag) + omega_q * 1j * (q.adag - q.a)) / 2"
    hamiltonian = f"alpha/2 * q.n * (q.n - 1) + {turn} * {drive} * dag({turn})"
    return drawn_gate(hamiltonian, {"normal": 0.05}, 0.03)


def drifting_gate(drift: Spec) -> tuple[Spec, Spec]:
    return read(GATE) | {"noise": {"parameters": {"detuning_ghz": drift}}}, read(GATE)


def draft(task_id: str, **values: Any) -> tuple[Spec, Spec]:
    return read(task_id), with_constants(read(task_id), **values)


PAIRS: dict[str, Callable[[], tuple[Spec, Spec]]] = {
    "xgate-detuning": lambda: drawn_gate("{} + 2*pi * e * q.n", {"normal": 0.002}, 0.001),
    **{f"xgate-{name}": functools.partial(drifting_gate, each) for name, each in DRIFTS.items()},
    "xgate-expm-phase": lambda: turned_gate("e * q.n"),
    "xgate-expm-axis": lambda: turned_gate("e * (q.a + q.adag)"),
    "xgate-expm-sum": lambda: turned_gate("e * (q.a + q.adag) + 0.1 * q.n"),
    "any-state": lambda: draft(
        "qubit/AnyState-v0",
        start="0.6 * ket(0) + 0.8j * ket(1)",
        goal="0.8 * ket(0) + 0.6 * ket(1)",
    ),
    "compile": lambda: draft("circuit/Compile-v0", goal="gates.H * gates.T"),
    "ramsey": lambda: draft("sensing/Ramsey-v0", omega=2.5),
    "ladder-32": lambda: (LADDER, with_constants(LADDER, delta=0.01)),
}


class Program:
    """A jitted `vmap` over episodes, each with its own key and random pulse."""

    def __init__(self, task_id: str, kind: str, episodes: int, **arguments: Any) -> None:
        self.env = env = qenvs.make(task_id, **arguments)

        def rollout(pulse: Any, key: Any) -> Any:
            return env.rollout(pulse, key)[1].sum()

        def unroll(pulse: Any, key: Any) -> Any:
            return qenvs.unroll(env, pulse, key).observations

        function = {"rollout": rollout, "unroll": unroll, "gradient": jax.grad(rollout)}[kind]
        shape = (episodes, env.horizon, env.action_dim)
        pulses = np.random.default_rng(0).uniform(env.action_low, env.action_high, shape)
        self.inputs = jax.numpy.asarray(pulses), jax.random.split(jax.random.key(0), episodes)
        self.compiled = jax.jit(jax.vmap(function)).lower(*self.inputs).compile()

    def seconds(self) -> float:
        started = time.perf_counter()
        jax.block_until_ready(self.compiled(*self.inputs))
        return time.perf_counter() - started

    @property
    def megabytes(self) -> float:
        memory = self.compiled.memory_analysis()
        return (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6


program = functools.cache(Program)


def best_in_turn(programs: list[Program], rounds: int) -> np.ndarray:
    return np.min([[each.seconds() for each in programs] for _ in range(rounds)], axis=0)


def ratio_row(name: str) -> str:
    programs = [program(loaded(spec), "rollout", EPISODES) for spec in PAIRS[name]()]
    drawn, fixed = best_in_turn(programs, 15)
    method = programs[0].env.episode.engine.describe()["propagator"]
    return f"| {name} | {1e3 * fixed:.2f} | {1e3 * drawn:.2f} | {drawn / fixed:.1f}× | {method} |"


def horizon_row(name: str) -> str:
    drift, _, kind = name.rpartition("-")
    task_id = loaded(drifting_gate(DRIFTS[drift])[0])
    programs = [Program(task_id, kind, LONG_EPISODES, horizon=steps) for steps in HORIZONS]
    short, long = best_in_turn(programs, 3)
    small, large = (each.megabytes for each in programs)
    times = f"{1e3 * short:,.0f} | {1e3 * long:,.0f} | {long / short:.1f}×"
    return f"| {name} | {times} | {small:.2f} | {large:.2f} |"


def print_table(heading: str, row: Callable[[str], str], names: list[str]) -> None:
    if names := [name for name in names if name in (sys.argv[1:] or names)]:
        print(heading, flush=True)
        for name in names:
            print(row(name), flush=True)
        print()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_table(
        "| Task | Constants, ms | Drawn, ms | Ratio | Method |\n|---|---:|---:|---:|---|",
        ratio_row,
        list(PAIRS),
    )
    print_table(
        "| Case | 1,000 steps, ms | 10,000, ms | Ratio | 1,000 steps, MB | 10,000, MB |\n"
        "|---|---:|---:|---:|---:|---:|",
        horizon_row,
        [f"{drift}-{kind}" for drift in DRIFTS for kind in ("rollout", "unroll", "gradient")],
    )
