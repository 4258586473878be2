"""Train Stable-Baselines3's PPO to invert a qubit that it sees only through finite shots.

    pip install 'qenvs-gen[gym]' stable-baselines3
    python examples/train_ppo.py

The policy's input is an estimate of the excited population, and t / T. The reward is the
simulator's exact gain in fidelity, which an experiment would have to estimate too.
"""

import argparse
from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

TASK = "qenvs.gym:qubit/StateTransfer-v0"
TRAINING_ENVS = 8


def final_fidelities(
    policy: Callable[[np.ndarray], np.ndarray], shots: int, episodes: int, seed: int
) -> np.ndarray:
    """The exact fidelity that ends each episode. Only this function asks for diagnostics."""
    envs = gymnasium.make_vec(TASK, episodes, diagnostics=True, **task_arguments(shots))
    observations, _ = envs.reset(seed=seed)
    fidelities, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        observations, _, terminated, _, info = envs.step(policy(observations))
        fidelities[running] = info["diagnostics"]["fidelity"][running]
        running &= ~terminated
    return fidelities


def task_arguments(shots: int) -> dict:
    measured = {"observation": "expectations", "observables": ("p1",), "shots": shots}
    return measured | {"normalize_actions": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--steps", type=int, default=60_000, help="environment steps to train for")
    parser.add_argument("--shots", type=int, default=100, help="shots for each observation")
    parser.add_argument("--episodes", type=int, default=1024, help="episodes to evaluate on")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.set_num_threads(1)  # the network is too small to gain from more
    envs = make_vec_env(lambda: gymnasium.make(TASK, **task_arguments(args.shots)), TRAINING_ENVS)
    # gamma = 1: the rewards then add up to the gain in fidelity, however late it comes.
    agent = PPO(
        "MlpPolicy", envs, gamma=1.0, n_steps=120, batch_size=240, seed=args.seed, device="cpu"
    )

    def report(label: str) -> None:
        fidelities = final_fidelities(
            lambda observations: agent.predict(observations, deterministic=True)[0],
            args.shots,
            args.episodes,
            seed=args.seed + TRAINING_ENVS,  # training takes the seeds below this one
        )
        print(f"{label}: mean fidelity {fidelities.mean():.4f}, minimum {fidelities.min():.4f}")

    report("untrained")
    agent.learn(args.steps)
    report(f"after {agent.num_timesteps} steps")


if __name__ == "__main__":
    main()
