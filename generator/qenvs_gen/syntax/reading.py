"""Reading YAML into a tree that keeps each value's text and position.

No YAML typing is applied here, so `no`, `010` and `1e-3` mean what their place in a spec says.
"""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError, fault

SUFFIXES = (".yaml", ".yml")  # of a spec
CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MERGE = "tag:yaml.org,2002:merge"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LINE_BREAK = re.compile("\r\n|[\r\x85\u2028\u2029]")  # YAML's, other than \n
_BY_MARK = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_INVISIBLE = {0xFEFF: None, 0xA0: " "}  # a byte order mark, and the space of text from the web
_BLOCK_STYLE = "Put it in quotes, or write one key per line in place of {...} and [...]."
_SYNTAX_HINTS = [
    (r"^\s*```", "Remove the code fence, ```, from the file's start and end."),
    (r"\t", "YAML does not allow a tab here; use spaces."),
    (r"\|[^|]*[>⟩]", "Write a basis state as ket(0), not |0>."),
    (r"[{\[].*(\w[\[{]|\?)", f"Brackets end a value inside {{...}} or [...]. {_BLOCK_STYLE}"),
    (r":\s+\[.* for ", "A comprehension looks like a YAML list; put it in quotes."),
    (r"^\s*\w+:\S", "Put a space after the colon."),
    (r": .*: ", "If the value holds a colon and a space, put it in quotes."),
    (r":\s+[\"'\[*&!%@`].", "A value that starts with this sign must be in quotes as a whole."),
]


@dataclass(frozen=True)
class Node:
    """A scalar's text, a list of nodes, or nodes by key."""

    value: Any
    at: Position
    key_at: Position  # of the key that it stands under, else the same as `at`
    is_plain: bool = False  # an unquoted scalar
    raw: str = ""  # a scalar's lines as they stand in the file

    @property
    def text(self) -> str:
        return self.value.strip()

    @property
    def name(self) -> str:
        return normalised(self.value)

    def get(self, key: str) -> Node | None:
        return self.value.get(key) if isinstance(self.value, dict) else None

    def text_of(self, key: str) -> str:
        child = self.get(key)
        return child.text if child else ""

    def items(self, key: str) -> Iterable[tuple[str, Node]]:
        child = self.get(key)
        return child.value.items() if child and isinstance(child.value, dict) else ()

    def names(self, key: str) -> list[str]:
        return [normalised(text) for text, _ in self.items(key)]

    def kind(self, keys: Iterable[str]) -> str:
        """The first of `keys` that it has. The schema has made sure that there is one."""
        return next(key for key in keys if key in self.value)

    def entries(self, key: str) -> Sequence[Node]:
        child = self.get(key)
        return child.value if child and isinstance(child.value, list) else ()

    def find(self, place: Sequence[str | int]) -> Node:
        """The node at `place`, or the last one on the way there."""
        node = self
        for part in place:
            inside = node.value if isinstance(node.value, dict) else range(len(node.value))
            if isinstance(node.value, str) or part not in inside:
                break
            node = node.value[part]
        return node

    def to_json(self) -> Any:
        """The data as an editor's YAML 1.2 parser sees it, for the schema."""
        if isinstance(self.value, dict):
            return {key: node.to_json() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.to_json() for node in self.value]
        if self.is_plain and self.value.lower() in CONSTANTS:
            return CONSTANTS[self.value.lower()]
        return float(self.value) if self.is_plain and _NUMBER.fullmatch(self.value) else self.value

    def position_of(self, offset: int) -> Position:
        """Where character `offset` of a scalar stands, across quotes and folded lines."""
        place = self.at.column - 1
        if self.raw[place : place + 1] in (">", "|") and "\n" in self.raw:
            place = self.raw.index("\n")
        for character in self.value[: offset + 1]:
            if not character.isspace() and (found := self.raw.find(character, place)) >= 0:
                place = found + 1
        before = self.raw[: max(place - 1, 0)].split("\n")
        line = self.raw.split("\n")[len(before) - 1]
        return Position(self.at.path, self.at.line + len(before) - 1, len(before[-1]) + 1, line)


