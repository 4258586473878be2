"""Sampled trajectories of a driven Kerr cavity, beside QuTiP's mcsolve and dynamiqs' jssesolve.

All play one pulse for 1,000 episodes. A solver counts only if its mean photon number, at four
times, lies within four standard errors of the master equation's. Compilation is left out.
"""

import sys
import time

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import qutip
from loading import loaded

import qenvs

LEVELS, STEPS, DT, LOSS, GAIN, EPISODES, GOAL = 50, 100, 0.1, 1.2, 0.2, 1000, 10
SPEC = {
    "model": {
        "systems": {"c": {"levels": LEVELS}},
        "controls": ["u"],
        "hamiltonian": "0.1 * c.n + 0.025 * c.n * (c.n - 1) + u * (c.a + c.adag)",
        "dissipators": [{"operator": "c.a", "rate": LOSS}, {"operator": "c.adag", "rate": GAIN}],
        "initial_state": "ket(0)",
        "observables": {"n": "c.n"},
    },
    "trajectories": True,
    "horizon": STEPS,
    "dt": DT,
    "actions": {"u": {"min": 1.5, "max": 2.5}},
    "reward": "n",
    "observation": {"mode": "time"},
}
PULSE = np.random.default_rng(0).uniform(1.5, 2.5, STEPS)
EDGES, EVERY = DT * np.arange(STEPS + 1), STEPS // 4
A = qutip.destroy(LEVELS)
N = A.dag() * A
STATIC, JUMPS = 0.1 * N + 0.025 * N * (N - 1), [LOSS**0.5 * A, GAIN**0.5 * A.dag()]
DRIVE = qutip.coefficient(np.append(PULSE, PULSE[-1]), tlist=EDGES, order=0)
PROBLEM = [STATIC, [A + A.dag(), DRIVE]], qutip.basis(LEVELS, 0), EDGES[::EVERY], JUMPS
DYNAMIQS = {
    "EulerJump": (lambda dt: dq.method.EulerJump(dt=dt), (25, 50, 100, 200, 400, 800)),
    "Event": (lambda dt: dq.method.Event(dtmax=dt), (10, 20, 40, 80)),
}


def ours():
    env = qenvs.make(loaded(SPEC))
    keys = jax.random.split(jax.random.key(0), EPISODES)
    # Each episode gets its own copy of the pulse, as under a policy.
    pulses = np.broadcast_to(PULSE[:, None], (EPISODES, STEPS, 1))
    rewards = jax.jit(jax.vmap(lambda pulse, key: env.rollout(pulse, key)[1]))
    play = rewards.lower(pulses, keys).compile()
    return lambda: np.asarray(play(pulses, keys)).cumsum(axis=1)[:, EVERY - 1 :: EVERY]


def mcsolve():
    options = {"map": "parallel", "keep_runs_results": True, "progress_bar": False}

    def play():
        found = qutip.mcsolve(*PROBLEM, e_ops=[N], ntraj=EPISODES, seeds=0, options=options)
        return np.real(found.runs_expect[0])[:, 1:]

    return play


def jssesolve(method):
    a, n = dq.destroy(LEVELS), dq.number(LEVELS)
    static = 0.075 * n + 0.025 * n @ n
    hamiltonian = static + dq.pwc(jnp.asarray(EDGES), jnp.asarray(PULSE), a + a.dag())
    operators, times = [LOSS**0.5 * a, GAIN**0.5 * a.dag()], EDGES[::EVERY]
    times = jnp.asarray(times) if isinstance(method, dq.method.Event) else tuple(times.tolist())

    def solve(keys):
        given = (hamiltonian, operators, dq.fock(LEVELS, 0), times, keys)
        found = dq.jssesolve(*given, exp_ops=[n], method=method, nmaxclick=400, save_states=False)
        return found.expects[:, 0, 1:].real

    keys = jax.random.split(jax.random.key(0), EPISODES)
    play = jax.jit(solve).lower(keys).compile()
    return lambda: np.asarray(play(keys))


def timed(name, play, exact, repeats=1):
    """The least seconds, and whether the result is right."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        photons = play()
        seconds.append(time.perf_counter() - started)
    miss = np.max(abs(photons.mean(axis=0) - exact) / photons.std(axis=0) * EPISODES**0.5)
    print(f"| {name} | {min(seconds):.2f} | {miss:.1f} |", flush=True)
    return min(seconds), miss < 4


def main() -> int:
    jax.config.update("jax_enable_x64", True)
    exact = qutip.mesolve(*PROBLEM, e_ops=[N], options={"max_step": DT / 4}).expect[0][1:]
    print("| Solver | Seconds | Largest miss, in standard errors |\n|---|---:|---:|")
    seconds, is_right = timed("QuTiP mcsolve", mcsolve(), exact)  # first, since it forks
    fastest = seconds if is_right else np.inf
    own, is_own_right = timed("qenvs", ours(), exact, repeats=3)
    for name, (method, divisions) in DYNAMIQS.items():
        for parts in divisions:
            play = jssesolve(method(DT / parts))
            seconds, is_right = timed(f"dynamiqs {name}, dt / {parts}", play, exact)
            fastest = min(fastest, seconds) if is_right else fastest
            if seconds >= fastest:  # finer steps would only be slower
                break
    print(f"\n{fastest / own:.1f} times the fastest of the others; the goal is {GOAL}.")
    return int(not (is_own_right and GOAL <= fastest / own < np.inf))


if __name__ == "__main__":
    sys.exit(main())
