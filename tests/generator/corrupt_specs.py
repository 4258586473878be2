"""Strategies that damage valid specs, and what the compiler owes a damaged one."""

# ruff: noqa: SIM905

import json
import keyword
import re
import signal
import sys
import tempfile
import types
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
import yaml
from hypothesis import strategies as st

from qenvs.definition import rules
from qenvs.definition.parameters import Parameters
from qenvs.pulses import Pulse
from qenvs_gen.compile import compile_project
from qenvs_gen.ir import module_name
from qenvs_gen.render import render
from tests.generator import specimens

SHIPPED = Path(__file__).parents[2] / "specs"
WHOLE_LANGUAGE = Path(__file__).with_name("whole_language")
CPU_SECONDS = 10  # for one spec, where an ordinary one takes some milliseconds

TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\d[\d.]*(?:e-?\d+)?j?|\w+|\*\*|//|[<>=!]=|\S""")
_PROSE = {"description", "references", "units", "unit", "message", "name", "version_note"}
_WORDS = {
    "deprecated",
    "spec",
    "id",
    "type",
    "choices",
    "controls",
    "up_to",
    "mode",
    "metric",
    "file",
}
# Under these the user chooses the keys.
_NAMING = {"parameters", "systems", "let", "observables", "correlations", "with", "actions"}
_NAMING |= {"quantities", "reference_pulse", "pulse", "expect"}


@dataclass(frozen=True)
class Entry:
    """A value in a spec, with the key that it stands under."""

    place: tuple
    node: yaml.Node
    key: yaml.Node | None

    @property
    def is_expression(self):
        if not isinstance(self.node, yaml.ScalarNode):
            return False
        holder = self.place[-2] if isinstance(self.place[-1], int) else self.place[-1]
        is_listed_name = isinstance(self.place[-1], int) and holder in ("levels", "observables")
        is_name = holder in _WORDS | {"model", "reward"} or is_listed_name
        return not is_name and not _PROSE & set(self.place)

    @property
    def has_fixed_key(self):
        return self.key is not None and not _NAMING & set(self.place[-2:-1])


@dataclass(frozen=True, eq=False, repr=False)
class Seed:
    """A valid project, and the file of it to damage."""

    files: dict
    path: str

    def __repr__(self):
        return f"{self.path} of {next(iter(self.files))}"

    @property
    def text(self):
        return self.files[self.path]

    @cached_property
    def entries(self):
        return list(_entries(yaml.compose(self.text), ()))

    @cached_property
    def expressions(self):
        return [entry for entry in self.entries if entry.is_expression]

    @cached_property
    def names(self):
        keys = [e.key.value for e in self.entries if e.key and not e.has_fixed_key]
        written = keys + [entry.node.value for entry in self.expressions]
        return sorted(set(re.findall(r"\b[^\W\d]\w*", " ".join(written))))

    def span(self, node):
        """Less the blank lines and the next key's indent, which a block's marks take in."""
        start = node.start_mark.index
        if isinstance(node, yaml.CollectionNode) and not node.flow_style:
            last = node.value[-1]
            return start, self.span(last[1] if isinstance(last, tuple) else last)[1]
        return start, start + len(self.text[start : node.end_mark.index].rstrip())

    def replacing(self, node, text):
        start, end = self.span(node)
        return self.text[:start] + text + self.text[end:]


@dataclass(frozen=True)
class Damaged:
    seed: Seed
    content: bytes

    @property
    def files(self):
        whole = {path: text.encode() for path, text in self.seed.files.items()}
        return whole | {self.seed.path: self.content}


@dataclass(frozen=True)
class Wrong(Damaged):
    """An error that says `cause` is owed between the characters `start` and `end`."""

    start: int
    end: int
    cause: str

    def is_reported_by(self, error):
        lines = self.content.decode().splitlines(keepends=True)
        offset = len("".join(lines[: error.at.line - 1])) + error.at.column - 1
        is_there = error.at.path.match(self.seed.path) and self.start <= offset <= self.end
        return is_there and self.cause in error.message


def _entries(node, place):
    if isinstance(node, yaml.ScalarNode):
        return
    for index, child in enumerate(node.value):
        key, value = child if isinstance(child, tuple) else (None, child)
        entry = Entry((*place, key.value if key else index), value, key)
        yield entry
        yield from _entries(value, entry.place)


def _read(folder, task, model=None):
    paths = [f"tasks/{task}-v0.yaml"] + [f"models/{model}-v0.yaml"] * bool(model)
    return {path: (folder / path).read_text(encoding="utf-8") for path in paths}


