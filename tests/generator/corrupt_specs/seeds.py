"""Valid specs, and where their values stand."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from qenvs.pulses import Pulse
from tests.generator import specimens

SHIPPED = Path(__file__).parents[3] / "specs"
WHOLE_LANGUAGE = Path(__file__).parents[1] / "whole_language"

TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\d[\d.]*(?:e-?\d+)?j?|\w+|\*\*|//|[<>=!]=|\S""")
_PROSE = {"description", "references", "units", "unit", "message", "name", "version_note"}
_WORDS = {
    "deprecated",
    "spec",
    "id",
    "type",
    "choices",
    "controls",
    "quadratures",
    "up_to",
    "mode",
    "metric",
    "file",
    "as",
    "monitor",
}
# Under these the user chooses the keys.
_NAMING = {"parameters", "systems", "let", "observables", "correlations", "with", "actions"}
_NAMING |= {"quantities", "reference_pulse", "pulse", "expect", "memory"}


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
    hamiltonian="w*q.z + f(u)",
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
    _read(WHOLE_LANGUAGE, "whole/Feedback"),
    _read(SHIPPED, "qubit/StateTransfer", "TwoLevel"),
    _read(SHIPPED, "transfer/LambdaSTIRAP", "LambdaSystem"),
]
SEEDS = [Seed(files, path) for files in _PROJECTS for path in files]


def quoted(text):
    return json.dumps(text, ensure_ascii=False)
