"""Rendering the intermediate form as a package: `{path: text}`, with nothing written."""

import ast
import functools
import keyword
import re
import textwrap
from dataclasses import replace
from typing import Any

import jinja2

from qenvs import language
from qenvs.registration import API
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiled
from qenvs_gen.emit import templating
from qenvs_gen.syntax import printer
from qenvs_gen.syntax.tree import Expr

_IMPORTS = "# imports\n"  # filled in once the rest of a module is known
_ANNOTATIONS = {"real": "float", "integer": "int", "flag": "bool", "choice": "str"}


def render(compiled: Compiled) -> dict[str, str]:
    tasks = [compiled.tasks[task_id] for task_id in sorted(compiled.tasks)]
    files = {"__init__.py": _render("index", tasks=tasks)}
    if compiled.models:
        files["models/__init__.py"] = _render("models_index")
    for name, model in compiled.models.items():
        files[f"models/{ir.module_name(name)}.py"] = _with_imports(_render("model", model=model))
    for task in tasks:
        files[f"{ir.module_name(task.id)}.py"] = _render_task(
            task, task.model.name in compiled.models
        )
    return dict(sorted(files.items()))


def _render_task(task: ir.Task, model_is_own: bool) -> str:
    own = replace(task, model=None, new_defaults=()) if task.model.name else task  # type: ignore[arg-type]
    steps = _needed(task.steps, own)
    used = ir.variables(replace(own, steps=steps)) | ({"space"} if task.target.of else set())
    package = ".models" if model_is_own else "qenvs.tasks.models"
    return _with_imports(_render("task", task=task, steps=steps, used=used, package=package))


def _needed(steps: tuple[ir.Step, ...], task: ir.Task) -> tuple[ir.Step, ...]:
    """Without the values that the language supplies and this task doesn't use."""
    used = ir.variables(task)
    return tuple(
        step
        for step in steps
        if not isinstance(step, ir.Let) or step.is_setting or step.variable in used
        or step.variable not in ("duration", "action_bound")
    )  # fmt: skip


def _render(template: str, **context: Any) -> str:
    return environment().get_template(f"{template}.py.jinja").render(**context)


@functools.cache
def environment() -> jinja2.Environment:
    made = templating.environment()
    made.globals.update(api=API, imports=_IMPORTS.strip(), variables=ir.variables)
    made.filters.update(
        literal=printer.literal,
        python=printer.python,
        clauses=printer.clauses,
        module=ir.module_name,
        class_name=_class_name,
        prose=_prose,
        annotation=_annotation,
        summary=summary,
        from_given=_from_given,
        observable_name=_observable_name,
        kind=lambda step: type(step).__name__,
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


def _from_given(expr: Expr, parameters: tuple[ir.Parameter, ...]) -> Expr:
    """`expr` reading `parameters` from `given`, for where they are not variables yet."""
    bound = {part.value for part in expr.children if part.form == "for"}
    visible = tuple(parameter for parameter in parameters if parameter.variable not in bound)
    for parameter in visible:
        if (expr.form, expr.value) == ("name", parameter.variable):
            entry = (Expr("name", "given"), Expr("literal", parameter.name))
            return Expr("index", None, entry, varies=expr.varies)
    return replace(expr, children=tuple(_from_given(child, visible) for child in expr.children))


def _annotation(parameter: ir.Parameter) -> str:
    is_optional = parameter.default.form == "literal" and parameter.default.value is None
    return _ANNOTATIONS[parameter.type] + " | None" * is_optional


def _class_name(model: str) -> str:
    name = ir.family(model)
    is_taken = keyword.iskeyword(name) or name in {
        *language.__all__,
        "Arguments",
        "DefinedModel",
        "TypedDict",
        "Unpack",
    }
    return f"{name}Model" if is_taken or name.islower() else name


def _prose(text: str, indent: int = 0, hanging: int = 0) -> str:
    """Text for a docstring, wrapped; it cannot end the string or form an escape."""
    lines = textwrap.wrap(" ".join(text.split()), printer.WIDTH - 4 - indent - hanging)
    shown = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in shown)
    return ("\n" + " " * (indent + hanging)).join(escaped)


def _observable_name(observable: ir.Observable) -> str:
    if not observable.loop:
        return printer.literal(observable.name[0])
    holes = [printer.python(part) for part in observable.name if not isinstance(part, str)]
    pattern = "".join(part if isinstance(part, str) else "{}" for part in observable.name)
    if all(re.fullmatch(r"[\w +*/%()\[\],.-]+", hole) for hole in holes):
        return "f" + printer.literal(pattern.format(*(f"{{{hole}}}" for hole in holes)))
    return f"{printer.literal(pattern)}.format({', '.join(holes)})"


def _with_imports(code: str) -> str:
    nodes = ast.walk(ast.parse(code))
    used = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    names = sorted(used & set(language.__all__), key=lambda name: (name.islower(), name.lower()))
    listed = "".join(f"    {name},\n" for name in names)
    before, _, after = code.rpartition("\n" + _IMPORTS)
    return f"{before}\nfrom qenvs.language import (\n{listed})\n{after}"
