"""Playing a result again, with more levels wherever a cutoff is not exact."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.cutoffs.ladders import CutoffWarning, inexact_cutoffs
from qenvs.cutoffs.resizing import Resizing, kept_states
from qenvs.envs.base import Environment, EnvState, TimeStep
from qenvs.envs.episode import Episode
from qenvs.envs.task import TaskEnvironment
from qenvs.support.mean import Mean
from qenvs.wrappers.base import Wrapper
from qenvs.wrappers.remade import rebuilt

Figures = Mapping[str, Mean]
TOLERANCE = 1e-4  # relative above 1
_STANDARD_ERRORS = 3
_MOST_GROWTH = 16  # of the space, unless even the fewest levels that can tell need more


@dataclass(frozen=True)
class Replay:
    """A result's figures, and the same on the same keys with each inexact cutoff raised.

    Attributes:
        levels: By system, how many levels the task has and how many the replay had.
        own: Each figure by name, with its standard error, in the task as it is.
        raised: The same figures in the replay.
        obstacle: Why there was no replay; `levels` and `raised` are then empty.
    """

    own: Figures
    raised: Figures = field(default_factory=dict)
    levels: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    obstacle: str | None = None

    @property
    def moved(self) -> tuple[str, ...]:
        """The figures that differ by more than 1e-4 (relative above 1) and 3 standard errors."""

        def holds(own: Mean, other: Mean) -> bool:
            noise = _STANDARD_ERRORS * math.hypot(own.error, other.error)
            return abs(other.value - own.value) <= max(TOLERANCE * max(1, abs(own.value)), noise)

        return tuple(name for name, mean in self.raised.items() if not holds(self.own[name], mean))

    @property
    def sizes(self) -> str:
        """Such as "5 levels of q"."""
        return " and ".join(f"{now} levels of {name}" for name, (_, now) in self.levels.items())

    def warning(self, result: str) -> CutoffWarning | None:
        """What to tell the user about `result`, such as "The optimum", unless it held."""
        if self.obstacle:
            return CutoffWarning(
                f"{result} may owe something to a cutoff, and was not replayed with more levels: "
                f"{self.obstacle}"
            )
        if not self.moved:
            return None
        changes = (
            f"{n} is {_text(self.raised[n])} and not {_text(self.own[n])}" for n in self.moved
        )
        return CutoffWarning(
            f"{result} owes something to the cutoff at the top of {' and '.join(self.levels)}. "
            f"With {self.sizes}, its {', and its '.join(changes)}. Keep more levels."
        )

    def rows(self) -> list[tuple[str, str]]:
        """For a table: each figure of the replay, with its label."""
        return [(f"{name}, with {self.sizes}", _text(mean)) for name, mean in self.raised.items()]

    def as_data(self) -> dict[str, object]:
        """For JSON."""
        figures = {"own": self.own, "raised": self.raised}
        return {
            "levels": {name: {"own": a, "raised": b} for name, (a, b) in self.levels.items()},
            **{k: {name: mean._asdict() for name, mean in f.items()} for k, f in figures.items()},
            "moved": list(self.moved),
            "obstacle": self.obstacle,
        }


def raised(env: Environment) -> Environment | None:
    """`env` with more levels in each ladder whose cutoff is inexact; None if there is none.

    It keeps its noise and its wrappers, and shows the entries that `env` shows, so it takes the
    same policies. A ladder grows by a third and at least two levels, or by less where the task
    would be too large.

    Raises:
        ValueError: If the task is not defined for more levels, or would be too large.
    """
    if (episode := env.planned) is None or not (depths := _depths(episode)):
        return None
    members, sizes = episode.task.model.space.members, _sizes(env)
    extra = {name: max(2 * depths[name], -(-sizes[name] // 3)) for name in depths}
    while extra != depths:
        if math.prod((1 + extra[n] / sizes[n]) ** len(members[n]) for n in extra) <= _MOST_GROWTH:
            with contextlib.suppress(ValueError):  # fewer may be within the limits
                return _with_more(env, episode, extra)
        extra = {name: max(depths[name], more // 2) for name, more in extra.items()}
    return _with_more(env, episode, depths)


def replayed(
    env: Environment, own: Figures, play: Callable[[Environment], Figures]
) -> Replay | None:
    """`own` is what `play(env)` gave. None if every cutoff is exact."""
    try:
        if (larger := raised(env)) is None:
            return None
        figures = play(larger)
    except Exception as error:  # whatever fails here, the result itself must not be lost
        return Replay(own, obstacle=str(error).strip() or type(error).__name__)
    if not all(math.isfinite(mean.value) for mean in figures.values()):
        return Replay(own, obstacle="it gave NaN or an infinity there.")
    before, now = _sizes(env), _sizes(larger)
    return Replay(own, figures, {n: (before[n], now[n]) for n in now if now[n] > before[n]})


def not_replayed(env: Environment, own: Figures, why: str) -> Replay | None:
    """For a result that was cut short."""
    return Replay(own, obstacle=why) if env.planned and inexact_cutoffs(env.planned) else None


def _text(mean: Mean) -> str:
    return str(mean) if mean.error else f"{mean.value:.9g}"


def _sizes(env: Environment) -> dict[str, int]:
    assert env.planned is not None
    return {
        name: group[0].site.size for name, group in env.planned.task.model.space.members.items()
    }


def _depths(episode: Episode) -> dict[str, int]:
    """By system or array, the fewest further levels of which one can be reached."""
    inexact, members = inexact_cutoffs(episode), episode.task.model.space.members
    depths = {name: max(inexact.get(s, 0) for s in group) for name, group in members.items()}
    return {name: depth for name, depth in depths.items() if depth}


def _with_more(env: Environment, episode: Episode, extra: Mapping[str, int]) -> Environment | None:
    def enlarged(inner: TaskEnvironment) -> Environment:
        larger = inner._replaced(episode=resizing.planned(inner.episode))
        return _ShownAsBefore(larger, inner.episode)

    try:
        resizing = Resizing(episode, extra)
        return None if resizing.is_needless(episode) else rebuilt(env, enlarged)
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is not defined for them: {error}") from error


class _ShownAsBefore(Wrapper):
    """Of the state or map, it shows the entries that the task had `before`."""

    before: Episode = eqx.field(static=True)

    def reset(self, key: Array, draws: object = None) -> tuple[EnvState, TimeStep]:
        return self._narrowed(*super().reset(key, draws))

    def step(self, state: EnvState, action: ArrayLike) -> tuple[EnvState, TimeStep]:
        return self._narrowed(*self.env.step(state, action))

    @property
    def observation_dim(self) -> int:
        return TaskEnvironment.from_episode(self.before).observation_dim

    @property
    def observation_names(self) -> tuple[str, ...]:
        return TaskEnvironment.from_episode(self.before).observation_names

    def _narrowed(self, state: EnvState, step: TimeStep) -> tuple[EnvState, TimeStep]:
        now = self.episode
        kept = kept_states(self.before.task.model.space, now.task.model.space)
        axes = {"ket": 1, "superoperator": 4}.get(now.engine.storage.form, 2)
        entries, rest = jnp.split(step.observation, [2 * math.prod(now.engine.storage.shape)])
        entries = entries.reshape(2, *[now.task.model.space.size] * axes)
        for axis in range(axes):
            entries = entries.take(kept, axis + 1)
        return state, replace(step, observation=jnp.concatenate([entries.ravel(), rest]))
