"""Optimise charging pulses on two models, replay each on both, and keep every record.

    JAX_ENABLE_X64=1 JAX_PLATFORMS=cpu python examples/auditable_control.py --out audit-output

A driven charger qubit is coupled to a battery qubit, by exchange in one model and by σx σx in the
other, which keeps the counter-rotating terms. Work is the battery's ergotropy, and a pulse scores
its largest work at the end of any step. The runs are short: they show the bookkeeping, and say
nothing about the best pulse. Needs Optax: pip install 'qenvs-gen[optax]'.
"""

import argparse
import hashlib
import json
import platform
import subprocess
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import qenvs
from qenvs.envs import BatteryCharging
from qenvs.models import HamiltonianModel, Model
from qenvs.observables import ergotropy
from qenvs.pulses import Pulse
from qenvs.support.files import write_file
from qenvs.trajectories import rollout_metrics
from qenvs.wrappers.observation import ObservationModel

STEPS, DT, BOUND, COUPLING = 12, 0.5, 1.0, 0.4  # in units of the qubits' frequency
SEEDS = (0, 1)
LEARNING_RATE, WARMUP = 0.1, 3
TOLERANCES = {"rtol": 1e-10, "atol": 1e-12}  # of the precise evaluation
SMALLEST_REFERENCE = 1e-12  # suits these energy units only

Record = dict[str, Any]


def coupled_qubits(counter_rotating: bool) -> Model:
    lower, number, one = np.array([[0.0, 1.0], [0.0, 0.0]]), np.diag([0.0, 1.0]), np.eye(2)
    flip = lower + lower.T
    exchange = np.kron(lower, lower.T) + np.kron(lower.T, lower)
    interaction = np.kron(flip, flip) if counter_rotating else exchange
    return HamiltonianModel(
        drift=np.kron(number, one) + np.kron(one, number) + COUPLING * interaction,
        controls=[np.kron(flip, one)],
        observables={"battery_excitation": np.kron(one, number)},
        dims=(2, 2),
        battery_subsystems=(1,),
        subsystem_hamiltonian=number,
    )


def work_curve(model: Model, method: Any) -> Callable[[Array], tuple[Array, Array]]:
    """actions -> the times, and the work at each."""
    metrics = {"work": lambda m, state: ergotropy(*m.battery_reduced(state))}

    def curve(actions: Array) -> tuple[Array, Array]:
        times, values = rollout_metrics(model, actions, dt=DT, metrics=metrics, method=method)
        return times, values["work"]

    return curve


def initial_actions(seed: int) -> Array:
    """A perturbed resonant drive. From a weak one the work, and so its gradient, would be 0."""
    carrier = 0.5 * np.cos(DT * (np.arange(STEPS) + 0.5))[:, None]
    noise = jax.random.uniform(jax.random.key(seed), (STEPS, 1), minval=-0.2, maxval=0.2)
    return BOUND * (noise + carrier)


def learning_rate(iteration: Any) -> Array:
    """The warmup ignores the number of iterations, so a longer run extends a shorter one."""
    return LEARNING_RATE * jnp.minimum(1.0, (iteration + 1) / WARMUP)


def optimiser(model: Model) -> Callable[[Array, int], tuple[Array, list[Record]]]:
    """(start, iterations) -> the best actions that were scored, and the trace."""
    curve, adam = work_curve(model, None), optax.adam(learning_rate)

    @jax.jit
    def update(actions: Array, state: Any) -> tuple[Array, Any, Record]:
        score, gradient = jax.value_and_grad(lambda a: curve(a)[1].max())(actions)
        change, state = adam.update(-gradient, state)
        moved = jnp.clip(actions + change, -BOUND, BOUND)
        norms = {"gradient_norm": gradient, "update_norm": moved - actions}
        return moved, state, {"score": score} | jax.tree.map(jnp.linalg.norm, norms)

    def optimise(actions: Array, iterations: int) -> tuple[Array, list[Record]]:
        state, trace = adam.init(actions), []
        for iteration in range(iterations):
            moved, state, numbers = update(actions, state)
            # The score is that of the actions before the update, so those are the ones saved.
            row = {"iteration": iteration, "learning_rate": float(learning_rate(iteration))}
            row |= {name: float(value) for name, value in numbers.items()}
            trace.append(row | {"actions": actions.tolist()})
            actions = moved
        return jnp.asarray(max(trace, key=lambda row: row["score"])["actions"]), trace

    return optimise


def replay(model: Model, candidates: dict[str, Pulse]) -> dict[str, Record]:
    """One row of the matrix: every candidate, unchanged, under the precise solver."""
    curve, row = jax.jit(work_curve(model, dq.method.Tsit5(**TOLERANCES))), {}
    for name, pulse in candidates.items():
        times, work = map(np.asarray, curve(pulse.to_actions()))
        row[name] = {
            "peak_work": work.max(),
            "first_peak_time": times[work.argmax()],
            "terminal_work": work[-1],
            "work": work.tolist(),
            "control_sha256": array_hash(pulse.to_actions()),
        }
    return row


def relative_regret(reference: float, achieved: float) -> Record:
    """Negative where the other model's pulse does better than this model's own."""
    if reference <= SMALLEST_REFERENCE:
        reason = f"The reference work, {reference:g}, is at or below {SMALLEST_REFERENCE:g}."
        return {"value": None, "reason": reason}
    return {"value": (reference - achieved) / reference, "reason": None}


