"""Following a spec down its schema."""

import functools
from dataclasses import dataclass
from typing import Any

import qenvs_schema
from qenvs_gen.syntax.reading import Node

loaded = functools.cache(qenvs_schema.load)


@dataclass(frozen=True)
class Rule:
    """A part of a schema, and the file against which its references are resolved."""

    schema: dict[str, Any]
    file: qenvs_schema.Kind

    @staticmethod
    def of(kind: qenvs_schema.Kind) -> "Rule":
        return Rule(loaded(kind), kind)

    def get(self, keyword: str) -> Any:
        return self.schema.get(keyword)

    def applied_to(self, node: Node) -> "Rule":
        """With its references, and its choice by the type of `node`, worked in."""
        schema, file = dict(self.schema), self.file
        if reference := schema.pop("$ref", None):
            name, _, path = reference.partition("#/")
            file = "model" if name else file
            inner = functools.reduce(dict.__getitem__, path.split("/"), loaded(file))
        elif "type" in schema.get("if", ()):
            wanted = {"object": dict, "array": list}[schema.pop("if")["type"]]
            inner = schema["then" if isinstance(node.value, wanted) else "else"]
        else:
            return self
        return Rule(inner | schema, file).applied_to(node)

    def child(self, key: str | None) -> "Rule":
        """Of the value under `key`, or with None of a list's entries."""
        others = self.get("items" if key is None else "additionalProperties")
        return Rule(self.schema.get("properties", {}).get(key) or others or {}, self.file)