_SPECIMEN = specimens.task(
    let="\nf(x): x*q.x",
    dissipators="[{operator: q.a, rate: w/10}]",
    reference_pulse="{file: flip.json}",
    deprecated="lab/Flip-v1",
    version_note="The first.",
)
_PULSE = Pulse([[0.5], [1.0], [1.0], [0.5]], 0.25, ["u"]).to_json()
_PROJECTS = [
    {specimens.PATH: specimens.task()},
    {specimens.PATH: _SPECIMEN, "tasks/lab/flip.json": _PULSE},
    _read(WHOLE_LANGUAGE, "whole/Gate"),
    _read(WHOLE_LANGUAGE, "whole/State", "Chain"),
    _read(WHOLE_LANGUAGE, "whole/Battery", "Chain"),
    _read(SHIPPED, "qubit/StateTransfer", "TwoLevel"),
    _read(SHIPPED, "transfer/LambdaSTIRAP", "LambdaSystem"),
]
SEEDS = [Seed(files, path) for files in _PROJECTS for path in files]


def _quoted(text):
    return json.dumps(text, ensure_ascii=False)


# Damage of any kind. The result may still be a valid spec.

_NUMBERS = "0 1 2 3 -1 -3 0.5 2.5 1j 0j 60 1e-320 1e-30 1e30 1e308 -1e308 10^9 10^30 9^9^9".split()
_OPERANDS = [
    *_NUMBERS,
    *"None True False 'g' '' [] [0] [0,1] [[]] [None] ['g'] [[1,0],[0]] [1j] range(0)".split(),
    *"range(3) range(10^9) t dt horizon duration action_bound pi previous fidelity gates".split(),
    *"ket(0) dag(ket(0)) dm(ket(0)) [ket(0)] gates.X gates.CZ [gates.X] diag([1,2,3])".split(),
    *["(t > 0)", "(1 if t else None)", "[k for k in range(2)]", "9" * 400, "(1e308 + 1e308j)"],
]
_FUNCTIONS = "sqrt exp log sin tan tanh asin abs min max sum prod range dag plus_hc expm".split()
_FUNCTIONS += "matrix diag kron tensor unit dm gibbs eigenstate ket".split()
_MEMBERS = "a n x jz jp proj op ket coherent thermal X dag".split()
_OPERATORS = [*"+ - * / // % ^ < == != and or".split(), "if t else", "if 0 else"]
_SIGNS = [*"()[]{},.:;=@|&~!?#$'\"\\†⊗²−µ", "is", "not", "for", "in", "if", "lambda", ":="]
_YAML_VALUES = [
    *["", "~", "true", "no", "text", "''", "[]", "{}", "[[]]", "[{}]", "[~]", "[1, 1]", "[a, b]"],
    *["{a: 1}", "{a: {b: 1}}", "{a: []}", "{default: 1}", "{file: none.json}", '{file: "\\0"}'],
    *[".nan", "-.inf", "010", "0x10", "1:30", "0,1", "2026-01-01", "*lost", "&a [*a]", "|", ">"],
    *["!!binary x", "!!set {a}", "!own 1", '"\\0"', '"\\ud800"', '"\\U7fffffff"', '"a\\nb"'],
    *['\'"""\'', "'{{ x }}'", "'\\'", "{<<: 1}", "{<<: {a: 1}}", "{[a]: 1}", "9" * 5000],
]
_KEYS = "self t pi dt duration ket space given model define shots range sum None class".split()
_KEYS += ["__x", "_", "1", "''", "a b", "µ", "f()", "f(t)", "f(x, x)", "p{k}", "p{", "p{}", "<<"]
_CHARACTERS = [*_SIGNS, *" \t\n\r\0\x0c\x85\u2028\ufeff\u00a0-*%>`09e_é𝜔", "\n---\n", ": ", "- "]


def _operands(seed):
    atoms = st.sampled_from(_OPERANDS) | st.sampled_from(_NUMBERS) | st.sampled_from(seed.names)
    # What the spec already says is of the right size and in scope more often than not.
    whole = st.sampled_from(seed.expressions).map(lambda entry: f"({entry.node.value.strip()})")
    return atoms | whole


@st.composite
def _spoilt(draw, seed, text):
    """`text` with something else in place of, or around, one token or all of it."""
    tokens = [match.span() for match in TOKEN.finditer(text)]
    operands = [(a, b) for a, b in tokens if text[b - 1].isalnum() and text[a:b] != "in"]
    start, end = draw(st.just((0, len(text))) | st.sampled_from(operands or tokens))
    old, new = f"({text[start:end].strip()})", draw(_operands(seed))
    one, other = draw(st.permutations([old, new]))
    match draw(st.sampled_from(["swap", "swap", "combine", "combine", "call", "part", "sign"])):
        case "combine":
            new = f"({one} {draw(st.sampled_from(_OPERATORS))} {other})"
        case "call":
            arguments = draw(st.sampled_from([old, old, f"[{old}]", f"{one}, {other}", ""]))
            new = f"{draw(st.sampled_from(_FUNCTIONS))}({arguments})"
        case "part":
            member = f"{old}.{draw(st.sampled_from(_MEMBERS))}"
            forms = [f"{one}[{other}]", f"[{one} for k in {other}]", f"-{old}", f"(not {old})"]
            new = draw(st.sampled_from([*forms, member, f"{member}({new})"]))
        case "sign":
            start, end = draw(st.sampled_from(tokens))
            sign = draw(st.sampled_from(["", *_SIGNS, *_OPERATORS]))
            new = f" {sign} " + text[start:end] * draw(st.booleans())
    return text[:start] + new + text[end:]


