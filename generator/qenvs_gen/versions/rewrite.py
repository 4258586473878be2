"""Changing single values of a spec, while its comments and layout stay as they are."""

import json
import re
from collections.abc import Iterator, Mapping

import yaml

from qenvs_gen.reading import text_of


def rewritten(
    content: bytes, values: Mapping[str, str], note: str | None, files: Mapping[str, str]
) -> bytes:
    """`values` replaces top-level entries, and `files` renames the pulse files that are named."""
    text = text_of(content)
    root = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(root, yaml.MappingNode)
    entries = {key.value: (key, value) for key, value in root.value}
    cuts = [(*_span(entries[key][1], text), value) for key, value in values.items()]
    cuts += [(*_span(n, text), _quoted(files[n.value])) for n in _files(root) if n.value in files]
    if note is not None and "version_note" in entries:
        cuts.append((*_span(entries["version_note"][1], text), _quoted(note)))
    elif note is not None:
        key, value = entries.get("id") or entries["name"]
        if root.flow_style:
            place, added = value.end_mark.index, f', "version_note": {_quoted(note)}'
        else:
            place = (text + "\n").index("\n", _span(value, text)[1])
            added = f"\n{' ' * key.start_mark.column}version_note: {_quoted(note)}"
        cuts.append((place, place, added))
    for start, end, new in sorted(set(cuts), reverse=True):
        text = text[:start] + new + text[end:]
    return text.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode()


def _span(node: yaml.Node, text: str) -> tuple[int, int]:
    """A block scalar's marks take in the line breaks after it."""
    start = node.start_mark.index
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
