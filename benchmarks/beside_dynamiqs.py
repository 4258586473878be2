"""The specs of varied.yaml, and three monitored tasks, beside plain dynamiqs in float64.

python benchmarks/beside_dynamiqs.py [ROW...]

dynamiqs steps the start, or a gate's own kets, with the fastest of its methods whose fidelity is
within 1e-6 of ours. It fails if a row is short of its goal, which is 1 unless `GOALS` says more.
"""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import yaml
from loading import loaded

import qenvs
from qenvs.expressions.deferred import TIME, Symbol, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.numerics.backend import JAX, dense

SPECS = yaml.safe_load(Path(__file__).with_name("varied.yaml").read_text())
GOALS = {"fluxonium": 10, "fluxonium-gradient": 10, "coupler": 60, "coupler-gradient": 100}
GOALS |= {"hold": 30, "cooling": 30, "readout": 10}
READOUT = yaml.safe_load(Path(__file__).with_name("readout.yaml").read_text())
# The task, its episodes, and the reference policy's exact return, as in the task's checks.
MONITORED = {
    "hold": ("feedback/Hold-v0", 4096, 0.60066201),
    "cooling": ("feedback/Cooling-v0", 512, -0.41425837),
    "readout": (READOUT, 128, READOUT["checks"][0]["expect"]["return"]),
}
ROWS = [*SPECS, "fluxonium-gradient", "coupler-gradient", *MONITORED]
EPISODES, _EXPM_UP_TO = 4, 100
Episode = Callable[..., Any]


def timed(episode: Episode, *inputs: Any) -> tuple[float, Any]:
    """The best of a few calls, and the results."""
    program = jax.jit(jax.vmap(episode))
    results, times = jax.block_until_ready(program(*inputs)), list[float]()
    while sum(times) < 0.5:
        started = time.perf_counter()
        jax.block_until_ready(program(*inputs))
        times.append(time.perf_counter() - started)
    return min(times), results


class Model:
    """The operators in dynamiqs, with its sparse matrices where they pay."""

    def __init__(self, physics: Any) -> None:
        terms = physics.whole_hamiltonian.weighted() or [(0.0, physics.jumps[0][0].matrix)]
        timed_first = sorted(terms, key=lambda term: TIME not in symbols_of(term[0]))
        self.terms = [(weight, _stored(matrix)) for weight, matrix in timed_first]
        self.jumps = [(rate**0.5, _stored(operator.matrix)) for operator, rate in physics.jumps]

    def __call__(self, bindings: dict) -> tuple[Any, list[Any]]:
        """The Hamiltonian and the jump operators."""

        def weighted(weight: Any, operator: Any) -> Any:
            def at(t: Any) -> Any:
                return jnp.asarray(evaluate([weight], bindings | {TIME: t}, JAX)[0], complex)

            return dq.modulated(at, operator) if TIME in symbols_of(weight) else at(0.0) * operator

        first, *others = (weighted(*term) for term in self.terms)
        return sum(others, first), [weighted(*jump) for jump in self.jumps]


def _stored(matrix: Any) -> Any:
    is_banded = 4 * len(matrix.todia().offsets) < matrix.shape[0]
    return dq.asqarray(matrix.toarray() + 0j, layout=dq.dia if is_banded else dq.dense)


def with_dynamiqs(env: Any, method: Any) -> Episode:
    task, options = env.task, {"method": method, "progress_meter": False}
    physics, model, is_gate = task.physics, Model(task.physics), env.episode.engine.is_map
    start = task.target.basis(physics.space).T[..., None] if is_gate else physics.start.matrix
    start = start if is_gate else start.toarray()
    start = start @ start.conj().T if physics.jumps else start

    def fidelity(actions: Any, key: Any) -> Any:
        drawn = {Symbol("draw", n): v for n, v in env.draws(env.reset(key)[0]).items()}

        def step(state: Any, given: Any) -> tuple[Any, None]:
            times, action = env.dt * (given[0] + jnp.arange(2.0)), given[1]
            controls = {Symbol("control", n): action[k] for k, n in enumerate(physics.controls)}
            hamiltonian, jumps = model(drawn | controls)
            if jumps:
                solved = dq.mesolve(hamiltonian, jumps, state, times, **options)
            else:
                solved = dq.sesolve(hamiltonian, state, times, **options)
            return solved.final_state.to_jax(), None

        end = jax.lax.scan(step, jnp.asarray(start, complex), (jnp.arange(env.horizon), actions))[0]
        if not is_gate:
            return dq.overlap(task.target.placed(physics.space).matrix.toarray() + 0j, end)
        block, k = start[..., 0].conj() @ end[..., 0].T, len(start)
        overlap = jnp.vdot(task.target.unitary().matrix.toarray(), block)
        return (abs(overlap) ** 2 + jnp.vdot(block, block).real) / (k * (k + 1))

    return fidelity