@st.composite
def _expression_damage(draw, seed):
    node = draw(st.sampled_from(seed.expressions)).node
    return seed.replacing(node, _quoted(draw(_spoilt(seed, node.value))))


@st.composite
def _value_damage(draw, seed):
    moved = st.sampled_from(seed.entries).map(lambda e: seed.text[slice(*seed.span(e.node))])
    new = draw(st.sampled_from(_YAML_VALUES) | st.sampled_from(_NUMBERS) | moved)
    return seed.replacing(draw(st.sampled_from(seed.entries)).node, new)


@st.composite
def _name_damage(draw, seed):
    """Another name for one key, or for every use of a name."""
    keys = [entry.key for entry in seed.entries if entry.key]
    new = draw(st.sampled_from(_KEYS) | st.sampled_from([key.value for key in keys]))
    if draw(st.booleans()):
        return seed.replacing(draw(st.sampled_from(keys)), new)
    return re.sub(rf"(?<![\w.]){draw(st.sampled_from(seed.names))}\b", new, seed.text)


@st.composite
def _line_damage(draw, seed):
    lines = seed.text.splitlines(keepends=True)
    places = st.sampled_from(range(len(lines)))
    for _ in range(draw(st.integers(1, 3))):
        here, there = draw(places), draw(places)
        match draw(st.sampled_from(["delete", "copy", "swap", "indent"])):
            case "delete":
                lines[here] = ""
            case "copy":
                lines[there] += lines[here]
            case "swap":
                lines[here], lines[there] = lines[there], lines[here]
            case "indent":
                lines[here] = " " * draw(st.integers(0, 8)) + lines[here].lstrip(" ")
    return "".join(lines)


@st.composite
def _character_damage(draw, seed):
    start = draw(st.sampled_from(range(len(seed.text))))
    end = start + draw(st.sampled_from([0, 0, 1, 1, 5, len(seed.text)]))
    return seed.text[:start] + draw(st.sampled_from(["", *_CHARACTERS])) + seed.text[end:]


@st.composite
def _byte_damage(draw, seed):
    text = seed.text.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    start = draw(st.sampled_from(range(len(content))))
    return content[:start] + draw(st.binary(max_size=3)) + content[start + 1 :]


@st.composite
def damaged_specs(draw):
    seed = draw(st.sampled_from(SEEDS))
    # Damage to the text seldom gets past the YAML parser, so it has the smaller share.
    kinds = [_expression_damage] * 7 + [_value_damage, _name_damage] * 2
    kinds += [_line_damage, _character_damage, _byte_damage]
    content = draw(draw(st.sampled_from(kinds))(seed))
    return Damaged(seed, content if isinstance(content, bytes) else content.encode())


# Damage that is surely wrong. Each function gives every way to do its kind to a seed.


def _rewritten(seed, entry, text, cause):
    """The error may stand anywhere in the entry."""
    start, new = entry.node.start_mark.index, _quoted(text)
    first = entry.key.start_mark.index if entry.key else start
    return Wrong(seed, seed.replacing(entry.node, new).encode(), first, start + len(new), cause)


def misspelt_key(seed):
    for entry in (entry for entry in seed.entries if entry.has_fixed_key):
        key, start = entry.key.value, entry.key.start_mark.index
        for typo in (key + key[-1], key.capitalize(), key[1] + key[0] + key[2:]):
            if typo != key:
                yield Wrong(seed, seed.replacing(entry.key, typo).encode(), start, start, typo)


def misspelt_name(seed):
    for entry in seed.expressions:
        text = entry.node.value
        for token in TOKEN.finditer(text):
            before, after = text[: token.start()], text[token.end() :]
            is_declared_here = after.startswith(" in ")
            if token[0].isidentifier() and not keyword.iskeyword(token[0]) and not is_declared_here:
                typo = f"{token[0]}_typo"
                wrong = _rewritten(seed, entry, before + typo + after, typo)
                if before.endswith("."):
                    yield wrong
                else:
                    # On one line and with nothing escaped, the exact column is known.
                    line = (before + typo + after).replace("\n", " ").replace('"', "'")
                    at = entry.node.start_mark.index + 1 + token.start()
                    yield Wrong(seed, _rewritten(seed, entry, line, typo).content, at, at, typo)


