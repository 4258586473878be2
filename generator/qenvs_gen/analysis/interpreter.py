"""Running a lowered spec as its generated module would, but on past a fault, and knowing where."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from qenvs import language
from qenvs.definition.claims import Place
from qenvs.definition.parameters import Parameters
from qenvs.definition.physics import Physics
from qenvs.definition.task import Task
from qenvs.operators.systems import Space
from qenvs_gen.analysis import ir, long_steps
from qenvs_gen.analysis.evaluator import Evaluator, Unavailable, Variables
from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr, Limit

_RULE_WORK = 50  # of holding one more observable or dissipator to the rules


class Interpreter(Evaluator):
    """A part that fails is reported and becomes None, so that the rest can still be judged."""

    def __init__(
        self, arguments: Mapping[str, Any] | None = None, given: Parameters | None = None
    ) -> None:
        super().__init__()
        self.given = given or Parameters(arguments or {})
        self.variables: Variables = ChainMap({"given": self.given})
        self.faults: list[Diagnostic] = []
        self.failed: list[Place] = []  # where a rule would only repeat a reported fault
        self.positions: dict[Place, Position] = {}  # of each part, also where a loop repeats it
        self.askers: list[Expr] = []  # of each of `given.pending`
        self._place: Place = ()

    def model(self, spec: ir.Model) -> Physics | None:
        self.failed += spec.damaged
        return self._run(spec.statements, spec.result, {})

    def task(self, spec: ir.Task) -> Task | None:
        self.failed += [*spec.damaged, *spec.model.damaged]
        return self._run(spec.program, spec.result, dict(spec.new_defaults))

    def sound_task(self, spec: ir.Task) -> Task:
        """Raises at a fault, as the generated `define` does."""
        task = self.task(spec)
        if task is None or self.faults:
            raise ValueError(" ".join(dict.fromkeys(fault.message for fault in self.faults)))
        return task

    def value(self, expr: Expr) -> Any:
        return self.evaluate(expr, self.variables)

    @contextmanager
    def at(self, where: Expr | Node, *place: str | int) -> Iterator[None]:
        """Report what goes wrong inside, at `where.at` unless it knows its own position."""
        try:
            yield
            return
        except Unavailable:
            pass
        except SpecError as error:
            self.faults += error.diagnostics
        except (TypeError, ValueError) as error:
            self.faults.append(Diagnostic(where.at, str(error)))
        self.failed.append(place or ("",))

    def is_sound(self, *place: str | int) -> bool:
        """Whether nothing has failed at `place`, inside it or around it."""
        return not any(f[: len(place)] == place[: len(f)] for f in self.failed)

    def _run(
        self, statements: Iterable[ir.Statement], result: Expr, blamed: dict[str, Expr]
    ) -> Any:
        """A parameter's new default is `blamed` if the parameter refuses its value."""
        for statement in statements:
            value, variable = statement.value, statement.variable or ""
            if statement.arguments is not None:
                self.variables[variable] = partial(self._call_defined, statement)
                continue
            if value.form == "construct" and (default := blamed.get(statement.name)):
                value = replace(value, source=default.source or value.source)
            with self.at(value):
                self.variables[variable] = made = self.value(value)
                if variable == "space" and isinstance(made, Space) and not made.fits_amplitudes:
                    pairs = len(made.sites) ** 2
                    self.allowed += min(limits.WORK_OF_A_PAIR * pairs, limits.WORK_OF_ALL_PAIRS)
            self.askers += [value] * (len(self.given.pending) - len(self.askers))
        with self.at(result):
            made = self.value(result)
            return made if self.work <= self.allowed else None

    def _call_defined(self, function: ir.Statement, *arguments: Any) -> Any:
        bound = dict(zip(function.arguments or (), arguments, strict=True))
        return self.evaluate(function.value, self.variables.new_child(bound))

    def _value(self, expr: Expr, variables: Variables) -> Any:
        match expr.form:
            case "construct":
                return self._constructed(expr, variables)
            case "entries":
                return self._entries(expr, variables)
            case "mapping":
                return self._mapping(expr, variables)
            case "format":
                return "".join(f"{self.evaluate(part, variables)}" for part in expr.children)
            case "lambda" if expr.value:
                function = ir.Statement(None, expr.children[0], arguments=(expr.value,))
                return partial(self._call_defined, function)
            case "lambda":
                return partial(self._later, expr.children[0], variables, self._place)
        return super()._value(expr, variables)

    def _part(self, expr: Expr, variables: Variables, *keys: Any, allows_none: bool) -> Any:
        outer = self._place
        self._place = place = (*outer, *(key for key in keys if key is not None))
        try:
            with self.at(expr, *place):
                is_in_an_entry = any(isinstance(key, int) for key in outer)
                is_text = expr.source and isinstance(expr.source.value, str)
                if expr.source and (is_text or is_in_an_entry) and place != outer:
                    self.positions[place] = expr.at
                value = self.evaluate(expr, variables)
                if value is None and not allows_none:
                    raise TypeError("This is None, but a value is needed.")
                return value
        finally:
            self._place = outer

    def _constructed(self, expr: Expr, variables: Variables) -> Any:
        (function, *fields), is_partial, failures = expr.children, expr.value, len(self.failed)
        arguments, keywords = [], {}
        for field in fields:
            (keyword, key, is_needed), (part,) = field.value, field.children
            value = self._part(part, variables, key, allows_none=not is_partial)
            if is_needed and value is None:
                raise Unavailable
            if keyword:
                keywords[keyword] = value
            else:
                arguments.append(value)
        if len(self.failed) > failures and not is_partial:
            raise Unavailable
        return self.evaluate(function, variables)(*arguments, **keywords)

    def _entries(self, expr: Expr, variables: Variables) -> list[Any]:
        if expr.value:
            return self._stages(expr, variables)
        made: list[Any] = []
        for entry in expr.children:
            self._extend(made, entry, self.iterations(entry.children[1:], variables))
        return made

    def _extend(self, made: list[Any], entry: Expr, rounds: Iterable[Variables]) -> bool:
        """Whether all rounds went well. After a fault the others would say the same."""
        failures, subject = len(self.failed), _subject(entry).at
        with self.at(entry, *self._place, "for"):
            for bound in rounds:
                self.spend(_RULE_WORK)
                self.positions[(*self._place, len(made))] = subject
                made.append(self._part(entry.children[0], bound, len(made), allows_none=False))
                if len(self.failed) > failures:
                    break
        return len(self.failed) == failures

    def _stages(self, expr: Expr, variables: Variables) -> list[Any]:
        """They are counted first, so that too long a step is refused before any is evaluated."""
        counts, made = Counter[Limit](), list[Any]()
        loops = [(e, self._listed_rounds(e, variables, expr.value, counts)) for e in expr.children]
        total, few = sum(len(rounds) for _, rounds in loops), long_steps.SAMPLED_ROUNDS
        for entry, rounds in loops:
            if not self._extend(made, entry, self._unpaid(rounds[:few])):
                continue
            if len(rounds) > few and not self.failed:
                with self.at(entry, *self._place, "for"):
                    long_steps.refuse_unless_circuit(self.variables["model"], made[-few:], total)
                if self.failed:
                    raise Unavailable
            self._extend(made, entry, self._unpaid(rounds[few:]))
        return made

    def _listed_rounds(
        self, entry: Expr, variables: Variables, every: Iterable[Limit], counts: Counter[Limit]
    ) -> list[Variables]:
        kind = [part.value for part in entry.children[0].children[:1]]
        own, rounds = [limit for limit in every if limit.only in (None, *kind)], list[Variables]()
        with self.at(entry, *self._place, "for"):
            for bound in self._unpaid(self.iterations(entry.children[1:], variables)):
                rounds.append(bound)
                for limit in own:
                    counts[limit] += 1
                    if counts[limit] > limit.most:
                        raise ValueError(f"{limit.fault}; the limit is {limit.most:,}.")
        if any(counts[limit] > limit.most for limit in own):
            raise Unavailable
        return rounds

    def _unpaid(self, rounds: Iterable[Variables]) -> Iterator[Variables]:
        """The first steps of each round of a stage do not count against the limit."""
        before = self.work
        for bound in rounds:
            yield bound
            self.allowed += min(self.work - before, limits.WORK_OF_A_STAGE)
            before = self.work

    def _mapping(self, expr: Expr, variables: Variables) -> dict[str, Any]:
        made: dict[str, Any] = {}
        for pair in expr.children:
            with self.at(pair, *self._place):
                for bound in self.iterations(pair.children[2:], variables):
                    self.spend(_RULE_WORK)
                    name = self.evaluate(pair.children[0], bound)
                    if name in made:
                        group = self._place[0]
                        raise ValueError(f"There are two {group} named {name}. Rename one.")
                    made[name] = self._part(pair.children[1], bound, name, allows_none=expr.value)
        return made

    def _later(self, expr: Expr, variables: Variables, place: Place) -> Any:
        """Whoever calls it needs all of its value."""
        reported, failures, outer = len(self.faults), len(self.failed), self._place
        self._place = place
        try:
            value = self.evaluate(expr, variables)
        finally:
            self._place = outer
        if len(self.failed) > failures:
            raise SpecError(self.faults[reported:]) if self.faults[reported:] else Unavailable
        return value


def _subject(entry: Expr) -> Expr:
    """Where a fault of a whole entry belongs: at its first field."""
    fields = (part.children[0] for part in entry.children[0].children if part.form == "field")
    return next((field for field in fields if field.source), entry)


def maker(spec: ir.Task) -> Callable[..., Any]:
    """`make` for a spec that need not be built."""

    def define(given: Parameters) -> Task:
        return Interpreter(given=given).sound_task(spec)

    return lambda **arguments: language.build(spec.id, define, arguments)
