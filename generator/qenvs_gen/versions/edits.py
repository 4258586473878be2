"""What differs between two documents, as a reviewer would put it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qenvs.definition.claims import Place
from qenvs_gen.analysis.document import spelled
from qenvs_gen.syntax import printer
from qenvs_gen.syntax.diagnostics import Position
from qenvs_gen.syntax.parser import parse
from qenvs_gen.syntax.reading import Node

_SHORT = 60  # characters; a longer sum is compared term by term


@dataclass(frozen=True)
class Edit:
    place: Place
    what: str

    @property
    def is_in_model(self) -> bool:
        return self.place[:1] == ("model",)

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))}: {self.what}"


def edits(old: Any, new: Any, place: Place = ()) -> Iterator[Edit]:
    are_mappings = isinstance(old or new, dict) and isinstance(new or old, dict)
    if are_mappings and ((old and new) or len(place) < 2):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from edits(old.get(key), new.get(key), (*place, key))
        before, after = ([key for key in keys if key in old and key in new] for keys in (old, new))
        if before != after:
            yield Edit(place, f"order {_shown(before)} -> {_shown(after)}")
    elif old == new:
        return
    elif place[-1] == "dissipators":
        yield from _entries(old or [], new or [], place)
    elif old is None or new is None:
        yield Edit(place, f"added {_shown(new)}" if old is None else f"removed {_shown(old)}")
    elif place[-1] == "hamiltonian" and max(len(old), len(new)) > _SHORT:
        yield Edit(place, _terms_changed(old, new))
    else:
        yield Edit(place, f"{_shown(old)} -> {_shown(new)}")


def _entries(old: list[Any], new: list[Any], place: Place) -> Iterator[Edit]:
    gone, come = _surplus(old, new), _surplus(new, old)
    if not gone and not come:
        yield Edit(place, "reordered")
    elif len(gone) == len(come):
        for one, other in zip(gone, come, strict=True):
            yield from edits(one, other, (*place, new.index(other)))
    else:
        yield from (Edit(place, f"removed {_shown(entry)}") for entry in gone)
        yield from (Edit((*place, new.index(entry)), f"added {_shown(entry)}") for entry in come)


def _terms_changed(old: str, new: str) -> str:
    gone, come = _surplus(_terms(old), _terms(new)), _surplus(_terms(new), _terms(old))
    if gone and come:
        return " -> ".join(" ".join(terms).removeprefix("+ ") for terms in (gone, come))
    if gone or come:
        return f"{'removed' if gone else 'added'} the term {' '.join(gone or come)}"
    return "its terms were reordered"


def _terms(text: str) -> list[str]:
    nowhere = Position(Path())
    expr = parse(Node(text, nowhere, nowhere))
    if expr.form != "sum":
        return [f"+ {text}"]
    terms = zip(["+", *expr.value], expr.children, strict=True)
    return [f"{s} {printer.flat(t, 7) if t.form == 'sum' else spelled(t)}" for s, t in terms]


def _surplus(entries: list[Any], others: list[Any]) -> list[Any]:
    extra = Counter(map(repr, entries)) - Counter(map(repr, others))
    return [next(e for e in entries if repr(e) == text) for text in extra.elements()]


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_shown(entry)}" for key, entry in value.items()) + "}"
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, list) else str(value)
