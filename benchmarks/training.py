"""`ppo` beside examples/train_ppo.py, on that script's task and observation, in float32.

python benchmarks/training.py PYTHON_WITH_STABLE_BASELINES3

Each run is a fresh process, and they take turns.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

STEPS, SEEDS = 250_000, (0, 1, 2)
MEASURED: dict[str, Any] = {"observation": "expectations", "observables": ("p1",), "shots": 100}


def ours(seed: int) -> list[float]:
    """The fidelity, which is the return, and the seconds of imports and of training."""
    started = time.perf_counter()
    import qenvs.agents.ppo

    imports = time.perf_counter() - started
    env = qenvs.make("qubit/StateTransfer-v0", **MEASURED)
    trained = qenvs.agents.train(env, "ppo", steps=STEPS, seed=seed)
    return [trained.score.value, imports, trained.seconds]


def example(seed: int) -> list[float]:
    started = time.perf_counter()
    sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
    import train_ppo

    imports, learning, fidelities = time.perf_counter() - started, [], []
    learn, final_fidelities = train_ppo.PPO.learn, train_ppo.final_fidelities

    def timed(*arguments: Any) -> None:
        started = time.perf_counter()
        learn(*arguments)
        learning.append(time.perf_counter() - started)

    def kept(*arguments: Any, **keywords: Any) -> Any:
        fidelities.append(final_fidelities(*arguments, **keywords))
        return fidelities[-1]

    train_ppo.PPO.learn, train_ppo.final_fidelities = timed, kept
    sys.argv[1:] = ["--seed", str(seed)]
    train_ppo.main()
    return [float(fidelities[-1].mean()), imports, learning[0]]


def row(python: str, trainer: str, seed: int) -> str:
    started = time.perf_counter()
    output = subprocess.check_output([python, __file__, trainer, str(seed)], text=True)
    whole = time.perf_counter() - started
    fidelity, imports, training = json.loads(output.splitlines()[-1])
    times = (imports, whole - imports - training, training, whole)
    return f"| {trainer} | {seed} | {fidelity:.4f} | {' | '.join(f'{t:.2f}' for t in times)} |"


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps({"ours": ours, "example": example}[sys.argv[1]](int(sys.argv[2]))))
    else:
        print("| Trainer | Seed | Fidelity | Imports, s | Compiling and scoring | Training | All |")
        print("|---|---:|---:|---:|---:|---:|---:|")
        for seed in SEEDS:
            print(row(sys.argv[1], "example", seed), flush=True)
            print(row(sys.executable, "ours", seed), flush=True)
