"""Errors between the action and the amplitude that reaches the system."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs import keys
from qenvs.definition.control_errors import ErrorRange
from qenvs.definition.distribution import Drift
from qenvs.definition.parameters import is_traced
from qenvs.distributions import Distribution
from qenvs.envs.base import Environment, TimeStep, real_array, required
from qenvs.envs.fixed_draws import fixed_draws, passed_on
from qenvs.envs.rounded_errors import has_values, planned_for_errors, require_reach, with_errors
from qenvs.envs.stages.actuator import commanded
from qenvs.envs.strength import Share, checked_share, require_scalable, sample
from qenvs.numerics.kernels import clip, constant
from qenvs.wrappers.base import Wrapper, WrapperState, constant_strength, distribution, flag
from qenvs.wrappers.remade import remeasured


class ControlErrors(Wrapper):
    """Applies u = clip((a (1 + gain) + offset)(1 + noise)) in place of the action a.

    The gain (`amplitude_scale`) and `offset` are drawn once an episode, and `step_noise` at every
    step: for each channel, or once for all if `correlated`. `info["clip_fraction"]` is the share
    of the channels that were clipped. A channel with `values` is rounded first and is not clipped,
    and its error reaches only the dynamics and the angles of gates.

    Args:
        env: The environment to drive.
        amplitude_scale: The distribution of the relative gain error.
        offset: That of the additive error, in the controls' units.
        step_noise: That of the relative error of one step.
        correlated: Give all channels the same draws.
        strength: Multiplies the widths. It may be traced, and must then lie in [0, 1].
    """

    amplitude_scale: Distribution | None = eqx.field(static=True)
    offset: Distribution | None = eqx.field(static=True)
    step_noise: Distribution | None = eqx.field(static=True)
    correlated: bool = eqx.field(static=True)
    control_errors: frozenset[str] = eqx.field(static=True, repr=False)  # here and further in
    follows_rounding: bool = eqx.field(static=True, repr=False)  # False only in a lock's probes
    # Of the widths above; None for all of them. It may be traced.
    error_share: Share | None = eqx.field(default=None, kw_only=True, repr=False)

    def __init__(
        self,
        env: Environment,
        amplitude_scale: Distribution | None = None,
        offset: Distribution | None = None,
        step_noise: Distribution | None = None,
        *,
        correlated: bool = False,
        strength: ArrayLike = 1.0,
    ) -> None:
        given = {"amplitude_scale": amplitude_scale, "offset": offset, "step_noise": step_noise}
        errors = {name: distribution(d, name) for name, d in given.items() if d is not None}
        if drifting := [name for name, error in errors.items() if isinstance(error, Drift)]:
            raise ValueError(f"{drifting[0]} cannot drift; only a model's parameters can.")
        inside: frozenset[str] = getattr(required(env), "control_errors", frozenset())
        if twice := sorted(inside & errors.keys()):
            raise ValueError(
                f"This environment already has {twice[0]} errors, and would get the same draw "
                "twice. make(..., noise=False) leaves out a task's own noise."
            )
        self.env, self.correlated = env, flag(correlated, "correlated")
        self.error_share = None
        if is_traced(strength):
            require_scalable(errors)
            self.error_share = checked_share(strength)
        elif (factor := constant_strength(strength)) != 1:
            errors = {name: error.scaled(factor) for name, error in errors.items()}
        self.amplitude_scale, self.offset, self.step_noise = map(errors.get, given)
        self.control_errors, self.follows_rounding = inside.union(errors), True
        if errors:
            require_reach(env)
            planned = planned_for_errors(env, self._range())
            self.env = env if planned is env else remeasured(planned)

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update(fields)
        if "follows_rounding" not in fields:  # a pickle whose task was not planned for the errors
            vars(self).update(
                follows_rounding=True, env=planned_for_errors(self.env, self._range())
            )

    def reset(self, key: Array, draws: Any = None) -> tuple[WrapperState, TimeStep]:
        return self._reset(key, fixed_draws(self, draws))

    @eqx.filter_jit
    def _reset(self, key: Array, draws: dict[str, Array]) -> tuple[WrapperState, TimeStep]:
        state, outcome = self.env.reset(key, **passed_on(draws))
        calibration = {
            "gain": self._draw(self.amplitude_scale, keys.calibration_key(key, keys.GAIN)),
            "offset": self._draw(self.offset, keys.calibration_key(key, keys.OFFSET)),
        }
        info = {"clip_fraction": constant(0)} | outcome.info
        return WrapperState(state, calibration), replace(outcome, info=info)

    def step(self, state: Any, action: ArrayLike) -> tuple[WrapperState, TimeStep]:
        return self._step(state, real_array(action, (self.action_dim,), "The action"))

    def inner_state(self, state: Any) -> Any:
        return state.inner

    def unobserved(self, *, noise: bool) -> Environment:
        return super().unobserved(noise=True) if noise else self.env.unobserved(noise=False)

    def applied_action(self, state: Any, action: ArrayLike) -> tuple[Array, Array]:
        """What the next step from `state` applies for `action`, and the share that it clips."""
        action = real_array(action, (self.action_dim,), "The action")
        passed, clipped = self._passed_on(state, action)
        rounded = commanded(action, self.action_low, self.action_high, self.action_values)
        scale, shift = self._errors(state)
        return jnp.where(self._is_rounded, scale * rounded + shift, passed), clipped

    @property
    def _is_rounded(self) -> np.ndarray:
        return has_values(self) & self.follows_rounding

    def _passed_on(self, state: WrapperState, action: Array) -> tuple[Array, Array]:
        wanted = (action * (1 + state.own["gain"]) + state.own["offset"]) * (1 + self._noise(state))
        low, high = constant(self.action_low), constant(self.action_high)
        is_clipped = ((wanted < low) | (wanted > high)) & ~self._is_rounded
        passed = jnp.where(self._is_rounded, action, clip(wanted, low, high))
        return passed, constant(is_clipped).mean()

    def _noise(self, state: WrapperState) -> Array:
        return self._draw(self.step_noise, keys.step_noise_key(state.key, state.step))

    def _errors(self, state: WrapperState) -> tuple[Array, Array]:
        """The scale and the shift of this step."""
        factor = 1 + self._noise(state)
        return (1 + state.own["gain"]) * factor, state.own["offset"] * factor

    def _range(self) -> ErrorRange:
        """It holds 0 for each error, so it also serves every lower strength."""
        gain, offset, noise = (
            (min(error.reach[0], 0), max(error.reach[1], 0)) if error else (0.0, 0.0)
            for error in (self.amplitude_scale, self.offset, self.step_noise)
        )
        calibration = ErrorRange((1 + gain[0], 1 + gain[1]), offset)
        return ErrorRange((1 + noise[0], 1 + noise[1])).after(calibration)

    @eqx.filter_jit
    def _step(self, state: WrapperState, action: Array) -> tuple[WrapperState, TimeStep]:
        passed, clipped = self._passed_on(state, action)
        env = with_errors(self.env, *self._errors(state)) if self.follows_rounding else self.env
        inner, outcome = env.step(state.inner, passed)
        fraction = jnp.maximum(clipped, outcome.info.get("clip_fraction", 0))
        info = outcome.info | {"clip_fraction": fraction}
        return WrapperState(inner, state.own), replace(outcome, info=info)

    def _draw(self, error: Distribution | None, key: Array) -> Array:
        if error is None:
            return constant(0)
        return sample(error, self.error_share, key, () if self.correlated else (self.action_dim,))

    def _scaled(self, share: Share) -> Self:
        names = ("amplitude_scale", "offset", "step_noise")
        require_scalable({name: error for name in names if (error := getattr(self, name))})
        earlier = 1.0 if self.error_share is None else self.error_share
        return self._replaced(error_share=earlier * share)
