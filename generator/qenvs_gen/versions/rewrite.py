"""Changing single values of a spec, while its comments and layout stay as they are."""

import json
import re
from collections.abc import Iterator, Mapping

import yaml

from qenvs_gen.syntax.reading import composed, merged_entries, text_of

_ANCHOR = re.compile(r"&[\w-]+\s+")
_ALIAS = re.compile(r"\*[\w-]+")


def rewritten(
    content: bytes, values: Mapping[str, str], note: str | None, files: Mapping[str, str]
) -> bytes:
    """`values` replaces top-level entries, and `files` renames the pulse files that are named."""
    text = text_of(content)
    root = composed(text)
    assert isinstance(root, yaml.MappingNode)
    own = [key for key, _ in root.value]
    cuts = [(*_span(n, text), _quoted(files[n.value])) for n in _files(root) if n.value in files]
    entries = merged_entries(root)
    cuts += [(*_value_span(*entries[key], text), value) for key, value in values.items()]
    if note is not None and "version_note" in entries:
        cuts.append((*_value_span(*entries["version_note"], text), _quoted(note)))
    elif note is not None:
        key, value = entries.get("id") or entries.get("suite") or entries["name"]
        end, indent = _value_span(key, value, text)[1], " " * own[0].start_mark.column
        if key not in own:  # it was merged in, so the note goes before the first key
            place, gap = own[0].start_mark.index, ", " if root.flow_style else f"\n{indent}"
            added = f"version_note: {_quoted(note)}{gap}"
        elif root.flow_style:
            place, added = end, f', "version_note": {_quoted(note)}'
        else:
            place = (text + "\n").index("\n", end)
            added = f"\n{indent}version_note: {_quoted(note)}"
        cuts.append((place, place, added))
    for start, end, new in sorted(set(cuts), reverse=True):
        text = text[:start] + new + text[end:]
    return text.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode()


def _value_span(key: yaml.Node, value: yaml.Node, text: str) -> tuple[int, int]:
    """An alias has the marks of its anchor, whose text belongs to another key."""
    is_alias = value.start_mark.index < key.start_mark.index
    alias = _ALIAS.search(text, key.end_mark.index) if is_alias else None
    return alias.span() if alias else _span(value, text)


def _span(node: yaml.Node, text: str) -> tuple[int, int]:
    """A node's marks take in its anchor, and a block scalar's the line breaks after it."""
    anchor = _ANCHOR.match(text, node.start_mark.index, node.end_mark.index)
    start = anchor.end() if anchor else node.start_mark.index
    return start, start + len(text[start : node.end_mark.index].rstrip())


def _files(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            is_file = key.value == "file" and isinstance(value, yaml.ScalarNode)
            yield from [value] if is_file else _files(value)
    elif isinstance(node, yaml.SequenceNode):
        yield from (file for entry in node.value for file in _files(entry))


def _quoted(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub(
        "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda m: f"\\u{ord(m[0]):04x}", quoted
    )
