"""Writes docs/api.md from the `__all__`, signatures and docstrings of the public namespaces."""

import ast
import importlib
import inspect
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
SUBMODULES = (
    "registration envs models wrappers distributions keys observables gates pulses robust "
    "trajectories optimize agents baselines suites plotting cutoffs gym testing testing.strategies"
)
NAMESPACES = ["qenvs", *(f"qenvs.{name}" for name in SUBMODULES.split()), "qenvs_gen"]
# Methods through which the layers talk to each other, in types that are not public.
INTERNAL = {"battery", "from_episode", "physics", "refuse_unknown_parameters"}
HEAD = """# API

<!-- Written by `make api` from the docstrings. Do not edit. -->

These names are public. An operator or a state may be a NumPy, JAX, dynamiqs or QuTiP value: a ket
has shape (n, 1), and a matrix (n, n)."""


def public(namespace):
    module = importlib.import_module(namespace)
    return {name: getattr(module, name) for name in module.__all__}


def definition(value):
    """A function or class as written, which reads the same on every Python. None for the rest."""
    value = inspect.unwrap(value)
    if inspect.isfunction(value) or inspect.isclass(value):
        return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    return None


def functions(node):
    """The function itself, or the constructor and the public methods of a class."""
    listed = [node] if isinstance(node, ast.FunctionDef) else node.body
    defined = [f for f in listed if isinstance(f, ast.FunctionDef) and f.name not in INTERNAL]
    return [one for one in defined if one.name == "__init__" or not one.name.startswith("_")]


def is_property(function):
    return any(ast.unparse(one).endswith("property") for one in function.decorator_list)


def faults(namespace):
    """What the public names lack. A constant is described in its module's docstring."""
    about = importlib.import_module(namespace).__doc__
    for name, value in public(namespace).items():
        node = definition(value)
        if node is None:
            if f"`{name}`" not in about:
                yield f"The docstring of {namespace} does not describe `{name}`."
            continue
        if not ast.get_docstring(node):
            yield f"{namespace}.{name} has no docstring."
        for function in functions(node):
            where = f"{namespace}.{name}" + ("" if function is node else f".{function.name}")
            arguments = [one for one in ast.walk(function.args) if isinstance(one, ast.arg)]
            types = [one.annotation for one in arguments if one.arg not in ("self", "cls")]
            if not all([*types, function.returns]):
                yield f"{where} lacks an annotation."
            if function is not node and function.name != "__init__" and not is_property(function):
                # An override may leave it to the method that it overrides.
                inherited = [vars(base).get(function.name) for base in value.__mro__]
                if not any(one.__doc__ for one in inherited if one is not None):
                    yield f"{where} has no docstring."


def signature(name, function):
    arguments = re.sub(r"^(self|cls)(, /)?(, |$)", "", ast.unparse(function.args))
    returns = "" if function.name == "__init__" else ast.unparse(function.returns)
    if is_property(function):
        text = f"{name}: {returns}"
    else:
        text = f"{name}({arguments})" + (f" -> {returns}" if returns else "")
    return code(text)


def code(text):
    """Without the quotes of forward references."""
    return "`" + re.sub(r"'([A-Z]\w+)'", r"\1", text) + "`"


def prose(docstring):
    """As Markdown, in which `name: words` lines are a list, and an example is a block."""
    text = inspect.cleandoc(docstring).replace("Args:\n", "")
    text = re.sub(r"^(?:    )?([a-z]\w*(?:, \w+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4,}", "  ", text, flags=re.MULTILINE)
    return re.sub(r"^>>> .*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE | re.DOTALL)


def members(kind, node):
    for one in node.body:
        is_field = isinstance(one, ast.AnnAssign) and not one.target.id.startswith("_")
        if is_field and not any(function.name == "__init__" for function in functions(node)):
            is_plain = one.value and not isinstance(one.value, ast.Call)
            default = f" = {ast.unparse(one.value)}" if is_plain else ""
            yield "- " + code(f"{one.target.id}: {ast.unparse(one.annotation)}{default}")
    for function in functions(node):
        about = ast.get_docstring(function) or ""
        is_override = any(hasattr(base, function.name) for base in kind.__bases__)
        if function.name != "__init__" and (about or not is_override):
            words = f": {' '.join(about.split())}" if about else ""
            yield f"- {signature(function.name, function)}{words}"


def is_public(kind):
    is_ours = any(kind is one for namespace in NAMESPACES for one in public(namespace).values())
    return is_ours or issubclass(kind, BaseException)


def entry(name, value, node):
    yield f"### `{name}`"
    if isinstance(node, ast.FunctionDef):
        yield signature(name, node)
    else:
        yield from (signature(name, one) for one in functions(node) if one.name == "__init__")
        if base := next(filter(is_public, value.__mro__[1:]), None):
            yield f"Extends `{base.__name__}`."
    yield prose(ast.get_docstring(node))
    if isinstance(node, ast.ClassDef) and (rows := list(members(value, node))):
        yield "Members:\n\n" + "\n".join(rows)


def page():
    parts, shown = [HEAD], set()
    for namespace in NAMESPACES:
        parts += [f"## `{namespace}`", prose(importlib.import_module(namespace).__doc__)]
        defined = {name: one for name, one in public(namespace).items() if definition(one)}
        if again := [f"`{name}`" for name, one in defined.items() if one in shown]:
            parts.append(f"Also here, and described above: {', '.join(again)}.")
        for name, value in defined.items():
            if value not in shown:
                shown.add(value)
                parts += entry(name, value, definition(value))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if found := [fault for namespace in NAMESPACES for fault in faults(namespace)]:
        raise SystemExit("\n".join(found))
    PAGE.write_text(page(), "utf-8")
