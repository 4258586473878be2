"""A task's draws and drifts, as formulas."""

from typing import NamedTuple

from qenvs_gen.emit.pages import latex
from qenvs_gen.syntax.parser import parse
from qenvs_gen.syntax.reading import Node

# By the key that marks the form. Each {key} stands for that key's value.
_DRAWS = {
    "between": r"\text{{uniform on }} {between}",
    "normal": r"\text{{normal with }} \sigma = {normal}",
    "weights": r"\text{{one of }} {choice} \text{{ with the weights }} {weights}",
    "choice": r"\text{{one of }} {choice}",
    "haar_ket": r"\text{{a Haar-random state of }} {haar_ket}",
    "haar_unitary": r"\text{{a Haar-random unitary of size }} {haar_unitary}",
}
_CORRELATION = r"\langle \delta(t) \, \delta(t + \Delta t) \rangle = "
_DRIFTS = {
    "correlation_time": _CORRELATION
    + r"\sigma^2 e^{{-|\Delta t| / \tau}}, \quad \sigma = {normal}, "
    + r"\quad \tau = {correlation_time}",
    "telegraph": _CORRELATION
    + r"\delta^2 e^{{-2 r |\Delta t|}}, \quad |\delta| = {telegraph}, \quad r = {rate}",
    "spectrum": r"S(f) = {spectrum}, \quad f \in {band}",
}


class Entry(NamedTuple):
    name: str
    kind: str
    formula: str


def draws(*owners: Node) -> list[Entry]:
    return [
        Entry(name, kind, rf"{latex.head(name)} \sim {formula}")
        for owner in owners
        for name, kind, formula in _entries(owner, "random", _DRAWS)
    ]


def drifts(task: Node) -> list[Entry]:
    noise = task.get("noise")
    return _entries(noise, "parameters", _DRIFTS) if noise else []


def _entries(owner: Node, key: str, patterns: dict[str, str]) -> list[Entry]:
    made = []
    for name, source in owner.items(key):
        if kind := next((kind for kind in patterns if source.get(kind)), None):
            values = {k: latex.typeset(parse(v)) for k, v in source.value.items() if k != "shown"}
            made.append(Entry(name, kind, patterns[kind].format(**values)))
    return made