def normalised(name: str) -> str:
    """As Python's parser spells it inside expressions: µ becomes μ."""
    return unicodedata.normalize("NFKC", name.strip())


def spec_files(specs: Path, shape: str) -> dict[str, Path]:
    """Those that lie as in "tasks/*/*", by the name that their path gives them."""
    files = (
        f for f in sorted(specs.glob(shape.replace("*", "[!.]*"))) if f.suffix.lower() in SUFFIXES
    )
    return {"/".join(f.relative_to(specs).with_suffix("").parts[1:]): f for f in files}


def load(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise fault(Position(path), f"The file cannot be read: {error.strerror}.") from None
    return parse(content, path)


def parse(content: bytes, path: Path) -> Node:
    if len(content) > limits.FILE_BYTES:
        message = f"The file is larger than the limit, {limits.FILE_BYTES:,} bytes."
        raise fault(Position(path), message)
    try:
        text = text_of(content)
        root = composed(text)
    except UnicodeDecodeError as error:
        raise _not_text(text_of(content[: error.start]), error.reason, path) from None
    except yaml.reader.ReaderError as error:
        raise _not_text(text[: error.position], error.reason, path) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, path) from None
    if root is None:
        raise fault(Position(path), "The file is empty. A spec starts with `spec: 1`.")
    # First, since merging expands aliases without a limit and hides a key that is given twice.
    inspector = _Inspector(path)
    inspector.visit(root, 0)
    if inspector.faults:
        raise SpecError(inspector.faults)
    try:
        return _tree(root, path)
    except yaml.constructor.ConstructorError as error:
        message = "`<<` merges a mapping or a list of them, as in `<<: *a` or `<<: [*a, *b]`."
        raise fault(_position(error.problem_mark, path), message) from None


def composed(text: str) -> yaml.Node | None:
    return yaml.compose(text, _Loader)


