"""Finding a project's specs, and taking them through every stage up to the intermediate form."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from qenvs.definition.claims import Place
from qenvs.registration import BUILT_IN, TaskSpec, make, registry
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import checks, ir
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.analysis.lowering.model import LoweredModel, lower_model
from qenvs_gen.analysis.lowering.resolver import Resolver
from qenvs_gen.analysis.lowering.task import lower_task
from qenvs_gen.analysis.suites import SuiteSpec, lower_suite, refused_arguments
from qenvs_gen.syntax.diagnostics import (
    Diagnostic,
    Position,
    SpecError,
    fault,
    in_order,
    shown_path,
)
from qenvs_gen.syntax.reading import SUFFIXES, Node, load, spec_files
from qenvs_gen.syntax.validate import validate
from qenvs_schema import Kind

# Sections that declare names. Without one of them every later message would be noise.
_DECLARING = {"model", "parameters", "random", "systems", "controls", "variables", "let", "spec"}
_STORED = ("locks", "baselines")  # folders that commands write
_NOT_BUILT = "This file is not built: a spec's name ends in .yaml or .yml, with no dot first."


def builtin_models() -> Path:
    packaged = Path(__file__).parents[1] / "builtin_models"
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "specs" / "models"


@dataclass
class Compiled:
    models: dict[str, ir.Model] = field(default_factory=dict)  # the project's own
    tasks: dict[str, ir.Task] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    suites: dict[str, SuiteSpec] = field(default_factory=dict)
    borrowed: dict[str, TaskSpec] = field(default_factory=dict)  # by suites, from other packages

    @property
    def errors(self) -> list[Diagnostic]:
        return [d for d in self.diagnostics if d.severity == "error"]

    def or_raise(self) -> "Compiled":
        if self.errors:
            raise SpecError(self.diagnostics)
        return self


def compile_project(specs: Path, check_physics: bool = True) -> Compiled:
    compiler = Compiler(specs, check_physics)
    files = [path for path in sorted(specs.rglob("*")) if not path.is_dir()]
    built = [p for p in files if p.suffix.lower() in SUFFIXES and not _is_hidden(p, specs)]
    for path in built:
        compiler.add(path)
    pulses = {file for task in compiler.result.tasks.values() for file in task.pulse_files}
    compiler.result.diagnostics += _unknown_successors(compiler.result.tasks)
    for path in files:
        is_stored = path.relative_to(specs).parts[0] in _STORED
        # After an error, a task's pulse files may be unknown.
        is_data = path.suffix == ".json" and (is_stored or compiler.result.errors)
        if not (path in built or path.resolve() in pulses or is_data or path.name == ".gitkeep"):
            compiler.result.diagnostics.append(Diagnostic(Position(path), _NOT_BUILT, "warning"))
    return compiler.finish()


def _unknown_successors(tasks: dict[str, ir.Task]) -> Iterator[Diagnostic]:
    for task in tasks.values():
        successor = task.deprecated
        if isinstance(successor, str) and (successor not in tasks or successor == task.id):
            hint = suggestion(successor, tasks.keys() - {task.id}, "The project's other tasks are")
            message = f"`{successor}` is no other task of this project. {hint}"
            yield Diagnostic(task.source.find(["deprecated"]).at, message, "warning")


def compile_files(files: Iterable[Path], specs: Path | None, any_name: bool = False) -> Compiled:
    """Single files. One that lies as in a specs folder finds that folder's models, and must be
    named after its id unless `any_name`. Any other finds those of a `models` folder beside it."""
    result = Compiled()
    for path in files:
        inside = specs is not None and path.resolve().is_relative_to(specs.resolve())
        layouts = ((1, "models/*"), (2, "tasks/*/*"), (1, "suites/*"))
        above = (path.resolve().parents[k] for k, shape in layouts if path.resolve().match(shape))
        root = specs if inside else next(above, None)
        compiler = Compiler(root or specs or path.parent, is_placed=bool(root) and not any_name)
        compiler.add(path)
        compiled = compiler.finish()
        result.models |= compiled.models
        result.tasks |= compiled.tasks
        result.suites |= compiled.suites
        result.borrowed |= compiled.borrowed
        result.diagnostics = in_order(result.diagnostics + compiled.diagnostics)
    return result


class Compiler:
    def __init__(self, specs: Path, check_physics: bool = True, is_placed: bool = True) -> None:
        self.specs, self.check_physics, self.is_placed = specs, check_physics, is_placed
        self._is_built_in = specs.resolve() == builtin_models().parent.resolve()
        self.result = Compiled()
        self._faults = self.result.diagnostics
        self._shared: dict[Path, LoweredModel | None] = {}
        self._ids: dict[str, Position] = {}
        self._added: set[Path] = set()
        self._model_files = {
            path.stem: path
            for folder in (builtin_models(), specs / "models")
            for path in sorted(folder.glob("*"))
            if path.suffix.lower() in SUFFIXES
        }

    def add(self, path: Path) -> None:
        self._added.add(path)
        models = (self.specs / "models").resolve()
        is_model = self.is_placed and path.resolve().is_relative_to(models)
        document = None if is_model else self._load(path)
        if is_model or (document and not self.is_placed and document.get("systems")):
            self._model(path)
        elif document and self._is_suite(document):
            self.add_suite(document)
        elif document:
            self.add_task(document)

    def finish(self) -> Compiled:
        for suite in self.result.suites.values():
            self._find_tasks(suite)
        self.result.diagnostics = in_order(self._faults)
        return self.result

    def _load(self, path: Path) -> Node | None:
        try:
            allowed = (self.specs.resolve(), builtin_models().resolve())
            if self.is_placed and not any(map(path.resolve().is_relative_to, allowed)):
                message = "This links to a file outside the specs folder. Copy the file here."
                raise fault(Position(path), message)
            return load(path)
        except SpecError as error:
            self._faults += error.diagnostics
            return None

    def _validated(self, document: Node, kind: Kind) -> tuple[Node, frozenset[Place]] | None:
        """The document less its invalid sections, and which those are; None if it is of no use."""
        document, faults, invalid = validate(document, kind)
        self._faults += faults
        damaged = frozenset(place[: 2 if place[:1] == ("model",) else 1] for place in invalid)
        if any(not place or place[-1] in _DECLARING for place in damaged):
            return None
        return _without(document, damaged), damaged

    def _model(self, path: Path) -> LoweredModel | None:
        if path.resolve() not in self._shared:
            self._shared[path.resolve()] = self._new_model(path)
        return self._shared[path.resolve()]

    def _new_model(self, path: Path) -> LoweredModel | None:
        document = self._load(path)
        if document is None or (valid := self._validated(document, "model")) is None:
            return None
        source, damaged = valid
        lowered, builtin = lower_model(source, Resolver(self._faults), damaged), builtin_models()
        if path.parent != builtin or self._is_built_in:
            self._identify(source.get("name"), "models")
            self.result.models[str(lowered.model.name)] = lowered.model
            self._faults += checks.model_faults(lowered.model) if self.check_physics else []
        return lowered

    def add_task(self, document: Node) -> None:
        valid = self._validated(document, "task")
        if valid is None:
            return
        source, damaged = valid
        self._identify(source.get("id"), "tasks")
        named, shared = source.value["model"], None
        if isinstance(named.value, str):
            if named.text not in self._model_files:
                hint = suggestion(named.text, self._model_files, "The models are")
                message = f"There is no model `{named.text}`. {hint}"
                self._faults.append(Diagnostic(named.at, message))
                return
            if (shared := self._model(self._model_files[named.text])) is None:
                return
        root = self.specs if self.is_placed else source.at.path.parent
        task = lower_task(source, shared, Resolver(self._faults), damaged, root)
        self.result.tasks[task.id] = task
        self._faults += checks.task_faults(task) if self.check_physics else []

    def _is_suite(self, document: Node) -> bool:
        is_there = document.at.path.resolve().is_relative_to((self.specs / "suites").resolve())
        has_its_keys = document.get("suite") or document.get("tasks")
        return not document.get("model") and bool(is_there or has_its_keys)

    def add_suite(self, document: Node) -> None:
        if valid := self._validated(document, "suite"):
            self._identify(valid[0].get("suite"), "suites")
            suite = lower_suite(valid[0], self._faults)
            self.result.suites[suite.name] = suite

    def _find_tasks(self, suite: SuiteSpec) -> None:
        """The project's own come first. A loose file may name any that is registered."""
        own = spec_files(self.specs, "tasks/*/*")
        others = {} if self._is_built_in else dict(registry)
        others = {i: t for i, t in others.items() if t.package == BUILT_IN or not self.is_placed}
        for entry, node in suite.entries:
            if entry.id in own:
                if own[entry.id] not in self._added:
                    self.add(own[entry.id])
            elif entry.id in others:
                self.result.borrowed[entry.id] = others[entry.id]
            else:
                hint = suggestion(entry.id, [*own, *others], "The tasks are")
                message = f"There is no task `{entry.id}`. {hint}"
                self._faults.append(Diagnostic(node.value["id"].at, message))
        if suite.name in self.result.models:
            message = f"A model is called `{suite.name}` too. Rename one."
            self._faults.append(Diagnostic(suite.source.value["suite"].at, message))
        if self.check_physics:
            # A task with a fault of its own would be refused with any arguments.
            suites = {each.source.at.path for each in self.result.suites.values()}
            are_sound = all(error.at.path in suites for error in self.result.errors)
            makers = {i: maker(task) for i, task in self.result.tasks.items() if are_sound}
            makers |= {i: functools.partial(make, i) for i in self.result.borrowed}
            self._faults += refused_arguments(suite, makers)

    def _identify(self, node: Node | None, folder: str) -> None:
        """An id must match its path, and stand once, also as a module's name."""
        if node is None:
            return
        path, module = node.at.path, f"{folder}.{ir.module_name(node.text)}"
        expected = self.specs / folder / f"{node.text}{path.suffix}"
        if module in self._ids:
            message = f"`{node.text}` stands twice: here and at {self._ids[module]}. Rename one."
            self._faults.append(Diagnostic(node.at, message))
        is_there = (path.parent.resolve(), path.name) == (expected.parent.resolve(), expected.name)
        if self.is_placed and not is_there:
            message = f"`{node.text}` differs from the file's path. Change it, or move the file to "
            self._faults.append(Diagnostic(node.at, f"{message}{shown_path(expected)}."))
        self._ids.setdefault(module, node.at)


def _is_hidden(path: Path, specs: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(specs).parts)


def _without(node: Node, places: frozenset[Place]) -> Node:
    kept = {key: child for key, child in node.value.items() if (key,) not in places}
    if inner := frozenset(place[1:] for place in places if len(place) > 1):
        kept["model"] = _without(kept["model"], inner)
    return replace(node, value=kept)
