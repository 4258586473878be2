"""Training a built-in agent and scoring a policy, for suites and for baselines alike."""

import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import agents
from qenvs.cutoffs import CutoffWarning, Replay
from qenvs.cutoffs.replay import Figures, replayed
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.policies import Policy, prepared
from qenvs.robust.episodes import Player, play
from qenvs.support.mean import Mean
from qenvs.support.score import Score


def trained(env: Environment, algorithm: str | None, seed: int, **budget: float) -> agents.Training:
    """`budget` is `steps` or `seconds`."""
    with warnings.catch_warnings(action="ignore", category=CutoffWarning):  # `scored` replays
        return agents.train(env, algorithm, seed=seed, **budget)  # type: ignore[arg-type]


def scored(env: Environment, policy: Policy, key: Array, episodes: int) -> Score:
    """The mean return and metric of a policy that sees observations alone."""
    names = (RETURN, env.performance_metric or RETURN)

    def figures(played: Environment) -> Figures:
        player = _WatchedPlayer(played, prepared(played, policy, key), names[1])
        *rows, has_nan = play(player, key, episodes)
        if has_nan.any():
            raise ArithmeticError("The policy gave an action that is NaN.")
        if not np.isfinite(rows).all():
            raise ArithmeticError("A return or a metric is NaN or infinite.")
        return dict(zip(names, map(Mean.of, rows), strict=True))

    def stored(found: Figures) -> Score:
        means = (found[name] for name in names)
        total, metric = (Mean(float(f"{v:.10g}"), float(f"{error:.3g}")) for v, error in means)
        return Score(total, metric)

    own = figures(env)
    if (replay := replayed(env, own, figures)) is None:
        return stored(own)
    if replay.obstacle:
        return stored(own)._replace(obstacle=replay.obstacle)
    return stored(own)._replace(raised=stored(replay.raised)._replace(levels=replay.sizes))


def doubt(score: Score, result: str) -> str | None:
    """A warning about `result`, such as "the pulse", if its replay moved it or failed."""
    if again := score.raised:
        own, more = ({RETURN: each.total, "metric": each.metric} for each in (score, again))
        if Replay(own, more).moved:
            return f"{result} changes with {again.levels}, so it owes something to a cutoff."
    return str(Replay({}, obstacle=score.obstacle).warning(result)) if score.obstacle else None


class _WatchedPlayer(Player):
    """It also tells of a NaN among the actions, which as an index would leave no other trace."""

    def __call__(self, key: Array) -> tuple[Array, ...]:
        def record(step: Transition) -> tuple[Array, Array]:
            return jnp.isnan(step.action).any(), step.timestep.done

        run = run_steps(self.env, self.policy, key, record, freeze=True)
        is_nan, done = run.records
        has_nan = (is_nan & ~prepended(False, done)[:-1]).any()
        return run.total, self.score(run.state, run.total), has_nan
