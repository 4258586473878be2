"""Decode code/SurfaceMemory-v0 by minimum-weight matching, and plot its logical error against p.

    pip install pymatching
    python examples/decode_surface_code.py --plot surface_code.svg

The decoder is an agent like any other: it sees the observations, its guess is the last action,
and the task's reward says whether it was right.
"""

import argparse
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import matplotlib
import numpy as np
import pymatching
from matplotlib.figure import Figure
from scipy.stats import binomtest

import qenvs

DISTANCES = (3, 5, 7)
CHANCES = (0.01, 0.015, 0.02, 0.03, 0.04, 0.05)


class Rate(NamedTuple):
    """The share of wrong guesses, and its 95% Clopper-Pearson interval."""

    value: float
    low: float
    high: float


def z_checks(d: int) -> np.ndarray:
    """Row k marks the qubits of the check `z{k}`, which lie around a corner of the d × d grid."""
    corners = [(r, c) for r in range(1, d) for c in range(d + 1) if (r + c) % 2]
    checks = np.zeros((len(corners), d, d), np.uint8)
    for check, (r, c) in zip(checks, corners, strict=True):
        check[r - 1 : r + 1, max(c - 1, 0) : c + 1] = 1
    return checks.reshape(-1, d * d)


def matching(d: int, p: float) -> pymatching.Matching:
    """On d rounds of Z checks. An edge in space is an X or Y error, one in time a misreading."""
    flip = 2 * p / 3
    return pymatching.Matching.from_check_matrix(
        z_checks(d),
        weights=np.log((1 - flip) / flip),
        repetitions=d,
        timelike_weights=np.log((1 - p) / p),
        faults_matrix=[np.arange(d * d) < d],  # logical Z runs along the first row
        merge_strategy="independent",
    )


def logical_error(d: int, p: float, episodes: int, key: jax.Array) -> Rate:
    env = qenvs.make("code/SurfaceMemory-v0", d=d, p=p)
    columns = [k for k, name in enumerate(env.observation_names) if name.startswith("z")]
    step = jax.jit(jax.vmap(env.step))
    state, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(key, episodes))

    guess, syndromes = np.zeros((episodes, 1), np.uint8), []
    for _ in range(d):
        state, timestep = step(state, guess)
        syndromes.append(np.asarray(timestep.observation)[:, columns] < 0)
    changes = np.diff(syndromes, axis=0, prepend=False)
    _, last = step(state, matching(d, p).decode_batch(np.hstack(changes)))

    wrong = binomtest(int(np.sum(np.asarray(last.reward) < 0.5)), episodes)
    return Rate(wrong.statistic, *wrong.proportion_ci())


def plot(rates: Mapping[int, Mapping[float, Rate]], path: str) -> None:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log")
    for d, curve in rates.items():
        value, low, high = np.array(list(curve.values())).T
        bars = [value - low, high - value]
        axes.errorbar(list(curve), value, bars, marker="o", ms=3, capsize=3, label=f"d = {d}")
        axes.set_xticks(list(curve), [f"{p:g}" for p in curve])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="p, for each qubit and reading", ylabel="Logical error after d rounds")
    axes.set_title("code/SurfaceMemory-v0, decoded by matching", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#ececec")
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "qenvs"}):
        figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--distances", type=int, nargs="+", default=DISTANCES)
    parser.add_argument("--chances", type=float, nargs="+", default=CHANCES, help="values of p")
    parser.add_argument("--episodes", type=int, default=100_000, help="for each point")
    parser.add_argument("--plot", default="surface_code.svg", help="the picture to write")
    given = parser.parse_args(argv)
    if given.episodes < 1 or min(given.chances) <= 0:
        parser.error("--episodes and --chances must be positive.")

    print("| d | p | Logical error | 95% interval |\n|---:|---:|---:|---:|")
    rates: dict[int, dict[float, Rate]] = {d: {} for d in given.distances}
    key = jax.random.key(0)
    for d, curve in rates.items():
        for p in sorted(given.chances):
            key, own = jax.random.split(key)
            value, low, high = curve[p] = logical_error(d, p, given.episodes, own)
            print(f"| {d} | {p:g} | {value:.5f} | {low:.5f} to {high:.5f} |", flush=True)
    plot(rates, given.plot)


if __name__ == "__main__":
    main()
