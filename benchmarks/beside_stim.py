"""Stabiliser circuits beside Stim, and the start-up of ever larger surface codes.

    python benchmarks/beside_stim.py [ROW...]

Stim plays each task as an environment would, on a TableauSimulator for each episode, and our
returns and outcomes are held to those. Its frame sampler cannot react to an agent, so it is timed
only where no action changes the circuit. The row `start-up` is the second table.
"""

import functools
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import stim
from jax import Array

import qenvs
import qenvs_gen

T = TypeVar("T")
SPECS = Path(__file__).parent / "specs/tasks/benchmark"
SURFACE, ENCODER, START_UP = "code/SurfaceMemory-v0", "code/Encoder-v0", "start-up"
OVER_TABLEAU, OVER_FRAMES = 10, 0.1  # the ratios to reach
MOST_SECONDS, MOST_MEGABYTES, MOST_GROWTH = 60, 2000, 2  # the last of compiling, from d = 5 to 15


class Peer(NamedTuple):
    """A task on Stim."""

    start: stim.TableauSimulator
    play: Callable[[stim.TableauSimulator, list[list[int]]], float]  # an episode's return
    fixed: stim.Circuit | None = None  # the whole episode, if no action changes it


def product(letter: str, qubits: Sequence[int]) -> stim.PauliString:
    return stim.PauliString("*".join(f"{letter}{qubit}" for qubit in qubits))


def zeros(qubits: int) -> stim.TableauSimulator:
    simulator = stim.TableauSimulator()
    simulator.set_num_qubits(qubits)
    return simulator


def plaquettes(d: int) -> list[tuple[str, dict[int, int]]]:
    """The checks in the tasks' order: a letter, and the qubit that each layer of CNOTs meets."""
    found = []
    for letter in "XZ":
        for band in range(1, d):
            for along in range((band + (letter == "Z")) % 2, d + 1, 2):
                cells = [(a, b) for a in (along - 1, along) for b in (band - 1, band)]
                places = [(a, b) if letter == "X" else (b, a) for a, b in cells]
                inside = [(k, r, c) for k, (r, c) in enumerate(places) if 0 <= r < d > c >= 0]
                found.append((letter, {k: r * d + c for k, r, c in inside}))
    return found


def memory(start: stim.TableauSimulator, steps: Sequence[stim.Circuit], d: int) -> Peer:
    logical = product("Z", range(d))

    def play(simulator: stim.TableauSimulator, actions: list[list[int]]) -> float:
        for step in steps:
            simulator.do_circuit(step)
        return (1 + (-1) ** actions[-1][0] * simulator.peek_observable_expectation(logical)) / 2

    return Peer(start, play, sum(steps, stim.Circuit()))


def surface_memory(d: int, p: float) -> Peer:
    checks = [product(letter, list(met.values())) for letter, met in plaquettes(d)]
    start, steps = zeros(d * d), [stim.Circuit() for _ in range(d + 1)]
    for check in checks:
        start.postselect_observable(check)
    for index, step in enumerate(steps):
        if index < d:
            step.append("DEPOLARIZE1", range(d * d), p)
        step.append("MPP", checks, p if index < d - 1 else 0)
    return memory(start, steps, d)


def surface_circuit(d: int, p: float) -> Peer:
    checks = dict(enumerate(plaquettes(d), d * d))  # by ancilla
    turned, step = [a for a, (letter, _) in checks.items() if letter == "X"], stim.Circuit()
    step.append("H", turned)
    for layer in range(4):
        pairs = [(a, met[layer]) for a, (_, met) in checks.items() if layer in met]
        targets = [q for a, b in pairs for q in ((a, b) if a in turned else (b, a))]
        step.append("CX", targets)
        step.append("DEPOLARIZE2", targets, p)
    step.append("H", turned)
    step.append("MR", list(checks), p)
    return memory(zeros(2 * d * d - 1), [step] * d, d)


