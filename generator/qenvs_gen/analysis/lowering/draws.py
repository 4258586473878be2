"""Lowering the `random` of a model or a task."""

from qenvs.support import limits
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.scope import Kind, Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr

# By its key, a form's class in `qenvs.language` and what it draws.
FORMS: dict[str, tuple[str, Kind]] = {
    "between": ("Between", "number"),
    "normal": ("Gaussian", "number"),
    "choice": ("Choice", "number"),
    "haar_ket": ("HaarKet", "ket"),
    "haar_unitary": ("HaarUnitary", "operator"),
}


class Draws:
    """A `let` may read a draw, and a form a `let`. So the names come first, and the forms last."""

    def __init__(self, owner: Node, resolver: Resolver, scope: Scope) -> None:
        self.resolver, self.names = resolver, dict[str, Meaning]()
        self.sources: dict[str, Node] = {}
        self.earlier = {draw for meaning in scope.names.values() for draw in meaning.draws}
        for text, node in owner.items("random"):
            details = {"kind": FORMS[_form(node)][1], "varies": True, "draws": (normalised(text),)}
            name, meaning = resolver.declare(text, node.key_at, scope, **details)
            self.names[name], self.sources[name] = meaning, node

    @staticmethod
    def names_in(owner: Node) -> list[str]:
        return [normalised(text) for text, _ in owner.items("random")]

    @property
    def shown(self) -> tuple[str, ...]:
        return tuple(name for name, node in self.sources.items() if _is_shown(node))

    def statements(self, scope: Scope) -> list[ir.Statement]:
        """In their declared order. None needs a later one, so ordering them by use keeps it."""
        made, earlier = [], set(self.earlier)
        for name, node in self.sources.items():
            if len(earlier) == limits.DRAWS:
                message = f"There are too many draws; the limit is {limits.DRAWS}."
                self.resolver.refuse(node.key_at, message)
            value = (
                self._drawn(name, node, scope, earlier) if len(earlier) < limits.DRAWS else BROKEN
            )
            export = nodes.entry_of("model.names", name)
            made.append(ir.Statement(self.names[name].variable, value, name, export=export))
            earlier.add(name)
        return made

    def _drawn(self, name: str, source: Node, scope: Scope, earlier: set[str]) -> Expr:
        key = _form(source)
        if key == "haar_unitary":
            scope = scope.without_draws("A size is the same in every episode.")
        scope = scope.without_draws("A draw sees only the draws before it.", earlier)
        value, meaning = self.resolver.checker.value(self.resolver.parsed(source.get(key)), scope)
        if key == "haar_ket" and meaning.kind not in ("list", "any"):
            value = Expr("list", None, (value,), source.get(key))
        fields = {key: value}
        if weights := source.get("weights"):
            fields["weights"] = self.resolver.expression(weights, scope)
        if _is_shown(source):
            fields["shown"] = nodes.literal(True, source.get("shown"))
        form = nodes.construct(nodes.named(FORMS[key][0]), source, **fields)
        return nodes.call("given.draw", nodes.literal(name), form, source=source.get(key))


def _form(source: Node) -> str:
    return next(key for key in FORMS if source.get(key))


def _is_shown(source: Node) -> bool:
    shown = source.get("shown")
    return bool(shown and shown.to_json())
