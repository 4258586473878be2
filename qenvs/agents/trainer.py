"""One training: its fresh starts, its checkpoints, the best policy so far, and the final score."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from qenvs.agents.inputs import logged_entries, rescaled
from qenvs.agents.learner import Learner, LearnerState, Report
from qenvs.agents.policy import TrainedPolicy, untrained
from qenvs.agents.survey import cause_of_nan, survey
from qenvs.agents.updates import agreed, updated
from qenvs.cutoffs.replay import Figures, Replay, not_replayed, replayed
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.policies import Agent
from qenvs.robust.episodes import Player, play
from qenvs.support.mean import Mean

MOST_UPDATES = 100_000  # of a budget that is chosen by time
_CHECKPOINTS = (8, 32)  # the fewest and the most
_UPDATES_A_CHECKPOINT = 250
_VALIDATED_SHARE, _MOST_VALIDATED = 0.1, 32  # of the training's episodes; times an update's
_FINAL_EPISODES = 4096
# How widely the first fresh starts explore: the modes that they use of each channel. One alone
# learns fastest, and more find other optima. Later starts take the breadth that has done best.
_BREADTHS, _MOST_STARTS = (1, 7, 3), 8
_UPDATES_A_START, _SHARE_OF_STARTS = 1_200, 0.75  # the fewest of each, and the most of all
_NOTICEABLE = 0.02  # of all that has been gained
_REVISED_SHARE, _FEWEST_ROUNDS = 0.1, 50  # of the updates, whose episodes go to edits instead
_RANDOM_SHARE = 1 / 8  # of the episodes that set the inputs' scale
_SURVEY, _WEIGHTS, _UPDATES, _VALIDATION, _FINAL, _REVISION = range(6)  # branches of the seed's key


class Checkpoint(NamedTuple):
    """The mean return of the most likely actions after so many steps, always on the same keys."""

    steps: int
    mean_return: float
    error: float


@dataclass(frozen=True, eq=False)
class Training:
    """What `train` returns.

    Attributes:
        policy: The best of the checkpoints.
        score: Its mean return and the standard error, on `episodes` keys that training never saw.
        steps: Of the environment, over all episodes. Give it to `train` to repeat this run.
        seconds: Spent on those steps and the checkpoints.
        setup_seconds: Spent before, nearly all of it compiling.
        metric: The mean of the task's metric over the episodes of `score`. None if the training
            was cut short, or the environment has no metric.
        replay: Both again, on the same keys, with each inexact cutoff raised. None if every cutoff
            is exact.
        reason: Why `policy.algorithm` was taken, in words.
        trajectories: Whether it chose to train and score on sampled kets.
    """

    policy: TrainedPolicy = field(repr=False)
    score: Mean
    episodes: int
    steps: int
    seconds: float
    setup_seconds: float
    curve: tuple[Checkpoint, ...] = field(repr=False)
    metric: Mean | None = None
    replay: Replay | None = field(default=None, repr=False)
    reason: str = ""
    trajectories: bool = False

    def choices(self) -> str:
        """What was chosen and why, in words."""
        sampled = " It trained and scored on sampled trajectories, which are far smaller."
        return f"The algorithm is {self.policy.algorithm}, since {self.reason}." + (
            sampled if self.trajectories else ""
        )


class Diverged(ArithmeticError):
    """Training met a NaN or an infinity. `best` is the `Training` so far, or None at the start."""

    def __init__(self, cause: str, best: Training | None = None) -> None:
        super().__init__(cause)
        self.best = best


class _End(NamedTuple):
    """Of a fresh start."""

    point: Checkpoint
    late_gain: float  # of its second half
    breadth: int
    state: LearnerState


def _best(ends: list[_End]) -> _End:
    return max(ends, key=lambda end: end.point.mean_return)


class Trainer:
    def __init__(self, kind: type[Learner], env: Environment, root: Array) -> None:
        self.env, self.keys = env, [jax.random.fold_in(root, branch) for branch in range(6)]
        blank = untrained(env, kind.name, self.keys[_WEIGHTS])
        self.observations, reward_size = survey(blank, env, self.keys[_SURVEY], random_share=1)
        if not np.isfinite([self.observations.sum(), reward_size]).all():
            raise Diverged(cause_of_nan(env, blank, self.keys[_SURVEY]))
        self.learner = kind(env, jax.numpy.asarray(reward_size, float), jax.device_count())
        self.state, self.done = self._fresh(0, _BREADTHS[0]), 0
        self.validation_episodes = self.learner.episodes
        self.curve: list[Checkpoint] = []
        self.best: tuple[TrainedPolicy, Checkpoint] | None = None
        self.seconds = self.setup_seconds = 0.0

    def seconds_per_update(self, at_least: float) -> float:
        """It compiles first. What these updates learn is thrown away."""

        def timed(count: int) -> float:
            started = time.perf_counter()
            jax.block_until_ready(self._updated(count, range(max(count, 1))))
            return float(agreed(np.array(time.perf_counter() - started, np.float32)))

        timed(1)
        overhead, count = timed(0), 1  # of a call, which between hosts outweighs many updates
        while (took := timed(count)) <= max(at_least, 4 * overhead) and count < MOST_UPDATES:
            count *= 3
        return max(took - overhead, took / 2) / count

    def plan(self, updates: int) -> None:
        """Sets the checkpoints, and takes the first."""
        checkpoints = int(np.clip(updates // _UPDATES_A_CHECKPOINT, *_CHECKPOINTS))
        self.stops = np.ceil(np.linspace(0, updates, checkpoints + 1)[1:]).astype(int).tolist()
        batches = np.clip(_VALIDATED_SHARE * updates // checkpoints, 1, _MOST_VALIDATED)
        self.validation_episodes = int(batches) * self.learner.episodes
        self._check()

    def train(self, most_at_once: int, advance: Callable[[int], None]) -> None:
        from qenvs.agents.revision import can_revise, revised  # which needs Optax

        started, rounds = time.perf_counter(), int(_REVISED_SHARE * self.stops[-1])
        rounds = rounds if rounds >= _FEWEST_ROUNDS and can_revise(self.env) else 0
        updates = self.stops[-1] - rounds

        def follow(schedule: range) -> None:
            """Trains to its end."""
            on_the_way = {stop for stop in self.stops if self.done < stop < schedule.stop}
            for stop in [*sorted(on_the_way), schedule.stop]:
                while self.done < stop:
                    count = min(most_at_once, stop - self.done)
                    state, report, finished = self._updated(count, schedule)
                    self.done += int(finished)
                    if not np.isfinite(report).all():
                        raise self._diverged(state.policy, bool(np.isfinite(report.mean_return)))
                    self.state, self.seconds = state, time.perf_counter() - started
                    advance(count)
                self._check()
                self._rescale()

        starts = min(int(_SHARE_OF_STARTS * updates / _UPDATES_A_START), _MOST_STARTS)
        ends: list[_End] = []
        for start in range(starts if starts > 1 else 0):
            breadth = _BREADTHS[start] if start < len(_BREADTHS) else _best(ends).breadth
            self.state = self._fresh(start, breadth)
            first = len(self.curve)
            follow(range(self.done, math.ceil((start + 1) * _SHARE_OF_STARTS * updates / starts)))
            halfway, last = self.curve[(first + len(self.curve) - 2) // 2], self.curve[-1]
            ends.append(_End(last, last.mean_return - halfway.mean_return, breadth, self.state))
            if self._is_time_worth_more(ends):
                break
        if ends:
            self.state = _best(ends).state
        elif rounds:  # nothing is drawn, so only the policy's own draws explore
            self.state = self._fresh(0, _BREADTHS[-1])
        # A start that goes on does so from a third of the way through a schedule.
        follow(range(self.done - (updates - self.done) // 2 if ends else 0, updates))
        if rounds:
            keys = jax.random.split(self.keys[_REVISION], rounds)
            policy = revised(self.so_far().policy, self.env, keys, self.learner.episodes, advance)
            self.state, self.done = self.state._replace(policy=agreed(policy)), self.done + rounds
            self._check()
        self.seconds = time.perf_counter() - started

    def so_far(self) -> Training:
        """The best policy, with the score of its checkpoint."""
        assert self.best is not None
        policy, point = self.best
        score, steps = Mean(*point[1:]), self.done * self.learner.steps_per_update
        replay = not_replayed(self.env, {RETURN: score}, "its training was cut short.")
        spent = (steps, self.seconds, self.setup_seconds, tuple(self.curve))
        return Training(policy, score, self.validation_episodes, *spent, replay=replay)

    def scored(self) -> Training:
        """The best policy, with its score on fresh episodes."""
        best, size = self.so_far(), self.learner.episodes
        episodes = size * -(-_FINAL_EPISODES // size) if best.score.error else size
        own = self._figures(self.env, best.policy, _FINAL, episodes)
        replay = replayed(self.env, own, lambda e: self._figures(e, best.policy, _FINAL, episodes))
        metric = own.get(self.env.performance_metric or "")
        return replace(best, score=own[RETURN], metric=metric, episodes=episodes, replay=replay)

    def _fresh(self, start: int, breadth: int) -> LearnerState:
        key = jax.random.fold_in(self.keys[_WEIGHTS], start)
        logged = logged_entries(self.env, self.observations)
        policy = untrained(self.env, self.learner.name, key, breadth, logged)
        scaled = rescaled(policy, self.env, self.observations, is_new=True)
        return self.learner.start(scaled, breadth)

    def _is_time_worth_more(self, ends: list[_End]) -> bool:
        """Whether the best start is still gaining more than the starts differ."""
        returns = [end.point.mean_return for end in ends]
        noticeable = _NOTICEABLE * (max(returns) - self.curve[0].mean_return)
        gain = _best(ends).late_gain
        return len(ends) >= len(_BREADTHS) and gain > max(float(np.ptp(returns)), noticeable)

    def _check(self) -> None:
        policy = self.state.policy
        mean = self._figures(self.env, policy, _VALIDATION, self.validation_episodes)[RETURN]
        if not math.isfinite(mean.value):
            raise self._diverged(policy, False)
        point = Checkpoint(self.done * self.learner.steps_per_update, *mean)
        # A later policy has learnt more, so within the scatter of the episodes it is preferred.
        highest = max((each.mean_return for each in self.curve), default=-math.inf)
        if point.mean_return + point.error >= highest:
            self.best = policy, point
        self.curve.append(point)

    def _rescale(self) -> None:
        policy = self.state.policy
        seen = survey(policy, self.env, self.keys[_SURVEY], _RANDOM_SHARE).observations
        if np.isfinite(seen).all():  # or else the next update says where
            self.state = self.state._replace(policy=rescaled(policy, self.env, seen))

    def _figures(self, env: Environment, policy: TrainedPolicy, branch: int, n: int) -> Figures:
        """The return and the metric. Checkpoints and the final score share one compiled batch."""
        metric, devices = env.performance_metric or RETURN, self.learner.devices
        player = agreed(Player(env, Agent(policy.start(), policy), metric))
        batch = self.learner.episodes // devices if env is self.env else None
        values, returns = play(
            player, self.keys[branch], n, batch, jax.devices() if devices > 1 else ()
        )
        return {RETURN: Mean.of(returns), metric: Mean.of(values)}

    def _updated(self, count: int, schedule: range) -> tuple[LearnerState, Report, Array]:
        return updated(self.learner, self.state, self.keys[_UPDATES], self.done, count, schedule)

    def _diverged(self, policy: TrainedPolicy, is_return_finite: bool) -> Diverged:
        cause = cause_of_nan(self.env, policy, self.keys[_VALIDATION], is_return_finite)
        best = self.so_far() if self.best else None
        return Diverged(f"After {self.done * self.learner.steps_per_update:,} steps: {cause}", best)