def encoder(r: int) -> Peer:
    n = 2**r - 1
    hamming = [np.flatnonzero(np.arange(1, n + 1) >> k & 1).tolist() for k in range(r)]
    checks = [product("X", row) for row in hamming]
    for qubit in set(range(n)) - {row[0] for row in hamming}:
        checks.append(product("Z", [qubit, *(row[0] for row in hamming if qubit in row)]))

    def play(simulator: stim.TableauSimulator, actions: list[list[int]]) -> float:
        used = 0
        for first, second in actions:
            if first == second:
                simulator.h(first)
            else:
                simulator.cx(first, second)
            met, used = sum(map(simulator.peek_observable_expectation, checks)), used + 1
            if met == n:
                break
        return (met - (n - r)) / n - used / len(actions)

    return Peer(zeros(n), play)


def monitored(n: int) -> Peer:
    def play(simulator: stim.TableauSimulator, actions: list[list[int]]) -> float:
        certain = 0
        for kind, site, probe in actions:
            if kind == 0:
                simulator.h(site)
            elif kind == 1:
                simulator.sqrt_x(site)
            else:
                simulator.cx(site, (site + 1) % n)
            simulator.measure(probe)
            certain += abs(simulator.peek_z(0))
        return certain / len(actions)

    return Peer(zeros(n), play)


class Row(NamedTuple):
    task: str  # an id, or a file under SPECS
    arguments: dict[str, float]
    peer: Callable[..., Peer]
    episodes: int
    has_goals: bool = True


ROWS = {
    "surface-5": Row(SURFACE, {"d": 5, "p": 0.02}, surface_memory, 16384),
    "surface-11": Row(SURFACE, {"d": 11, "p": 0.02}, surface_memory, 2048),
    "encoder-7": Row(ENCODER, {"r": 3}, encoder, 4096),
    "encoder-31": Row(ENCODER, {"r": 5}, encoder, 256),
    "ancillas-5": Row(
        "SurfaceCircuit-v0.yaml", {"d": 5, "p": 0.003}, surface_circuit, 16384, False
    ),
    "monitored-32": Row("Monitored-v0.yaml", {"n": 32}, monitored, 1024, False),
}


def batch_player(env: qenvs.envs.Environment) -> jax.stages.Wrapped:
    """From each episode's actions and key to its return and observations."""

    def play(actions: Array, key: Array) -> tuple[Array, Array]:
        episode = qenvs.unroll(env, actions, key)
        return episode.rewards.sum(), episode.observations

    return jax.jit(jax.vmap(play))


def on_tableaux(peer: Peer, pulses: list[list[list[int]]]) -> list[tuple[float, list[bool]]]:
    simulators = (peer.start.copy(seed=seed) for seed in range(len(pulses)))
    return [
        (peer.play(simulator, pulse), simulator.current_measurement_record())
        for simulator, pulse in zip(simulators, pulses, strict=True)
    ]


def timed(run: Callable[[], T]) -> tuple[T, float]:
    """The result of a first call, and the least seconds of at least two more, over a second."""
    result, seconds = run(), []
    while len(seconds) < 2 or sum(seconds) < 1:
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return result, min(seconds)


def agree_in_the_mean(ours: np.ndarray, theirs: np.ndarray) -> bool:
    error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / len(ours))
    return bool(np.all(abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 5 * error))


def moments(outcomes: np.ndarray) -> np.ndarray:
    """Each outcome, and its product with that of the step before."""
    return np.concatenate([outcomes, outcomes[:, 1:] * outcomes[:, :-1]], axis=1, dtype=float)


