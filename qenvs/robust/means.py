"""The mean of the return and of every entry of the final `info`."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from qenvs.envs.base import RETURN, Environment
from qenvs.envs.loop import run_steps
from qenvs.envs.policies import Policy, prepared
from qenvs.robust import episodes
from qenvs.support.mean import Mean
from qenvs.support.progress import progress

STEPS = "steps taken"  # no name in a spec has a space


def final_means(env: Environment, policy: Policy, key: Array, n: int) -> dict[str, Mean]:
    """By name, with `RETURN` and `STEPS`. Episode i has the key `keys.episode_key(key, i)`."""
    info = eqx.filter_eval_shape(lambda env, key: env.info(env.reset(key)[0]), env, key)
    order = env.planned.task.info_names if env.planned else info
    names = tuple(name for name in order if info[name].shape == ())
    reporter = _Reporter(env, prepared(env, policy, key), RETURN, names)
    with progress("Episodes", n) as advance:
        rows = episodes.play(reporter, key, n, None, advance)
    return dict(zip((RETURN, STEPS, *names), map(Mean.of, rows), strict=True))


class _Reporter(episodes.Player):
    names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, key: Array) -> tuple[Array, ...]:
        run = run_steps(self.env, self.policy, key, freeze=True)
        info = self.env.info(run.state)
        return run.total, jnp.asarray(run.state.step), *(info[name] for name in self.names)
