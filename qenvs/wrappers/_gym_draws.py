"""The draws that a Gymnasium reset is given in `options["draws"]`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from qenvs.envs.fixed_draws import fixed_draws
from qenvs.wrappers._gym_programs import Programs


def given_draws(programs: Programs, options: Any) -> dict[str, Any]:
    """Checked, and in the adapter's precision."""
    with jax.enable_x64(programs.x64):
        return jax.device_get(fixed_draws(programs.env, (options or {}).get("draws")))


def given_to_each(programs: Programs, options: Any, count: int) -> dict[str, np.ndarray]:
    """With a row for each sub-environment. A value without such an axis serves them all."""
    given, planned = (options or {}).get("draws"), programs.env.planned
    if not isinstance(given, Mapping):
        return given_draws(programs, options)
    known, rows = planned.task.draws if planned else {}, {}
    for name, value in given.items():
        has_rows = name in known and np.shape(value) == (count, *known[name].shape)
        listed = np.asarray(value) if has_rows else [value]
        checked = np.stack([given_draws(programs, {"draws": {name: v}})[name] for v in listed])
        rows[name] = np.broadcast_to(checked, (count, *checked.shape[1:]))
    return rows