def compare(name: str) -> bool:
    task, arguments, build_peer, episodes, has_goals = ROWS[name]
    env = qenvs.make(qenvs_gen.load(SPECS / task) if "." in task else task, **arguments)
    peer, shape = build_peer(**arguments), (episodes, env.horizon, env.action_dim)
    counts = np.array(env.action_high, int) + 1 if peer.fixed is None else 1
    pulses = np.random.default_rng(0).integers(0, counts, shape)
    inputs = jax.numpy.asarray(pulses, float), jax.random.split(jax.random.key(0), episodes)
    program = batch_player(env)
    found, own = timed(lambda: jax.block_until_ready(program(*inputs)))
    wanted, tableau = timed(functools.partial(on_tableaux, peer, pulses.tolist()))

    returns, seen = map(np.asarray, found)
    their_returns, records = map(np.array, zip(*wanted, strict=True))
    outcomes = seen[:, 1:, : len(env.outcome_names)]
    is_right = agree_in_the_mean(
        moments(outcomes), moments(1 - 2 * records.reshape(outcomes.shape))
    )
    steps, is_fast = episodes * env.horizon, tableau / own >= OVER_TABLEAU
    cells = [name, f"{steps / own:,.0f}", f"{steps / tableau:,.0f}", f"{tableau / own:.1f}×"]
    if peer.fixed is None:  # no return of these rests on chance
        is_right &= np.allclose(returns, their_returns, rtol=0, atol=1e-4)
        cells += ["", ""]
    else:
        is_right &= agree_in_the_mean(returns, their_returns)
        _, frames = timed(functools.partial(peer.fixed.compile_sampler(seed=0).sample, episodes))
        is_fast &= frames / own >= OVER_FRAMES
        cells += [f"{steps / frames:,.0f}", f"{frames / own:.2f}×"]
    is_fast |= not has_goals
    verdict = " The values differ." if not is_right else "" if is_fast else " Short of its goal."
    print(f"| {' | '.join(cells)} |{verdict}", flush=True)
    return is_right and is_fast


class StartUp(NamedTuple):
    making: float
    compiling: float  # with tracing
    in_all: float
    megabytes: float


def start_up(d: int, episodes: int = 256) -> StartUp:
    jax.config.update("jax_enable_compilation_cache", False)
    started = time.perf_counter()
    env = qenvs.make(SURFACE, d=d)
    made = time.perf_counter()
    pulses = np.zeros((episodes, env.horizon, 1), np.float32)
    keys = jax.random.split(jax.random.key(0), episodes)
    program = batch_player(env).lower(pulses, keys).compile()
    compiled = time.perf_counter()
    jax.block_until_ready(program(pulses, keys))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return StartUp(made - started, compiled - made, time.perf_counter() - started, peak)


def report_start_ups(found: dict[int, StartUp]) -> bool:
    print("\n| d | `make`, s | Compiling, s | To the first batch, s | Process, MB |")
    print("|---:" * 5 + "|")
    for d, (making, compiling, in_all, megabytes) in found.items():
        print(f"| {d} | {making:.1f} | {compiling:.1f} | {in_all:.1f} | {megabytes:,.0f} |")
    growth = found[15].compiling / found[5].compiling
    print(
        f"\nCompiling takes {growth:.2f} times as long at d = 15 as at d = 5. The goals are "
        f"{MOST_GROWTH} times, and {MOST_SECONDS} s and {MOST_MEGABYTES:,} MB at d = 25."
    )
    is_light = found[25].in_all < MOST_SECONDS and found[25].megabytes < MOST_MEGABYTES
    return growth <= MOST_GROWTH and is_light


def main(names: Sequence[str]) -> int:
    if unknown := [name for name in names if name not in (*ROWS, START_UP)]:
        sys.exit(f"There is no row {unknown[0]}. The rows are {', '.join(ROWS)} and {START_UP}.")
    start_ups, holds = {}, []
    if not names or START_UP in names:
        # Each in a new process, and first, since a child inherits its parent's peak memory.
        fresh = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
            start_ups = {d: pool.submit(start_up, d).result() for d in (5, 15, 25)}
    if rows := [name for name in names or ROWS if name != START_UP]:
        print("| Task | Steps/s | Stim's tableau | Ratio | Stim's frames | Ratio |")
        print("|---|" + "---:|" * 5)
        holds += map(compare, rows)
        goals = f"{OVER_TABLEAU}× the tableau and {OVER_FRAMES}× the frames"
        print(f"\nThe goals of the built-in tasks are {goals}.")
    if start_ups:
        holds.append(report_start_ups(start_ups))
    return int(not all(holds))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
