"""What a spec says of itself."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from qenvs import cutoffs
from qenvs.definition.parameters import positive_count
from qenvs.definition.playback import clipping
from qenvs.definition.task import Check
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.chance import varies
from qenvs.envs.written_policy import WrittenPolicy
from qenvs.robust.means import final_means
from qenvs.support.mean import Mean
from qenvs.testing.property import drawing, holds
from qenvs.testing.pytrees import require
from qenvs.testing.task_under_test import TaskUnderTest

_EPISODES = 1024  # of a random check that names no number
_STANDARD_ERRORS = 4


def _has_checks(tested: TaskUnderTest) -> str | None:
    return None if tested.task.checks else "the task has no `checks`"


def _has_cutoff(tested: TaskUnderTest) -> str | None:
    return None if cutoffs.inexact_cutoffs(tested.episode) else "no cutoff is inexact"


@holds("checks", drawing(), needs=[_has_checks], at="fixed")
def checks(tested: TaskUnderTest) -> str | None:
    """Each of the spec's `checks` ends with the values that it expects."""
    missed, clipped = [], []
    for index, listed in enumerate(tested.task.checks):
        arguments = listed.arguments()
        env: Any = tested.make(**arguments).unwrapped if arguments else tested.env
        check = env.task.checks[index]
        pulse = None if check.policy else check.pulse or env.task.reference_pulse
        if pulse is None or check.noise:  # a policy needs the task's own observation
            env = tested.make(**arguments, noise=check.noise)
        if pulse is None:
            written = check.policy or env.task.reference_policy
            found = _results(env, WrittenPolicy(written(), env.task, env), check)
        else:
            found = _results(env, env.task.sample(pulse), check)
            if not isinstance(pulse(), Mapping):  # samples from a file
                what = f"The pulse of {check.name!r}"
                clipped.append(clipping(what, env.task.unclipped(pulse), env.task.channels))
        for name, expected in check.expect().items():
            value, error = found[name]
            if not abs(value - expected) <= check.tolerance + _STANDARD_ERRORS * error:
                scatter = f" and {_STANDARD_ERRORS} standard errors of {error:.2g}" if error else ""
                missed.append(
                    f"{check.name!r}: {name} is {value:.12g}, not {expected:.12g} "
                    f"± {check.tolerance:g}{scatter}."
                )
    require(not missed, " ".join(missed))
    return " ".join(filter(None, clipped)) or None


def _results(env: Environment, policy: Any, check: Check) -> dict[str, Mean]:
    """The return and the final `info`."""
    episodes = check.episodes
    if not (check.noise or varies(env)):
        episodes = 1
        if not callable(policy):
            state, rewards = env.rollout(policy)
            exact = {RETURN: rewards.sum()} | env.info(state)
            return {name: Mean(float(value), 0.0) for name, value in exact.items()}
    count = _EPISODES if episodes is None else positive_count(episodes, "episodes")
    return final_means(env, policy, jax.random.key(0), count)


@holds("cutoff", drawing(), needs=[_has_cutoff], at="fixed")
def cutoff(tested: TaskUnderTest) -> str | None:
    """The reference, or else a random pulse, leaves the top of a truncated ladder nearly empty."""
    env, task = tested.env, tested.task
    if task.reference_pulse:
        return cutoffs.cutoff_warning(env, task.sample(task.reference_pulse), "The reference pulse")
    if task.reference_policy:
        observed = tested.make(noise=False)
        policy = WrittenPolicy(task.reference_policy(), task, observed)
        return cutoffs.cutoff_warning(observed, policy, "The reference policy")
    shape = (env.horizon, env.action_dim)
    actions = np.random.default_rng(0).uniform(env.action_low, env.action_high, shape)
    return cutoffs.cutoff_warning(env, actions, "A random pulse")
