"""Measuring what a task's baselines lack."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import qenvs
from qenvs import agents
from qenvs.baselines import random_policy
from qenvs.cutoffs import CutoffWarning, Replay, raised
from qenvs.cutoffs.replay import Figures, replayed
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.chance import has_noise, is_random, varies
from qenvs.envs.policies import Policy
from qenvs.optimize import optimize
from qenvs.robust.means import final_means
from qenvs.support.mean import Mean
from qenvs_gen.analysis.scores import Baselines, Score, Seed, TrainedAgent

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


def completed(known: Baselines, budget: Budget) -> Iterator[tuple[str, Baselines]]:
    """After each measurement, its name and all that is known by then."""
    env, spec = qenvs.make(known.id), qenvs.registry[known.id]
    pace = functools.cache(lambda: _seconds_per_episode(env))

    def score(policy: Policy, episodes_differ: bool = True, branch: int = 0) -> Score:
        episodes = int(np.clip(budget.seconds / pace(), *_SCORED_EPISODES))
        return _score(env, policy, episodes if episodes_differ else 1, branch)

    if not known.random:
        known = replace(known, random=score(random_policy(env)))
        yield "random policy", known
    differ = has_noise(env) or is_random(env)
    if not known.reference and (reference := spec.reference_policy or spec.reference):
        sees_shots = bool(spec.reference_policy) and varies(env)
        known = replace(known, reference=score(reference(env), differ or sees_shots))
        yield "reference", known
    if not known.pulse:
        effort = _affordable(env, budget.seconds / pace())
        starts = [spec.reference(env)] if spec.reference else []
        pulses: list[Policy] = [_best_pulse(env, next(iter(starts), None), effort), *starts]
        # The search can fit its own draws of the noise, and end below where it started.
        best = max((score(pulse, differ) for pulse in pulses), key=lambda each: each.total.value)
        known = replace(known, pulse=best)
        yield "best fixed pulse", known
    while is_random(env) and (seed := len(known.agent.seeds) if known.agent else 0) < budget.seeds:
        with warnings.catch_warnings(action="ignore", category=CutoffWarning):  # `_score` replays
            known = replace(known, agent=_with_seed(env, known.agent, seed, budget, score))
        yield f"agent, seed {seed}", known


def _best_pulse(env: Environment, initial: jax.Array | None, effort: dict[str, Any]) -> np.ndarray:
    robust = "mean" if has_noise(env) else None
    # A flat return is the task's own matter, and `_score` replays.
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
) -> TrainedAgent:
    if agent:
        algorithm, steps, seeds = agent.algorithm, agent.steps, agent.seeds
        trained = agents.train(env, algorithm, steps=steps, seed=seed)
    else:
        algorithm = budget.algorithm or _default_algorithm(env)
        trained = agents.train(env, algorithm, steps=budget.steps, seconds=budget.seconds)
        steps, seeds = trained.steps, ()
    curve = tuple(tuple(float(f"{x:.5g}") for x in point) for point in trained.curve)
    return TrainedAgent(algorithm, steps, (*seeds, Seed(score(trained.policy, True, seed), curve)))


def _default_algorithm(env: Environment) -> str:
    from qenvs.agents.gradient import obstacle  # which needs Optax

    return "ppo" if any(env.action_values) or obstacle(env) else "gradient"


def _score(env: Environment, policy: Policy, episodes: int, branch: int) -> Score:
    names = (RETURN, env.performance_metric or RETURN)

    def play(played: Environment) -> Figures:
        means = final_means(played, policy, jax.random.key(_RUN + branch), episodes)
        return {name: means[name] for name in names}

    def stored(figures: Figures) -> Score:
        found = (figures[name] for name in names)
        total, metric = (Mean(float(f"{v:.10g}"), float(f"{error:.3g}")) for v, error in found)
        return Score(total, metric)

    if not np.isfinite(list((own := play(env)).values())).all():
        raise ArithmeticError("A return or a metric is NaN or infinite.")
    if (replay := replayed(env, own, play)) is None:
        return stored(own)
    if replay.obstacle:
        return stored(own)._replace(obstacle=replay.obstacle)
    return stored(own)._replace(raised=stored(replay.raised)._replace(levels=replay.sizes))


def doubts(known: Baselines) -> Iterator[str]:
    """A warning for each score that moved in its replay, or that lacks one."""
    env = qenvs.make(known.id)
    metric = env.task.performance_metric
    for name, score in known.scores.items():
        result, again = f"{known.id}: the {name} baseline", score.raised
        if again:
            own, more = ({RETURN: s.total, metric: s.metric} for s in (score, again))
            if Replay(own, more).moved:
                yield f"{result} changes with {again.levels}, so it owes something to a cutoff."
        elif score.obstacle or _needs_replay(env):
            why = score.obstacle or "it was stored without a replay. Measure it with --again."
            yield str(Replay({}, obstacle=why).warning(result))


def _needs_replay(env: Environment) -> bool:
    try:
        return raised(env) is not None
    except ValueError:
        return True