def merged_entries(mapping: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Each key and its value, once PyYAML has carried out the `<<` merges, in place."""
    yaml.constructor.SafeConstructor().flatten_mapping(mapping)
    return {_scalar_text(key): (key, value) for key, value in mapping.value}


def text_of(content: bytes) -> str:
    """With one kind of line break and no byte order mark, so that every position counts alike."""
    encoding = _BY_MARK.get(content[:2], "utf-8")
    return _LINE_BREAK.sub("\n", content.decode(encoding)).translate(_INVISIBLE)


def _not_text(before: str, reason: str, path: Path) -> SpecError:
    lines = before.split("\n")
    at = Position(path, len(lines), len(lines[-1]) + 1)
    return fault(at, f"The file is not plain text ({reason}). Save it in the UTF-8 encoding.")


class _Loader(yaml.SafeLoader):
    """Stops at the limits while it reads; the scanner is slow on deep nesting."""

    nodes = 0

    def fetch_more_tokens(self) -> None:
        self.nodes += 1
        if self.flow_level + len(self.indents) > limits.NESTING:
            problem = f"it nests deeper than the limit, {limits.NESTING} levels"
        elif self.nodes > 3 * limits.YAML_NODES:
            problem = f"it has more entries than the limit, {limits.YAML_NODES:,}"
        else:
            try:
                return super().fetch_more_tokens()
            except (ValueError, OverflowError):  # as from "\U7fffffff"
                problem = "this code or number is out of range"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping = super().compose_mapping_node(anchor)
        # Some releases of PyYAML would keep only the last of several `<<` that are spelt alike.
        for place, (key, _) in enumerate(mapping.value):
            if key.tag == _MERGE and key.value == "<<":
                key.value = f"<<{place}"
        return mapping


class _Inspector:
    """Finds the faults of the file as it is written, and holds its aliases to the limits."""

    def __init__(self, path: Path) -> None:
        self.path, self.count = path, 0
        self.faults: list[Diagnostic] = []

    def visit(self, source: yaml.Node, depth: int, in_flow: bool = False) -> None:
        self.count += 1
        if self.count > limits.YAML_NODES or depth > limits.NESTING:
            raise fault(
                self._at(source),
                f"With its aliases expanded the file passes the limit of {limits.YAML_NODES:,} "
                f"entries or {limits.NESTING} levels. Use `let` for what repeats.",
            )
        if not source.tag.startswith("tag:yaml.org,2002:") or "python" in source.tag:
            message = "A spec takes no YAML tags; remove the `!...`."
            self.faults.append(Diagnostic(self._at(source), message))
        if isinstance(source, yaml.SequenceNode):
            for entry in source.value:
                self.visit(entry, depth + 1, bool(source.flow_style))
        elif isinstance(source, yaml.MappingNode):
            self._mapping(source, depth + 1, bool(source.flow_style))
        elif in_flow and _is_plain(source) and source.value.count("(") > source.value.count(")"):
            message = f"A comma cut this value short at `{source.value}`. {_BLOCK_STYLE}"
            raise fault(self._at(source), message)

    def _mapping(self, source: yaml.Node, depth: int, flow: bool) -> None:
        lines: dict[str, int] = {}
        for key, value in source.value:
            self.visit(key, depth, flow)
            self.visit(value, depth, flow)
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                message = "A key must be a name. Put a value that starts with { in quotes."
            elif key.tag == _MERGE:
                continue
            elif (name := _scalar_text(key)) in lines:
                message = f"`{name}` is given twice, on lines {lines[name]} and {line}. Keep one."
            elif flow and value.value == "" and name[:1].isdigit():
                message = "This looks like a decimal comma. Write numbers with a point, as in 0.1."
            elif flow and value.value == "" and _is_plain(value):
                message = f"`{name}` has no value; a comma may have split it off. {_BLOCK_STYLE}"
            else:
                lines[name] = line
                continue
            self.faults.append(Diagnostic(self._at(key), message))

    def _at(self, source: yaml.Node) -> Position:
        return _position(source.start_mark, self.path)


def _tree(source: yaml.Node, path: Path) -> Node:
    at = _position(source.start_mark, path)
    if isinstance(source, yaml.SequenceNode):
        return Node([_tree(entry, path) for entry in source.value], at, at)
    if isinstance(source, yaml.MappingNode):
        children = {
            name: replace(_tree(value, path), key_at=_position(key.start_mark, path))
            for name, (key, value) in merged_entries(source).items()
        }
        return Node(children, at, at)
    raw = _lines(source.start_mark, source.end_mark)
    return Node(_scalar_text(source), at, at, _is_plain(source), raw)


def _scalar_text(source: yaml.Node) -> str:
    return source.value.encode("utf-8", "replace").decode()


def _is_plain(source: yaml.Node) -> bool:
    return isinstance(source, yaml.ScalarNode) and source.style is None


def _lines(start: Any, end: Any) -> str:
    stop = start.buffer.find("\n", end.pointer, end.pointer + 500)
    whole = start.buffer[start.pointer - start.column : end.pointer + 500 if stop < 0 else stop]
    return whole.rstrip("\0")


def _position(mark: Any, path: Path) -> Position:
    return Position(path, mark.line + 1, mark.column + 1, _lines(mark, mark))


def _syntax_fault(error: yaml.MarkedYAMLError, path: Path) -> SpecError:
    at = _position(error.problem_mark, path)
    lines = [at.text]
    if error.context_mark and "simple key" in (error.context or ""):
        at = _position(error.context_mark, path)
        lines = [at.text]
    elif error.context_mark and error.context_mark.line != at.line - 1:
        lines.append(_position(error.context_mark, path).text)
    hints = (hint for line in lines for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line))
    hint = next(hints, "Check the indentation, the brackets and the quotes.")
    if "limit" in (error.problem or ""):
        return fault(at, f"The file is refused: {error.problem}.")
    if "another document" in (error.problem or ""):
        hint = "A file holds one spec; remove the second `---`."
    return fault(at, f"This is not valid YAML: {error.problem}. {hint}")
