"""The tree of random keys.

Every draw has a leaf of its own, reached from the episode key by `fold_in` alone, so adding or
changing one source of noise leaves the others' draws as they are.
"""

import zlib

from jax import Array
from jax.typing import ArrayLike

from qenvs.numerics.threefry import fold_in

GAIN, OFFSET = 0, 1
_PARAMETERS, _CONTROLS, _MEASUREMENT, _POLICY, _PROBES, _REWARD, _READOUT, _SHARED = range(8)


def _chain(key: Array, *path: ArrayLike) -> Array:
    for branch in path:
        key = fold_in(key, branch)
    return key


def episode_key(run_key: Array, i: ArrayLike) -> Array:
    """The key of episode `i` of a run."""
    return _chain(run_key, i)


def name_tag(name: str) -> int:
    return zlib.crc32(name.encode()) & 0x7FFFFFFF


def parameter_key(key: Array, name: str) -> Array:
    return _chain(key, _PARAMETERS, name_tag(name))


def calibration_key(key: Array, which: int) -> Array:
    """`which` is `GAIN` or `OFFSET`."""
    return _chain(key, _CONTROLS, 0, which)


def step_noise_key(key: Array, step: ArrayLike) -> Array:
    return _chain(key, _CONTROLS, 1, step)


def measurement_key(key: Array, t: ArrayLike, j: ArrayLike) -> Array:
    """Observable `j` of the task's declared list, measured after `t` steps."""
    return _chain(key, _MEASUREMENT, t, j)


def policy_key(key: Array, t: ArrayLike) -> Array:
    return _chain(key, _POLICY, t)


def probe_key(key: Array, t: ArrayLike, j: ArrayLike, probe: ArrayLike) -> Array:
    """Observable `j`, measured on input state `probe` of a gate."""
    return _chain(key, _PROBES, t, j, probe)


def reward_key(key: Array, t: ArrayLike, setting: ArrayLike) -> Array:
    """One measurement setting of the reward's estimate."""
    return _chain(key, _REWARD, t, setting)


def readout_key(key: Array, t: ArrayLike, j: ArrayLike, probe: ArrayLike) -> Array:
    """Observable `j`, measured with readout error."""
    return _chain(key, _READOUT, t, j, probe)


def shared_key(key: Array, t: ArrayLike, j: ArrayLike, probe: ArrayLike) -> Array:
    """A group of observables that share their shots; `j` is the first of them."""
    return _chain(key, _SHARED, t, j, probe)
