"""Whether one episode tells all, or a tool must average many."""

from typing import Any


def is_random(env: Any) -> bool:
    """Whether the episodes of one pulse differ even without noise and shots."""
    own = env.planned
    return bool(env.outcome_names or (own and (own.task.draws or own.engine.hides_draws)))


def varies(env: Any) -> bool:
    """Whether those of a policy can differ without noise."""
    return is_random(env) or getattr(env, "shots_per_step", 0) > 0


def has_noise(env: Any) -> bool:
    """Whether it randomises the model's parameters or the controls: domain randomisation."""
    return bool((env.planned and env.planned.draws) or getattr(env, "control_errors", None))


def has_tails(env: Any) -> bool:
    """Whether single episodes mean anything. Of sampled trajectories only means do."""
    return not (env.planned and env.planned.task.trajectories)