def unmonitored(name: str) -> tuple[float, float, str]:
    spec = SPECS[name.removesuffix("-gradient")]
    env = qenvs.make(loaded(spec | {"reward": "fidelity", "observation": {"mode": "time"}}))
    shape = (EPISODES, env.horizon, env.action_dim)
    actions = np.random.default_rng(0).uniform(env.action_low, env.action_high, shape)

    def measured(episode: Episode) -> tuple[float, Any]:
        whole = jax.value_and_grad(episode) if name not in SPECS else lambda *a: (episode(*a),)
        seconds, results = timed(whole, actions, jax.random.split(jax.random.key(0), EPISODES))
        return seconds, results[0]

    ours, fidelities = measured(lambda a, key: env.info(env.rollout(a, key)[0])["fidelity"])
    physics, tight = env.task.physics, {"rtol": 1e-8, "atol": 1e-8, "max_steps": 10**6}
    methods = [dq.method.Dopri8(**tight)]
    if TIME in symbols_of(physics.whole_hamiltonian):
        # In case the first steps over a narrow pulse.
        methods += [dq.method.Dopri8(**tight | {"rtol": 1e-13, "atol": 1e-13})]
    elif physics.space.size ** (2 if physics.jumps else 1) <= _EXPM_UP_TO:
        methods += [dq.method.Expm()]
    best = math.inf
    for method in methods:
        if math.isinf(best) or isinstance(method, dq.method.Expm):
            seconds, found = measured(with_dynamiqs(env, method))
            best = min(best, seconds) if abs(found - fidelities).max() < 1e-6 else best
    return ours, best, env.episode.engine.plans[0].method().describe()


def with_rouchon(env: Any, policy: Any, substeps: int) -> Episode:
    """For a task with gates, then homodyne monitors alone, and a reward for each step."""
    task, physics, model = env.task, env.task.physics, Model(env.task.physics)
    names, method = [m.name for m in physics.monitors], dq.method.Rouchon1(env.dt / substeps)
    efficiencies = [monitor.efficiency for monitor in physics.monitors]
    observables = {
        n: physics.space.operator(o).matrix.toarray() for n, o in physics.observables.items()
    }
    gates = [physics.space.operator(stage.gate) for stage in task.stages if hasattr(stage, "gate")]
    ket = jnp.asarray(physics.start.matrix.toarray(), complex)

    def means(state: Any) -> dict[str, Any]:
        return {name: dq.expect(matrix, state).real for name, matrix in observables.items()}

    def step(carry: Any, key: Any) -> Any:
        state, currents = carry
        known = means(state) | dict(zip(names, currents, strict=True))
        seen = jnp.stack([known.get(name.partition("[")[0], 0.0) for name in env.observation_names])
        action = jnp.clip(policy(policy.start(), seen, key)[1], env.action_low, env.action_high)
        controls = {Symbol("control", n): action[k] for k, n in enumerate(physics.controls)}
        for unitary in (dense(gate, controls) for gate in gates):
            state = unitary @ state @ unitary.conj().T if physics.is_open else unitary @ state
        hamiltonian, jumps = model(controls)
        rest = (state, (0.0, env.dt), key[None])
        if physics.is_open:
            solved = dq.dsmesolve(hamiltonian, jumps, efficiencies, *rest, method=method)
        else:
            solved = dq.dssesolve(hamiltonian, jumps, *rest, method=method)
        state = solved.final_state.to_jax()[0]
        measured = {Symbol("measured", name): mean for name, mean in means(state).items()}
        return (state, solved.measurements[0, :, 0]), evaluate([task.reward.step], measured, JAX)[0]

    start = (ket @ ket.conj().T if physics.is_open else ket, jnp.zeros(len(names)))
    return lambda key: jax.lax.scan(step, start, jax.random.split(key, env.horizon))[1].sum()


def monitored(name: str) -> tuple[float, float, str]:
    """A mean is right within 2e-3 and three standard errors. dynamiqs gets the fewest substeps."""
    task, episodes, exact = MONITORED[name]
    task_id = task if isinstance(task, str) else loaded(task)
    env = qenvs.make(task_id)
    policy = qenvs.registry[task_id].reference_policy(env)

    def seconds_if_right(episode: Episode) -> float:
        seconds, returns = timed(episode, jax.random.split(jax.random.key(0), episodes))
        is_right = abs(returns.mean() - exact) < 2e-3 + 3 * returns.std() / math.sqrt(episodes)
        return seconds if is_right else math.inf

    ours = seconds_if_right(lambda key: qenvs.unroll(env, policy, key).rewards.sum())
    for substeps in (2**k for k in range(11)):
        if math.isfinite(theirs := seconds_if_right(with_rouchon(env, policy, substeps))):
            break
    return ours, theirs, f"splitting, beside {substeps} substeps"


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in ROWS]:
        sys.exit(f"There is no row {unknown[0]}. They are: {', '.join(ROWS)}.")
    print("| Task | ms | dynamiqs, ms | Ratio | Goal | Method |\n|---|---:|---:|---:|---:|---|")
    short = []
    for name in names or ROWS:
        ours, theirs, method = (monitored if name in MONITORED else unmonitored)(name)
        ratio, goal = theirs / ours, GOALS.get(name, 1)
        times = f"{1e3 * ours:,.2f} | {1e3 * theirs:,.1f}"
        print(f"| {name} | {times} | {ratio:,.1f}× | {goal}× | {method} |", flush=True)
        short += [] if goal <= ratio < math.inf else [name]
    print(f"\nShort of the goal, or not in agreement: {', '.join(short) or 'none'}")
    return int(bool(short))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    sys.exit(main(sys.argv[1:]))
