"""Holding a spec to its JSON Schema, with a message for each violation."""

import difflib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry, Resource

import qenvs_schema
from qenvs.definition.claims import Place
from qenvs.support.suggest import suggestion
from qenvs_gen.syntax import schemas
from qenvs_gen.syntax.diagnostics import Diagnostic
from qenvs_gen.syntax.reading import Node

_WORDS = {"object": "a mapping", "array": "a list", "string": "text", "number": "a number"}
_WORDS |= {"boolean": "true or false", "null": "null"}
_PROSE = {"description", "unit", "units", "references", "message", "version_note"}
_SURELY_MEANT = 0.75  # similarity from which a key is read as the one it resembles


@dataclass(frozen=True)
class Violation:
    place: Place  # the entry that cannot be trusted
    diagnostic: Diagnostic
    misspelt: str | None = None  # the key as written, if it is surely the last of `place`


def validate(document: Node, kind: qenvs_schema.Kind) -> tuple[Node, list[Diagnostic], set[Place]]:
    """The document with misspelt keys put right, its faults, and the entries still invalid.

    Reading on past a typo finds the faults that it would otherwise hide.
    """
    faults: list[Diagnostic] = []
    guessed: set[Place] = set()
    while True:
        violations = _violations(document, kind)
        typos = [violation for violation in violations if violation.misspelt]
        if not typos:
            break
        # Inner keys first, while the way to them is still spelt as it was.
        for typo in sorted(typos, key=lambda violation: -len(violation.place)):
            document = _renamed(document, typo.place, str(typo.misspelt))
            faults.append(typo.diagnostic)
            guessed.add(typo.place)
    faults += [v.diagnostic for v in violations if v.place not in guessed]
    return document, faults, {violation.place for violation in violations}


def _renamed(node: Node, place: Place, written: str) -> Node:
    if len(place) == 1:
        entries = node.value.items()
        return replace(node, value={place[0] if k == written else k: v for k, v in entries})
    children = node.value.copy()
    children[place[0]] = _renamed(children[place[0]], place[1:], written)
    return replace(node, value=children)


def _violations(document: Node, kind: qenvs_schema.Kind) -> list[Violation]:
    errors = _validator(kind).iter_errors(document.to_json())
    return [violation for error in errors for violation in _explained(error, document)]


@functools.cache
def _validator(kind: qenvs_schema.Kind) -> Draft202012Validator:
    model = Resource.from_contents(schemas.loaded("model"))
    registry: Registry = Registry().with_resource("model.schema.json", model)
    return Draft202012Validator(schemas.loaded(kind), registry=registry)


def _explained(error: ValidationError, document: Node) -> Iterator[Violation]:
    place: Place = tuple(error.absolute_path)
    node = document.find(place)
    schema: Any = error.schema
    expected: Any = error.validator_value
    owner = f"`{next((p for p in reversed(place) if isinstance(p, str)), '')}`"
    owner = owner if place else "The spec"
    known = _enclosing(error, "properties") or {}
    if error.validator == "additionalProperties":
        for key in (key for key in node.value if key not in known):
            absent = [name for name in known if name not in node.value]
            meant, is_sure = _meant(key, absent), _meant(key, absent, _SURELY_MEANT)
            message = f"Unknown key `{key}`. {suggestion(key, known, 'The keys here are')}"
            found = Diagnostic(node.value[key].key_at, message)
            yield Violation((*place, meant or key), found, key if is_sure else None)
            if meant and not is_sure:
                yield Violation((*place, key), found)
    elif error.validator == "required":
        misspelt = {_meant(key, expected) for key in node.value if key not in known}
        for key in (key for key in expected if key not in node.value and key not in misspelt):
            about = known[key]["description"] if key in known else _enclosing(error, "description")
            message = f"{owner} lacks the key `{key}`. Add it. {about}"
            yield Violation((*place, key), Diagnostic(node.key_at, message))
    elif error.validator == "anyOf":  # of keys, one of which it needs
        keys = [key for option in expected for key in option["required"]]
        if not any(_meant(key, keys) for key in node.value if key not in known):
            message = f"This entry of {owner} needs one of the keys {', '.join(keys)}. Add it."
            yield Violation(place, Diagnostic(node.at, message))
    elif "propertyNames" in error.absolute_schema_path:
        message = f"`{error.instance}` does not belong here. {_enclosing(error, 'description')}"
        yield Violation(place, Diagnostic(node.value[error.instance].key_at, message))
    else:
        message = f"{owner} {_cause(error, node, expected)}. {schema.get('description', '')}"
        is_empty = node.value == ""
        yield Violation(place, Diagnostic(node.key_at if is_empty else node.at, message.strip()))


def _cause(error: ValidationError, node: Node, expected: Any) -> str:
    found = f"`{node.value[:60]}`" if isinstance(node.value, str) else "a list"
    found = "a mapping" if isinstance(node.value, dict) else "empty" if node.value == "" else found
    match error.validator:
        case "type":
            kinds = [expected] if isinstance(expected, str) else expected
            is_prose = _PROSE & set(error.absolute_path) and "string" in kinds
            if is_prose and not isinstance(node.value, dict):
                return f"must be text or be left out, not {found}"
            if set(kinds) == {"string", "number"}:
                return f"must be a number or an expression, not {found}"
            return f"must be {' or '.join(_WORDS[kind] for kind in kinds)}, not {found}"
        case "enum":
            return f"must be one of {', '.join(expected)}, not {found}"
        case "const":
            quotes = " in quotes" if node.value == str(expected) else ""
            return f"must be {expected}, not {found}{quotes}"
        case "pattern":
            return f"does not have the right form: {found}"
        case "minItems" | "minProperties":
            return "is empty"
        case "uniqueItems":
            return "holds an entry twice"
    return "holds keys that exclude each other"


def _enclosing(error: ValidationError, keyword: str) -> Any:
    """`keyword` of the innermost schema around the error that has it."""
    root = map(schemas.loaded, get_args(qenvs_schema.Kind))
    schema: Any = error.schema
    if keyword in schema:
        return schema[keyword]
    holders = (holder for top in root for holder in _holders(top, schema))
    return next((holder[keyword] for holder in holders if keyword in holder), None)


def _holders(schema: Any, inner: Any) -> list[dict[str, Any]]:
    """The schemas that contain `inner`, from the inside out."""
    if schema is inner:
        return [schema]
    children = schema.values() if isinstance(schema, dict) else schema
    for child in children:
        if isinstance(child, dict | list) and (chain := _holders(child, inner)):
            return [*chain, schema] if isinstance(schema, dict) else chain
    return []


def _meant(key: str, candidates: list[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), candidates, 1, cutoff)), None)
