"""Measuring what a task's baselines lack."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import qenvs
from qenvs.agents import Training
from qenvs.agents.builtin import path_of
from qenvs.baselines import random_policy
from qenvs.cutoffs import raised
from qenvs.envs.base import Environment
from qenvs.envs.chance import has_noise, is_random, varies
from qenvs.envs.policies import Policy
from qenvs.optimize import optimize
from qenvs.optimize.region import Box
from qenvs.robust.means import final_means
from qenvs.suites.measuring import doubt, scored, trained
from qenvs.support.score import Score
from qenvs_gen.analysis.scores import Baselines, Seed, TrainedAgent

_SCORED_EPISODES = (512, 8192)  # the fewest, for a slow task, and the most
_TIMED_EPISODES, _FEW_EPISODES = 64, 16
_USUAL_EPISODES = 64  # of a gradient in `optimize`
_GRADIENT_COST = 4  # of an episode, beside playing it
_COMPARED_ON = 8  # times as many episodes as a gradient has
_FEWEST_ITERATIONS = 100  # of a start that follows a gradient
_RUN = 2**31  # the seed of the scored episodes, which no search or training has


@dataclass(frozen=True)
class Budget:
    """Of an agent. Without `steps`, the first seed trains for `seconds`, and sets the others'."""

    seeds: int
    seconds: float
    steps: int | None
    algorithm: str | None


class Measured(NamedTuple):
    name: str
    known: Baselines  # with all before it
    training: Training | None = None


def completed(known: Baselines, budget: Budget) -> Iterator[Measured]:
    """Makes the measurements that `known` lacks, one by one."""
    env, spec = qenvs.make(known.id), qenvs.registry[known.id]
    pace = functools.cache(lambda: _seconds_per_episode(env))

    def score(policy: Policy, episodes_differ: bool = True, branch: int = 0) -> Score:
        episodes = int(np.clip(budget.seconds / pace(), *_SCORED_EPISODES))
        key = jax.random.key(_RUN + branch)
        return scored(env, policy, key, episodes if episodes_differ else 1)

    if not known.random:
        known = replace(known, random=score(random_policy(env)))
        yield Measured("random policy", known)
    differ = has_noise(env) or is_random(env)
    if not known.reference and (reference := spec.reference_policy or spec.reference):
        sees_shots = bool(spec.reference_policy) and varies(env)
        known = replace(known, reference=score(reference(env), differ or sees_shots))
        yield Measured("reference", known)
    if not known.pulse:
        effort = _affordable(env, budget.seconds / pace())
        starts = [spec.reference(env)] if spec.reference else []
        idle = Box(env).nearest(np.zeros((env.horizon, env.action_dim)))
        pulses: list[Policy] = [_best_pulse(env, next(iter(starts), None), effort), *starts, idle]
        # A search may be short, or fit its own draws of the noise, and end below either of those.
        best = max((score(pulse, differ) for pulse in pulses), key=lambda each: each.total.value)
        known = replace(known, pulse=best)
        yield Measured("best fixed pulse", known)
    while is_random(env) and (seed := len(known.agent.seeds) if known.agent else 0) < budget.seeds:
        agent, training = _with_seed(env, known.agent, seed, budget, score)
        known = replace(known, agent=agent)
        yield Measured(f"agent, seed {seed}", known, training)


def keep_if_best(measured: Measured, folder: Path) -> None:
    """Stores a seed's policy under its task's id, unless an earlier seed has scored higher."""
    if measured.training and measured.known.agent:
        *earlier, own = (seed.score.total.value for seed in measured.known.agent.seeds)
        if all(own > each for each in earlier):
            path = path_of(folder, measured.known.id)
            path.parent.mkdir(parents=True, exist_ok=True)
            measured.training.policy.save(path)


def _best_pulse(env: Environment, initial: jax.Array | None, effort: dict[str, Any]) -> np.ndarray:
    robust = "mean" if has_noise(env) else None
    # A flat return is the task's own matter, and `scored` replays.
    with warnings.catch_warnings(action="ignore"):
        return optimize(env, robust=robust, initial=initial, **effort).actions


def _seconds_per_episode(env: Environment) -> float:
    policy = random_policy(env)
    for _ in range(2):  # the first compiles
        started = time.perf_counter()
        final_means(env, policy, jax.random.key(0), _TIMED_EPISODES)
    return (time.perf_counter() - started) / _TIMED_EPISODES


def _affordable(env: Environment, episodes: float) -> dict[str, Any]:
    """Options of `optimize`, where its defaults would take longer than playing so many episodes."""
    each = _FEW_EPISODES if is_random(env) else _USUAL_EPISODES if has_noise(env) else 1
    # On a channel with `values`, an iteration plays every pulse that differs in one sample.
    neighbours = env.horizon * sum(len(values) for values in env.action_values if values)
    played = neighbours * (_COMPARED_ON * each if is_random(env) else each)
    if played * _FEWEST_ITERATIONS > episodes:
        return {"starts": 1, "iterations": max(1, int(episodes / played)), "episodes": each}
    usual = 300 * _USUAL_EPISODES / each if is_random(env) else 150 if has_noise(env) else 1000
    iterations = int(episodes / _GRADIENT_COST / each)
    if iterations >= 4 * usual:
        return {}
    starts = int(np.clip(iterations // 300, 1, 4))
    limit = int(np.clip(iterations // starts, _FEWEST_ITERATIONS, 1000))
    return {"starts": starts, "iterations": limit, "episodes": each}


def _with_seed(
    env: Environment,
    agent: TrainedAgent | None,
    seed: int,
    budget: Budget,
    score: Callable[..., Score],
) -> tuple[TrainedAgent, Training]:
    algorithm = agent.algorithm if agent else budget.algorithm
    steps = agent.steps if agent else budget.steps
    length = {"steps": steps} if steps else {"seconds": budget.seconds}
    training = trained(env, algorithm, seed, **length)
    curve = tuple(tuple(float(f"{x:.5g}") for x in point) for point in training.curve)
    new = Seed(score(training.policy, True, seed), curve)
    if agent:
        return replace(agent, seeds=(*agent.seeds, new)), training
    return TrainedAgent(training.policy.algorithm, training.steps, (new,)), training


def doubts(known: Baselines) -> Iterator[str]:
    """A warning for each score that moved in its replay, or that lacks one."""
    env = qenvs.make(known.id)
    for name, score in known.scores.items():
        if not (score.raised or score.obstacle) and _needs_replay(env):
            why = "it was stored without a replay. Measure it with --again."
            score = score._replace(obstacle=why)
        if note := doubt(score, f"{known.id}: the {name} baseline"):
            yield note


def _needs_replay(env: Environment) -> bool:
    try:
        return raised(env) is not None
    except ValueError:
        return True
