"""What kind of chance reaches an episode's metric."""

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from qenvs.distributions import Normal, OrnsteinUhlenbeck, SpectralNoise, TruncatedNormal, Uniform
from qenvs.envs.chance import is_random, varies
from qenvs.envs.policies import Agent
from qenvs.numerics.staging import Staged
from qenvs.robust.episodes import Player

_SMOOTH = (Normal, TruncatedNormal, Uniform, OrnsteinUhlenbeck, SpectralNoise)


@eqx.filter_jit  # for its cache: the answer is known after tracing
def metric_is_random(player: Player, key: Array) -> bool:
    """Whether anything drawn, by the task, its wrappers or the policy, reaches the metric."""
    return _reads_last_input(jax.make_jaxpr(lambda key: player(key)[0])(key).jaxpr)


def can_jump(player: Player) -> bool:
    """False where the only chance is smooth noise on controls and parameters."""
    env, policy = player.env, player.policy
    noise = env.planned.draws.values() if env.planned else ()
    if is_random(env) or not all(isinstance(law, _SMOOTH) for law in noise):
        return True
    if not isinstance(policy, Agent):
        return False
    assert isinstance(policy.decide, Staged)
    return varies(env) or _reads_last_input(policy.decide.program.jaxpr)


def _reads_last_input(jaxpr: core.Jaxpr) -> bool:
    return dce_jaxpr(_zeros_folded(jaxpr), [True] * len(jaxpr.outvars))[1][-1]


def _zeros_folded(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """With 0 × 0 for 0 × x, so that noise of no width reads no key. It is never run."""
    equations = []
    for equation in jaxpr.eqns:
        inputs, inner = equation.invars, equation.params.get("jaxpr")
        zeros = [v for v in inputs if isinstance(v, core.Literal) and not np.any(v.val)]
        if zeros and equation.primitive is jax.lax.mul_p:
            equation = equation.replace(invars=[zeros[0]] * 2)
        elif isinstance(inner, core.ClosedJaxpr):
            folded = inner.replace(jaxpr=_zeros_folded(inner.jaxpr))
            equation = equation.replace(params=equation.params | {"jaxpr": folded})
        equations.append(equation)
    return jaxpr.replace(eqns=equations)
