"""Damage that is surely wrong. Each function gives every way to do its kind to a seed."""

import keyword
import re
from dataclasses import dataclass

import yaml
from hypothesis import strategies as st

from tests.generator.corrupt_specs.seeds import SEEDS, TOKEN, Damaged, quoted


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


def _rewritten(seed, entry, text, cause):
    """The error may stand anywhere in the entry."""
    start, new = entry.node.start_mark.index, quoted(text)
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
    required = {"spec", "id", "model", "horizon", "reward", "systems", "rate", "that", "expect"}
    required |= {"std", "as", "start", "next"}
    required |= set() if any(entry.place == ("step",) for entry in seed.entries) else {"dt"}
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


def incomplete_kraus_set(seed):
    for entry in seed.entries:
        if entry.place[-1] in ("channel", "measure") and isinstance(entry.node, yaml.SequenceNode):
            first = entry.node.value[0].value
            yield _rewritten(seed, entry, f"[{first}]", "not complete")


_STATES = _under("initial_state", "state", "to")
_SURE_DAMAGE = {
    "misspelt key": misspelt_key,
    "misspelt name": misspelt_name,
    "missing key": missing_key,
    "repeated key": repeated_key,
    "level out of range": level_out_of_range,
    "not Hermitian": _wrapping(_is_hermitian, "not Hermitian", "({}) + 1j", "({})*(1 + 0.001j)"),
    "not normalised": _wrapping(_STATES, "not normalised", "2*({})", "0.9999*({})", "0*({})"),
    "not unitary": _wrapping(_under("gate"), "not unitary", "1.001*({})", "0*({})"),
    "negative time": _wrapping(_under("evolve"), "negative", "-1 - ({})"),
    "not complete": incomplete_kraus_set,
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
