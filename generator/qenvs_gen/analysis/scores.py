"""A task's baselines, and their file."""

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from qenvs.support.mean import Mean
from qenvs.support.score import Score, finite

FORMAT = 1  # every earlier one stays readable
Curve = tuple[tuple[float, ...], ...]  # rows of steps, mean return and standard error


class Seed(NamedTuple):
    score: Score
    curve: Curve


@dataclass(frozen=True)
class TrainedAgent:
    algorithm: str
    steps: int  # the budget of each seed
    seeds: tuple[Seed, ...]  # 0, 1, ...

    @property
    def score(self) -> Score:
        """The mean over its seeds. The error is that of the episodes alone."""
        return _mean_score([seed.score for seed in self.seeds])

    def as_data(self) -> dict[str, Any]:
        seeds = [seed.score.as_data() | {"curve": seed.curve} for seed in self.seeds]
        return {"algorithm": self.algorithm, "steps": self.steps, "seeds": seeds}


@dataclass(frozen=True)
class Baselines:
    """`lock`, `task` and `reference_text` are digests of what was measured."""

    id: str
    lock: str | None  # None if the task had no lock yet
    task: str
    reference_text: str
    random: Score | None = None
    pulse: Score | None = None
    reference: Score | None = None
    agent: TrainedAgent | None = None

    @property
    def scores(self) -> dict[str, Score]:
        found = {"random": self.random, "pulse": self.pulse, "reference": self.reference}
        found["agent"] = self.agent.score if self.agent else None
        return {name: score for name, score in found.items() if score}

    @property
    def returns(self) -> dict[str, float]:
        return {name: score.total.value for name, score in self.scores.items()}

    def encoded(self) -> bytes:
        """One line a field."""
        fields: dict[str, Any] = {"format": FORMAT}
        for name, value in vars(self).items():
            fields[name] = value.as_data() if isinstance(value, Score | TrainedAgent) else value
        lines = (f' "{name}": {json.dumps(v, allow_nan=False)}' for name, v in fields.items())
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def decoded(data: Any) -> Baselines:
    """Raises a LookupError, a TypeError or a ValueError for anything that `encoded` cannot give."""
    given = (data[name] for name in ("random", "pulse", "reference"))
    scores = [each and Score.from_data(each) for each in given]
    if agent := data["agent"]:
        seeds = [
            Seed(Score.from_data(seed), tuple(finite(row, 3) for row in seed["curve"]))
            for seed in agent["seeds"]
        ]
        if not seeds or not all(seed.curve for seed in seeds):
            raise ValueError("its agent has no seed or no curve")
        (steps,) = finite([agent["steps"]], 1)
        agent = TrainedAgent(str(agent["algorithm"]), int(steps), tuple(seeds))
    names = (data[name] for name in ("id", "lock", "task", "reference_text"))
    return Baselines(*names, *(part or None for part in (*scores, agent)))


def _mean_score(scores: list[Score]) -> Score:
    replays = [score.raised for score in scores if score.raised]
    return Score(
        _averaged([score.total for score in scores]),
        _averaged([score.metric for score in scores]),
        _mean_score(replays) if len(replays) == len(scores) else None,
        scores[0].levels,
        max(score.obstacle for score in scores),
    )


def _averaged(means: list[Mean]) -> Mean:
    """Each seed is scored on keys of its own, so the errors are independent."""
    values, errors = zip(*means, strict=True)
    return Mean(math.fsum(values) / len(means), math.hypot(*errors) / len(means))
