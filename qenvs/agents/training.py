"""`train`: from an environment and a budget to a scored policy."""

import time
import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp

from qenvs.agents.choice import chosen_learner, with_trajectories
from qenvs.agents.trainer import MOST_UPDATES, Diverged, Trainer, Training
from qenvs.definition.parameters import plain, positive_count, positive_number
from qenvs.envs.base import Environment, required
from qenvs.registration import make
from qenvs.support import limits
from qenvs.support.long_work import Interrupted, checked_seed
from qenvs.support.progress import progress

_LONGEST_CALL = 1.0  # seconds of compiled code, during which Ctrl-C has to wait


def train(
    env: Environment | str,
    algorithm: str | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    seconds: float = 120.0,
) -> Training:
    """Train a policy with memory, which sees observations and nothing else.

    It uses every device that JAX has. With `jax.distributed`, each host makes the same call.

    Args:
        env: An environment, or a task's id.
        algorithm: "ppo", which is model-free and takes any action; or "gradient", which follows
            `expected_return` and needs continuous controls. By default it is "gradient" wherever
            that can be taken.
        steps: The budget, rounded up to whole updates. With the seed it decides the result.
        seconds: Without `steps`, a few updates are timed, and the budget is set to last this long.

    Raises:
        Diverged: At a NaN, with its cause.
        Interrupted: At Ctrl-C, with the best policy so far, scored at its checkpoint.
    """
    began, env = time.perf_counter(), make(env) if isinstance(env, str) else required(env)
    kind, reason = chosen_learner(env, algorithm)
    seconds = positive_number(seconds, "seconds")
    root = jax.random.key(checked_seed(plain(seed)))
    if steps is not None:
        steps = positive_count(steps, "steps")
        limits.refuse_above(steps, limits.TRAINING_STEPS, "That is {} steps")
    what, remedy = "An observation has {} entries", 'Use observation="expectations".'
    limits.refuse_above(env.observation_dim, limits.POLICY_INPUTS, what, remedy)
    kind(env, jnp.ones(()))  # refuses what it cannot train, before any work

    sampled = with_trajectories(env)
    run = Trainer(kind, sampled or env, root)
    pace = run.seconds_per_update(seconds / 100 if steps is None else 0)
    if steps is None:
        updates = max(1, int(float(f"{min(seconds / (1.1 * pace), MOST_UPDATES):.2g}")))
    else:
        updates = -(-steps // run.learner.steps_per_update)

    def explained(training: Training) -> Training:
        return replace(training, reason=reason, trajectories=sampled is not None)

    try:
        run.plan(updates)
        run.setup_seconds = time.perf_counter() - began
        with progress("Training", updates) as advance:
            run.train(max(1, int(_LONGEST_CALL / pace)), advance)
        trained = explained(run.scored())
    except KeyboardInterrupt:
        if not run.curve:
            raise
        raise Interrupted(explained(run.so_far())) from None
    except Diverged as stop:
        stop.best = stop.best and explained(stop.best)
        raise
    if trained.replay and (doubt := trained.replay.warning("The policy")):
        warnings.warn(doubt, stacklevel=2)
    return trained
