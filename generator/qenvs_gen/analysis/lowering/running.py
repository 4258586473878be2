"""Lowering the `controls` and the `variables` of a model or a task."""

from collections.abc import Iterable
from dataclasses import replace

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.draws_and_noise import is_shown
from qenvs_gen.analysis.lowering.resolver import Resolver, placeholder
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

_THROUGH_ARGUMENTS = (
    "Controls and `t` belong in the Hamiltonian, dissipators, stages, rewards and pulses; "
    "they reach a `let` function through its arguments."
)
_WHERE_VARIABLES_ARE = (
    "A variable is read in stages, `quantities`, the reward and `stop_when`, and a model's in its "
    "Hamiltonian and dissipators too; it reaches a `let` function through its arguments."
)


def control_entries(owner: Node) -> list[tuple[Node, Node | None]]:
    """The name of each control, and its count if it is a family."""
    return [(entry.get("name") or entry, entry.get("count")) for entry in owner.entries("controls")]


def explaining_them(owner: Node, scope: Scope, also: Iterable[str] = ()) -> Scope:
    """For the places that see neither. They `also` don't see these names, as with a control."""
    controls = [name.name for name, _ in control_entries(owner)]
    scope = scope.explaining(owner.names("variables"), _WHERE_VARIABLES_ARE)
    return scope.explaining([*also, *controls], _THROUGH_ARGUMENTS)


def declare_controls(owner: Node, resolver: Resolver, scope: Scope) -> dict[str, Meaning]:
    return dict(
        resolver.declare(
            name.text,
            name.at,
            scope,
            kind="any" if count else "number",
            varies=True,
            is_family=count is not None,
        )
        for name, count in control_entries(owner)
    )


def lower_controls(
    owner: Node, meanings: dict[str, Meaning], resolver: Resolver, scope: Scope
) -> tuple[list[ir.Statement], Expr]:
    """The statements that name them, the families first, and the field `controls`."""
    families, singles, listed = [], [], []
    for name, count in control_entries(owner):
        meaning = meanings[name.name]
        if count is None:
            singles.append(placeholder(meaning, "control", name.name))
            listed.append(nodes.name(name))
            continue
        size = resolver.expression(
            count, scope.without_draws("A size is the same in every episode.")
        )
        if size.varies:
            message = "A size cannot depend on a parameter with a `spread`. Remove one."
            size = resolver.refuse(count.at, message)
        value = nodes.call("control", nodes.name(name), size, source=count)
        export = nodes.exported(name.name)
        families.append(ir.Statement(meaning.variable, value, name.name, export=export))
        listed.append(nodes.call("Family", nodes.name(name), size, source=count))
    whole = Expr("list", None, tuple(listed), owner.get("controls") or owner)
    return [*families, *singles], nodes.field("controls", whole, "controls", is_needed=True)


def lower_variables(
    owner: Node, resolver: Resolver, scope: Scope
) -> tuple[list[ir.Statement], dict[str, Meaning]]:
    before = "A variable's start and limits read only parameters, `let`s and draws."
    inner = scope.explaining(owner.names("variables"), before)
    statements, meanings = [], {}
    for text, node in owner.items("variables"):
        name, meaning = resolver.declare(text, node.key_at, scope, varies=True)
        fields = {key: resolver.expression(node.get(key), inner) for key in _given(node)}
        if is_shown(node):
            fields["shown"] = nodes.literal(True, node.get("shown"))
        form = nodes.construct(nodes.named("Variable"), node, **fields)
        value = nodes.call("given.variable", nodes.literal(name), form, source=node.get("start"))
        statements.append(ir.Statement(meaning.variable, value, name, export=nodes.exported(name)))
        meanings[name] = replace(meaning, is_shown=is_shown(node))
    return statements, meanings


def _given(variable: Node) -> list[str]:
    return [key for key in ("start", "min", "max") if variable.get(key)]
