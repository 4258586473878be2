"""What a spec says of itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qenvs import cutoffs
from qenvs.definition.playback import clipping
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import TaskUnderTest


def _has_checks(tested: TaskUnderTest) -> str | None:
    return None if tested.task.checks else "the task has no `checks`"


def _has_cutoff(tested: TaskUnderTest) -> str | None:
    return None if cutoffs.inexact_cutoffs(tested.episode) else "no cutoff is inexact"


@holds("checks", lambda *_: {}, needs=[_has_checks], at="fixed")
def checks(tested: TaskUnderTest) -> str | None:
    """Each of the spec's `checks` ends with the values that it expects."""
    missed, clipped = [], []
    for index, listed in enumerate(tested.task.checks):
        arguments = listed.arguments()
        env: Any = tested.make(**arguments).unwrapped if arguments else tested.env
        check = env.task.checks[index]
        pulse = check.pulse or env.task.reference_pulse
        info = env.info(env.rollout(env.task.sample(pulse))[0])
        if not isinstance(pulse(), Mapping):  # samples from a file
            what = f"The pulse of {check.name!r}"
            clipped.append(clipping(what, env.task.unclipped(pulse), env.task.channels))
        missed += [
            f"{check.name!r}: {name} is {float(info[name]):.12g}, not {expected:.12g} "
            f"± {check.tolerance:g}."
            for name, expected in check.expect().items()
            if not abs(float(info[name]) - expected) <= check.tolerance
        ]
    if missed:
        raise AssertionError(" ".join(missed))
    return " ".join(filter(None, clipped)) or None


@holds("cutoff", lambda *_: {}, needs=[_has_cutoff], at="fixed")
def cutoff(tested: TaskUnderTest) -> str | None:
    """The reference pulse, or a random one, leaves the top of a truncated ladder nearly empty."""
    env, task = tested.env, tested.task
    if task.reference_pulse:
        return cutoffs.cutoff_warning(env, task.sample(task.reference_pulse), "The reference pulse")
    shape = (env.horizon, env.action_dim)
    actions = np.random.default_rng(0).uniform(env.action_low, env.action_high, shape)
    return cutoffs.cutoff_warning(env, actions, "A random pulse")
