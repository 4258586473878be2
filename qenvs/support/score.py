"""A policy's figures on a task, as baselines and suites store them."""

import math
from typing import Any, NamedTuple

from qenvs.support.mean import Mean


class Score(NamedTuple):
    """Where a cutoff is inexact, it has `raised`, or the `obstacle` to that replay."""

    total: Mean  # the return
    metric: Mean
    raised: "Score | None" = None  # on the same keys, with more levels
    levels: str = ""  # those of a score that is another's `raised`, in words
    obstacle: str = ""

    def as_data(self) -> dict[str, Any]:
        data = {"return": self.total._asdict(), "metric": self.metric._asdict()}
        raised = self.raised and self.raised.as_data()
        given = {"raised": raised, "levels": self.levels, "obstacle": self.obstacle}
        return data | {name: value for name, value in given.items() if value}

    @staticmethod
    def from_data(data: Any) -> "Score":
        """Raises a LookupError, a TypeError or a ValueError for what `as_data` cannot give."""
        means = (data["return"], data["metric"])
        total, metric = (Mean(*finite([mean["value"], mean["error"]], 2)) for mean in means)
        raised = Score.from_data(data["raised"]) if "raised" in data else None
        words = (str(data.get(name, "")) for name in ("levels", "obstacle"))
        return Score(total, metric, raised, *words)


def finite(listed: Any, count: int) -> tuple[float, ...]:
    if len(listed) != count or not all(map(math.isfinite, listed)):
        raise ValueError(f"{listed} is not {count} finite numbers")
    return tuple(map(float, listed))
