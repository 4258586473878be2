"""What a pulse search and a training share: a seed, and a way to end early."""

from numbers import Integral
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a search or a training. `best` is its `Optimum` or `Training` so far."""

    def __init__(self, best: Any) -> None:
        super().__init__()
        self.best = best


def checked_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to 2^32 - 1, not {seed!r}.")
    return int(seed)
