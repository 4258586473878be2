"""What training chooses by itself: the algorithm, and whether to sample trajectories."""

from qenvs.agents.learner import Learner
from qenvs.definition.boundary import shown_outcome
from qenvs.definition.unravelling import wrong_mode
from qenvs.envs.base import Environment
from qenvs.envs.nesting import map_environments
from qenvs.envs.task import TaskEnvironment
from qenvs.support.suggest import suggestion

ALGORITHMS = ("ppo", "gradient")
AUTOMATIC = "auto"
# Sizes decide, and no timing, so that the steps and the seed fix the policy.
_SAMPLED_FROM, _SAMPLED_IF_SMALLER = 1_000, 8  # real numbers in a density matrix; times a ket's


def chosen_learner(env: Environment, algorithm: str | None) -> tuple[type[Learner], str]:
    """Its class, and the reason for it in words."""
    if algorithm not in (*ALGORITHMS, AUTOMATIC, None):
        hint = suggestion(algorithm, ALGORITHMS, "The algorithms are")
        raise ValueError(f"There is no algorithm {algorithm!r}. {hint}")
    try:
        from qenvs.agents.gradient import Gradient, obstacle
        from qenvs.agents.ppo import PPO
    except ModuleNotFoundError as error:
        raise ImportError("Training needs Optax: pip install 'qenvs-gen[optax]'.") from error
    if algorithm in ALGORITHMS:
        return PPO if algorithm == "ppo" else Gradient, "it was asked for"
    if any(env.action_values):
        return PPO, "a control has `values`"
    if env.planned is None:
        return PPO, "an environment that is written by hand may have no gradient"
    if cause := obstacle(env):
        return PPO, cause
    if loop := shown_outcome(env.planned.task):  # such a loop magnifies a gradient without bound
        return PPO, f"{loop}, and feeds back on the actions"
    return Gradient, "the return has an exact gradient"


def with_trajectories(env: Environment) -> Environment | None:
    """The same task on sampled kets, if it allows those and they are far smaller."""
    episode = env.planned
    if episode is None or episode.engine.storage.form != "density":
        return None
    numbers = episode.engine.storage.stored_numbers
    if numbers < _SAMPLED_FROM or wrong_mode(getattr(env, "observation", "state")):
        return None
    try:
        sampled = episode.sampling(True)
    except ValueError:  # a rule of trajectories
        return None
    is_same = sampled.task.performance_metric == episode.task.performance_metric
    if not is_same or numbers < _SAMPLED_IF_SMALLER * sampled.engine.storage.stored_numbers:
        return None
    refusals: list[Environment] = []

    def changed(part: Environment) -> Environment:
        # A user's wrapper may read the state, and so may one that takes shots.
        shots: int = getattr(part, "shots_per_step", 0)
        if shots or not type(part).__module__.startswith("qenvs."):
            refusals.append(part)
        return part._replaced(episode=sampled) if isinstance(part, TaskEnvironment) else part

    found = map_environments(changed, env)
    return None if refusals or getattr(env, "instrument", None) else found
