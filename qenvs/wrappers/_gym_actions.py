"""The Gymnasium action space of an environment, and its actions as control amplitudes."""

from typing import Any

import numpy as np
from gymnasium import spaces

from qenvs.envs.base import Environment


class ContinuousActions:
    """A `Box`. The environment clips what lies outside, and rounds a discrete channel."""

    def __init__(self, env: Environment, dtype: np.dtype, normalize: bool) -> None:
        low, high = np.asarray(env.action_low, float), np.asarray(env.action_high, float)
        self.dtype, self.normalize = dtype, normalize
        if normalize:
            if not np.isfinite([low, high]).all():
                raise ValueError(f"normalize_actions needs finite limits, not {low} to {high}.")
            self.centre, self.half_width = (high + low) / 2, (high - low) / 2
            low, high = -np.ones_like(low), np.ones_like(high)
        self.space: spaces.Space = spaces.Box(
            low.astype(dtype), high.astype(dtype), dtype=dtype.type
        )

    def amplitudes(self, action: Any, shape: Any) -> np.ndarray:
        array = _shaped(action, shape)
        if array.dtype.kind not in "fiu":
            raise ValueError(f"The action must be real numbers, not {array.dtype}.")
        if self.normalize:
            array = self.centre + self.half_width * array
        return array.astype(self.dtype)


class DiscreteActions:
    """Indices into each channel's values: `Discrete` for one channel, else `MultiDiscrete`."""

    def __init__(self, values: list[tuple[float, ...]], dtype: np.dtype) -> None:
        self.counts = np.array([len(allowed) for allowed in values])
        self.table = np.concatenate(values).astype(dtype)
        self.starts = np.cumsum(self.counts) - self.counts
        self.space: spaces.Space = (
            spaces.Discrete(len(values[0]))
            if len(values) == 1
            else spaces.MultiDiscrete(self.counts)
        )

    def amplitudes(self, action: Any, shape: Any) -> np.ndarray:
        indices = _shaped(action, shape)
        if indices.dtype.kind not in "iu":
            raise ValueError(
                f"An action of {self.space} must be integer indices into action_values, "
                f"not {indices.dtype}."
            )
        indices = indices.astype(int)
        if len(self.counts) == 1:
            indices = indices[..., None]
        if ((indices < 0) | (indices >= self.counts)).any():
            raise ValueError(f"The action {action} is outside {self.space}.")
        return self.table[self.starts + indices]


def actions_of(
    env: Environment, dtype: np.dtype, normalize: bool
) -> ContinuousActions | DiscreteActions:
    discrete = [values for values in env.action_values if values is not None]
    if len(discrete) == env.action_dim:
        return DiscreteActions(discrete, dtype)
    return ContinuousActions(env, dtype, normalize)


def _shaped(action: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(action)
    if array.shape != shape:
        raise ValueError(f"The action must have shape {shape}, not {array.shape}.")
    return array
