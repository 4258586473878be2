"""The pulses that an instrument's limits and the task's own allow: a convex region.

Zero ends and a bandwidth leave a subspace, in whose coordinates z the other limits are
inequalities. A pulse is only ever handed out after its very samples have passed them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag, null_space
from scipy.optimize import minimize

from qenvs.definition.parameters import positive_number, real_number
from qenvs.definition.playback import channels_of
from qenvs.envs.base import Environment
from qenvs.support import limits
from qenvs.support.suggest import suggestion
from qenvs.wrappers.base import flag

ByChannel = Mapping[Any, float] | Iterable[str] | str
_INSIDE = 1e-12  # the search stays this far from each limit, as a share of it
_ROOM = 1e-7  # a region that is thinner counts as empty


class Contradiction(ValueError):
    """No pulse meets all the limits."""


@dataclass(frozen=True)
class Limits:
    radius: tuple[tuple[tuple[str, ...], float], ...] = ()
    slew: tuple[tuple[str, float], ...] = ()
    zero_ends: bool = False
    bandwidth: float | None = None

    @classmethod
    def of(cls, radius: ByChannel, slew: ByChannel, zero_ends: Any, bandwidth: Any) -> "Limits":
        rates = [(name, rate) for names, rate in _by_channel(slew, "slew") for name in names]
        if bandwidth is not None and (bandwidth := real_number(bandwidth, "bandwidth")) < 0:
            raise ValueError(f"bandwidth must be at least 0, not {bandwidth:g}.")
        radii = tuple(_by_channel(radius, "radius"))
        return cls(radii, tuple(rates), flag(zero_ends, "zero_ends"), bandwidth)

    def as_options(self) -> dict[str, Any]:
        """Those that are set, as `optimize` takes them and JSON can hold them."""
        options: dict[str, Any] = {
            "radius": [f"{','.join(names)}={radius!r}" for names, radius in self.radius],
            "slew": [f"{name}={rate!r}" for name, rate in self.slew],
            "zero_ends": self.zero_ends,
        }
        options = {name: value for name, value in options.items() if value}
        return options if self.bandwidth is None else options | {"bandwidth": self.bandwidth}


def _by_channel(given: ByChannel, what: str) -> list[tuple[tuple[str, ...], float]]:
    pairs: list[tuple[Any, Any]] = list(given.items()) if isinstance(given, Mapping) else []
    for text in [] if isinstance(given, Mapping) else [given] if isinstance(given, str) else given:
        try:
            names, number = text.split("=")
            pairs.append((names, float(number)))
        except (AttributeError, ValueError):
            example = "a,b=0.5" if what == "radius" else "a=0.5"
            raise ValueError(f"The {what} {text!r} is not written like {example}.") from None
    found = []
    for key, value in pairs:
        names = tuple(name.strip() for name in key.split(",")) if isinstance(key, str) else key
        if len(set(names)) < len(names):
            raise ValueError(f"The {what} of {', '.join(names)} names a channel twice.")
        found.append((tuple(names), positive_number(value, f"The {what} of {', '.join(names)}")))
    return found


class Box:
    """The task's own limits. A coordinate z runs from −1 to 1 for each continuous sample."""

    def __init__(self, env: Environment) -> None:
        self.low, self.high = env.action_low, env.action_high
        varying = {k: v for k, v in enumerate(env.action_values) if self.low[k] < self.high[k]}
        self.discrete = {k: values for k, values in varying.items() if values is not None}
        self.continuous = [k for k in varying if k not in self.discrete]
        self.middles, self.half_ranges = (self.low + self.high) / 2, (self.high - self.low) / 2
        self.half_ranges[list(self.discrete)] = 0

    def samples(self, z: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The pulse at `z`, with the other channels of `like`."""
        actions, k = like.copy(), self.continuous
        actions[:, k] = self.middles[k] + self.half_ranges[k] * z.reshape(-1, len(k))
        return np.clip(actions, self.low, self.high)

    def coordinates(self, actions: np.ndarray) -> np.ndarray:
        k = self.continuous
        return ((actions - self.middles)[:, k] / self.half_ranges[k]).ravel()

    def pulled_back(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the samples, as one in z."""
        return (gradient[:, self.continuous] * self.half_ranges[self.continuous]).ravel()

    def holds(self, actions: np.ndarray) -> bool:
        """Whether a pulse from `samples` is allowed."""
        return True

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        """The nearest pulse that is allowed."""
        actions = np.clip(actions, self.low, self.high)
        for k, values in self.discrete.items():
            distances = abs(np.subtract.outer(actions[:, k], values))
            actions[:, k] = np.take(values, distances.argmin(axis=1))
        return actions


class Region(Box):
    """An instrument's limits too. Samples are `offset` + `basis` z, channel after channel."""

    def __init__(self, env: Environment, given: Limits) -> None:
        super().__init__(env)
        self.channels, self.steps, self.given = channels_of(env), env.horizon, given
        dt = getattr(env, "dt", 1.0)
        self._balls = [([self._place(n) for n in names], size) for names, size in given.radius]
        self._slews = [(self._place(name), rate * dt) for name, rate in given.slew]
        self._refuse_by_channel()
        free, shape = self.continuous, _shapes(self.steps, dt, given)
        what, remedy = "Limits on {} free numbers are asked for", "Use fewer steps, or a bandwidth."
        limits.refuse_above(len(free) * shape.shape[1], limits.LIMITED_SAMPLES, what, remedy)
        if not free or not shape.size:
            raise Contradiction(f"{self._named} leave no pulse to choose from.")
        # With every channel in units of its own reach, one step length suits them all.
        reach = (self.high - self.low) / 2
        for places, size in self._balls:
            reach[places] = np.minimum(reach[places], size)
        blocks = [reach[k] * shape[:, : shape.shape[1] * (k in free)] for k in range(len(reach))]
        self.basis = block_diag(*blocks).reshape(len(reach), self.steps, -1).swapaxes(0, 1)
        self.offset = np.where(self.low == self.high, self.low, 0) * np.ones((self.steps, 1))
        rows, room = [], []
        inner = slice(1, -1) if given.zero_ends else slice(None)
        for k in free:
            part = self.basis[inner, k] / reach[k]
            rows += [part, -part]
            room += [np.full(len(part), end / reach[k]) for end in (self.high[k], -self.low[k])]
        for k, change in self._slews:
            part = np.diff(self.basis[:, k], axis=0) / change
            rows, room = [*rows, part, -part], [*room, np.ones(2 * len(part))]
        self._rows, self._room = np.vstack(rows), np.concatenate(room)
        self._centre = self._deepest()

    @property
    def constraints(self) -> dict[str, Any]:
        """The inequalities, as SciPy takes them."""
        return {"type": "ineq", "fun": lambda z: self._slack(z) - _INSIDE, "jac": self._slopes}

    def samples(self, z: np.ndarray, like: np.ndarray) -> np.ndarray:
        actions = like.copy()
        actions[:, self.continuous] = (self.offset + self.basis @ z)[:, self.continuous]
        return actions

    def coordinates(self, actions: np.ndarray) -> np.ndarray:
        """Those of the nearest pulse in the subspace."""
        return self.pulled_back(actions - self.offset) / (self.basis**2).sum(axis=(0, 1))

    def pulled_back(self, gradient: np.ndarray) -> np.ndarray:
        return np.tensordot(gradient, self.basis, 2)

    def holds(self, actions: np.ndarray) -> bool:
        return bool(
            ((self.low <= actions) & (actions <= self.high)).all()
            and all((np.linalg.norm(actions[:, k], axis=1) <= r).all() for k, r in self._balls)
            and all((abs(np.diff(actions[:, k])) <= most).all() for k, most in self._slews)
        )

    def drawn_in(self, z: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The pulse at `z`, moved towards the centre until it is allowed."""
        inside, outside = 0.0, 1.0
        if self.holds(actions := self.samples(z, like)):
            return actions
        for _ in range(45):
            share = (inside + outside) / 2
            is_allowed = self.holds(self.samples(self._centre + share * (z - self._centre), like))
            inside, outside = (share, outside) if is_allowed else (inside, share)
        away = np.nan_to_num(z - self._centre, nan=0, posinf=0, neginf=0)
        return self.samples(self._centre + inside * away, like)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        actions = super().nearest(actions)
        z = goal = self.coordinates(actions)
        if self._slack(z).min() < 0:
            z = minimize(
                lambda z: (((z - goal) ** 2).sum() / 2, z - goal), goal, jac=True, method="SLSQP",
                constraints=self.constraints, options={"maxiter": 30, "ftol": 1e-10},
            ).x  # fmt: skip
        return self.drawn_in(z, actions)

    def _slack(self, z: np.ndarray) -> np.ndarray:
        samples = self.offset + self.basis @ z
        balls = [1 - (samples[:, k] ** 2).sum(axis=1) / size**2 for k, size in self._balls]
        return np.concatenate([self._room - self._rows @ z, *balls])

    def _slopes(self, z: np.ndarray) -> np.ndarray:
        samples = self.offset + self.basis @ z
        balls = [
            -2 / size**2 * np.einsum("sk,skz->sz", samples[:, k], self.basis[:, k])
            for k, size in self._balls
        ]
        return np.vstack([-self._rows, *balls])

    def _deepest(self) -> np.ndarray:
        """A point well inside, from the search for the largest slack that all limits share."""
        z = np.zeros(self.basis.shape[2])
        if (least := self._slack(z).min()) < 0.1:
            last = np.append(z, 1)
            shared = {
                "type": "ineq",
                "fun": lambda x: self._slack(x[:-1]) - x[-1],
                "jac": lambda x: np.pad(self._slopes(x[:-1]), ((0, 0), (0, 1)), constant_values=-1),
            }
            z = minimize(
                lambda x: (-x[-1], -last), least * last, jac=True, method="SLSQP",
                bounds=[(None, None)] * len(z) + [(None, 0.1)], constraints=shared,
                options={"maxiter": 500, "ftol": 1e-12},
            ).x[:-1]  # fmt: skip
        if not self._slack(z).min() > _ROOM:
            raise Contradiction(
                f"{self._named} contradict each other or the task's own limits "
                f"({', '.join(f'{c.name} in [{c.low:g}, {c.high:g}]' for c in self.channels)}): "
                "they leave no room for a pulse."
            )
        return z

    @property
    def _named(self) -> str:
        options = self.given.as_options()
        parts = (
            name if value is True else f"{name} {' and '.join(map(str, np.ravel(value)))}"
            for name, value in options.items()
        )
        return f"The limits ({'; '.join(parts)})"

    def _place(self, name: str) -> int:
        names = [channel.name for channel in self.channels]
        if name not in names:
            hint = suggestion(name, names, "The channels are")
            raise ValueError(f"There is no channel {name!r} to limit. {hint}")
        return names.index(name)

    def _refuse_by_channel(self) -> None:
        named = {*(k for places, _ in self._balls for k in places), *dict(self._slews)}
        is_every_one = self.given.zero_ends or self.given.bandwidth is not None
        for k, channel in enumerate(self.channels):
            if channel.values is not None and (is_every_one or k in named):
                raise ValueError(f"{channel.name} has `values`; limits need continuous channels.")
            if self.given.zero_ends and not channel.low <= 0 <= channel.high:
                raise Contradiction(
                    f"zero_ends contradicts the limits of {channel.name}, "
                    f"[{channel.low:g}, {channel.high:g}], which leave out 0."
                )


def _shapes(steps: int, dt: float, given: Limits) -> np.ndarray:
    """Orthonormal columns that span a channel's allowed samples."""
    highest = steps if given.bandwidth is None else given.bandwidth * steps * dt * (1 + 1e-12)
    what, remedy = "Limits on {} steps are asked for", "Use fewer steps."
    limits.refuse_above(steps, 10 * limits.LIMITED_SAMPLES, what, remedy)
    if highest >= steps // 2:
        limits.refuse_above(steps, limits.LIMITED_SAMPLES, what, remedy)
        return np.eye(steps)[:, 1:-1] if given.zero_ends else np.eye(steps)
    phases = 2 * np.pi / steps * np.outer(np.arange(steps), np.arange(1, int(highest) + 1))
    shapes = np.hstack([np.full((steps, 1), 0.5**0.5), np.cos(phases), np.sin(phases)])
    shapes *= (2 / steps) ** 0.5
    if given.zero_ends:
        shapes = shapes @ null_space(shapes[[0, -1]])
        shapes[[0, -1]] = 0
    return shapes