def missing_key(seed):
    required = {"spec", "id", "model", "target", "horizon", "dt", "reward"}
    required |= {"systems", "hamiltonian", "rate", "that", "expect", "std"}
    owners = {entry.place: entry.key or entry.node for entry in seed.entries}
    for entry in seed.entries:
        if entry.has_fixed_key and entry.key.value in required:
            start, end = entry.key.start_mark.index, seed.span(entry.node)[1]
            text = seed.text[:start] + seed.text[end:].removeprefix(", ")
            owner = owners.get(entry.place[:-1]) or yaml.compose(text)
            at = owner.start_mark.index
            yield Wrong(seed, text.encode(), at, at, f"lacks the key `{entry.key.value}`")


def repeated_key(seed):
    for entry in seed.entries:
        mark = entry.key and entry.key.start_mark
        if mark and not seed.text[mark.index - mark.column : mark.index].strip():
            first = f"{entry.key.value}: 1\n{' ' * mark.column}"
            text, at = seed.text[: mark.index] + first + seed.text[mark.index :], mark.index
            yield Wrong(seed, text.encode(), at + len(first), at + len(first), "given twice")


def level_out_of_range(seed):
    # A branch that the defaults don't take has no values yet, so only its names are checked.
    for entry in (entry for entry in seed.expressions if " else" not in entry.node.value):
        text = entry.node.value
        for found in re.finditer(r"""\b(?:ket|proj|op)\((\d+|["']\w+["'])""", text):
            for level in ("99", "-1"):
                changed = text[: found.start(1)] + level + text[found.end(1) :]
                yield _rewritten(seed, entry, changed, "out of range")


def _wrapping(holds, cause, *patterns):
    def damage(seed):
        for entry in (entry for entry in seed.expressions if holds(entry.place)):
            for pattern in patterns:
                yield _rewritten(seed, entry, pattern.format(entry.node.value.strip()), cause)

    return damage


def _under(*keys):
    return lambda place: place[-1] in keys


def _is_hermitian(place):
    is_measured = {"observables", "correlations"} & set(place) and place[-1] != "for"
    return is_measured or place[-1] in ("hamiltonian", "battery")


_STATES = _under("initial_state", "state")
_SURE_DAMAGE = {
    "misspelt key": misspelt_key,
    "misspelt name": misspelt_name,
    "missing key": missing_key,
    "repeated key": repeated_key,
    "level out of range": level_out_of_range,
    "not Hermitian": _wrapping(_is_hermitian, "not Hermitian", "({}) + 1j", "({})*(1 + 0.001j)"),
    "not normalised": _wrapping(_STATES, "not normalised", "2*({})", "0.9999*({})", "0*({})"),
    "not unitary": _wrapping(_under("gate"), "not unitary", "1.001*({})", "0*({})"),
    "negative rate": _wrapping(_under("rate"), "negative", "-1 - ({})", "-1e-9"),
    "not finite": _wrapping(lambda place: place[-1] != "for", "finite", "1e999", "1/0", "9^9^9"),
    "open bracket": _wrapping(bool, "not a valid expression", "({}", "{})"),
    "not a count": _wrapping(_under("horizon"), "horizon", "0", "-({})", "({}) + 0.5", "True"),
}
SURE_KINDS = list(_SURE_DAMAGE)


def all_wrong_specs(kind):
    specs = (seed for seed in SEEDS if seed.path.endswith(".yaml"))
    return [wrong for seed in specs for wrong in _SURE_DAMAGE[kind](seed)]


def wrong_specs(kind):
    return st.deferred(lambda: st.sampled_from(all_wrong_specs(kind)))


# What the compiler owes.

# Python's and NumPy's own complaints, which name no cause that a spec's author could act on.
_INTERNALS = re.compile(
    r"NoneType|'Tensor'|Deferred|\bobject (is|has|cannot|of)|operand type|not supported between"
    r"|ufunc|dtype|<class|<function|positional argument|\w\(\) (arg|takes)|math (domain|range)"
    r"|array element|zero-size|broadcast|object at 0x|set_int_max|iterable"
)


def errors_of(files):
    """The errors of a project, each checked to be located; with none, its code must run."""
    with tempfile.TemporaryDirectory() as folder, _time_limit():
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
    assert error.at.text in line, f"Another line is quoted: {error}"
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
            changed.sample(changed.checks[place].pulse or changed.reference_pulse)
            changed.checks[place].expect()


def _module(sources, path, package):
    module = types.ModuleType(package)
    module.__package__ = package
    exec(compile(sources[path], path, "exec"), vars(module))
    return module


@contextmanager
def _time_limit():
    """On the processor's clock, so that a busy machine fails no test."""
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("The compiler hangs."))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