def compare(models: dict[str, Model], candidates: dict[str, Pulse]) -> Record:
    matrix = {name: replay(model, candidates) for name, model in models.items()}
    winners, regret = {}, {}
    for name, row in matrix.items():
        peaks = {candidate: cell["peak_work"] for candidate, cell in row.items()}
        own = [c for c, pulse in candidates.items() if pulse.metadata["source_model"] == name]
        winners[name] = max(own, key=peaks.__getitem__)
        regret[name] = {c: relative_regret(peaks[winners[name]], peaks[c]) for c in candidates}
    return {"matrix": matrix, "winners": winners, "relative_regret": regret}


def observation_demo(model: Model) -> Record:
    """An episode whose policy reads one expectation value and t / T, and nothing else."""
    task = BatteryCharging(model, STEPS, DT, BOUND, reward="ergotropy")
    env = ObservationModel(task, observation="expectations", observables=("battery_excitation",))

    def policy(observation: Array) -> Array:
        excitation, elapsed = observation
        return (BOUND * (1 - excitation) * jnp.cos(elapsed * STEPS * DT))[None]

    state, outcome = env.reset(jax.random.key(SEEDS[0]))
    steps = []
    for _ in range(STEPS):
        action = policy(outcome.observation)
        steps.append({"observation": outcome.observation.tolist(), "action": action.tolist()})
        state, outcome = env.step(state, action)
    return {
        "policy_inputs": ["battery_excitation", "t / T"],
        "steps": steps,
        "note": "The reward is exact, and so privileged; this policy is never shown it.",
    }


def array_hash(values: Any) -> str:
    """SHA-256 of the entries as little-endian complex128, in row-major order."""
    return hashlib.sha256(np.asarray(values, "<c16").tobytes()).hexdigest()


def source_hash(package: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        digest.update(file.relative_to(package).as_posix().encode() + b"\0")
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def git_state(package: Path) -> Record:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(package), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        # A wheel installed inside some other repository must not take that one's commit.
        git("ls-files", "--error-unmatch", "__init__.py")
        sha, dirty = git("rev-parse", "HEAD"), bool(git("status", "--porcelain"))
    except (OSError, subprocess.CalledProcessError):
        return {"available": False, "sha": None, "dirty": None}
    return {"available": True, "sha": sha, "dirty": dirty}


def manifest(models: dict[str, Model], candidates: dict[str, Pulse], iterations: int) -> Record:
    package = Path(qenvs.__file__).parent
    distributions = ("qenvs-gen", "jax", "jaxlib", "dynamiqs", "equinox", "numpy", "optax")
    return {
        "settings": {"steps": STEPS, "dt": DT, "action_bound": BOUND, "coupling": COUPLING},
        "optimizer": {
            "name": "adam",
            "learning_rate": LEARNING_RATE,
            "warmup": WARMUP,
            "iterations": iterations,
        },
        "methods": {
            "optimization": {"name": "built-in dense exponential"},
            "evaluation": {"name": "Tsit5", **TOLERANCES},
        },
        "dtype": str(jnp.result_type(float)),
        "backend": jax.default_backend(),
        "seeds": SEEDS,
        "initial_state_sha256": {
            name: array_hash(model.initial_state().to_jax()) for name, model in models.items()
        },
        "initial_actions_sha256": {seed: array_hash(initial_actions(seed)) for seed in SEEDS},
        "control_sha256": {name: array_hash(p.to_actions()) for name, p in candidates.items()},
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in distributions},
        "source_sha256": source_hash(package),
        "example_sha256": hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
        "git": git_state(package),
    }


def run(out: Path, iterations: int) -> Record:
    models = {"exchange": coupled_qubits(False), "counter_rotating": coupled_qubits(True)}
    candidates, traces = {}, {}
    for source, model in models.items():
        optimise = optimiser(model)
        for seed in SEEDS:
            name = f"{source}-seed{seed}"
            actions, traces[name] = optimise(initial_actions(seed), iterations)
            score = max(row["score"] for row in traces[name])
            candidates[name] = Pulse.from_actions(
                actions, DT, units="dimensionless", source_model=source, seed=seed, score=score
            )
    records = {
        "results": compare(models, candidates),
        "traces": traces,
        "observation_demo": observation_demo(models["exchange"]),
        "manifest": manifest(models, candidates, iterations),
    }
    (out / "pulses").mkdir(parents=True)
    for name, pulse in candidates.items():
        pulse.to_json(out / "pulses" / f"{name}.json")
    for name, record in records.items():
        text = json.dumps(record, indent=2, allow_nan=False)
        write_file(out / f"{name}.json", f"{text}\n".encode())
    return records["results"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True, help="a directory to create")
    parser.add_argument("--iterations", type=int, default=20, help="for each candidate")
    options = parser.parse_args(arguments)
    if options.out.exists():
        parser.error(f"{options.out} already exists; give a new directory.")
    if options.iterations < 1:
        parser.error("--iterations must be at least 1.")
    if jnp.result_type(float) != jnp.float64:
        parser.error("The precise evaluation needs float64: set JAX_ENABLE_X64=1.")
    results = run(options.out, options.iterations)
    for name, winner in results["winners"].items():
        print(f"{name}: {winner}, peak work {results['matrix'][name][winner]['peak_work']:.4f}")
    print(f"Records are in {options.out}.")


if __name__ == "__main__":
    main()
