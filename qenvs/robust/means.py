"""The mean of the return and of every entry of the final `info`."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs.base import RETURN, Environment
from qenvs.envs.loop import run_steps
from qenvs.envs.policies import Policy, prepared
from qenvs.robust import episodes
from qenvs.support.mean import Mean

STEPS = "steps taken"  # no name in a spec has a space


def final_means(env: Environment, policy: Policy, key: Array, n: int | None) -> dict[str, Mean]:
    """The means by name, with `RETURN` and `STEPS`.

    Episode i has the key `keys.episode_key(key, i)`. If `n` is None, one episode has `key` itself.
    """
    info = eqx.filter_eval_shape(lambda env, key: env.info(env.reset(key)[0]), env, key)
    order = dict.fromkeys([*env.planned.task.info_names, *info]) if n and env.planned else info
    names = tuple(name for name in order if np.shape(info[name]) == ())
    reporter = _Reporter(env, prepared(env, policy, key), RETURN, names)
    rows = episodes.play(reporter, key, n) if n else np.array(_once(reporter, key), float)[:, None]
    return dict(zip((RETURN, STEPS, *names), map(Mean.of, rows), strict=True))


class _Reporter(episodes.Player):
    names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, key: Array) -> tuple[Array, ...]:
        run = run_steps(self.env, self.policy, key, freeze=True)
        info = self.env.info(run.state)
        steps = getattr(run.state, "step", self.env.horizon)  # a state by hand may not count
        return run.total, jnp.asarray(steps), *(info[name] for name in self.names)


_once = eqx.filter_jit(_Reporter.__call__)
