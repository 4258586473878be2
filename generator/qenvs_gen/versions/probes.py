"""Short records of what a task does, in float64, and their replay."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import language
from qenvs.definition.parameters import Parameters, as_keywords
from qenvs.definition.physics import Dissipator
from qenvs.definition.stages import MeasureStage
from qenvs.definition.task import Noise, Task
from qenvs.distributions import Normal, SpectralNoise, TruncatedNormal
from qenvs.engines.base import CircuitEngine
from qenvs.engines.stabiliser.chance import fixed_choices
from qenvs.envs.chance import is_random
from qenvs.envs.loop import Transition, run_steps
from qenvs.wrappers import ControlErrors, ParameterRandomization
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.versions import locks
from qenvs_gen.versions.arguments import domains
from qenvs_gen.versions.corrections import FOLLOWS_ROUNDING

Make = Callable[..., Any]
Probe = dict[str, Any]
TOLERANCE = 1e-8  # absolute, or relative above 1
_PARTS = 4  # of the pulse, and of the record
_MOST_STEPS = 1_000
_LARGE_STATE = 1_000_000  # real numbers; a step of so many takes seconds
_MOST_STAGES = 1_000_000  # that a probe goes through, unless it has only `_PARTS` steps
_MOST_LISTED = 8  # entries of a circuit's `info`; the others count in one sum
_CIRCUIT = "circuit"  # marks a probe that was played on a stabiliser engine
_SET_UP = ("arguments", "errors", FOLLOWS_ROUNDING, _CIRCUIT)


@jax.enable_x64(True)
def record(spec: ir.Task, specs: Path) -> locks.Lock:
    make = functools.lru_cache(maxsize=2)(maker(spec))
    env = make()
    # Irrational strides give a pulse with no pattern, and some of it lies beyond the limits.
    shares = (np.arange(_PARTS)[:, None] * 0.618 + np.arange(env.action_dim) * 0.414 + 0.83) % 1
    actions = env.action_low + (env.action_high - env.action_low) * (1.3 * shares - 0.05)
    pulse = [[float(f"{u:.3g}") for u in row] for row in actions]
    defaults: Probe = {"arguments": {}}
    probes, others = [], list(_set_ups(spec, env))
    if _is_circuit(env):
        probes.append(_observed(make, defaults | {_CIRCUIT: True}, pulse))
    elif _is_unravelled(env.task):  # its ket may be too large to be probed as a density matrix
        others.insert(0, [defaults])
    else:
        probes.append(_observed(make, defaults, pulse))
    for alternatives in others:
        for set_up in alternatives:
            try:
                probes.append(_observed(make, _affordable(spec, make, set_up), pulse))
                break
            except ValueError:  # a requirement or a limit rules it out
                continue
    path, score = locks.path_of(specs, spec.id), reference_score(make)
    return locks.Lock(path, spec.id, spec.model.name, document(spec), pulse, probes, score)


@jax.enable_x64(True)
def reference_score(make: Make) -> float | None:
    env = make().unwrapped
    # One episode of a task that measures or draws says little.
    if env.task.reference_pulse is None or is_random(env):
        return None
    state, rewards = env.rollout(env.task.sample(env.task.reference_pulse))
    return _rounded(({"return": rewards.sum()} | env.info(state))[env.performance_metric])


@jax.enable_x64(True)
def largest_change(lock: locks.Lock, make: Make, jit: Callable = jax.jit) -> tuple[float, str]:
    """Its size, and where it is. Infinite if a probe cannot be compared."""
    changes = [(0.0, "")]
    for probe in lock.probes:
        given = as_keywords(probe["arguments"])
        where = (f" with {given}" if given else "") + (" under noise" if "errors" in probe else "")
        try:
            found = dict(_numbers(_observed(make, probe, lock.pulse, jit)))
        except (TypeError, ValueError):
            changes.append((math.inf, f"the probe{where} cannot be run"))
            continue
        for name, before in _numbers(probe):
            after = found.get(name, math.nan)
            if before is None or after is None or math.isnan(after):
                size = 0.0 if before is after else math.inf
            else:
                size = abs(after - before) / max(1.0, abs(before))
            changes.append((size, f"{name}{where}: {before} -> {found.get(name, 'gone')}"))
    return max(changes, key=lambda change: change[0] if math.isfinite(change[0]) else 2 * TOLERANCE)


def _set_ups(spec: ir.Task, env: Any) -> Iterator[list[Probe]]:
    """For each probe after the first, set-ups of which the first valid one is taken."""
    for name, domain in domains(spec).items():
        moved = [
            {"arguments": {name: value, "noise": False}} for value in domain.others(env.duration)
        ]
        yield from ([each] for each in moved) if domain.type in ("flag", "choice") else [moved]
    errors = []
    for name, declared in env.model.parameter_specs().items():
        value, width = env.model.parameter_values()[name], declared.w_ref
        low = -width * (declared.support[0] <= value - width)
        high = width * (value + width <= declared.support[1])
        errors.append({name: [width, low, high]})
    shots = {"noise": False, "observation": "expectations", "shots": 100}
    yield [
        {"arguments": arguments, "errors": {"controls": 0.02, "parameters": each}}
        for arguments in (shots, {"noise": False})
        for each in (*errors, {})
    ]


def _affordable(spec: ir.Task, make: Make, set_up: Probe) -> Probe:
    """A moved argument can make the state far larger, as a rate does to a gate's map.

    It is then probed with a size at its lowest, or else for one step.
    """

    def is_large(arguments: dict[str, object]) -> bool:
        probed = _reproducible(make(**arguments), arguments)
        return probed.planned.engine.storage.stored_numbers > _LARGE_STATE

    moved = set_up["arguments"]
    if _is_circuit(make(**moved)):
        return set_up | {_CIRCUIT: True}
    if not (moved or make().task.trajectories) or not is_large(moved):
        return set_up
    sizes = [(n, d.low) for n, d in domains(spec).items() if d.type == "integer" and d.low > 0]
    for change in [*({name: math.ceil(low)} for name, low in sizes), {"horizon": 1}]:
        with contextlib.suppress(ValueError):
            if not is_large(change | moved) or "horizon" in change:
                return set_up | {"arguments": change | moved}
    return set_up


def _is_circuit(env: Any) -> bool:
    return isinstance(env.episode.engine, CircuitEngine)


def _observed(
    make: Make, set_up: Probe, pulse: list[list[float]], jit: Callable = jax.jit
) -> Probe:
    made, is_circuit = make(**set_up["arguments"]), _CIRCUIT in set_up
    with fixed_choices():
        env = _disturbed(_reproducible(made, set_up["arguments"], is_circuit), set_up)
    if getattr(made, "control_errors", None) and any(made.action_values):
        set_up = set_up | {FOLLOWS_ROUNDING: True}
    steps = min(env.horizon, _MOST_STEPS, max(_PARTS, _MOST_STAGES // (len(env.task.stages) or 1)))
    parts = np.arange(steps) * len(pulse) // steps
    actions = _varied(made, steps) if is_circuit else np.array(pulse)[parts]
    info, rewards, seen, likelihood = jit(functools.partial(_play, env))(actions)
    hidden = {}
    if is_circuit:
        hidden = {"log_likelihood": _rounded(likelihood)} if env.episode.engine.hides_draws else {}
        if len(info) > _MOST_LISTED:
            values = np.array([info[name] for name in sorted(info)])
            total = (np.cos(np.arange(len(values)) * 2.4) * values).sum()
            info = {"a weighted sum": total}
    return {key: set_up[key] for key in _SET_UP if key in set_up} | {
        "observation_dim": (made if _is_unravelled(made.task) else env).observation_dim,
        "observations": list(map(_rounded, np.bincount(parts, seen) / steps)),
        "rewards": list(map(_rounded, np.bincount(parts, rewards))),
        "info": {name: _rounded(value) for name, value in info.items()},
        **hidden,
    }


def _varied(env: Any, steps: int) -> np.ndarray:
    """Another action at each step, since a Clifford gate that is held soon undoes itself."""
    step, channel = np.ogrid[1 : steps + 1, 1 : env.action_dim + 1]
    low, high = np.asarray(env.action_low), np.asarray(env.action_high)
    return low + (high - low) * (step * (step + channel) * 0.6180339887 % 1)


def _disturbed(env: Any, set_up: Probe) -> Any:
    if errors := set_up.get("errors"):
        drawn = {name: TruncatedNormal(*sizes) for name, sizes in errors["parameters"].items()}
        size = Normal(errors["controls"])
        offset = size.scaled(env.action_bound)
        # These disturb the action itself, so that every task can be probed, whatever it rounds.
        env = ControlErrors(ParameterRandomization(env, drawn))._replaced(
            amplitude_scale=size, offset=offset, step_noise=size, follows_rounding=False
        )
    return env


def _reproducible(env: Any, arguments: dict[str, object], is_circuit: bool = False) -> Any:
    """`env`, which was made with `arguments`, less what differs between machines or releases.

    A monitor's record and hidden samples depend on the integration scheme, and spectral noise
    passes through an SVD. A circuit keeps its sampled ket, to be planned with `fixed_choices`.
    """
    offsets = env.task.noise().parameters.values() if arguments.get("noise", True) else ()
    if not _is_unravelled(env.task) and not any(isinstance(o, SpectralNoise) for o in offsets):
        return env
    recipe, is_sampled = env.episode.recipe, is_circuit and env.task.trajectories

    def define(given: Parameters) -> Task:
        task = recipe.define(given)
        steady = replace(
            task, noise=lambda: _without_spectra(task.noise()), trajectories=is_sampled
        )
        return _without_monitors(steady) if task.model.monitors else steady

    return language.build(recipe.owner, define, {**recipe.arguments, **arguments})


def _is_unravelled(task: Task) -> bool:
    return bool(task.model.monitors or task.trajectories)


def _without_monitors(task: Task) -> Task:
    # Measuring the identity does nothing and reads 1, so whatever uses an outcome still has one.
    stand_ins = [MeasureStage(measure=1, name=monitor.name) for monitor in task.model.monitors]
    model = replace(task.model, dissipators=[Dissipator(*each) for each in task.model.dissipators])
    return replace(task, model=model, step=[*stand_ins, *task.stages])


def _without_spectra(noise: Noise) -> Noise:
    offsets = {
        name: Normal(offset.std) if isinstance(offset, SpectralNoise) else offset
        for name, offset in noise.parameters.items()
    }
    return replace(noise, parameters=offsets)


def _play(env: Any, actions: Array) -> tuple[dict[str, Array], Array, Array, Array]:
    def record(step: Transition) -> tuple[Array, Array]:
        # One number stands for an observation: a sum in which every entry has its own weight.
        weights = jnp.cos(jnp.arange(env.observation_dim) * 2.4 + step.state.step)
        return step.timestep.reward, (weights * step.timestep.observation).sum()

    state, (rewards, seen), _ = run_steps(env, actions, jax.random.key(0), record)
    kept = getattr(state, "record", None)
    return env.info(state), rewards, seen, jnp.zeros(()) if kept is None else kept.log_likelihood


def _numbers(probe: Probe) -> Iterator[tuple[str, Any]]:
    for key, value in probe.items():
        if isinstance(value, list | dict) and key not in _SET_UP:
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{key}[{place}]", number) for place, number in entries)
        elif key not in _SET_UP:
            yield key, value


def _rounded(value: Any) -> float | None:
    """To ten digits or decimals, so that rounding noise stays out of the file."""
    number = float(value)
    return float(f"{round(number, 10):.10g}") + 0.0 if math.isfinite(number) else None
