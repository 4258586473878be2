"""Rendering lowered specs as a package: `{path: text}`, with nothing written."""

import ast
import functools
import keyword
import textwrap
from collections.abc import Mapping
from typing import Any

import jinja2

from qenvs import language
from qenvs.registration import API
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiled
from qenvs_gen.analysis.document import task_digests
from qenvs_gen.analysis.scores import Baselines
from qenvs_gen.emit import templating
from qenvs_gen.syntax import printer

_IMPORTS = "# imports\n"  # filled in once the rest of a module is known
_ANNOTATIONS = {"real": "float", "integer": "int", "flag": "bool", "choice": "str"}
_TAKEN = {*language.__all__, "Arguments", "DefinedModel", "TypedDict", "Unpack"}


def render(
    compiled: Compiled,
    baselines: Mapping[str, Baselines] | None = None,
    digests: Mapping[str, str] | None = None,
) -> dict[str, str]:
    tasks = [compiled.tasks[task_id] for task_id in sorted(compiled.tasks)]
    suites = [compiled.suites[name] for name in sorted(compiled.suites)]
    known = {"baselines": baselines or {}, "digests": digests or task_digests(compiled, {})}
    files = {"__init__.py": _render("index", tasks=tasks, suites=suites, **known)}
    if compiled.models:
        files["models/__init__.py"] = _render("models_index")
    for name, model in compiled.models.items():
        files[f"models/{ir.module_name(name)}.py"] = _with_imports(_render("model", model=model))
    for task in tasks:
        package = ".models" if task.model.name in compiled.models else "qenvs.tasks.models"
        code = _render("task", task=task, imported=_imported(task), package=package)
        files[f"{ir.module_name(task.id)}.py"] = _with_imports(code)
    return dict(sorted(files.items()))


def _imported(task: ir.Task) -> list[ir.Statement]:
    """The statements that fetch what the task uses of a shared model."""
    used = task.result.variables.union(*(statement.uses for statement in task.statements))
    shared = task.model.statements if task.model.name else ()
    return [ir.Statement(s.variable, s.export) for s in shared if s.export and s.variable in used]


def _render(template: str, **context: Any) -> str:
    return environment().get_template(f"{template}.py.jinja").render(**context)


@functools.cache
def environment() -> jinja2.Environment:
    made = templating.environment()
    made.globals.update(api=API, imports=_IMPORTS.strip(), without_idle=ir.without_idle)
    made.filters.update(
        literal=printer.literal,
        python=printer.python,
        module=ir.module_name,
        class_name=_class_name,
        prose=_prose,
        annotation=_annotation,
        summary=summary,
    )
    return made


def summary(parameter: ir.Parameter, new_defaults: ir.Named = ()) -> str:
    """A parameter's meaning, default and limits in one line."""
    words = {"min": "at least", "max": "at most", "above": "above", "spread": "spread"}
    default = dict(new_defaults).get(parameter.name, parameter.default)
    facts = [f"default {printer.flat(default)}"]
    facts += [f"{words[key]} {printer.flat(value)}" for key, value in parameter.bounds]
    facts += [f"one of {', '.join(parameter.choices)}"] if parameter.choices else []
    facts += [f"in {parameter.unit}"] if parameter.unit else []
    return f"{parameter.description} ({'; '.join(facts)})".strip()


def _annotation(parameter: ir.Parameter) -> str:
    is_optional = parameter.default.form == "literal" and parameter.default.value is None
    return _ANNOTATIONS[parameter.type] + (" | None" if is_optional else "")


def _class_name(model: str) -> str:
    name = ir.family(model)
    is_taken = keyword.iskeyword(name) or name in _TAKEN
    return f"{name}Model" if is_taken or name.islower() else name


def _prose(text: str, indent: int = 0, hanging: int = 0) -> str:
    """Text for a docstring, wrapped; it cannot end the string or form an escape."""
    lines = textwrap.wrap(" ".join(text.split()), printer.WIDTH - 4 - indent - hanging)
    shown = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in shown)
    return ("\n" + " " * (indent + hanging)).join(escaped)


def _with_imports(code: str) -> str:
    nodes = ast.walk(ast.parse(code))
    used = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    names = sorted(used & set(language.__all__), key=lambda name: (name.islower(), name.lower()))
    listed = "".join(f"    {name},\n" for name in names)
    before, _, after = code.rpartition("\n" + _IMPORTS)
    return f"{before}\nfrom qenvs.language import (\n{listed})\n{after}"
