"""The flat info of a report, laid out as Gymnasium does."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Path = tuple[str, ...]


def nested(flat: dict[Path, np.ndarray], paths: Iterable[Path]) -> dict[str, Any]:
    info: dict[str, Any] = {}
    for path in paths:
        level = info
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = flat[path]
    return info


def masked(flat: dict[Path, np.ndarray], masks: dict[Path, np.ndarray]) -> dict[str, Any]:
    """A vector env's info: beside each key, `_key` says which sub-environments have it."""
    info: dict[str, Any] = {}
    for path, mask in masks.items():
        level = info
        for name in path[:-1]:
            level[f"_{name}"] = mask | level.get(f"_{name}", False)
            level = level.setdefault(name, {})
        level[path[-1]], level[f"_{path[-1]}"] = flat[path], mask.copy()
    return info


def final(
    observations: np.ndarray, flat: dict[Path, np.ndarray], paths: Iterable[Path], ended: np.ndarray
) -> dict[str, Any]:
    """What a reset in the same step would hide: the last observation and info of each episode."""
    last = np.full(len(ended), None, object)
    for b in np.flatnonzero(ended):
        last[b] = observations[b]
    return {
        "final_obs": last,
        "_final_obs": ended.copy(),
        "final_info": masked(flat, dict.fromkeys(paths, ended)),
        "_final_info": ended.copy(),
    }
