"""Checking a spec's physics: evaluate it at its defaults, and apply the runtime's own rules."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from qenvs import language
from qenvs.definition import rules
from qenvs.definition.parameters import Parameters
from qenvs.definition.physics import Physics
from qenvs.definition.rules import Place
from qenvs.definition.targets import TARGETS
from qenvs.definition.task import Task
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.evaluator import Evaluator, Unavailable, Variables
from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

_RULE_WORK = 50  # of holding one more observable or dissipator to the rules


class Interpreter:
    """Does what the generated `define` does, but goes on past a fault and knows where it is."""

    def __init__(
        self, arguments: Mapping[str, Any] | None = None, given: Parameters | None = None
    ) -> None:
        self.given, self.evaluator = given or Parameters(arguments or {}), Evaluator()
        self.variables: Variables = ChainMap()
        self.faults: list[Diagnostic] = []
        self.failed: set[Place] = set()  # where a rule would only repeat a reported fault
        self.positions: dict[Place, Position] = {}  # of entries that a loop repeats

    def model(self, spec: ir.Model) -> Physics | None:
        self._declare(spec.parameters, {})
        self._run(spec.steps)
        return self._physics(spec)

    def task(self, spec: ir.Task) -> Task | None:
        self._declare(spec.all_parameters, dict(spec.new_defaults))
        self._run(spec.model.steps + spec.steps)
        physics = self._physics(spec.model)
        self._place(spec.placeholders)
        self.failed |= spec.damaged
        if ("action_bound",) in self.failed or (
            spec.setting("action_bound") and "action_bound" not in self.variables
        ):
            self.failed.add(("actions",))
        if physics is None:
            return None
        own = spec.observables and self._observables(spec.observables, "observables")
        return Task(
            model=physics,
            initial_state=self._entry(spec.initial_state, "initial_state"),
            target=self._target(spec.target),
            horizon=self.variables.get("horizon"),  # type: ignore[arg-type]
            dt=self.variables.get("dt"),  # type: ignore[arg-type]
            action_bound=self.given.values.get("action_bound"),
            actions={
                name: language.Action(
                    **{key: self._entry(e, "actions", name) for key, e in entries}
                )
                for name, entries in spec.actions
            },
            observables=spec.selected if spec.observables is None else own or {},
            quantities={name: self._entry(e, "quantities", name) for name, e in spec.quantities},
            reward=self._reward(spec.reward),
            stop_when=self._entry(spec.stop_when, "stop_when") if spec.stop_when else False,
            metric=spec.metric,
            noise=partial(self._noise, spec),
            observation={key: self._entry(e, "observation") for key, e in spec.observation},
            reference_pulse=self.pulse(spec.reference_pulse),
        )

    def sound_task(self, spec: ir.Task) -> Task:
        """Raises at a fault, as the generated `define` does."""
        task = self.task(spec)
        if task is None or self.faults:
            raise ValueError(" ".join(dict.fromkeys(fault.message for fault in self.faults)))
        return task

    def value(self, expr: Expr, variables: Variables | None = None) -> Any:
        return self.evaluator.evaluate(expr, self.variables if variables is None else variables)

    def values(self, named: ir.Named) -> dict[str, Any]:
        return {name: self.value(expr) for name, expr in named}

    def pulse(self, spec: ir.Pulse | None) -> Callable[[], Any] | None:
        return (lambda: spec.samples or self.values(spec.shapes)) if spec else None

    @contextmanager
    def at(self, where: Expr | Node, *place: str | int) -> Iterator[None]:
        """Report what goes wrong inside, at `where` unless it knows its own position."""
        try:
            yield
            return
        except Unavailable:
            pass
        except SpecError as error:
            self.faults += error.diagnostics
        except (TypeError, ValueError) as error:
            self.faults.append(Diagnostic(where.at, str(error)))
        self.failed.add(place or ("",))

    def report(self, faults: rules.Faults, locate: Callable[[Place], Node]) -> None:
        for place, message in faults:
            if not any(place[:length] in self.failed for length in range(1, len(place) + 1)):
                self.faults.append(
                    Diagnostic(self.positions.get(place) or _start(locate(place)), message)
                )
        self.failed |= {place for place, _ in faults}

    def is_sound(self, *sections: str) -> bool:
        return not any(place[0] in sections for place in self.failed)

    def _entry(
        self, expr: Expr | None, *place: str | int, variables: Variables | None = None
    ) -> Any:
        if expr is not None:
            with self.at(expr, *place):
                value = self.value(expr, variables)
                if value is None and place[0] != "observation":
                    raise TypeError("This is None, but a value is needed.")
                return value
        return None

    def _declare(self, parameters: tuple[ir.Parameter, ...], new_defaults: dict[str, Expr]) -> None:
        self.given.new_defaults(
            **{name: partial(self.value, e) for name, e in new_defaults.items()}
        )
        for parameter in parameters:
            with self.at(new_defaults.get(parameter.name, parameter.default)):
                details = self.values(parameter.bounds)
                details |= {"choices": parameter.choices} if parameter.choices else {}
                details |= {"unit": parameter.unit} if parameter.type == "real" else {}
                read, default = getattr(self.given, parameter.type), self.value(parameter.default)
                self.variables[parameter.variable] = read(parameter.name, default, **details)

    def _run(self, steps: tuple[ir.Step, ...]) -> None:
        for step in steps:
            match step:
                case ir.Requirement():
                    with self.at(step.condition):
                        self.given.require(self.value(step.condition), step.message)
                case ir.Systems():
                    self._systems(step.members)
                case ir.Let(arguments=None):
                    with self.at(step.value):
                        value = self.value(step.value)
                        settle = getattr(self.given, step.name) if step.is_setting else None
                        self.variables[step.variable] = settle(value) if settle else value
                case ir.Let():
                    self.variables[step.variable] = partial(self._call, step)

    def _call(self, function: ir.Let, *arguments: Any) -> Any:
        bound = dict(zip(function.arguments or (), arguments, strict=True))
        return self.value(function.value, self.variables.new_child(bound))

    def _systems(self, systems: tuple[ir.System, ...]) -> None:
        shapes = {}
        for system in systems:
            with self.at(system.source):
                count = system.count and self.value(system.count)
                constructor = getattr(language, system.constructor)
                shapes[system.name] = constructor(self.value(system.size), count=count)
        if len(shapes) == len(systems):
            with self.at(systems[-1].source):
                space = self.variables["space"] = language.Space.of(**shapes)
                self.variables.update({system.variable: space[system.name] for system in systems})

    def _place(self, placeholders: tuple[ir.Placeholder, ...]) -> None:
        for each in placeholders:
            function = getattr(language, each.function)
            self.variables[each.variable] = (
                function() if each.function == "time" else function(each.name)
            )

    def _physics(self, spec: ir.Model) -> Physics | None:
        self._place(spec.placeholders)
        self.failed |= spec.damaged
        if "space" not in self.variables:
            return None
        dissipators: list[language.Dissipator] = []
        for entry in spec.dissipators:
            with self.at(entry.operator):
                for bound in self.evaluator.iterations(entry.loop, self.variables):
                    self.evaluator.spend(_RULE_WORK)
                    parts = []
                    for key, expr in (("operator", entry.operator), ("rate", entry.rate)):
                        place = ("dissipators", len(dissipators), key)
                        parts.append(self._entry(expr, *place, variables=bound))
                        if expr.source:
                            self.positions[place] = expr.at
                    dissipators.append(language.Dissipator(*parts))
                    if None in parts:
                        break
        physics = Physics(
            space=self.variables["space"],
            controls=spec.controls,
            hamiltonian=self._entry(spec.hamiltonian, "hamiltonian"),
            dissipators=dissipators,
            initial_state=self._entry(spec.initial_state, "initial_state"),
            observables=self._observables(spec.observables, "observables"),
            correlations=self._observables(spec.correlations, "correlations"),
        )
        return physics if self.evaluator.work <= limits.WORK else None

    def _observables(self, entries: tuple[ir.Observable, ...], group: str) -> dict[str, Any]:
        made: dict[str, Any] = {}
        for entry in entries:
            with self.at(entry.source, group):
                for bound in self.evaluator.iterations(entry.loop, self.variables):
                    self.evaluator.spend(_RULE_WORK)
                    name = "".join(
                        p if isinstance(p, str) else f"{self.value(p, bound)}" for p in entry.name
                    )
                    if name in made:
                        raise ValueError(f"There are two observables named {name}. Rename one.")
                    made[name] = self._entry(entry.operator, group, name, variables=bound)
                    if entry.operator.source:
                        self.positions[group, name] = entry.operator.at
        return made

    def _target(self, spec: ir.Target) -> Any:
        if spec.of:
            with self.at(spec.of, "target"):
                self.variables["kept"] = self.variables["space"].only(self.value(spec.of))
        value = self._entry(spec.value, "target")
        if spec.kind == "gate":
            return language.GateTarget(value, self._entry(spec.subspace, "target"), spec.up_to)
        return TARGETS[spec.kind](value, self.variables.get("kept"))

    def _reward(self, spec: str | ir.Named) -> language.Reward:
        if isinstance(spec, str):
            return language.Reward.gain_of(spec)
        return language.Reward(**{part: self._entry(expr, "reward", part) for part, expr in spec})

    def _noise(self, spec: ir.Task) -> language.Noise:
        def drawn(draws: tuple[ir.Draw, ...]) -> dict[str, Any]:
            return {
                d.name: getattr(language, d.distribution)(*map(self.value, d.arguments))
                for d in draws
            }

        return language.Noise(
            parameters=drawn(spec.parameter_noise), controls=drawn(spec.control_noise)
        )


def maker(spec: ir.Task) -> Callable[..., Any]:
    """`make` for a spec that need not be built."""

    def define(given: Parameters) -> Task:
        return Interpreter(given=given).sound_task(spec)

    return lambda **arguments: language.build(spec.id, define, arguments)


def _start(node: Node) -> Position:
    return node.position_of(0) if isinstance(node.value, str) and node.value else node.key_at
