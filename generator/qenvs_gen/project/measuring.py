"""Measuring what a task's baselines lack."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import qenvs
from qenvs import agents
from qenvs.baselines import random_policy
from qenvs.envs.base import RETURN
from qenvs.envs.chance import is_random, varies
from qenvs.optimize import optimize
from qenvs.optimize.objective import has_noise
from qenvs.robust.means import final_means
from qenvs.support.mean import Mean
from qenvs_gen.analysis.scores import Agent, Baselines, Score, Seed

EPISODES = 8192
_TIMED_EPISODES, _FEW_EPISODES = 256, 16
_DEFAULT_SEARCH = 4 * 300 * 64  # episodes
_GRADIENT_COST = 4  # of an episode, beside playing it
_RUN = 2**31  # the seed of the scored episodes, which no search or training has


@dataclass(frozen=True)
class Budget:
    """Of an agent. Without `steps`, the first seed trains for `seconds`, and sets the others'."""

    seeds: int
    seconds: float
    steps: int | None
    algorithm: str | None


def completed(known: Baselines, budget: Budget) -> Iterator[tuple[str, Baselines]]:
    """After each measurement, its name and all that is known by then."""
    env, spec = qenvs.make(known.id), qenvs.registry[known.id]
    if not known.random:
        known = replace(known, random=_score(env, random_policy(env), True))
        yield "random policy", known
    differ = has_noise(env) or is_random(env)
    if not known.reference and (reference := spec.reference_policy or spec.reference):
        sees_shots = bool(spec.reference_policy) and varies(env)
        known = replace(known, reference=_score(env, reference(env), differ or sees_shots))
        yield "reference", known
    if not known.pulse:
        known = replace(known, pulse=_score(env, _best_pulse(env, spec, budget.seconds), differ))
        yield "best fixed pulse", known
    while is_random(env) and (seed := len(known.agent.seeds) if known.agent else 0) < budget.seeds:
        known = replace(known, agent=_with_seed(env, known.agent, seed, budget))
        yield f"agent, seed {seed}", known


def _best_pulse(env: Any, spec: qenvs.TaskSpec, seconds: float) -> np.ndarray:
    initial = spec.reference(env) if spec.reference else None
    effort = _affordable(env, seconds) if is_random(env) else {}
    robust = "mean" if has_noise(env) else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a flat return or a full ladder is the task's own matter
        return optimize(env, robust=robust, initial=initial, **effort).actions


def _affordable(env: Any, seconds: float) -> dict[str, Any]:
    """Options of `optimize`, where its defaults would sample for much longer than `seconds`."""
    policy = random_policy(env)
    for _ in range(2):  # the first compiles
        started = time.perf_counter()
        final_means(env, policy, jax.random.key(0), _TIMED_EPISODES)
    gradient = _GRADIENT_COST * (time.perf_counter() - started) / _TIMED_EPISODES
    iterations = int(seconds / gradient / _FEW_EPISODES)
    if iterations >= _DEFAULT_SEARCH / _FEW_EPISODES:
        return {}
    starts = int(np.clip(iterations // 300, 1, 4))
    each = int(np.clip(iterations // starts, 100, 1000))
    return {"starts": starts, "iterations": each, "episodes": _FEW_EPISODES}


def _with_seed(env: Any, agent: Agent | None, seed: int, budget: Budget) -> Agent:
    if agent:
        algorithm, steps, seeds = agent.algorithm, agent.steps, agent.seeds
        trained = agents.train(env, algorithm, steps=steps, seed=seed)
    else:
        algorithm = budget.algorithm or ("ppo" if any(env.action_values) else "gradient")
        trained = agents.train(env, algorithm, steps=budget.steps, seconds=budget.seconds)
        steps, seeds = trained.steps, ()
    curve = tuple(tuple(float(f"{x:.5g}") for x in point) for point in trained.curve)
    return Agent(algorithm, steps, (*seeds, Seed(_score(env, trained.policy, True, seed), curve)))


def _score(env: Any, policy: Any, episodes_differ: bool, branch: int = 0) -> Score:
    key = jax.random.key(_RUN + branch)
    means = final_means(env, policy, key, EPISODES if episodes_differ else 1)
    found = means[RETURN], means[env.performance_metric]
    if not np.isfinite(found).all():
        raise ArithmeticError("A return or a metric is NaN or infinite.")
    return Score(*(Mean(float(f"{value:.10g}"), float(f"{error:.3g}")) for value, error in found))
