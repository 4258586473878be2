"""The loop that trains: its budget, the best policy so far, and the final score."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.agents.learner import Learner, Report
from qenvs.agents.policy import TrainedPolicy, untrained
from qenvs.agents.survey import cause_of_nan, survey
from qenvs.cutoffs.replay import Figures, Replay, not_replayed, replayed
from qenvs.definition.parameters import plain, positive_count, positive_number
from qenvs.envs.base import RETURN, Environment, required
from qenvs.envs.policies import Agent
from qenvs.registration import make
from qenvs.robust.episodes import Player, play
from qenvs.support import limits
from qenvs.support.long_work import Interrupted, checked_seed
from qenvs.support.mean import Mean
from qenvs.support.progress import progress
from qenvs.support.suggest import suggestion

ALGORITHMS = ("ppo", "gradient")
_CHECKPOINTS = (8, 40)  # the fewest and the most
_UPDATES_A_CHECKPOINT = 25  # one costs about as much as two or three
_LONGEST_CALL = 1.0  # seconds of compiled code, during which Ctrl-C has to wait
_MOST_UPDATES = 30_000  # of a budget that is chosen by time
# From so many updates on, several fresh starts get a share each, and the best one the rest.
_AMPLE_UPDATES, _STARTS, _SHARE_OF_A_START = 7_500, 4, 0.2
_FINAL_EPISODES = 4096
_SURVEY, _WEIGHTS, _UPDATES, _VALIDATION, _FINAL = range(5)  # branches of the seed's key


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


class Diverged(ArithmeticError):
    """Training met a NaN or an infinity. `best` is the `Training` so far, or None at the start."""

    def __init__(self, cause: str, best: Training | None = None) -> None:
        super().__init__(cause)
        self.best = best


def train(
    env: Environment | str,
    algorithm: str = "ppo",
    *,
    steps: int | None = None,
    seed: int = 0,
    seconds: float = 200.0,
) -> Training:
    """Train a policy with memory, which sees observations and nothing else.

    Args:
        env: An environment, or a task's id.
        algorithm: "ppo", which is model-free and takes any action; or "gradient", which follows
            `expected_return` and needs continuous controls.
        steps: The budget, rounded up to whole updates. With the seed it decides the result.
        seconds: Without `steps`, a few updates are timed, and the budget is set to last this long.

    Raises:
        Diverged: At a NaN, with its cause.
        Interrupted: At Ctrl-C, with the best policy so far, scored at its checkpoint.
    """
    began, env = time.perf_counter(), make(env) if isinstance(env, str) else required(env)
    kind, seconds = _learner_class(algorithm), positive_number(seconds, "seconds")
    root = jax.random.key(checked_seed(plain(seed)))
    if steps is not None:
        steps = positive_count(steps, "steps")
        limits.refuse_above(steps, limits.TRAINING_STEPS, "That is {} steps")
    what, remedy = "An observation has {} entries", 'Use observation="expectations".'
    limits.refuse_above(env.observation_dim, limits.POLICY_INPUTS, what, remedy)
    kind(env, jnp.ones(()))  # refuses what it cannot train, before any work

    keys = [jax.random.fold_in(root, branch) for branch in range(5)]
    observations, reward_size = survey(env, keys[_SURVEY])
    if not np.isfinite([observations.sum(), reward_size]).all():
        raise Diverged(cause_of_nan(env, None, keys[_SURVEY]))
    run = _Trainer(kind(env, jnp.asarray(reward_size, float)), algorithm, observations, keys)
    pace = run.seconds_per_update(seconds / 100 if steps is None else 0)
    if steps is None:
        updates = max(1, int(float(f"{min(seconds / (1.1 * pace), _MOST_UPDATES):.2g}")))
    else:
        updates = -(-steps // run.steps_per_update)
    try:
        run.check()
        run.setup_seconds = time.perf_counter() - began
        with progress("Training", updates) as advance:
            run.train(updates, max(1, int(_LONGEST_CALL / pace)), advance)
        trained = run.scored()
    except KeyboardInterrupt:
        if not run.curve:
            raise
        raise Interrupted(run.so_far()) from None
    if trained.replay and (doubt := trained.replay.warning("The policy")):
        warnings.warn(doubt, stacklevel=2)
    return trained


class _Trainer:
    def __init__(
        self, learner: Learner, algorithm: str, observations: np.ndarray, keys: list[Array]
    ) -> None:
        self.learner, self.env, self.keys = learner, learner.env, keys
        self.fresh = lambda key: untrained(self.env, algorithm, observations, key, learner.modes)
        self.state, self.done = learner.start(self.fresh(keys[_WEIGHTS])), 0
        self.steps_per_update = learner.episodes * self.env.horizon
        self.validation_episodes = 8 * learner.episodes
        self.curve: list[Checkpoint] = []
        self.best: tuple[TrainedPolicy, Checkpoint] | None = None
        self.seconds = self.setup_seconds = 0.0

    def seconds_per_update(self, at_least: float) -> float:
        """It compiles first. What these updates learn is thrown away."""
        jax.block_until_ready(self._updated(1, range(1)))
        count = 1
        while True:
            started = time.perf_counter()
            jax.block_until_ready(self._updated(count, range(count)))
            if (took := time.perf_counter() - started) >= at_least or count >= _MOST_UPDATES:
                return took / count
            count *= 3

    def train(self, updates: int, most_at_once: int, advance: Callable[[int], None]) -> None:
        started = time.perf_counter()
        checkpoints = int(np.clip(updates // _UPDATES_A_CHECKPOINT, *_CHECKPOINTS))
        stops = np.ceil(np.linspace(0, updates, checkpoints + 1)[1:]).astype(int).tolist()

        def follow(schedule: range) -> None:
            """Trains to its end. The algorithm's progress runs from 0 to 1 over it."""
            on_the_way = {stop for stop in stops if self.done < stop < schedule.stop}
            for stop in [*sorted(on_the_way), schedule.stop]:
                while self.done < stop:
                    count = min(most_at_once, stop - self.done)
                    state, report, finished = self._updated(count, schedule)
                    self.done += int(finished)
                    if not np.isfinite(report).all():
                        raise self._diverged(state.policy, bool(np.isfinite(report.mean_return)))
                    self.state, self.seconds = state, time.perf_counter() - started
                    advance(count)
                self.check()

        ends = []
        for start in range(_STARTS if updates >= _AMPLE_UPDATES and self.learner.restarts else 0):
            if start:
                key = jax.random.fold_in(self.keys[_WEIGHTS], start)
                self.state = self.learner.start(self.fresh(key))
            follow(range(self.done, math.ceil((start + 1) * _SHARE_OF_A_START * updates)))
            ends.append((self.curve[-1].mean_return, self.state))
        if ends:
            self.state = max(ends, key=lambda end: end[0])[1]
        # A start that goes on does so from the middle of a schedule.
        follow(range(2 * self.done - updates if ends else 0, updates))
        self.seconds = time.perf_counter() - started

    def check(self) -> None:
        policy = self.state.policy
        mean = self._figures(self.env, policy, _VALIDATION, self.validation_episodes)[RETURN]
        if not math.isfinite(mean.value):
            raise self._diverged(policy, False)
        point = Checkpoint(self.done * self.steps_per_update, *mean)
        if self.best is None or point.mean_return >= self.best[1].mean_return:
            self.best = policy, point
        self.curve.append(point)

    def so_far(self) -> Training:
        """The best policy, with the score of its checkpoint."""
        assert self.best is not None
        policy, point = self.best
        score, steps = Mean(point.mean_return, point.error), self.done * self.steps_per_update
        replay = not_replayed(self.env, {RETURN: score}, "its training was cut short.")
        spent = (steps, self.seconds, self.setup_seconds, tuple(self.curve))
        return Training(policy, score, self.validation_episodes, *spent, replay=replay)

    def scored(self) -> Training:
        """The best policy, with its score on fresh episodes."""
        best, size = self.so_far(), self.validation_episodes
        episodes = size * -(-_FINAL_EPISODES // size) if best.score.error else size
        own = self._figures(self.env, best.policy, _FINAL, episodes)
        replay = replayed(self.env, own, lambda e: self._figures(e, best.policy, _FINAL, episodes))
        metric = own.get(self.env.performance_metric or "")
        return replace(best, score=own[RETURN], metric=metric, episodes=episodes, replay=replay)

    def _figures(self, env: Environment, policy: TrainedPolicy, branch: int, n: int) -> Figures:
        """The return and the metric. Checkpoints and the final score share one compiled batch."""
        metric = env.performance_metric or RETURN
        player = Player(env, Agent(policy.start(), policy), metric)
        batch = self.validation_episodes if env is self.env else None
        values, returns = play(player, self.keys[branch], n, batch)
        return {RETURN: Mean.of(returns), metric: Mean.of(values)}

    def _updated(self, count: int, schedule: range) -> tuple[Any, Report, Array]:
        numbers = jnp.asarray([self.done, count, schedule.start, len(schedule)], jnp.int32)
        return _updates(self.learner, self.state, self.keys[_UPDATES], numbers)

    def _diverged(self, policy: TrainedPolicy, is_return_finite: bool) -> Diverged:
        cause = cause_of_nan(self.env, policy, self.keys[_VALIDATION], is_return_finite)
        best = self.so_far() if self.best else None
        return Diverged(f"After {self.done * self.steps_per_update:,} steps: {cause}", best)


@eqx.filter_jit
def _updates(learner: Learner, state: Any, key: Array, numbers: Array) -> tuple[Any, Report, Array]:
    """Some updates, and how many. At one that is not finite it stops, in the state before it."""
    first, count, origin, total = numbers

    def is_finite(report: Report) -> Array:
        return jnp.isfinite(report.mean_return) & jnp.isfinite(report.gradient_size)

    def update(carry: tuple[Any, Report, Array]) -> tuple[Any, Report, Array]:
        state, _, done = carry
        share = (first + done - origin).astype("float32") / total.astype("float32")
        new, report = learner.update(state, jax.random.fold_in(key, first + done), share)
        state = jax.tree.map(lambda a, b: jnp.where(is_finite(report), a, b), new, state)
        return state, Report(*(jnp.asarray(part, float) for part in report)), done + 1

    start = (state, Report(jnp.zeros(()), jnp.zeros(())), jnp.zeros((), jnp.int32))
    return jax.lax.while_loop(lambda c: (c[2] < count) & is_finite(c[1]), update, start)


def _learner_class(algorithm: str) -> type[Learner]:
    if algorithm not in ALGORITHMS:
        hint = suggestion(algorithm, ALGORITHMS, "The algorithms are")
        raise ValueError(f"There is no algorithm {algorithm!r}. {hint}")
    try:
        from qenvs.agents.gradient import Gradient
        from qenvs.agents.ppo import PPO
    except ModuleNotFoundError as error:
        raise ImportError("Training needs Optax: pip install 'qenvs-gen[optax]'.") from error
    return PPO if algorithm == "ppo" else Gradient
