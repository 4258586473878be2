"""Which episode each sub-environment of a Gymnasium adapter plays next."""

import inspect
import multiprocessing
import numbers
import secrets
import traceback
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

Seeds = int | Sequence[int | None] | None
_rows_made: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()  # by vector env


class Runs(NamedTuple):
    """A row for each sub-environment, whose next key is `episode_key(keys[b], episodes[b])`."""

    seeds: np.ndarray
    keys: np.ndarray
    episodes: np.ndarray
    strides: np.ndarray  # how many sub-environments take turns in the run of this seed
    drawn: np.ndarray  # whether the seed came from the operating system, and not from the user

    @classmethod
    def shared(cls, seed: Any, count: int) -> "Runs":
        """One run, whose episodes are dealt out in turn."""
        one = cls.separate([seed])
        return cls(
            one.seeds.repeat(count),
            one.keys.repeat(count, axis=0),
            np.arange(count, dtype=np.uint32),
            np.full(count, count, np.uint32),
            one.drawn.repeat(count),
        )

    @classmethod
    def separate(cls, given: Sequence[Any]) -> "Runs":
        """A run for each seed; None draws one."""
        seeds = np.array([checked_seed(seed) for seed in given], np.uint64)
        with jax.enable_x64(True):  # or PRNGKey would drop the upper 32 bits
            keys = np.asarray(jax.vmap(jax.random.PRNGKey)(seeds))
        first, stride = np.zeros(len(seeds), np.uint32), np.ones(len(seeds), np.uint32)
        return cls(seeds, keys, first, stride, np.array([seed is None for seed in given]))

    @property
    def seed(self) -> int | tuple[int, ...]:
        """The one seed of all rows, or else that of each."""
        is_shared = (self.strides == len(self.strides)).all() and len(set(self.seeds)) == 1
        return int(self.seeds[0]) if is_shared else tuple(self.seeds.tolist())

    def advanced(self, started: np.ndarray | None = None) -> "Runs":
        """After an episode has started in each row, or in those of `started`."""
        episodes = self.episodes + (self.strides if started is None else self.strides * started)
        return Runs(self.seeds, self.keys, episodes, self.strides, self.drawn)

    def reseeded(self, seeds: Sequence[Any], rows: np.ndarray) -> "Runs":
        """With a run of its own for each of `rows`; None leaves a user's earlier seed in force."""
        new = self.separate(seeds)
        return self.merged(new, rows & (self.drawn | ~new.drawn))

    def merged(self, new: "Runs", rows: np.ndarray) -> "Runs":
        """With `rows` taken from `new`."""
        merged = Runs(*(column.copy() for column in self))
        for column, fresh in zip(merged, new, strict=True):
            column[rows] = fresh[rows]
        return merged

    def redrawn(self) -> "Runs":
        """With fresh seeds wherever the user gave none."""
        count = len(self.seeds)
        if self.drawn.all():
            return self.shared(None, count)
        return self.reseeded([None] * count, self.drawn)


def seed_list(seed: Seeds, count: int | None) -> Sequence[int | None] | None:
    """`seed` if it is a list, which has an entry for each of `count` sub-environments."""
    if not isinstance(seed, list | tuple | range) and getattr(seed, "ndim", 0) != 1:
        return None
    seeds = cast(Sequence[int | None], seed)
    if count not in (None, len(seeds)):
        raise ValueError(
            f"The seed must be one integer, or a list of {count}, one for each "
            f"sub-environment; this list has {len(seeds)}."
        )
    return seeds


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def checked_seed(seed: Any) -> int:
    if seed is None:
        return secrets.randbits(63)
    if not is_integer(seed) or not 0 <= seed < 2**64:
        raise ValueError(f"The seed must be one integer from 0 to 2**64 - 1, not {seed!r}.")
    return int(seed)


def own_seed(seed: Seeds) -> Seeds:
    """What `reset(seed=seed)` would give the row that is being made; elsewhere `seed` itself."""
    if (place := _place()) is None:
        return seed
    row, count = place
    seeds = seed_list(seed, count)
    return (checked_seed(seed) + row) % 2**64 if seeds is None else seeds[row]


def _place() -> tuple[int, int | None] | None:
    """The row of a sync or async `make_vec`, and how many there are, which no worker knows.

    Gymnasium makes every row with the same keywords and tells none its place, so the stack is read.
    """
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
