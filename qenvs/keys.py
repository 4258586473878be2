"""The tree of random keys.

Every draw has a leaf of its own, reached from the episode key by `fold_in` alone, so adding or
changing one source of noise leaves the others' draws as they are. Each function
ends its description with the numbers that it folds in. `GAIN` is 0 and `OFFSET` is 1.
"""

import zlib

from jax import Array
from jax.typing import ArrayLike

from qenvs.numerics.threefry import fold_in

__all__ = [
    "GAIN", "OFFSET", "calibration_key", "draw_key", "drift_key", "episode_key", "hidden_key",
    "measurement_key", "monitor_key", "name_tag", "outcome_key", "parameter_key", "policy_key",
    "probe_key", "readout_key", "reward_key", "shared_key", "step_noise_key",
]  # fmt: skip
GAIN, OFFSET = 0, 1
_PARAMETERS, _CONTROLS, _MEASUREMENT, _POLICY, _PROBES, _REWARD, _READOUT, _SHARED = range(8)
_OUTCOMES, _MONITORS, _DRAWS, _DRIFTS, _HIDDEN = range(8, 13)


def _chain(key: Array, *path: ArrayLike) -> Array:
    for branch in path:
        key = fold_in(key, branch)
    return key


def episode_key(run_key: Array, i: ArrayLike) -> Array:
    """The key of episode `i` of a run: i."""
    return _chain(run_key, i)


def name_tag(name: str) -> int:
    """The CRC-32 of `name`, less its top bit."""
    return zlib.crc32(name.encode()) & 0x7FFFFFFF


def parameter_key(key: Array, name: str) -> Array:
    """An episode's offset of a parameter, or the start of its drift: 0, `name_tag(name)`."""
    return _chain(key, _PARAMETERS, name_tag(name))


def calibration_key(key: Array, which: int) -> Array:
    """An episode's `GAIN` or `OFFSET` of the controls: 1, 0, which."""
    return _chain(key, _CONTROLS, 0, which)


def step_noise_key(key: Array, step: ArrayLike) -> Array:
    """The control noise of one step: 1, 1, step."""
    return _chain(key, _CONTROLS, 1, step)


def measurement_key(key: Array, t: ArrayLike, j: ArrayLike) -> Array:
    """Observable `j` of the task's declared list, measured after `t` steps: 2, t, j."""
    return _chain(key, _MEASUREMENT, t, j)


def policy_key(key: Array, t: ArrayLike) -> Array:
    """The policy's own draws after `t` steps: 3, t."""
    return _chain(key, _POLICY, t)


def probe_key(key: Array, t: ArrayLike, j: ArrayLike, probe: ArrayLike) -> Array:
    """Observable `j`, measured on input state `probe` of a gate: 4, t, j, probe."""
    return _chain(key, _PROBES, t, j, probe)


def reward_key(key: Array, t: ArrayLike, setting: ArrayLike) -> Array:
    """One measurement setting of the reward's estimate: 5, t, setting."""
    return _chain(key, _REWARD, t, setting)


def readout_key(key: Array, t: ArrayLike, j: ArrayLike, probe: ArrayLike) -> Array:
    """Observable `j`, measured with readout error: 6, t, j, probe."""
    return _chain(key, _READOUT, t, j, probe)


def shared_key(key: Array, t: ArrayLike, j: ArrayLike, probe: ArrayLike) -> Array:
    """Observables that share their shots, of which `j` is the first: 7, t, j, probe."""
    return _chain(key, _SHARED, t, j, probe)


def outcome_key(key: Array, step: ArrayLike, stage: ArrayLike) -> Array:
    """The `measure` at place `stage` of a step, with loops written out: 8, step, stage."""
    return _chain(key, _OUTCOMES, step, stage)


def monitor_key(key: Array, step: ArrayLike, stage: ArrayLike) -> Array:
    """The signals of all monitors during the `evolve` at place `stage`: 9, step, stage."""
    return _chain(key, _MONITORS, step, stage)


def draw_key(key: Array, name: str) -> Array:
    """An entry of a spec's `random`: 10, `name_tag(name)`."""
    return _chain(key, _DRAWS, name_tag(name))


def drift_key(key: Array, name: str, step: ArrayLike) -> Array:
    """The change in a drifting parameter before one step: 11, `name_tag(name)`, step."""
    return _chain(key, _DRIFTS, name_tag(name), step)


def hidden_key(key: Array, t: ArrayLike, stage: ArrayLike) -> Array:
    """The hidden samples at place `stage` of the t-th step, or at a reset if t is 0: 12, t, stage.

    Jumps within an `evolve` take its `monitor_key`.
    """
    return _chain(key, _HIDDEN, t, stage)
