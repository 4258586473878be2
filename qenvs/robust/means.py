"""The mean of the return and of every entry of the final `info`."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs.base import RETURN, Environment
from qenvs.envs.loop import run_steps
from qenvs.envs.policies import Policy, prepared
from qenvs.robust import episodes
from qenvs.support.progress import progress

STEPS = "steps taken"  # no name in a spec has a space


class Mean(NamedTuple):
    value: float
    error: float  # the standard error; 0 for one episode

    @staticmethod
    def of(samples: np.ndarray) -> "Mean":
        spread = samples.std(ddof=1) if len(samples) > 1 else 0.0
        return Mean(float(samples.mean()), float(spread / np.sqrt(len(samples))))

    def __str__(self) -> str:
        """To the second digit of the error, unless that is only rounding."""
        if not self.error > 1e-7 * abs(self.value) or not np.isfinite(self).all():
            return f"{self.value:.7g}"
        digits = 1 - int(np.floor(np.log10(self.error)))
        if 0 <= digits <= 9:
            return f"{self.value:.{digits}f} ± {self.error:.{digits}f}"
        return f"{self.value:.6g} ± {self.error:.2g}"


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
