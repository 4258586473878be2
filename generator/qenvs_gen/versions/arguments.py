"""The arguments at which a task is probed and compared."""

import contextlib
import itertools
import math
import random
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from qenvs.definition.task import Task
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.interpreter import Interpreter

Arguments = dict[str, Any]
_COMBINATIONS = 24
_SETTINGS = 64  # of the flags and choices together
_LARGEST_SIZE = 64  # that a threshold in a spec may ask to be tried
# A review asks often for these of two specs, and a large circuit takes seconds.
_at_defaults: deque[tuple[ir.Task, tuple[Task, Interpreter]]] = deque(maxlen=2)


@dataclass(frozen=True)
class Accepted:
    """What a parameter accepts, while those before it keep their defaults."""

    type: str
    default: Any
    low: float
    high: float
    spread: float | None
    choices: tuple[str, ...]
    is_optional: bool

    def others(self, duration: float) -> list[Any]:
        """Values beside the default, the most telling first.

        One that is off by default gets the size of a rate, or of a time, that shows in `duration`.
        """
        usual = self.default
        if self.type in ("flag", "choice"):
            found: list[Any] = list(self.choices or (True, False))
        elif self.type == "integer":
            start = math.ceil(max(self.low, min(2, self.high))) if usual is None else usual
            found = [start + k for k in (-1, 1, 0, 2, 4)]
        else:
            start = min(max(usual or 0.0, self.low), self.high)
            sizes = [0.14 / duration, 0.7, 3.3 * duration][:: -1 if usual is None else 1]
            stride = min(self.spread or 0.3 * abs(start) or sizes[0], 0.4 * (self.high - self.low))
            found = [start + k * stride for k in (1, -1)]
            found += [k * start for k in (-1, 0.1, 10)] if start else [*sizes, -0.7, 7.0]
            found = [float(f"{value:.3g}" if not start else f"{value:.6g}") for value in found]
            found += [e for e in (self.low, self.high) if e == 0 or 1e-300 < abs(e) < math.inf]
        found = [value for value in dict.fromkeys(found) if value != usual and self.holds(value)]
        return [*found, None] if self.is_optional and usual is not None else found

    def holds(self, value: Any) -> bool:
        return self.type in ("flag", "choice") or self.low <= value <= self.high


def evaluated(spec: ir.Task, arguments: Mapping[str, Any]) -> tuple[Task, Interpreter]:
    """Raises ValueError where `make` would."""
    for known, found in () if arguments else _at_defaults:
        if known is spec:
            return found
    interpreter = Interpreter(arguments)
    found = interpreter.sound_task(spec), interpreter
    if not arguments:
        _at_defaults.append((spec, found))
    return found


def domains(spec: ir.Task) -> dict[str, Accepted]:
    interpreter, found = evaluated(spec, {})[1], {}
    for parameter in spec.all_parameters:
        bounds = {k: v for k, e in parameter.bounds if (v := interpreter.value(e)) is not None}
        low = bounds.get("min", -math.inf)
        if "above" in bounds:
            low = max(low, math.nextafter(bounds["above"], math.inf))
        high, is_whole = bounds.get("max", math.inf), parameter.type == "integer"
        found[parameter.name] = Accepted(
            parameter.type,
            interpreter.given[parameter.name],
            math.ceil(low) if is_whole and math.isfinite(low) else low,
            math.floor(high) if is_whole and math.isfinite(high) else high,
            bounds.get("spread"),
            parameter.choices,
            interpreter.value(parameter.default) is None,
        )
    return found


def sweep(old: ir.Task, new: ir.Task) -> Iterator[Arguments]:
    """The defaults, each argument of `old` moved alone, then several at once."""
    task, known = evaluated(old, {})[0], domains(old)
    values = {name: domain.others(task.horizon * task.dt) for name, domain in known.items()}
    edges = [
        {name: value}
        for name, threshold in sorted(_thresholds(old) | _thresholds(new))
        if name in known and known[name].type in ("real", "integer")
        for value in _around(threshold, known[name])
    ]
    values["horizon"] = [task.horizon + 1, 1, min(20 * task.horizon, task.horizon + 1_000)]
    values["dt"] = [task.dt * 0.75, task.dt * 20]
    if task.action_bound is not None:
        values["action_bound"] = [task.action_bound * 1.25, task.action_bound * 10]
    yield {}
    yield from ({name: value} for name, others in values.items() for value in others)
    switches = [name for name, domain in known.items() if domain.type in ("flag", "choice")]
    reals = {n: values[n][0] for n, domain in known.items() if domain.type == "real" and values[n]}
    for edge in {repr(edge): edge for edge in edges}.values():
        yield from (edge, reals | edge)
    settings = itertools.product(*([known[name].default, *values[name]] for name in switches))
    for setting in itertools.islice(settings, _SETTINGS):
        yield reals | dict(zip(switches, setting, strict=True))
    chance = random.Random(0).random
    for _ in range(_COMBINATIONS):
        moved = {name: others for name, others in values.items() if others and chance() < 0.6}
        yield {name: others[int(chance() ** 2 * len(others))] for name, others in moved.items()}


def _thresholds(spec: ir.Task) -> set[tuple[str, float]]:
    """Numbers that a parameter is compared with: behaviour may change past one of them."""
    names = {parameter.variable: parameter.name for parameter in spec.all_parameters}
    interpreter, found = evaluated(spec, {})[1], set()
    for part in spec.expressions():
        is_extreme = part.form == "call" and part.children[0].value in ("min", "max")
        if part.form == "compare" or is_extreme:
            numbers = [side.value for side in part.walk() if side.form == "literal"]
            for side in part.children[is_extreme:]:
                if side.variables <= interpreter.variables.keys():  # not inside a loop
                    with contextlib.suppress(ValueError):
                        numbers.append(interpreter.value(side))
            sizes = [sign * x for x in numbers if type(x) in (int, float) for sign in (1, -1)]
            found |= {(names[v], size) for v in part.variables & names.keys() for size in sizes}
    return found


def _around(threshold: float, domain: Accepted) -> list[Any]:
    if domain.type == "integer":
        near: list[Any] = [round(threshold) + k for k in (-1, 0, 1)]
        return [size for size in near if domain.holds(size) and abs(size) <= _LARGEST_SIZE]
    return list(filter(domain.holds, (threshold * k for k in (1 - 1e-6, 1.0, 1 + 1e-6))))
