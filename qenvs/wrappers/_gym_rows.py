"""A seed for each row of the sync and async envs of `gymnasium.make_vec`.

It makes every row with the same keywords and tells none its place, so the callers are asked.
"""

import inspect
import multiprocessing
import traceback
import weakref

from gymnasium.vector import VectorEnv

from qenvs.wrappers._gym_seeds import Seeds, checked_seed, seed_list

_rows_made: weakref.WeakKeyDictionary[VectorEnv, int] = weakref.WeakKeyDictionary()


def own_seed(seed: Seeds) -> Seeds:
    """What `reset(seed=seed)` would give the row that is being made; elsewhere `seed` itself."""
    if (place := _place()) is None:
        return seed
    row, count = place
    seeds = seed_list(seed, count)
    return (checked_seed(seed) + row) % 2**64 if seeds is None else seeds[row]


def _place() -> tuple[int, int | None] | None:
    """The row, and how many there are, which a worker process does not know."""
    is_row, row = False, 0
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        if module.startswith("gymnasium.") and name.startswith("make_vec.<locals>."):
            is_row = True
        elif is_row and name in ("SyncVectorEnv.__init__", "AsyncVectorEnv.__init__"):
            envs = frame.f_locals["self"]
            row = _rows_made[envs] = _rows_made.get(envs, -1) + 1
        elif is_row and name == "make_vec":
            count = frame.f_locals["num_envs"]
            return row % count, count
        elif is_row and module.startswith("multiprocessing."):
            # Gymnasium's name for a worker ends in its row.
            return int(multiprocessing.current_process().name.rpartition("-")[2]), None
    return None
