"""What the compiler owes a damaged spec."""

import re
import sys
import tempfile
import types
from pathlib import Path

import pytest

from qenvs.definition import rules
from qenvs.definition.parameters import Parameters
from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.analysis.ir import module_name
from qenvs_gen.emit.render import render
from tests.work import unless_it_hangs

# Python's and NumPy's own complaints, which name no cause that a spec's author could act on.
_INTERNALS = re.compile(
    r"NoneType|'Tensor'|Deferred|\bobject (is|has|cannot|of)|operand type|not supported between"
    r"|ufunc|dtype|<class|<function|positional argument|\w\(\) (arg|takes)|math (domain|range)"
    r"|array element|zero-size|broadcast|object at 0x|set_int_max|iterable"
)


def errors_of(files):
    """The errors of a project, each checked to be located; with none, its code must run."""
    return unless_it_hangs(lambda: _errors_of(files))


def _errors_of(files):
    with tempfile.TemporaryDirectory() as folder:
        for path, content in files.items():
            (Path(folder) / path).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / path).write_bytes(content)
        compiled = compile_project(Path(folder))
        for error in compiled.errors:
            _assert_located(error, files[error.at.path.relative_to(folder).as_posix()])
        if not compiled.errors:
            assert compiled.tasks
            _run(compiled)
    return compiled.errors


def _assert_located(error, content):
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = content.decode("utf-16" if is_wide else "utf-8", "replace").replace("\ufeff", "")
    lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text)  # the line breaks of YAML 1.1
    assert 1 <= error.at.line <= len(lines), f"The line is outside the file: {error}"
    line = lines[error.at.line - 1]
    assert 1 <= error.at.column <= len(line) + 1, f"The column is outside the line: {error}"
    assert error.at.text in line.replace("\u00a0", " "), f"Another line is quoted: {error}"
    assert error.message and len(error.message) < 2000, f"The message is unreadable: {error}"
    assert not _INTERNALS.search(error.message), f"The message is Python's: {error}"
    str(error).encode()


def _run(compiled):
    sources, models = render(compiled), types.ModuleType("damaged.models")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "damaged.models", models)
        for name in map(module_name, compiled.models):
            setattr(models, name, _module(sources, f"models/{name}.py", "damaged.models"))
        tasks = [_module(sources, f"{module_name(i)}.py", "damaged") for i in compiled.tasks]
    compile(sources["__init__.py"], "__init__.py", "exec")
    for module in tasks:
        task = module.define(Parameters({}))
        rules.task_faults(task).raise_if_any()
        task.noise()
        if task.reference_pulse:
            task.sample(task.reference_pulse)
        for place, check in enumerate(task.checks):
            changed = module.define(Parameters(check.arguments()))
            pulse, policy = changed.checks[place].pulse, changed.checks[place].policy
            if policy or not (pulse or changed.reference_pulse):
                (policy or changed.reference_policy)()
            else:
                changed.sample(pulse or changed.reference_pulse)
            changed.checks[place].expect()


def _module(sources, path, package):
    module = types.ModuleType(package)
    module.__package__ = package
    exec(compile(sources[path], path, "exec"), vars(module))
    return module
