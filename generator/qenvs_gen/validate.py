"""Holding a spec to its JSON Schema, with a message for each violation."""

import difflib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry, Resource

import qenvs_schema
from qenvs._suggest import suggestion
from qenvs.definition.rules import Place
from qenvs_gen.diagnostics import Diagnostic
from qenvs_gen.load import Node

_WORDS = {"object": "a mapping", "array": "a list", "string": "text", "number": "a number"}
_WORDS |= {"boolean": "true or false", "null": "null"}
_schema = functools.cache(qenvs_schema.load)


@dataclass(frozen=True)
class Violation:
    place: Place  # the entry that cannot be trusted
    diagnostic: Diagnostic


def validate(document: Node, kind: qenvs_schema.Kind) -> list[Violation]:
    errors = _validator(kind).iter_errors(document.to_json())
    return [violation for error in errors for violation in _explained(error, document)]


@functools.cache
def _validator(kind: qenvs_schema.Kind) -> Draft202012Validator:
    model = Resource.from_contents(_schema("model"))
    registry: Registry = Registry().with_resource("model.schema.json", model)
    return Draft202012Validator(_schema(kind), registry=registry)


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
            meant = _meant(key, [name for name in known if name not in node.value])
            message = f"Unknown key `{key}`. {suggestion(key, known, 'The keys here are')}"
            yield Violation((*place, meant or key), Diagnostic(node.value[key].key_at, message))
    elif error.validator == "required":
        misspelt = {_meant(key, expected) for key in node.value if key not in known}
        for key in (key for key in expected if key not in node.value and key not in misspelt):
            about = known[key]["description"] if key in known else _enclosing(error, "description")
            message = f"{owner} lacks the key `{key}`. Add it. {about}"
            yield Violation((*place, key), Diagnostic(node.key_at, message))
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
            return f"must be {' or '.join(_WORDS[kind] for kind in kinds)}, not {found}"
        case "enum":
            return f"must be one of {', '.join(expected)}, not {found}"
        case "const":
            return f"must be {expected}, not {found}"
        case "pattern":
            return f"does not have the right form: {found}"
        case "minItems" | "minProperties":
            return "is empty"
        case "uniqueItems":
            return "holds an entry twice"
    return "holds keys that exclude each other"


def _enclosing(error: ValidationError, keyword: str) -> Any:
    """`keyword` of the innermost schema around the error that has it."""
    root = _schema("task"), _schema("model")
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


def _meant(key: str, candidates: list[str]) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), candidates, n=1)), None)
